"""A forked command must behave as it does in a new interpreter, which is the reference here."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
from forking import Forked
from helpers import background, environment, isolated, run

REPORT = """
import atexit, os, sys, tempfile
print(sys.argv, sys.orig_argv[1:], __name__, getattr(__spec__, "name", None), sys.path)
print(os.getcwd(), sorted(os.environ.items()), tempfile.gettempdir(), os.umask(0))
print(sys.stdin.read(), sorted(os.listdir("/proc/self/fd")), file=sys.stderr)
atexit.register(print, "at exit")
sys.exit(3)
"""


@pytest.mark.parametrize(
    "program", [["report.py"], ["-m", "report"], ["-c", REPORT]], ids=["script", "-m", "-c"]
)
def test_a_forked_command_sees_and_returns_what_a_new_one_does(tmp_path, program):
    (tmp_path / "report.py").write_text(REPORT)
    env = environment(TMPDIR=str(tmp_path), GREETING="grüß dich")
    options = {"cwd": tmp_path, "env": env, "input": "typed", "check": False}
    forked, new = (
        vars(run(sys.executable, *program, "a b", preload=preload, **options))
        for preload in ("hydra", None)
    )
    assert forked == new
    assert forked["returncode"] == 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_forked_command_dies_of_a_signal(number):
    code = """
import signal, time
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
print("ready", flush=True)
time.sleep(100)
"""
    with background(sys.executable, "-c", code) as process:
        assert isinstance(process, Forked)
        assert process.stdout.readline() == "ready\n"
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.01)
        process.send_signal(number)
        assert process.wait() == -number


def test_forked_commands_share_no_random_draw():
    code = "import numpy, random, torch\n"
    code += "print(random.random(), numpy.random.rand(), torch.rand((), dtype=float).item())"
    first, second = (run(sys.executable, "-c", code, preload="torch").stdout.split() for _ in "ab")
    assert len({*first, *second}) == 6


def test_an_isolated_command_has_only_loopback():
    code = """
import os, socket
server = socket.create_server(("127.0.0.1", 0))
socket.create_connection(server.getsockname())
print(os.readlink("/proc/self/ns/net"), open("/proc/self/net/route").readlines()[1:])
"""
    with background(*isolated(), sys.executable, "-c", code) as process:
        assert isinstance(process, Forked)
        namespace, routes = process.communicate()[0].split()
    assert namespace != str(Path("/proc/self/ns/net").readlink())
    assert routes == "[]"


def test_a_variable_that_python_reads_as_it_starts_has_its_effect():
    env = environment(PYTHONOPTIMIZE="1")
    assert run(sys.executable, "-c", "print(__debug__)", env=env).stdout == "False\n"
