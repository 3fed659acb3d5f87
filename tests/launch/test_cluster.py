"""What only a cluster does, on a real SLURM."""

import dataclasses
import os
import signal
import sys
from pathlib import Path

import pytest
import yaml
from helpers import HUCC, wait_until
from hydra_plugins.hydra_submitit_launcher.config import SlurmQueueConf
from projects import HOLD, Project

from hucc_launch.options import Options

pytestmark = pytest.mark.slow


def test_users_text_stays_text_and_edits_while_a_job_is_held_change_nothing(remote):
    text = """a b'c"d #e \\f $(touch pwned) `touch pwned`; é\ntouch pwned"""
    config = {"text": text, "hydra": {"launcher": {"name": "${text}", "comment": "${text}"}}}
    remote.edit("config.yaml", "text: plain", yaml.safe_dump(config))
    packages = remote.sweep.parent / "site-packages"
    (packages / "thing-1.0.dist-info").mkdir(parents=True)
    remote.env["PYTHONPATH"] = str(packages)
    remote.launch("x=0,1", HOLD)
    assert remote.queue("%j") == remote.queue("%k") == [text.replace("\n", " ")] * 2
    assert all("JobHeld" in note for note in remote.column("note"))

    remote.edit("config.yaml", "touch", "edited")
    remote.edit("parts.py", '"first"', '"second"')
    remote.write("app.py", "raise SystemExit('edited')")
    (packages / "thing-1.0.dist-info").rename(packages / "thing-2.0.dist-info")
    remote.release()
    remote.hucc("wait")
    assert [(s["text"], s["version"]) for (s,) in remote.starts()] == [(text, "first")] * 2
    assert not list(remote.sweep.parent.rglob("pwned"))
    assert remote.column("note") == ["packages changed: thing 1.0 -> 2.0"] * 2
    assert len(list(remote.sweep.glob(".hucc/code/*"))) == 1


def test_a_pack_shares_its_job_and_is_saved_by_a_preemption_although_one_run_crashes(remote):
    remote.write("hold")
    remote.write("fault-3", "crash")
    remote.launch("x=range(4)", runs_per_job=4, cpus_per_task=4, gres="gpu:2")
    remote.until(lambda run: run["step"] or run["state"] == "failed")
    remote.preempt()
    for run in remote.until(lambda run: run["state"] in ("preempted", "failed"))[:3]:
        assert Path(run["dir"], "count.txt").read_text() == str(run["step"])
    remote.remove("hold")
    job = remote.column("job")[0]
    assert remote.hucc("wait", check=False).returncode == 1
    assert remote.column("state") == ["done"] * 3 + ["failed"]
    assert remote.column("attempts") == [2, 2, 2, 1]
    firsts = [starts[0] for starts in remote.starts()]
    assert [start["CUDA_VISIBLE_DEVICES"] for start in firsts] == ["0", "1"] * 2
    assert {start["OMP_NUM_THREADS"] for start in firsts} == {"1"}
    assert f"attempt 2, job {job}" in remote.hucc("logs", on=remote.column("dir")[0]).stdout
    wait_until(lambda: not remote.queue(), poll_s=0.5)
    assert remote.run("squeue", "-h", "-t", "all", "-o", "%T", "-j", job).stdout == "FAILED\n"


def test_scancel_is_never_revived_and_the_last_task_requeues_only_itself(remote):
    # Under task/cgroup, srun says this and exits with 1 if any process ran out of memory.
    said = "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0."
    remote.shim("srun", f"trap : USR2 TERM; $real \"$@\"; echo '{said}' >&2; exit 1")
    remote.write("hold")
    remote.launch("x=0,1,2")
    cancelled, _, last = remote.until_working()
    remote.run("scancel", cancelled["job"])
    remote.run("scancel", "--signal=USR2", last["job"])
    wait_until(lambda: remote.column("attempts")[2] == 2, poll_s=0.5)  # without `hucc wait`
    assert remote.column("state") == ["cancelled", "running", "running"]
    remote.remove("hold")
    assert remote.hucc("wait", check=False).returncode == 1
    assert remote.column("attempts") == [1, 1, 2]
    wait_until(lambda: not remote.queue(), poll_s=0.5)


def test_jobs_are_split_and_found_with_one_call_even_without_receipts(remote):
    remote.launch("x=range(25)", HOLD, max_parallel=1)
    first, second, third = sorted(set(remote.queue("%F")), key=int)
    waits = {line.split()[0]: line for line in remote.queue("%F %E")}
    assert f"afterany:{first}" in waits[second]
    assert f"afterany:{second}" in waits[third]
    (remote.sweep / ".hucc/jobs/0002/receipts.json").unlink()  # as if its submitter was killed
    calls = remote.sweep.parent / "calls"
    for name in ("squeue", "sacct", "scontrol"):
        remote.shim(name, f'echo {name} >> {calls}; exec $real "$@"')
    assert [(run["state"], bool(run["job"])) for run in remote.status()] == [("pending", True)] * 25
    assert calls.read_text() == "squeue\n"
    for command in ("status", "cancel", "wait", "clean", "retry"):
        done = remote.run(
            sys.executable, "-X", "importtime", HUCC, command, remote.sweep, check=False
        )
        assert "hucc_launch" in done.stderr
        assert "torch" not in done.stderr


