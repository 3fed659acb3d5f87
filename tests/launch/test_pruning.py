from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

PRUNE = {"prune": "true", "budget_keys": "[steps]", "metric": "score", "maximize": "false"}


def test_losers_stop_mid_run_keep_their_work_and_can_go_on(either):
    # The score is (x - 2)^2, so the best config comes last, and only one fits in the top third.
    either.edit("config.yaml", "y: 0", "seed: 0")
    sweep = ["seed=0,1", "x=0,1,2", "steps=80"]
    at_once = {"local": 2, "slurm": 6}[either.scheduler]
    either.launch(*sweep, prune_at="[10]", max_parallel=at_once, wait="true", **PRUNE)
    assert either.column("state") == ["pruned", "pruned", "done"] * 2
    for run in either.status():
        assert 10 <= run["step"] < 80 if run["state"] == "pruned" else run["step"] == 80
        assert Path(run["dir"], "count.txt").read_text() == str(run["step"])
    assert "pruned" in either.hucc("report").stdout

    either.launch("seed=0", "x=1", "steps=80", budget_keys="[steps]", wait="true")
    assert (either.column("state")[1], either.column("step")[1]) == ("done", 80)


def test_a_config_is_judged_on_all_its_seeds_together(local):
    # x=0 has the best single seed, and x=1 the best mean. x=2 is judged without its failed seed.
    local.edit("config.yaml", "y: 0", "seed: 0")
    scores = "[[0, 9], [3, 3], [5, None]][cfg.x][cfg.seed] + 0"
    local.edit("parts.py", "(cfg.x - 2) ** 2", scores)
    local.launch("x=0,1,2", "seed=0,1", "steps=60", prune_at="[5]", check=False, **PRUNE)
    assert local.column("state") == ["pruned", "pruned", "done", "done", "pruned", "failed"]


@pytest.mark.parametrize(("keys", "message"), [({}, "prune_at"), ({"prune_at": "[5]"}, "metric")])
def test_pruning_says_what_it_must_be_told(local, keys, message):
    assert f"hydra.launcher.{message}" in local.launch(prune="true", check=False, **keys).stderr
