"""Races: their test, what they run, and what is said of them."""

import itertools
import random
import runpy
from pathlib import Path

import numpy as np
import pytest
from adastop import MultipleAgentsComparator

from hucc_launch.search.adastop import FAILED, LOST, SequentialTest, fewest_seeds, group_ends

RACE = "hydra.sweeper.search=race", "seed=range(20)"


def decide(*scores, ends, **options):
    return SequentialTest([np.reshape(s, (len(s), -1)) for s in scores], ends, **options)


def noisy(run):
    return run.x + random.Random(str(sorted(run.settings.items()))).gauss(0, 1)


def seeds_by_x(project):
    found = {}
    for overrides in project.column("overrides"):
        own = dict(line.split("=") for line in overrides)
        found.setdefault(own["x"], set()).add(int(own["seed"]))
    return {x: sorted(seeds) for x, seeds in found.items()}


def finish(project, *overrides, **options):
    said = project.launch(*overrides, **options).output
    project.cluster.run_until_idle()
    return said


def beside_adastop(looks, gaps):
    """Yields both decisions, each with its seeds. The package's alpha is for each direction."""
    rng, ends = np.random.default_rng(0), [5 * look for look in range(1, looks + 1)]
    for gap in gaps:
        a, b = rng.normal(gap, 1, ends[-1]), rng.normal(0, 1, ends[-1])
        test = decide(a, b, ends=ends)
        ours = {(0,): "larger", (1,): "smaller"}.get(tuple(test.left), "equal")
        other = MultipleAgentsComparator(n=5, K=looks, B=2000, alpha=0.045 / 2, seed=0)
        for seeds in ends:
            other.partial_compare({"a": a[:seeds], "b": b[:seeds]}, verbose=False)
            if other.is_finished:
                break
        yield (ours, test.seeds), (*other.decisions.values(), seeds)


def test_one_look_decides_exactly_as_the_package_adastop():
    ours, theirs = zip(*beside_adastop(1, [0, 0.9, -1.3, 2] * 6), strict=True)
    assert ours == theirs
    assert {decision for decision, _ in ours} == {"larger", "smaller", "equal"}


def test_several_looks_decide_as_the_package_adastop_but_near_a_boundary():
    """Both take only a random part of the deals from the second look on."""
    pairs = list(beside_adastop(4, [0, 0.9, -1.3, 2] * 6))
    assert sum(ours == theirs for ours, theirs in pairs) >= 20
    assert sum(ours[0] == theirs[0] for ours, theirs in pairs) >= 23
    assert all(abs(ours[1] - theirs[1]) <= 5 for ours, theirs in pairs)


