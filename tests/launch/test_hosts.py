"""Sweeps on another machine, through a real sshd."""

import contextlib
import json
import os
import re
import socket
import sys
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from helpers import HUCC, background, run, wait_until
from hosts import UID, Server
from privacy import OTHER, TOKEN

from hucc_launch.common.errors import LaunchError
from hucc_launch.jobs.sources import Sources
from hucc_launch.remote.copies import Copy
from hucc_launch.remote.host import Address, Host
from hucc_launch.remote.project import Project

TEXT = "a $(touch pwned) `touch pwned`; * é"


@pytest.fixture
def server():
    with contextlib.closing(Server()) as started:
        yield started


def command(host, scheduler, *overrides):
    launcher = f"hydra/launcher=hucc_{scheduler}", f"hydra.launcher.host={host}"
    return sys.executable, "app.py", "-m", *launcher, *overrides


def starts(folder):
    files = sorted(folder.rglob("starts.jsonl"))
    return [[json.loads(line) for line in file.read_text().splitlines()] for file in files]


def cut_when(condition, server, project, words):
    with background(*words, cwd=project.folder, env=project.env) as process:
        wait_until(lambda: condition() or process.poll() is not None)
        server.cut()
        output = process.communicate()[0]
    assert (process.returncode, "Repeat the command" in output) == (1, True), output


def files_holding(text, folder):
    return [f for f in folder.rglob("*") if f.is_file() and text.encode() in f.read_bytes()]


@pytest.mark.slow
def test_a_sweep_outlives_cut_connections_and_nothing_runs_twice(server, local, tmp_path):
    server.connect(local)
    # This rsync stops after a part of the project, until the file `slow` has gone.
    (rsync := server.python.with_name("rsync")).write_text(
        '#!/bin/sh\n[ -e ~/slow ] || exec /usr/bin/rsync "$@"\n'
        '{ dd bs=1 count=9000 status=none; touch ~/cut; cat >/dev/null; } | /usr/bin/rsync "$@"'
    )
    rsync.chmod(0o755)
    (server.home / "slow").touch()
    setup = f"setup: ['PATH={server.python.parent}:$PATH', 'export KEY={OTHER}', 'echo loaded']"
    server.profile(local, "box", setup)
    local.env["KEY"] = TOKEN
    local.write("data.bin", os.urandom(50_000).hex())
    local.write(".env", TOKEN)
    local.write("hold")
    words = command("box", "local", "x=1,2,3", f"text='{TEXT}'", "y=${oc.env:KEY}")
    words += ("hydra.launcher.max_parallel=3", "hydra.launcher.metric=score")

    cut_when((server.home / "cut").exists, server, local, words)
    (server.home / "slow").unlink()
    assert not starts(server.home)
    cut_when(lambda: len(starts(server.home)) == 3, server, local, words)
    (sweep,) = (file.parent for file in server.home.rglob("sweep.json"))
    copy = sweep.parents[2]
    address = f"box:{sweep.relative_to(copy)}"
    running = json.loads(local.hucc("status", "--json", on=address).stdout)
    assert [each["state"] for each in running] == ["running"] * 3
    assert "(running)" in local.hucc("report", on=address).stdout
    logins = server.logins()

    local.remove("hold")  # so the repeat deletes it there, and the runs end
    assert "goes on in the same folder" in local.run(*words).stdout
    assert local.hucc("wait", on=address).stderr == ""
    assert [[start["text"] for start in each] for each in starts(server.home)] == [[TEXT]] * 3
    assert (sweep / "sweep.json").stat().st_uid == UID
    assert not [*server.home.rglob("pwned"), *files_holding(TOKEN, server.home)]

    local.hucc("fetch", fetched := tmp_path / "it's here", on=address)
    assert not [*fetched.rglob("count.txt"), *files_holding(OTHER, fetched)]
    here, there = (
        json.loads(local.hucc("report", "--json", "--minimize", on=each).stdout)
        for each in (fetched, address)
    )
    assert [row["mean"] for row in here] == [row["mean"] for row in there] == [0, 1, 1]
    (edited := next(fetched.glob("*/output.log"))).write_text("my notes")
    (sweep / edited.relative_to(fetched)).write_text("more")
    assert "are kept" in local.hucc("fetch", fetched, "--checkpoints", on=address).stderr
    assert edited.read_text() == "my notes"
    assert len([*fetched.glob("*/count.txt")]) == 3
    assert not files_holding(OTHER, fetched)
    assert local.hucc("logs", on=f"{address}/{edited.parent.name}").stdout == "more"
    assert "not fetched" in local.hucc("fetch", ".", on=address, check=False).stderr

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    watching = HUCC, "monitor", "--port", port, address
    with background(*watching, cwd=local.folder, env=local.env) as monitor:
        line = monitor.stdout.readline()
        page = re.fullmatch(rf"Open (http://127.0.0.1:{port}/)\?token=\w+\n", line)[1]
        browser = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
        )
        with pytest.raises(urllib.error.HTTPError, match="403"):
            browser.open(page)
        assert b"visdom" in browser.open(line.split()[1]).read()
        monitor.terminate()
        monitor.wait()
    socket.create_server(("127.0.0.1", port)).close()  # the tunnel has gone
    assert server.logins() == logins == 3  # one at the start, and one after each cut


