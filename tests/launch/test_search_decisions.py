"""What a search decides from made-up results, and which commands it refuses."""

import math
import random
from pathlib import Path

import hydra
import numpy as np
import pytest
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser

from hucc.cli.train import task
from hucc.hydra_ext.composition import isolated_hydra
from hucc_launch.common.errors import LaunchError
from hucc_launch.folders.record import Stage, State
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.planning.planner import Planner
from hucc_launch.planning.searches import RequestedSearch
from hucc_launch.results.effects import effects
from hucc_launch.search.definition import Search, SearchFolder
from hucc_launch.search.history import History, Outcome
from hucc_launch.search.keys import SweeperKeys
from hucc_launch.search.methods import check_keys, method_of, next_proposals
from hucc_launch.search.population import perturbed
from hucc_launch.search.samplers import values_of, without_extremes
from hucc_launch.search.space import Dimension, value_in

SPACE = [
    Dimension("x", (), -5.0, 5.0),
    Dimension("+lr", (), 1e-5, 1e-1, is_log=True),
    Dimension("n", (), 1, 8, is_whole=True),
    Dimension("kind", ["a", "b"]),
]


def search_of(method, samples, **more):
    return Search("name", "token", method, samples, [], SPACE, [("seed=0",)], **more)


def played(search, score, seconds=0):
    """Runs a search one trial at a time. Returns its history, and why it ended."""
    history, method = History(), method_of(SearchFolder(Sweep(Path("nowhere")), "name"), search)
    while proposals := next_proposals(method, history):
        for proposal in proposals:
            value = score(*map(value_in, proposal.config))
            history.add(Outcome(repr(proposal), proposal, State.DONE, None, value, seconds))
    return history, method.ending(history)


def bowl(x, lr, n, kind):
    return -((float(x) - 2) ** 2) - (math.log10(float(lr)) + 3) ** 2 - (kind == "a")