def test_of_all_deals_of_the_same_scores_at_most_the_level_end_in_a_drop():
    groups, drops = ([0, 1, 3, 7, 8, 12, 20, 21], [2, 5, 9, 10]), 0
    deals = [list(itertools.combinations(each, len(each) // 2)) for each in groups]
    for first, second in itertools.product(*deals):
        rest = [
            [x for x in g if x not in own] for g, own in zip(groups, (first, second), strict=True)
        ]
        drops += bool(decide([*first, *second], [*rest[0], *rest[1]], ends=[4, 6]).dropped)
    assert 0.03 < drops / (70 * 6) <= 0.05


def test_p_is_the_chance_of_a_complete_separation_over_the_share_of_the_error_spent():
    test = decide([6, 7, 8, 9, 10], [1, 2, 3, 4, 5], ends=[5, 20])
    assert test.p_values == {1: pytest.approx(2 / 252 / (0.9 * 5 / 20), rel=0.2)}
    assert decide([1, 4, 5, 8], [2, 3, 6, 7.5], ends=[4]).p_values[0] > 0.8


def test_the_shortest_list_can_decide_and_groups_end_with_the_list():
    assert [fewest_seeds(configs) for configs in (2, 3, 10)] == [4, 5, 7]
    for configs in (2, 3, 5):
        n = fewest_seeds(configs)
        scores = [np.arange(n) + 100.0 * (each == 0) for each in range(configs)]
        assert decide(*scores, ends=group_ends(configs, n)).left == [0]
    assert group_ends(2, 20) == [5, 8, 11, 14, 18, 20]


@pytest.mark.parametrize("bad", [[FAILED] * 5, [-1e300, -1e200, -1e100, -1e50, -1e20]])
@pytest.mark.parametrize("good", [[0.0] * 5, [-3.0, -1, -2, -1.5, -2.5]])
def test_failing_or_blowing_up_loses_to_any_score(good, bad):
    assert decide(bad, good, ends=[5, 20]).left == [1]


def test_equal_scores_and_lost_runs_decide_nothing():
    for other in (0.1, LOST):
        assert decide([0.1] * 8, [other] * 8, ends=[5, 8]).left == [0, 1]


def test_ranks_keep_a_task_with_large_scores_from_deciding_alone():
    small = np.random.default_rng(0).normal(size=(2, 8, 4))
    scores = (small + np.array([[[10, 10, 10, 0]], [[0, 0, 0, 10]]])) * [1, 1, 1, 1000]
    assert decide(*scores, ends=[8], by_rank=True).left == [0]
    assert decide(*scores, ends=[8]).left == [1]


def test_equal_configs_are_seldom_dropped_and_a_gap_of_two_takes_under_half_of_the_runs():
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "race_errors.py"))
    assert benchmark["wrong_share"](2, 1, "two-peaked", 100) <= 0.05
    found, runs = benchmark["gap_found"](2, "normal", 100)
    assert (found, runs < 0.5) == (1, True)


def test_a_race_drops_the_worse_early_and_runs_the_equal_to_the_end(simulated):
    simulated.cluster.score = lambda run: min(run.x, 10) + run.seed % 3
    simulated.cluster.bad = {5}
    finish(simulated, *RACE, "x=0,5,10,11")
    first, every = list(range(7)), list(range(20))
    assert seeds_by_x(simulated) == {"0": first, "5": first, "10": every, "11": every}
    simulated.hucc("wait")
    assert "not told these apart in all 20 seeds: x=10, x=11" in simulated.hucc("status").output
    said, rows = simulated.hucc("report").output, simulated.report()
    assert "These 2 cannot be told apart" in said
    assert f"Dropped as worse after {len(first)} seeds: x=0, x=5." in said
    assert [(row["tied"], row["left_out"]) for row in rows[:3]] == [(True, [])] * 2 + [(False, [])]
    # Welch's test would make far more of a gap of ten deviations than dealing out seven seeds can.
    assert [row["p"] for row in rows[:3]] == [None, 1, pytest.approx(0.01, abs=0.009)]
    starts = simulated.starts()
    assert "nothing more to run" in finish(simulated, *RACE, "x=0,5,10,11")
    assert simulated.starts() == starts


def test_no_look_is_taken_before_its_group_is_whole(simulated):
    simulated.cluster.score, simulated.cluster.held = noisy, {9}
    simulated.launch(*RACE, "x=0,9,20", workers=18)
    simulated.cluster.sleep(60)
    assert "undecided after 0 of 20 seeds" in simulated.hucc("status").output
    assert "There is no verdict yet" in simulated.hucc("report").output
    simulated.hucc("cancel")
    simulated.cluster.run_until_idle()
    simulated.cluster.held = set()
    finish(simulated, *RACE, "x=0,9,20")
    assert seeds_by_x(simulated) == {x: list(range(6)) for x in ("0", "9", "20")}
    assert "x=20 has won the race, after 6 of 20 seeds" in simulated.hucc("status").output


def test_a_race_in_which_everything_fails_stops_after_one_group(simulated):
    simulated.cluster.bad = {0, 1}
    finish(simulated, *RACE, "x=0,1")
    assert len(simulated.status()) == 10
    assert "is no good" in simulated.hucc("wait", check=False).output


def test_a_repeated_race_takes_more_configs_but_no_other_seeds_and_no_fewer_configs(simulated):
    simulated.cluster.score = noisy
    finish(simulated, *RACE, "x=0,9")
    assert (
        "cannot change" in simulated.launch(RACE[0], "seed=range(40)", "x=0,9", check=False).output
    )
    assert "decided afresh among all 3" in finish(simulated, *RACE, "x=0,9,20")
    assert "x=20 has won" in simulated.hucc("status").output
    assert "this command lacks" in simulated.launch(*RACE, "x=0,9", check=False).output
    assert set(simulated.starts()) == {1}


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ([RACE[0], "x=0,1", "seed=0,1,2"], "List at least 4"),
        ([*RACE, "x=0"], "from 2 to 50 configs"),
        ([*RACE, "steps=1,2"], "the same experiment"),
        ([*RACE, "x=0,1", "hydra.sweeper.max_hours=1"], "list fewer seeds"),
        ([*RACE, "hydra.sweeper.winners={a:none,b:none}"], "winners.a"),
        (["x=0,1", "hydra.sweeper.confirm=3", "hydra.sweeper.confirm_by=race"], "at least 5"),
    ],
)
def test_a_race_that_could_not_work_is_refused(simulated, overrides, words):
    done = simulated.launch(*overrides, check=False)
    assert (done.returncode, words in done.output) == (1, True), done.output
    assert not simulated.cluster.running


