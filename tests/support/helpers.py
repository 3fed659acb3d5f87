import json
import os
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import forking
import pytest
import torch

import hucc
from hucc.config import parse_config

SUPPORT = Path(__file__).parent
TESTS = SUPPORT.parent
ROOT = TESTS.parent
HUCC = forking.HUCC
NO_HARDWARE = "this machine lacks the hardware"
# A run of about a second.
TINY = {
    "device": "cpu",
    "max_steps": 2000,
    "replay": {"warmup": 200, "batch_size": 32, "samples_per_insert": 2, "capacity": 1000},
    "eval": {"interval": 1000, "episodes": 4},
    "log": {"interval": 250},
    "checkpoint": {"keep_replay": True},
}


def tiny(**changes):
    return parse_config(TINY).with_changes(changes)


def needs_hardware(is_present, name):
    """A mark that skips a test on a machine without this. It is the only skip that CI allows."""
    return pytest.mark.skipif(not is_present, reason=f"{NO_HARDWARE}: needs {name}")


needs_latex = pytest.mark.skipif(
    not all(map(shutil.which, ("pdflatex", "pdftotext"))), reason="needs pdflatex and pdftotext"
)


def toy_env(name, workers=0, **args):
    return {"kind": "gym", "id": f"toys:{name}-v0", "workers": workers, "args": args}


def build_car(path, *edits):
    """The example of a compiled env, with these pairs of old and new text."""
    source = (ROOT / "examples" / "mountain_car" / "mountain_car.c").read_text()
    for old, new in edits:
        assert old in source
        source = source.replace(old, new)
    strict = [] if edits else ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic"]
    path.parent.mkdir(parents=True, exist_ok=True)
    flags = "-O1", "-shared", "-fPIC", "-ffp-contract=off", f"-I{ROOT}/hucc/include", *strict
    run("cc", *flags, "-xc", "-", "-o", path, "-lm", input=source)
    return path


def without_flock(folder):
    """A library for LD_PRELOAD, with which flock fails as on a Lustre mount that has none."""
    source = "#include <errno.h>\nint flock(int file, int how) { errno = ENOSYS; return -1; }"
    run("cc", "-shared", "-fPIC", "-xc", "-", "-o", path := folder / "no_flock.so", input=source)
    return path


def environment(**more):
    return os.environ | {"PYTHONPATH": str(SUPPORT)} | more


def run(*command, check=True, input=None, timeout=None, **options):
    """Runs a command to its end. Python's are forked: see `forking.start` for `preload`."""
    if command[0] in ("git", "pgrep", "ps") and not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    if input is not None:
        options["stdin"] = subprocess.PIPE
    with background(*command, stderr=subprocess.PIPE, **options) as process:
        out, errors = process.communicate(input, timeout)
    if check:
        assert process.returncode == 0, out + errors
    return subprocess.CompletedProcess(command, process.returncode, out, errors)


@contextmanager
def background(*command, **options):
    """Yields a command's process, and kills it afterwards. Its errors are in its output."""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with forking.start(command, **{"env": environment()} | streams | options) as process:
        try:
            yield process
        finally:
            process.kill()


def isolated():
    """Starts a command with only loopback, for a program that would use other addresses."""
    if not shutil.which("unshare") or run(*forking.ISOLATED, "true", check=False).returncode:
        pytest.skip("needs root, for a network namespace")
    return forking.ISOLATED


def wait_until(condition, timeout_s=90, poll_s=0.02):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(poll_s)
    return result


def record(run_dir):
    return json.loads((run_dir / "run.json").read_text())


def same_weights(first, second):
    ours, theirs = (hucc.load_policy(each).model.state_dict() for each in (first, second))
    return ours.keys() == theirs.keys() and all(torch.equal(ours[k], theirs[k]) for k in ours)


def fill(setup, items):
    """Lets the actors, and no learner, write this many items."""
    while setup.source.items_produced < items:
        setup.source.resume()
        setup.source.next_batch()
    setup.source.pause()


def unbounded(**changes):
    return tiny(max_steps=1e9, replay={"capacity": 10**5}).with_changes(changes)


def stored(replay, field="obs"):
    """Every item, with this field of its two observations."""
    _, items = replay.items.copy(0, 2**62)
    first, steps = replay.steps.copy(0, 2**62)
    return items, *steps[field][items["_window"].T - first]
