from pathlib import Path

import pytest

PRUNE = {"prune": "true", "metric": "score", "wait": "true"}
# The best config comes last, and only one fits in the top third.
SWEEP = "seed=0,1", "x=0,1,2"


@pytest.mark.slow
def test_losers_stop_mid_run_keep_their_work_and_can_go_on(local):
    local.edit("config.yaml", "y: 0", "seed: 0")
    keys = {"budget_keys": "[steps]", "warm_start": "true", "maximize": "false"}
    local.launch(*SWEEP, "steps=60", prune_at="[5]", max_parallel=2, **keys, **PRUNE)
    assert local.column("state") == ["pruned", "pruned", "done"] * 2
    for run in local.status():
        assert 5 <= run["step"] < 60 if run["state"] == "pruned" else run["step"] == 60
        assert Path(run["dir"], "count.txt").read_text() == str(run["step"])
    assert "pruned" in local.hucc("report").stdout

    local.launch("seed=0", "x=1", "steps=60", **keys)
    assert (local.column("state")[1], local.column("step")[1]) == ("done", 60)


@pytest.mark.parametrize("keys", [{}, {"max_parallel": 2}, {"workers": 1}])
def test_the_same_configs_lose_however_the_runs_reach_their_jobs(simulated, keys):
    simulated.launch(*SWEEP, "steps=40", prune_at="[5]", **keys, **PRUNE)
    assert simulated.column("state") == ["pruned", "pruned", "done"] * 2
    for run in simulated.status():
        assert 5 <= run["step"] < 40 if run["state"] == "pruned" else run["step"] == 40
        assert simulated.cluster.saved[Path(run["dir"])] == run["step"]
    simulated.launch("seed=0", "x=1", "steps=40", metric="score", wait="true")
    assert (simulated.column("state")[1], simulated.column("step")[1]) == ("done", 40)


def test_a_config_is_judged_on_all_its_seeds_together(simulated):
    """x=0 has the best seed, and x=1 the best mean. One seed of x=2 fails, and is left out."""
    cluster, scores = simulated.cluster, [[9, 0], [6, 6], [4, 9]]
    cluster.score = lambda run: scores[int(run.x)][int(run.seed)]
    simulated.launch("x=0,1,2", "seed=0,1", "steps=30", prune_at="[5]", **PRUNE | {"wait": "false"})
    simulated.until_running(6)
    cluster.executing[Path(simulated.column("dir")[5])].die()
    simulated.hucc("wait", check=False)
    assert simulated.column("state") == ["pruned", "pruned", "done", "done", "pruned", "failed"]


def test_each_task_is_pruned_by_itself(simulated):
    simulated.cluster.score = lambda run: int(run.settings["+task"]) - (run.x - 2) ** 2
    grid, keys = ("x=2,0", "+task=0,100", "steps=20"), {"prune_at": "[2]", "prune_keep": 0.5}
    simulated.launch(*grid, **keys, **PRUNE)
    pruned = [(row["config"]["x"], row["pruned"]) for row in simulated.report()]
    assert pruned == [(2, False), (0, True)] * 2
    refused = simulated.launch(*grid, maximize="false", check=False, **keys, **PRUNE)
    assert "was compared with others" in refused.output


def test_a_search_prunes_and_ends_when_its_space_is_exhausted(simulated):
    space = "x=choice(2,1,-3,-4,-5,-6)", "seed=0,1", "steps=12"
    search = "hydra.sweeper.search=tpe", "hydra.sweeper.samples=9"
    said = simulated.launch(*space, *search, prune_at="[2]", prune_keep=0.3, **PRUNE).output
    assert "its 6 trials cover every config" in said
    pruned = {row["config"]["x"]: row["pruned"] for row in simulated.report()}
    assert not pruned[2]
    assert sum(pruned.values()) >= 2


@pytest.mark.parametrize(("keys", "message"), [({}, "prune_at"), ({"prune_at": "[5]"}, "metric")])
def test_pruning_says_what_it_must_be_told(local, keys, message):
    assert f"hydra.launcher.{message}" in local.launch(prune="true", check=False, **keys).stderr
