"""Forked runs must behave as cold ones do, or else start cold and say why."""

import json
import os
import signal
from pathlib import Path

import pytest
from helpers import wait_until

PRELUDE = """
import atexit, os, random, signal, threading, time
import numpy.random

with open("imports.txt", "a") as note:
    note.write(f"{os.getpid()}\\n")
print("Printed on import.")
SEEN_ON_IMPORT = os.environ.get("CUDA_VISIBLE_DEVICES")
farewells, signals = [], []
atexit.register(lambda: [(folder / "atexit").touch() for folder in farewells])
signal.signal(signal.SIGUSR1, lambda *_: signals.append(1))


def begin(cfg, folder):
    global never_closed
    os.kill(os.getpid(), signal.SIGUSR1)
    farewells.append(folder)
    threading.Timer(0.2, (folder / "thread").touch).start()
    never_closed = (folder / "facts.json").open("w")
    draws = [random.random(), numpy.random.random()]
    gpus = [SEEN_ON_IMPORT, os.environ.get("CUDA_VISIBLE_DEVICES")]
    counts = [len(farewells), len(signals)]
    json.dump({"draws": draws, "gpus": gpus, "counts": counts}, never_closed)
    return 0
"""


def add_to_parts(project, code):
    project.write("parts.py", (project.folder / "parts.py").read_text() + code)


def logs(project):
    return [path.read_text() for path in project.sweep.glob("*/output.log")]


def test_forked_runs_get_what_cold_ones_get_from_one_import_for_each_slot(local):
    add_to_parts(local, PRELUDE)
    local.env["CUDA_VISIBLE_DEVICES"] = "3,5"
    local.launch("x=range(6)", workers=2)
    wait_until(lambda: len(list(local.sweep.glob("*/atexit"))) == 6)
    wait_until(lambda: all(path.stat().st_size for path in local.sweep.glob("*/facts.json")))
    assert len((local.folder / "imports.txt").read_text().split()) == 3  # one is the submitter's
    facts = [json.loads(path.read_text()) for path in local.sweep.glob("*/facts.json")]
    assert len({draw for each in facts for draw in each["draws"]}) == 12
    assert {tuple(each["gpus"]) for each in facts} == {("3", "3"), ("5", "5")}
    assert [each["counts"] for each in facts] == [[1, 1]] * 6
    assert len(list(local.sweep.glob("*/thread"))) == 6
    assert all(log.count("Printed on import.") == 1 and "cold" not in log for log in logs(local))


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("threading.Thread(target=time.sleep, args=[99], daemon=True).start()", "a thread running"),
        ("kept = open('config.yaml')", "config.yaml open"),
        ("import random; random.seed(0)", "Python's random generator"),
        ("import numpy; numpy.random.rand()", "NumPy's random generator"),
        ("import uuid; NAME = uuid.uuid4()", "draws random numbers (parts.py, line"),
        ("STARTED = time.time()", "reads the clock"),
        ("import mmap; shared = mmap.mmap(-1, 8)", "shared memory"),
    ],
)
def test_an_app_that_cannot_be_forked_starts_cold_and_says_why(local, code, reason):
    add_to_parts(local, f"import threading, time\n{code}\n")
    local.launch("x=0,1", "steps=0")
    first_lines = [log.splitlines()[0] for log in logs(local)]
    assert len(first_lines) == 2
    assert all("starts cold" in line and reason in line for line in first_lines)


def test_warm_starts_can_be_turned_off(local):
    add_to_parts(local, PRELUDE)
    local.launch("x=0,1,2", warm_start="false")
    assert len((local.folder / "imports.txt").read_text().split()) == 4


def test_runs_save_and_go_on_when_their_warm_parent_is_killed(local):
    local.write("hold")
    local.launch("x=0,1", wait="false", workers=2)
    local.until_working()
    pid = local.starts()[0][0]["pid"]
    os.kill(int(local.run("ps", "-o", "ppid=", "-p", pid).stdout), signal.SIGKILL)
    runs = local.until(lambda run: (run["state"], run["attempts"]) == ("running", 2))
    assert all(Path(run["dir"], "count.txt").exists() for run in runs)
    local.remove("hold")
    local.hucc("wait")


def test_hucc_itself_is_forked(local):
    local.train("experiment=cartpole_apex", "max_steps=2000", "seed=0,1")
    assert [log[:13] for log in logs(local)] == ["--- attempt 1"] * 2
