"""Ray's tokens, and the job script that starts Ray on SLURM. Ray sees only loopback here."""

import contextlib
import json
import os
import re
import sys
import tempfile
from pathlib import Path

import pytest
from clusters import SCRIPT, require_slurm
from helpers import HUCC, ROOT, background, environment, isolated, record, run, wait_until

import hucc
from hucc.training.ray.cluster import connected

pytestmark = pytest.mark.slow

TOKEN = "the-token-of-the-test-cluster"
SHORT_RUN = "experiment=cartpole_apex", "device=cpu", "max_steps=2000", "replay.warmup=200"


class Network:
    """A network namespace with only loopback, and an empty home folder for its commands."""

    def __init__(self, pid, folder):
        self.prefix = "nsenter", f"--net=/proc/{pid}/ns/net"
        self.folder, self._pid = folder, pid
        self.env = {k: v for k, v in environment().items() if not k.startswith("RAY_")} | {
            "HOME": str(folder),
            "PATH": f"{Path(HUCC).parent}:{os.environ['PATH']}",
            "RAY_TMPDIR": str(folder),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_OVERRIDE_RESOURCES": '{"CPU": 1}',  # so each node has room for one worker
        }

    def run(self, *command, check=True, cwd=None, **variables):
        return run(*self.prefix, *command, check=check, cwd=cwd, env=self.env | variables)

    def processes(self):
        """Returns the command line of each process in the namespace, by process ID."""
        own, found = Path(f"/proc/{self._pid}/ns/net").readlink(), {}
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (process / "ns/net").readlink() == own:
                    found[int(process.name)] = (process / "cmdline").read_text(errors="replace")
        return found

    def find(self, text):
        """Returns the IDs of the processes whose command line contains this text."""
        return [pid for pid, line in self.processes().items() if text in line]


@contextlib.contextmanager
def new_network():
    # SLURM resolves the host name only if there is an address besides 127.0.0.1.
    hold = "ip address add 127.0.0.2/8 dev lo && echo ready && exec sleep infinity"
    with (
        background(*isolated(), "sh", "-c", hold) as holder,
        tempfile.TemporaryDirectory(prefix="r", dir="/tmp") as folder,  # short, for sockets
    ):
        assert holder.stdout.readline() == "ready\n"
        yield Network(holder.pid, Path(folder))


@pytest.fixture(scope="module")
def cluster():
    """A network in which a Ray cluster that requires TOKEN listens at `address`."""
    with new_network() as network:
        own = network.processes().keys()
        env = network.env | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": TOKEN}
        start = "ray", "start", "--head", "--block", "--port=0", "--include-dashboard=false"
        file = network.folder / "ray" / "ray_current_cluster"
        with background(*network.prefix, *start, env=env) as head:
            network.address = wait_until(lambda: file.exists() and file.read_text())
            yield network
            head.terminate()
            head.wait()
        wait_until(lambda: network.processes().keys() <= own)