def test_every_key_of_the_stock_launcher_is_taken_and_a_bad_one_is_explained(remote):
    stock = {field.name for field in dataclasses.fields(SlurmQueueConf)}
    assert stock <= {field.name for field in dataclasses.fields(Options)}
    assert "nvalid partition" in remote.launch(partition="nowhere", check=False).stderr
    remote.launch(python="/no/such/python", wait="true", check=False)
    assert "the job did not start" in remote.column("error")[0]
    assert "/no/such/python" in remote.column("error")[0]

    keys = {"partition": "grace", "mem_gb": 2, "gpus_per_node": 1, "cpus_per_task": "${cpus}"}
    remote.launch("cpus=2,3", HOLD, timeout_min=30, submitit_folder="unused", **keys)
    assert sorted(remote.queue("%c %P %m %l %b")) == [
        f"{n} grace 2G 30:00 gres:gpu:1" for n in (2, 3)
    ]


def test_a_profile_sets_up_a_site_whose_container_has_no_slurm_commands(remote):
    home, scratch = Path(remote.env["XDG_CONFIG_HOME"]) / "hucc", remote.sweep.parent / "scratch"
    home.mkdir(parents=True)
    profile = {
        "partition": "grace",
        "scratch": str(scratch),
        "setup": ["export INSIDE=${SLURM_JOB_PARTITION}"],
        "python": f"env -i PATH=/nothing CUDA_VISIBLE_DEVICES=$INSIDE {sys.executable}",
    }
    (home / "profile.yaml").write_text(yaml.safe_dump(profile))
    remote.write("hold")
    remote.run(sys.executable, "app.py", "-m", "hydra/launcher=hucc_slurm")
    (remote.sweep,) = scratch.glob("multirun/*/*")
    remote.run("scancel", "--signal=USR2", remote.until_working()[0]["job"])
    remote.until(lambda run: run["state"] == "preempted")
    remote.remove("hold")
    remote.until(lambda run: run["state"] == "done")  # with no `hucc wait` to help it
    assert [start["CUDA_VISIBLE_DEVICES"] for start in remote.starts()[0]] == ["grace"] * 2


def test_a_run_whose_node_vanishes_is_shown_as_such_and_goes_on(remote):
    remote.write("hold")
    remote.launch()
    (run,) = remote.until_working()
    pid = remote.starts()[0][0]["pid"]
    supervisor = int(remote.run("ps", "-o", "ppid=", "-p", pid).stdout)
    # With srun stopped, the job doesn't learn that its run is gone, as on a dead node.
    for srun in remote.run("pgrep", "-f", f"^srun .*{remote.sweep}").stdout.split():
        os.kill(int(srun), signal.SIGSTOP)
    for each in (supervisor, pid):
        os.kill(each, signal.SIGKILL)
    remote.lose_node()
    wait_until(lambda: remote.queue("%T") == ["PENDING"], poll_s=0.5)
    (run,) = remote.status()
    remote.revive_node()
    assert (run["state"], run["note"][:13]) == ("preempted", "lost its node")
    remote.remove("hold")
    remote.hucc("wait")
    assert "The previous attempt vanished" in remote.hucc("logs", on=run["dir"]).stdout


def test_without_sacct_the_logs_of_forgotten_jobs_say_how_each_has_ended(tmp_path, own_cluster):
    watched = "JobAcctGatherType=jobacct_gather/linux\nJobAcctGatherFrequency=1\n"
    env = own_cluster(f"{watched}JobAcctGatherParams=OverMemoryKill", accounting=False)
    project = Project(tmp_path, "slurm", env)
    project.write("hold")
    project.write("fault-0", "grow")
    project.launch(
        "x=range(4)", "+hydra.launcher.additional_parameters.no-requeue=true", mem_gb=0.3
    )
    wait_until(lambda: all(project.column("step")[1:]), poll_s=0.5)
    pid = project.starts()[1][0]["pid"]
    for each in (int(project.run("ps", "-o", "ppid=", "-p", pid).stdout), pid):
        os.kill(each, signal.SIGKILL)
    project.run("scancel", project.column("job")[2])
    wait_until(lambda: len(project.queue()) == 1, poll_s=0.5)
    project.preempt()
    wait_until(lambda: not project.queue(), poll_s=0.5)

    project.shim("squeue", "true")  # as when SLURM has forgotten the jobs
    assert project.column("state") == ["failed", "failed", "cancelled", "preempted"]
    assert project.column("cause") == ["config", "cluster", None, None]
    assert [error.split()[0] for error in project.column("error")[:2]] == ["out", "killed,"]
    assert "not requeued" in project.column("note")[3]