def test_a_confirmation_races_its_three_on_only_the_fresh_seeds_that_it_needs(simulated):
    simulated.cluster.score = noisy
    command = "x=0,10,20,30", "hydra.sweeper.confirm_by=race"
    finish(simulated, "seed=0", *command, "hydra.sweeper.confirm=20")
    fresh = [0, *range(1000, 1006)]
    assert seeds_by_x(simulated) == {"0": [0], "10": fresh, "20": fresh, "30": fresh}
    assert "The best on fresh seeds is x=30.\nx=30 has won" in simulated.hucc("report").output
    longer = simulated.launch("seed=0", *command, "hydra.sweeper.confirm=30", check=False)
    assert "cannot change" in longer.output


def test_the_winners_of_two_sweeps_race_over_tasks(simulated, tmp_path):
    simulated.configure(task=1)
    simulated.cluster.score = lambda r: (noisy(r) + r.y) * int(r.settings.get("task", 1))
    for name, values in (("one", "x=0,9"), ("two", "y=0,30")):
        simulated.sweep = tmp_path / name
        finish(simulated, values, "seed=0,1", metric="score")
    simulated.sweep, winners = tmp_path / "final", "hydra.sweeper.winners={Old:one,New:two}"
    assert "seed 0 has helped to choose" in simulated.launch(*RACE, winners, check=False).output
    finish(simulated, "task=1,100", RACE[0], "seed=range(2,22)", winners, metric="score")
    runs = {tuple(sorted(each)) for each in simulated.column("overrides")}
    listed = itertools.product(range(2, 7), (1, 100), ("x=9", "y=30"))
    assert runs == {(f"seed={seed}", f"task={task}", own) for seed, task, own in listed}
    assert "New has won the race" in simulated.hucc("status").output
    assert "New has won the race, after 5 of 20 seeds" in simulated.hucc("report").output
    by_area = simulated.hucc("report", "--auc").output
    assert "divide their error among its 6 looks" in by_area


def test_a_race_of_winners_needs_its_task_and_says_what_it_replaces(simulated, tmp_path):
    simulated.configure(task=1)
    simulated.cluster.score = lambda run: run.x + run.y
    for name, values in (("one", "x=0,9"), ("two", "y=0,30")):
        simulated.sweep = tmp_path / name
        finish(simulated, values, "task=2", metric="score")
    simulated.sweep = tmp_path / "final"
    race = RACE[0], "seed=range(2,6)", "hydra.sweeper.winners={Old:one,New:two}"
    assert "Set task too" in simulated.launch(*race, metric="score", check=False).output
    said = simulated.launch(*race, "task=2", "x=0", metric="score").output
    assert "Old is the default config, and this command replaces its x=9" in said


def test_a_lost_run_counts_against_no_config_and_retry_completes_its_group(simulated):
    cluster = simulated.cluster
    cluster.score, cluster.bad, cluster.error = noisy, {9}, OSError("No space left on device")
    finish(simulated, RACE[0], "seed=range(4)", "x=0,9")
    assert "has not told these apart" in simulated.hucc("status").output
    cluster.bad = set()
    simulated.hucc("retry")
    cluster.run_until_idle()
    assert [row["config"] for row in simulated.report() if row["best"]] == [{"x": 9}]