@pytest.mark.parametrize(
    ("method", "samples"), [("tpe", 60), pytest.param("gp", 18, marks=pytest.mark.slow)]
)
def test_a_sampler_beats_random_draws_and_stays_in_the_space(method, samples):
    guided, blind = (
        played(search_of(m, samples), bowl)[0].trials(Stage.TRIAL) for m in (method, "random")
    )
    assert len({trial.config for trial in guided}) == samples
    for trial in guided:
        assert all(
            k.matching(value_in(x)) == value_in(x) for k, x in zip(SPACE, trial.config, strict=True)
        )
    late = [np.mean([trial.score for trial in each[samples // 2 :]]) for each in (guided, blind)]
    assert late[0] > late[1] / 2


@pytest.mark.parametrize("method", ["tpe", pytest.param("gp", marks=pytest.mark.slow)])
def test_a_sampler_is_led_alike_however_badly_some_trials_blow_up(method):
    def configs(blown):
        def score(x, *rest):
            return -blown * float(x) ** 2 if float(x) < -1 else bowl(x, *rest)

        trials = played(search_of(method, 12), score)[0].trials(Stage.TRIAL)
        assert min(trial.score for trial in trials[:4]) < -blown
        return [trial.config for trial in trials]

    assert configs(1e6) == configs(1e30)


def test_only_extreme_scores_are_moved():
    assert without_extremes([3, -40, 1, 2, 0]) == [3, -40, 1, 2, 0]
    assert without_extremes([-1e6, 10, -1e9, 0, -1e30, 8]) == [-1, 10, -1, 0, -1, 8]
    assert without_extremes([1, 2, 1e9, 0, 3]) == [1, 2, 4, 0, 3]
    assert without_extremes([5, 5, -1e9]) == [5, 5, -1e9]


@pytest.mark.parametrize("method", ["tpe", pytest.param("gp", marks=pytest.mark.slow)])
def test_ranges_of_any_length_and_step_are_searched(method):
    lines = "n=range(1,1000000000000)", "x=range(0.1,0.5,0.1)", "seed=range(1)"
    overrides = OverridesParser.create().parse_overrides(lines)
    search = RequestedSearch(SweeperKeys(search=method, samples=6), overrides).search
    trials = played(search, lambda n, x: int(n) * float(x))[0].trials(Stage.TRIAL)
    assert len(trials) == 6
    for n, x in (map(value_in, trial.config) for trial in trials):
        assert (1 <= int(n) < 10**12, x in ("0.1", "0.2", "0.3", "0.4")) == (True, True)


def test_what_a_sampler_learns_from_each_kind_of_trial():
    search, history = search_of("tpe", 9), History()
    kinds = [
        ("done", 0),
        ("done", 4),
        ("done", 10),
        ("pruned", 9),
        ("pruned", 1),
        ("failed", math.nan),
    ]
    for n, (state, score) in enumerate([*kinds, ("running", math.nan), ("cancelled", math.nan)]):
        (proposal,) = search.proposals(Stage.TRIAL, n, (f"x={n}",))
        history.add(Outcome(str(n), proposal, State(state), None, score))
    assert [value for _, value in values_of(history.trials(Stage.TRIAL))] == [
        0,
        4,
        10,
        4,
        1,
        -1,
        None,
    ]


@pytest.mark.parametrize(
    ("cap", "trials"),
    [({"max_cpu_hours": 40}, 14), ({"max_gpu_hours": 5}, 4), ({"max_hours": 1}, 1)],
)
def test_a_cap_leaves_room_for_the_confirmation(cap, trials):
    fresh = [("seed=1000",), ("seed=1001",)]
    search = search_of("random", 99, cpus=2, gpus=0.5, fresh_seeds=fresh, **cap)
    history, ending = played(search, bowl, seconds=3600)
    assert len(history.trials(Stage.TRIAL)) == trials
    assert len(history.trials(Stage.CONFIRMATION)) == min(3, trials)
    assert next(iter(cap)) in ending.reason


def test_a_perturbed_config_differs_and_stays_in_the_space():
    rng, config = random.Random(0), ("x=5.0", "+lr=1e-05", "n=3", "kind=a")
    for _ in range(300):
        before, config = config, perturbed(SPACE, config, rng)
        assert all(k.matching(value_in(x)) for k, x in zip(SPACE, config, strict=True))
        assert config != before


def test_importance_is_not_fooled_by_a_key_that_moves_with_another():
    rng = np.random.default_rng(0)
    x = rng.uniform(-5, 5, 200)
    shadow = (x + rng.normal(0, 1, 200)).clip(-5, 5)
    space = [SPACE[0], SPACE[0]._replace(element="shadow")]
    own, other = effects(space, np.c_[x, shadow].astype(str), -((x - 2) ** 2))
    assert own.importance > 0.05 > 0.005 > other.importance
    assert float(own.values[own.scores.argmax()]) == pytest.approx(2, abs=0.15)
    assert effects(space, [["0", "0"], ["1", "1"]], [0, 1]) is None


@pytest.mark.parametrize(
    ("keys", "overrides", "message"),
    [
        ({"search": "tpa"}, "", "Did you mean tpe"),
        ({"samples": None}, "", "samples: should be the number of trials"),
        ({"direction": "up"}, "", "should be maximize or minimize"),
        ({"confirm": 1}, "", "confirm: should be at least 2"),
        ({"max_gpu_hours": 1}, "device=cpu", "ask for no GPU"),
        ({"pbt_interval": 10}, "", "applies only to search=pbt"),
        ({}, "seed=choice(0,1)", "lucky seed"),
        ({}, "agent.n_step=1,3", r"write choice"),
        ({}, "agent.gamma=interval(0.5,2)", "agent.gamma: should be"),
        ({}, "agent.gamma=interval(1,0.5)", "first end should be below"),
        ({}, "max_steps=int(interval(1e3,1e4))", "no part of a run's id"),
        ({"search": "pbt"}, "agent.n_step=choice(1,3)", "a fork cannot change"),
        ({"search": "pbt"}, "eval.interval=null", "compares runs every 10,000 steps"),
        ({"search": "pbt", "confirm": 3}, "", "cannot repeat a schedule"),
    ],
)
def test_a_bad_search_is_refused_at_submission(tmp_path, keys, overrides, message):
    def submit():
        check_keys(given := SweeperKeys(**{"search": "tpe", "samples": 5} | keys))
        lines = ["optim.lr=interval(0.001,0.01)", *overrides.split()]
        search = RequestedSearch(given, OverridesParser.create().parse_overrides(lines))
        master = hydra.compose("config", return_hydra_config=True)
        planner = Planner(GlobalHydra.instance().config_loader(), master, task, Sweep(tmp_path))
        search.complete(planner, planner.runs(search.batch))

    with isolated_hydra(), pytest.raises(LaunchError, match=message):
        submit()