def test_a_submission_to_slurm_is_cut_and_repeated(server, remote):
    server.connect(remote)
    home = server.folder / "root"
    remote.shim(
        "sbatch", f'$real "$@" && touch {home}/cut && until [ -e {home}/go ]; do sleep .1; done'
    )
    setup = [f"export {name}='{remote.env[name]}'" for name in ("PATH", "SLURM_CONF")]
    profile = {"python": sys.executable, "setup": setup, "comment": "mine", "scratch": "~/scratch"}
    server.profile(remote, "cluster", json.dumps(profile))
    remote.write("fault-2", "raise")
    words = command("cluster", "slurm", "x=1,2")
    cut_when((home / "cut").exists, server, remote, words)
    (home / "go").touch()
    output = remote.run(*words).stdout
    address = re.search(r"To follow it: \S+ status (cluster:\S+)", output)[1]
    assert "Submitted" not in output
    assert remote.hucc("wait", on=address, check=False).returncode == 1
    assert [len(each) for each in starts(home / "scratch")] == [1, 1]
    assert "mine" in next(home.rglob("job.sh")).read_text()

    remote.remove("fault-2")
    remote.edit("parts.py", "first", "second")
    assert "status cluster:/" in remote.hucc("retry", "--code", "today", on=address).stdout
    remote.hucc("wait", on=address)
    assert remote.hucc("cancel", on=address).stdout == "Cancelled 0 runs.\n"
    versions = [[start["version"] for start in each] for each in starts(home / "scratch")]
    assert sorted(versions) == [["first"], ["first", "second"]]


def test_a_host_that_is_not_ready_says_what_to_do(server, local):
    def error():
        return local.hucc("fetch", on="box:sweep", check=False).stderr

    server.connect(local)
    assert re.search("no folder .*/sweep on box", error())
    server.profile(local, "box", f"python: env PATH=/nowhere {server.python}")
    assert "box has no rsync. Install it" in error()
    with (server.packages / "hucc_launch" / "local.py").open("a") as file:
        file.write("\n")
    assert "box has another version of hucc. Install the same" in error()
    server.profile(local, "box", "")
    assert re.search("hucc is not installed on box.*hosts/box.yaml", error())
    server.profile(local, "box", "setup: ['true', 'module load cuda']")
    assert "line 2 of `setup` failed" in error()


def test_names_and_folders_are_told_apart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("12:30").mkdir()
    assert Address.parse("me@gpu-1:a:b/c") == ("me@gpu-1", "a:b/c")
    for text in ("12:30", "12:30/run", "./a:b", "runs/a:b", "x=a:b", "-oProxyCommand=x:y", "-v:y"):
        assert Address.parse(text) is None
    with pytest.raises(LaunchError, match="is no host's name"):
        Host("-v")


@pytest.mark.parametrize("is_repository", [False, True])
def test_ignored_and_private_files_stay_behind(tmp_path, monkeypatch, is_repository):
    sent = {"app.py", "data/small.csv", "conf/a.yaml", "sub/keep.log"}
    left = {".env", "a.log", "big/x.py", "sub/b.log", "mine.yaml", "tls.pem", "closed/x.py"}
    left |= {"old/run.json", "old/x.txt", "outputs/x.txt", "notes/x.txt", "../outside.txt"}
    for name in sent | left:
        (path := tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    monkeypatch.chdir(tmp_path / "project")
    Path(".gitignore").write_text("*.log\n/big/\n")
    Path("sub/.gitignore").write_text("!keep.log\n")
    Path("mine.yaml").chmod(0o600)
    Path("closed").chmod(0o700)
    for number, target in enumerate(["app.py", ".env", "../outside.txt", "big", "closed/x.py"]):
        Path(f"link{number}").symlink_to(target)
    if is_repository:
        run("git", "init", "-q")
    sources = Sources([], {"hucc_launch": ["/nowhere/hucc_launch"]}, None, ["notes"])
    files = Project(sources, 1, str(Path.cwd())).files
    assert {os.path.relpath(f"/{name}") for name in files} == sent | {"link0"}
    with pytest.raises(LaunchError, match="snapshot_max_mb"):
        Project(sources, 1e-6, str(Path.cwd()))


def test_a_copy_replaces_and_deletes_only_what_it_has_received(tmp_path):
    def receive(**files):
        with (copy := Copy(tmp_path)).opened():
            for name in files:
                (copy.incoming("x") / name).write_text(files[name])
            copy.take(files, copy.incoming("x"), lambda _: True)
        return {path.name: path.read_text() for path in tmp_path.iterdir() if path.is_file()}

    receive(a="1", b="1", c="1", d="1")
    for name in "bde":
        (tmp_path / name).write_text("result")
    assert receive(a="2", b="2", e="2") == {"a": "2"} | dict.fromkeys("bde", "result")