def files_with(token, folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return [path for path in files if token.encode() in path.read_bytes()]


PRIVATE_THEN_JOIN = """
import json, os, subprocess, sys
import hucc, ray
from hucc.training.ray.cluster import connected

settings = hucc.compose("actors=ray", "actors.ray.workers=1").actors.ray
before = dict(os.environ)
with connected(settings, 1):
    token, address = os.environ["RAY_AUTH_TOKEN"], ray.get_runtime_context().gcs_address
    client = subprocess.run(
        [sys.executable, "-c", f"import ray; ray._raylet.GcsClient(address={address!r})"],
        env=before | {"RAY_AUTH_MODE": "disabled"}, capture_output=True, text=True,
    )
    commands = subprocess.check_output(["ps", "-eww", "-o", "args"], text=True, errors="replace")
changed = [name for name in {*before, *os.environ} if before.get(name) != os.environ.get(name)]

os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": sys.argv[2]}
with connected(settings.model_copy(update={"address": sys.argv[1]}), 1):
    joined = ray.get_runtime_context().gcs_address
with open("seen.json", "w") as file:
    json.dump([token, client.stderr, token in commands, changed, joined], file)
"""


def test_a_private_ray_needs_its_token_and_leaves_none_behind(cluster, tmp_path):
    (tmp_path / "token").write_text(TOKEN + "\n")
    script = sys.executable, "-c", PRIVATE_THEN_JOIN, cluster.address, tmp_path / "token"
    done = cluster.run(*script, cwd=tmp_path, RAY_AUTH_MODE="disabled")  # as set for some cluster
    token, refusal, in_commands, changed, joined = json.loads((tmp_path / "seen.json").read_text())
    assert "AuthenticationError" in refusal
    assert len(token) == 64
    assert not in_commands
    assert token not in done.stdout + done.stderr
    assert not files_with(token, cluster.folder)  # the home folder, and Ray's logs
    assert not (cluster.folder / ".ray" / "auth_token").exists()
    assert not [name for name in changed if re.match("RAY_(AUTH|ENABLE)", name)]
    assert joined == cluster.address


def test_joining_with_the_token_trains(cluster, tmp_path):
    ray = "actors=ray", f"actors.ray.address={cluster.address}", "actors.ray.workers=1"
    command = HUCC, "train", *SHORT_RUN, *ray, f"hydra.run.dir={tmp_path}"
    done = cluster.run(*command, RAY_AUTH_TOKEN=TOKEN)
    assert record(tmp_path)["state"] == "done"
    assert TOKEN not in done.stdout + done.stderr
    assert not files_with(TOKEN, tmp_path)


JOIN_WITH_EACH = """
import json, os, sys
import hucc
from hucc.training.ray.cluster import connected

settings = hucc.compose("actors=ray", f"actors.ray.address={sys.argv[1]}").actors.ray
for variables in json.loads(sys.argv[2]):
    os.environ |= variables
    try:
        with connected(settings, 1):
            print("joined")
    except hucc.ConfigError as error:
        print(error)
    for name in variables:
        del os.environ[name]
"""


def test_joining_without_the_token_names_the_cause_and_the_remedy(cluster, tmp_path):
    (tmp_path / ".ray").mkdir()
    (tmp_path / ".ray" / "auth_token").write_text("stale")
    refused = f"actors.ray.address: Ray at {cluster.address}"
    cases = [
        ({}, f"{refused} needs a token, and none is set. Put the cluster's token in RAY_AUTH_"),
        ({"RAY_AUTH_TOKEN": "wrong"}, f"{refused} did not accept the token in RAY_AUTH_TOKEN. Put"),
        ({"RAY_AUTH_MODE": "disabled"}, f"{refused} needs a token, but RAY_AUTH_MODE is disabled."),
        ({"RAY_AUTH_TOKEN_PATH": "absent"}, "actors.ray.address: RAY_AUTH_TOKEN_PATH names absent"),
        ({"RAY_AUTH_TOKEN": TOKEN}, "joined"),
        ({"HOME": str(tmp_path)}, f"{refused} did not accept the token in ~/.ray/auth_token. Put"),
    ]
    each = json.dumps([variables for variables, _ in cases])
    done = cluster.run(sys.executable, "-c", JOIN_WITH_EACH, cluster.address, each, cwd=tmp_path)
    for line, (_, expected) in zip(done.stdout.splitlines(), cases, strict=True):
        assert line.startswith(expected)
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("version", ["2.9.3", "2.51.1"])
def test_a_ray_without_tokens_is_refused(version, monkeypatch):
    settings = hucc.compose("actors=ray").actors.ray
    monkeypatch.setattr("importlib.metadata.version", lambda _: version)
    with pytest.raises(hucc.ConfigError, match=rf"Ray {version} has no tokens.*ray>=2.52"):
        connected(settings, 1).__enter__()


@pytest.fixture
def slurm():
    """A network that holds a SLURM of two nodes. The shared one's jobs would be outside it."""
    require_slurm()
    with new_network() as network:
        folder = network.folder / "slurm"
        network.env["SLURM_CONF"] = str(folder / "slurm.conf")
        network.run(
            "bash", SCRIPT, "start", folder, MINI_SLURM_NODES="2", MINI_SLURM_ACCOUNTING="0"
        )
        try:
            yield network
        finally:
            network.run("bash", SCRIPT, "stop", folder)


def test_the_job_script_trains_on_two_nodes_and_leaves_no_process(slurm, tmp_path):
    """The job ends as it would at its time limit, with the warning signal to its script."""
    before = slurm.processes().keys()
    script = ROOT / "examples" / "ray_on_slurm.sh"
    settings = "experiment=cartpole_apex", "device=cpu", "max_steps=1e9", "stop_at_return=null"
    submit = "sbatch", "--parsable", "--output=job.log", script, *settings, "log.interval=250"
    job = slurm.run(*submit, cwd=tmp_path).stdout.strip()
    folder = tmp_path / "outputs" / job

    def has_ended():
        return not slurm.run("squeue", "--noheader").stdout

    def is_training():
        metrics = folder / "metrics.jsonl"
        return len(slurm.find("ray::_Worker")) == 2 and metrics.exists() and metrics.stat().st_size

    wait_until(lambda: is_training() or has_ended(), timeout_s=200, poll_s=0.3)
    assert is_training(), (tmp_path / "job.log").read_text()
    raylets = slurm.find("/raylet\0")
    variables = [Path(f"/proc/{pid}/environ").read_text(errors="replace") for pid in raylets]
    nodes = {re.search(r"\0SLURMD_NODENAME=(\w+)", each)[1] for each in variables}
    assert nodes == {"node1", "node2"}
    (token,) = {re.search(r"\0RAY_AUTH_TOKEN=(\w{64})", each)[1] for each in variables}
    assert not slurm.find(token)

    slurm.run("scancel", "--batch", "--signal=USR2", job)
    wait_until(has_ended, poll_s=0.3)
    assert "ExitCode=140:0" in slurm.run("scontrol", "show", "job", job).stdout  # 128 + SIGUSR2
    assert "To resume: hucc train" in (folder / "train.log").read_text()  # so it has saved
    wait_until(lambda: slurm.processes().keys() <= before)
    assert not files_with(token, tmp_path) + files_with(token, slurm.folder)
