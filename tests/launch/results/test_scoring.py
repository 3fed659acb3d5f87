"""`--auc` and `--last` compare runs over the same steps."""

import json

import numpy as np
import pytest
from made_up import add_run, edit_record

from hucc.cli import main


@pytest.fixture
def scores(tmp_path, capsys):
    """Returns a function that reports on runs, each given as its points, its budget and state."""

    def report(options, **runs):
        for name, (points, budget, state) in runs.items():
            run = add_run(tmp_path, name, {"k": name}, points, state)
            edit_record(run, budget={"max_steps": budget} if budget else {})
        main(["report", str(tmp_path), "--json", *options.split()])
        return {row["config"]["k"]: row["mean"] for row in json.loads(capsys.readouterr().out)}

    return report


def line(steps, budget=None, state="done", slope=1):
    return [(step, slope * step) for step in steps], budget, state


@pytest.mark.parametrize("state", ["done", "pruned"])
@pytest.mark.parametrize(("options", "short", "full"), [("--auc", 180, 50), ("--last 3", 200, 90)])
def test_a_run_that_ends_early_keeps_its_last_value(scores, state, options, short, full):
    runs = {"short": line([0, 10, 20], 100, state, slope=10), "full": line(range(0, 101, 10), 100)}
    assert scores(options, **runs) == pytest.approx({"short": short, "full": full})


@pytest.mark.parametrize(("options", "mean"), [("--auc", 60), ("--last 3", 80), ("--last 9", 60)])
def test_how_often_a_run_logs_does_not_change_its_score(scores, options, mean):
    found = scores(options, dense=line(range(1, 101)), sparse=line(range(20, 101, 20)))
    assert found == pytest.approx({"dense": mean, "sparse": mean})


@pytest.mark.parametrize(("options", "mean"), [("--auc", 25), ("--last 2", 45)])
def test_runs_are_compared_up_to_the_smallest_budget(scores, tmp_path, capsys, options, mean):
    found = scores(options, long=line(range(0, 201, 10), 200), short=line(range(0, 51, 10), 50))
    assert found == pytest.approx({"long": mean, "short": mean})
    main(["report", str(tmp_path), *options.split()])
    assert "0 to 50), higher is better" in capsys.readouterr().out


def test_a_budget_counts_although_its_runs_stopped_early(scores):
    found = scores("--auc", long=line(range(0, 201, 10), 200), solved=line([0, 10], 50))
    assert found == pytest.approx({"long": 25, "solved": 9})


def test_a_run_with_no_value_in_those_steps_has_no_score(scores):
    found = scores("--auc", late=line([100, 200], 200), short=line([0, 10], 10))
    assert found == {"short": 5, "late": None}


def test_seeds_that_log_just_past_each_interval_give_their_own_last_values(scores):
    rng = np.random.default_rng(0)
    steps = np.array([*range(1000, 9001, 1000), 9500]) + rng.integers(0, 99, (5, 10))
    values = rng.normal(size=(5, 10))
    runs = {
        f"s{seed}": (zip(steps[seed].tolist(), values[seed].tolist(), strict=True), 9500, "done")
        for seed in range(5)
    }
    expected = dict(zip(runs, values[:, -4:].mean(1), strict=True))
    assert scores("--last 4", **runs) == pytest.approx(expected)
