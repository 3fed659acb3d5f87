"""Runs are forked only where that is declared, and then behave as cold ones do."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
from helpers import run, wait_until

pytestmark = pytest.mark.slow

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
DECLARATION = """
from hucc_launch.common.rules import Rules
main.__wrapped__.rules = type("Declared", (Rules,), {"warm_start": True})
"""


def add_to_parts(project, code):
    project.write("parts.py", (project.folder / "parts.py").read_text() + code)


def logs(project):
    return [path.read_text() for path in project.sweep.glob("*/output.log")]


def test_forked_runs_get_what_cold_ones_get_from_one_import_for_each_slot(local):
    add_to_parts(local, PRELUDE)
    local.env["CUDA_VISIBLE_DEVICES"] = "3,5"
    local.launch("x=range(6)", workers=2, warm_start="true")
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
    ("declares", "key", "imports"),
    [(False, "null", 2), (True, "null", 1), (True, "false", 2)],
)
def test_runs_are_forked_only_if_that_is_declared(local, declares, key, imports):
    add_to_parts(local, "print(file=open('imports.txt', 'a'), flush=True)")
    if declares:
        local.edit("app.py", "if __name__", f"{DECLARATION}\nif __name__")
    local.launch("x=0,1", "steps=0", warm_start=key, workers=1)
    assert (local.folder / "imports.txt").read_text() == "\n" * (1 + imports)  # and the submitter's


def test_a_thread_that_the_import_leaves_fails_the_runs(local):
    thread = "threading.Thread(target=time.sleep, args=[99], name='poller', daemon=True)"
    add_to_parts(local, f"import threading, time\n{thread}.start()\n")
    local.launch("x=0,1", "steps=0", warm_start="true", workers=1, check=False)
    assert local.column("state") == ["failed"] * 2
    assert all("poller" in error and "warm_start=false" in error for error in local.column("error"))


def test_an_import_that_fails_in_the_job_is_each_runs_error(local):
    add_to_parts(local, "assert 'HUCC_TREE' not in os.environ, 'only in a job'\n")
    local.launch("x=0,1", "steps=0", warm_start="true", workers=1, check=False)
    assert local.column("error") == ["AssertionError: only in a job"] * 2


HUCCS_IMPORT = """
import gc, os, random, tempfile, threading
import numpy.random

def open_files():
    return len(os.listdir("/proc/self/fd"))

before = open_files(), numpy.random.get_state()[1].tolist()
from hucc.cli.train import task
task.rules.preload()
import torch

assert before == (open_files(), numpy.random.get_state()[1].tolist())
assert threading.active_count() == 1 and not torch.cuda.is_initialized()
assert torch.get_rng_state().equal(torch.manual_seed(torch.initial_seed()).get_state())
kinds = random.Random, numpy.random.Generator, tempfile.TemporaryDirectory
assert [each for each in gc.get_objects() if type(each) in kinds] == [random.random.__self__]
"""


def test_huccs_import_keeps_the_contract():
    run(sys.executable, "-c", HUCCS_IMPORT, preload=None)


def test_runs_save_and_go_on_when_their_warm_parent_is_killed(local):
    local.write("hold")
    local.launch("x=0,1", wait="false", workers=2, warm_start="true")
    local.until_working()
    pid = local.starts()[0][0]["pid"]
    os.kill(int(local.run("ps", "-o", "ppid=", "-p", pid).stdout), signal.SIGKILL)
    runs = local.until(lambda each: (each["state"], each["attempts"]) == ("running", 2))
    assert all(Path(each["dir"], "count.txt").exists() for each in runs)
    local.remove("hold")
    local.hucc("wait")
