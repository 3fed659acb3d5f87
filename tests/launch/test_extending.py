"""A scheduler and a search method, written as a user would write them."""

import json
import os
import signal

import pytest
from helpers import HUCC, run, wait_until

from hucc_launch.search.methods import METHODS
from hucc_launch.search.trials import RandomSearch

SCHEDULER = """\
import os, signal, subprocess
from pathlib import Path

from hucc_launch.jobs.scheduler import Job, Scheduler


class Processes(Scheduler):
    poll_s = (0.1, 0.5)

    def submit(self, sweep, tasks):
        for array, numbers in tasks.items():
            for task in numbers:
                with array.log(task).open("ab") as log:
                    command = array.command(task)
                    job = subprocess.Popen(command, cwd=array.cwd, stdout=log, stderr=log)
                (array.path / f"{task}.pid").write_text(str(job.pid))

    def query(self, tasks):
        return {a: {int(f.stem): job_in(f) for f in a.path.glob("*.pid")} for a in tasks}

    def cancel(self, jobs):
        for job in jobs:
            os.kill(int(job.name), signal.SIGTERM)


def job_in(file):
    pid = file.read_text()
    return Job(is_live=Path("/proc", pid, "exe").exists(), name=pid)
"""


@pytest.mark.slow
def test_a_scheduler_of_three_methods_runs_cancels_and_retries_a_sweep_with_workers(local):
    local.write("processes.py", SCHEDULER)
    (local.folder / "processes-1.dist-info").mkdir()
    local.write("processes-1.dist-info/METADATA", "Name: processes\nVersion: 1")
    entry = "[hucc_launch.schedulers]\nprocesses = processes:Processes"
    local.write("processes-1.dist-info/entry_points.txt", entry)
    local.env["PYTHONPATH"] = str(local.folder)
    local.write("hold")
    local.launch("x=range(4)", scheduler="processes", workers=2, warm_start="true")
    wait_until(lambda: len(list(local.sweep.glob("*/metrics.jsonl"))) == 2)
    runs = json.loads(local.hucc("status", "--json").stdout)
    assert [each["state"] for each in runs] == ["running"] * 2 + ["pending"] * 2
    assert {each["job"] for each in runs[:2]} == {
        file.read_text() for file in local.sweep.glob(".hucc/jobs/0001/*.pid")
    }
    assert "Cancelled 4 runs" in local.hucc("cancel").stdout
    local.remove("hold")
    local.hucc("retry", "wait=true")
    assert (local.column("state"), local.column("attempts")) == (["done"] * 4, [2, 2, 1, 1])

    # A job that the user ends through their scheduler is not submitted again.
    local.write("hold")
    local.launch("x=8", scheduler="processes")
    wait_until(lambda: len(list(local.sweep.glob("*/metrics.jsonl"))) == 5)
    os.kill(int((local.sweep / ".hucc/jobs/0003/0.pid").read_text()), signal.SIGTERM)
    assert "will not continue: interrupted" in local.hucc("wait", check=False).stdout
    assert (local.column("state")[4], local.column("attempts")[4]) == ("preempted", 1)

    # A folder cannot make a command import anything that is not installed.
    local.launch("x=9", scheduler="processes")
    shown = run(HUCC, "status", local.sweep, cwd=local.folder, env=local.env | {"PYTHONPATH": ""})
    assert "processes is not installed" in shown.stderr
    assert "4 done" in shown.stdout


class HillClimbing(RandomSearch):
    """Tries the whole numbers next to the best so far."""

    def suggestions(self, trials):
        scored = [trial for trial in trials if trial.state == "done"]
        best = max(scored, key=lambda trial: trial.score).config[0] if scored else "x=-4"
        x = int(best.removeprefix("x="))
        return [(f"x={x + step}",) for step in (0, 1, -1)]


def test_a_search_method_of_a_few_lines_runs_and_is_confirmed(simulated, monkeypatch):
    monkeypatch.setitem(METHODS, "climb", HillClimbing)
    keys = (f"hydra.sweeper.{key}" for key in ("search=climb", "samples=8", "confirm=2"))
    said = simulated.launch("x=int(interval(-99,99))", *keys, workers=1, wait="true").output
    assert "Search by climb: 8 trials" in said
    assert simulated.column("overrides")[:8] == [[f"x={x}"] for x in range(-4, 4)]
    best = simulated.report()[0]
    assert (best["config"]["x"], best["confirmed"]["seeds"]) == (2, 2)
