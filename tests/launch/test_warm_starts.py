"""Forked runs must behave as cold ones do, or else start cold and say why."""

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


WATCHED_IMPORT = """
import os
from hucc_launch.running.fork_safety import ImportWatch

def refuse(reason):
    print(reason, flush=True)
    os._exit(0)

watch = ImportWatch(refuse, follows_calls=True)
import watched
watch.finish()
print("safe")
"""


@pytest.mark.parametrize(
    ("code", "verdict"),
    [
        ("threading.Thread(target=time.sleep, args=[99]).start()", "a thread running"),
        ("import _thread; _thread.start_new_thread(time.sleep, (99,))", "a thread running"),
        ("kept = open(__file__)", "watched.py open"),
        ("random.seed(0)", "Python's random generator"),
        ("drawn = random.random()", "Python's random generator"),
        ("own = random.Random()", "draws random numbers"),
        ("import numpy; numpy.random.rand()", "NumPy's random generator"),
        ("import numpy; own = numpy.random.default_rng()", "draws random numbers"),
        ("import uuid; NAME = uuid.uuid4()", "draws random numbers (watched.py, line 2)"),
        ("import datetime; STARTED = datetime.datetime.now()", "reads the clock"),
        ("NAME = f'log-{os.getpid()}'", "process id"),
        ("import mmap; shared = mmap.mmap(-1, 8)", "shared memory"),
        ("import signal; signal.alarm(99)", "a timer"),
        ("print(time.time(), os.getpid())\nown = random.Random(0)", "safe"),
    ],
)
def test_what_would_make_a_forked_run_differ_is_found(tmp_path, code, verdict):
    (tmp_path / "watched.py").write_text(f"import os, random, threading, time\n{code}\n")
    assert verdict in run(sys.executable, "-c", WATCHED_IMPORT, cwd=tmp_path).stdout


def test_an_app_that_cannot_be_forked_starts_cold_and_says_why(local):
    add_to_parts(local, "import time\nSTARTED = time.time()\n")
    local.launch("x=0,1", "steps=0")
    said = "This run starts cold, because importing the app reads the clock (parts.py"
    assert [log[: len(said)] for log in logs(local)] == [said] * 2


def test_warm_starts_can_be_turned_off(local):
    add_to_parts(local, "print(file=open('imports.txt', 'a'), flush=True)")
    local.launch("x=0,1", "steps=0", warm_start="false")
    assert (local.folder / "imports.txt").read_text() == "\n" * 3  # one is the submitter's


def test_runs_save_and_go_on_when_their_warm_parent_is_killed(local):
    local.write("hold")
    local.launch("x=0,1", wait="false", workers=2)
    local.until_working()
    pid = local.starts()[0][0]["pid"]
    os.kill(int(local.run("ps", "-o", "ppid=", "-p", pid).stdout), signal.SIGKILL)
    runs = local.until(lambda each: (each["state"], each["attempts"]) == ("running", 2))
    assert all(Path(each["dir"], "count.txt").exists() for each in runs)
    local.remove("hold")
    local.hucc("wait")
