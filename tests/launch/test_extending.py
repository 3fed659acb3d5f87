"""A scheduler and a search method, written as a user would write them."""

import json

import pytest
from helpers import wait_until

from hucc_launch.search.methods import METHODS
from hucc_launch.search.trials import RandomSearch

SCHEDULER = """\
import os, signal, subprocess, sys
from pathlib import Path

from hucc_launch.jobs.scheduler import Job, Scheduler, job_command


class Processes(Scheduler):
    poll_s = (0.1, 0.5)

    def submit(self, sweep, tasks):
        for array, numbers in tasks.items():
            for task in numbers:
                command = [sys.executable, *job_command(array.snapshot), str(task), "", array.path]
                with array.log(task).open("ab") as log:
                    job = subprocess.Popen(command, cwd=array.plan["cwd"], stdout=log, stderr=log)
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
    local.env["PYTHONPATH"] = str(local.folder)
    local.write("hold")
    local.launch("x=range(4)", scheduler="processes:Processes", workers=2, warm_start="true")
    wait_until(lambda: len(list(local.sweep.glob("*/metrics.jsonl"))) == 2)
    runs = json.loads(local.hucc("status", "--json").stdout)
    assert [run["state"] for run in runs] == ["running"] * 2 + ["pending"] * 2
    assert {run["job"] for run in runs[:2]} == {
        file.read_text() for file in local.sweep.glob(".hucc/jobs/0001/*.pid")
    }
    assert "Cancelled 4 runs" in local.hucc("cancel").stdout
    local.remove("hold")
    local.hucc("retry", "wait=true")
    assert (local.column("state"), local.column("attempts")) == (["done"] * 4, [2, 2, 1, 1])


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
