"""Runs that are stopped by a time limit or a closed terminal."""

import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest
from apps import results, write_app
from helpers import HUCC, background, record, wait_until

from hucc_launch.common.files import is_locked, locked

# Each attempt sends itself the warning of the time limit, until there have been four.
COUNTING = """\
folder = Path(hydra.core.hydra_config.HydraConfig.get().runtime.output_dir)
attempt = len(list(folder.glob("saved*")))
first = {first}
should_stop()
for step in range(first, first + 3):
    log_metrics(step, {{"loss": 1}})
(folder / f"saved{{attempt}}").touch()
if attempt < 3:
    os.kill(os.getpid(), signal.SIGUSR2)
return should_stop()"""
SOON = {"timeout_min": 0.5, "signal_delay_s": 1}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "sign"),
    [
        (COUNTING.format(first=0), "began at the same step"),
        ("should_stop()\nos.kill(os.getpid(), signal.SIGUSR2)\nshould_stop()", "saved nothing"),
    ],
    ids=["it never loads", "it never saves"],
)
def test_a_run_that_restarts_without_progress_fails_with_the_reason(local, body, sign):
    write_app(local, body)
    local.launch(check=False, **SOON)
    (run,) = local.status()
    assert (run["state"], run["attempts"]) == ("failed", 3)
    assert run["error"].startswith("no progress")
    assert sign in run["error"]


@pytest.mark.slow
def test_a_run_that_gets_further_each_time_is_left_to_finish(local):
    write_app(local, COUNTING.format(first="3 * attempt"))
    local.launch(**SOON)
    assert (local.column("attempts"), results(local)) == ([4], [False])


def close_terminal_of(command, is_working, **options):
    ours, theirs = pty.openpty()
    in_terminal = ["setsid", "--ctty", *map(str, command)]
    # Under nohup, the command would inherit an ignored SIGHUP.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)
    with subprocess.Popen(
        in_terminal, stdin=theirs, stdout=theirs, stderr=theirs, **options
    ) as job:
        os.close(theirs)
        os.set_blocking(ours, False)

        def read_and_check():
            try:
                os.read(ours, 1 << 16)
            except BlockingIOError:
                return is_working()

        try:
            wait_until(read_and_check)
        finally:
            os.close(ours)
        return job.wait(60)


def has_metrics(folder, pattern="metrics.jsonl"):
    return lambda: any(file.stat().st_size for file in folder.glob(pattern))


@pytest.mark.slow
def test_closing_the_terminal_saves_a_run(tmp_path):
    command = [HUCC, "train", "max_steps=1e9", "stop_at_return=null", f"hydra.run.dir={tmp_path}"]
    assert close_terminal_of(command, has_metrics(tmp_path)) == 128 + signal.SIGHUP
    assert record(tmp_path)["state"] == "preempted"
    assert list(tmp_path.glob("checkpoints/*.npz"))


@pytest.mark.slow
def test_closing_the_terminal_saves_a_local_sweep_and_leaves_no_temporary_files(local, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    options = {"cwd": local.folder, "env": local.env | {"TMPDIR": str(temporary)}}

    def is_working():
        assert not list(temporary.glob("hucc*"))  # so a kill could leave nothing either
        return has_metrics(local.sweep, "*/metrics.jsonl")()

    close_terminal_of(local.command("steps=9999"), is_working, **options)
    (run,) = local.status()
    assert run["state"] == "preempted"
    assert (local.sweep / run["id"] / "count.txt").read_text() == str(run["step"])
    assert not list(temporary.iterdir())


@pytest.mark.slow
def test_ctrl_c_stops_a_local_sweep_whose_pipe_it_has_closed(local):
    with background(*local.command("steps=9999"), cwd=local.folder, env=local.env) as command:
        while "1 running" not in command.stdout.readline():
            assert command.poll() is None
        command.stdout.close()
        command.send_signal(signal.SIGINT)
        command.wait(60)
    assert local.column("state") == ["preempted"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_neither_keeps_nor_releases_a_lock(tmp_path):
    reader, writer = os.pipe()
    with locked(tmp_path / "lock"):
        if not (child := os.fork()):
            os.write(writer, b"x")
            signal.pause()
        try:
            os.read(reader, 1)
            assert is_locked(tmp_path / "lock")
            assert tmp_path / "lock" not in map(Path.readlink, Path(f"/proc/{child}/fd").iterdir())
        finally:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
    assert not is_locked(tmp_path / "lock")
