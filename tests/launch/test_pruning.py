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


@pytest.mark.parametrize(
    "repeated", [("seed=0", "steps=54"), ("seed=0,1,2", "steps=27"), ("seed=1", "steps=270")]
)
@pytest.mark.parametrize("is_adaptive", [False, True])
def test_a_repeated_sweep_keeps_its_winner(simulated, repeated, is_adaptive):
    """x=5 starts second, and leads from step 19 to 27. On other seeds it starts last."""

    def score(run):
        if run.x == 5 and run.seed == 0:
            return 20 if 18 < run.count <= 27 else 5
        return -9 if run.x == 5 else run.x

    simulated.cluster.score = score
    space = ["x=6,5,4,3"]
    if is_adaptive:
        space = ["x=choice(6,5,4,3)", "hydra.sweeper.samples=4", "hydra.sweeper.max_hours=9"]
    keys = PRUNE | {"prune_at": "[0.2]", "prune_keep": 0.5, "workers": 8}
    simulated.launch(*space, "seed=0", "steps=27", **keys)
    simulated.launch(*space, *repeated, **keys)
    states = {}
    for run in simulated.status():
        states.setdefault(min(o for o in run["overrides"] if o[0] == "x"), set()).add(run["state"])
    assert states["x=5"] == states["x=6"] == {"done"}
    if not is_adaptive:
        assert states["x=3"] == {"pruned"}


def test_a_finished_sweep_that_is_then_pruned_keeps_only_its_best(simulated):
    simulated.cluster.score = lambda run: run.x if run.count < 10 else -run.x
    simulated.launch("x=0,1,2", "steps=12", metric="score", wait="true")
    simulated.launch("x=0,1,2", "steps=40", prune_at="[5]", **PRUNE)
    assert simulated.column("state") == ["done", "pruned", "done"]


def test_the_only_config_that_is_left_is_confirmed_against_those_that_got_furthest(simulated):
    """x=0 has the highest score when it is pruned, but only because all scores fall."""
    simulated.cluster.score = lambda run: run.x - run.count
    keys = PRUNE | {"prune_at": "[5,20]", "prune_keep": 0.5}
    simulated.launch("x=range(4)", "steps=40", "hydra.sweeper.confirm=2", **keys)
    confirmed = [run for run in simulated.status() if "seed=1000" in run["overrides"]]
    assert [run["state"] for run in confirmed] == ["done"] * 3
    assert [o for run in confirmed for o in run["overrides"] if o[0] == "x"][:2] == ["x=3", "x=2"]
    assert simulated.report()[0]["config"]["x"] == 3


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
