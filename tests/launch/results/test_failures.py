"""Failures are grouped by their cause, and every cause is shown."""

import itertools

import pytest
from made_up import add_run

from hucc.cli import main
from hucc_launch.jobs.failures import kind_of

SAME = [
    ("ValueError: the loss is 1.5e+38 at step 1,200", "ValueError: the loss is -inf at step 7"),
    ("OSError: [Errno 2] No file: '/a/3fa9/x.pt'", "OSError: [Errno 2] No file: 'data/set/y'"),
    ("out of memory: tried 2.00 GiB on cuda:0", "out of memory: tried 512 MiB on cuda:3"),
    ("RuntimeError: shapes (64, 4) and (8,)", "RuntimeError: shapes (2, 64, 16) and (1, 3)"),
    ("run 3fa9c01b22de lost gpu-a17 at 0x7f3a", "run a0b1c2d3e4f5 lost gpu-b2 at 0x55e1"),
]
OTHERS = [
    "killed by SIGKILL",
    "killed by SIGSEGV",
    "exited with code 1: see the log",
    "exited with code 137: see the log",
    "KeyError: 'eval/return'",
    "KeyError: 'train/loss'",
    "Http404Error: gone",
    "Http500Error: gone",
]


@pytest.mark.parametrize(("one", "other"), SAME)
def test_a_runs_own_details_do_not_split_a_cause(one, other):
    assert kind_of(one) == kind_of(other)


def test_different_causes_stay_apart():
    errors = [*OTHERS, *(one for one, _ in SAME)]
    assert len(set(map(kind_of, errors))) == len(errors)


@pytest.fixture
def sweep(tmp_path):
    """Seventy runs diverge, and after them come one that lacks a file and one that lost a node."""
    for number, (lr, seed) in enumerate(itertools.product((9, 1), range(70))):
        error = f"ValueError: the loss is {seed}.5 in /runs/{number}/log" if lr == 9 else None
        if lr == 1:
            error = {68: "FileNotFoundError: no weights", 69: "its node was lost"}.get(seed)
        state = "failed" if error else "done"
        add_run(tmp_path, f"r{number:03}", {"lr": lr, "seed": seed}, [(1, seed)], state, error)
    return tmp_path


@pytest.mark.parametrize("command", ["status", "status --state failed", "wait"])
def test_every_cause_is_shown_once_with_the_settings_of_its_runs(sweep, capsys, command):
    name, *options = command.split()
    try:
        main([name, str(sweep), *options])
    except SystemExit as stop:
        assert (name, stop.code) == ("wait", 1)  # noqa: PT017
    text = capsys.readouterr().out
    assert (
        "70 runs failed, with lr=9 (r000, r001 and 68 more):\n"
        "  ValueError: the loss is 0.5 in /runs/0/log\n"
        "1 run failed, with lr=1 seed=68 (r138):\n"
        "  FileNotFoundError: no weights\n"
        "1 run failed because of the cluster, with lr=1 seed=69 (r139):\n"
        "  its node was lost\n"
    ) in text
    assert name == "status" or text.count("ValueError") <= 2
