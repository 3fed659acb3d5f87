"""What the launcher must know before it chooses among runs: the direction, and the seed's key."""

from pathlib import Path

import pytest
from helpers import record
from simulated_project import AppRules

from hucc_launch.folders.run_folder import RunFolder

CONFIRM = "hydra.sweeper.confirm=2"
TPE = "x=interval(0,1)", "hydra.sweeper.search=tpe", "hydra.sweeper.samples=2"


@pytest.fixture
def app(simulated, monkeypatch):
    """An app that says nothing about its score, which is x."""
    monkeypatch.setattr(AppRules, "maximizes", {})
    simulated.cluster.score = lambda run: run.x + run.seed % 2 / 100
    return simulated


def confirmed(project):
    return [row["config"]["x"] for row in project.report() if row["confirmed"]]


def fresh_settings(project, *keys):
    folders = (RunFolder(Path(each)) for each in project.column("dir"))
    fresh = (run for run in folders if (own := run.record().search) and own.stage == "confirmation")
    return sorted({tuple(run.shown_settings()[key] for key in keys) for run in fresh})


@pytest.mark.parametrize(
    "command",
    [
        TPE,
        ("x=1,2", CONFIRM),
        ("x=1,2", "hydra.launcher.prune=true", "hydra.launcher.metric=score"),
        (*TPE, "hydra.sweeper.search=pbt", "steps=20", "hydra.launcher.metric=score"),
        (*TPE, "hydra.sweeper.search=random", "hydra.sweeper.max_hours=1"),
    ],
)
def test_no_choice_is_made_without_a_direction(app, command):
    refused = app.launch(*command, check=False)
    assert (refused.returncode, "hydra.launcher.maximize:" in refused.output) == (1, True)
    assert not app.sweep.exists()


@pytest.mark.parametrize(
    ("given", "best"),
    [
        ("hydra.launcher.maximize=false", [1, 2, 3]),
        ("hydra.sweeper.direction=minimize", [1, 2, 3]),
        ("+hydra.sweeper.direction=maximize", [4, 3, 2]),
    ],
)
def test_either_key_gives_the_direction_and_the_folder_keeps_it(app, given, best):
    app.launch("x=1,2,3,4", CONFIRM, given, metric="score", wait="true")
    assert confirmed(app) == best
    app.launch("x=1,2,3,4", "seed=0,1", CONFIRM, metric="score", wait="true")
    assert confirmed(app) == best
    assert "maximize:" in app.launch("x=1,2", CONFIRM, metric="other", check=False).output


def test_the_two_keys_may_not_disagree(app):
    refused = app.launch(*TPE, "hydra.sweeper.direction=minimize", maximize="true", check=False)
    assert "maximize=true contradicts hydra.sweeper.direction=minimize" in refused.output


def test_a_grid_assumes_a_direction_until_it_is_given_and_no_choice_rests_on_that(app):
    def stored():
        found = record(Path(app.column("dir")[0]))
        return found["objective"]["maximize"], found.get("direction_assumed", False)

    app.launch("x=1,2", metric="val_loss", wait="true")
    assert stored() == (False, True)
    assert app.launch("x=1,2", CONFIRM, metric="val_loss", check=False).returncode == 1
    for given, expected in (("false", False), ("true", True), ("null", True)):
        app.launch("x=1,2", metric="val_loss", maximize=given)
        assert stored() == (expected, False)
    app.launch("x=3,4,5", metric="val_loss", wait="true")
    assert "val_loss, higher is better" in app.hucc("report").output


def test_a_grids_direction_holds_without_a_metric(app):
    app.launch("x=1,2", wait="true")
    assert "It is assumed that a higher result is better" in app.hucc("report").output
    app.launch("x=1,2", maximize="false")
    assert [row["config"]["x"] for row in app.report()] == [1, 2]
    assert "assumed" not in app.hucc("report").output


@pytest.mark.parametrize(
    ("config", "command", "expected"),
    [
        ({"data": {"seed": "${seed}"}}, (), [(1000, 1000), (1001, 1001)]),
        ({"data": {"seed": 7}, "seed": "${data.seed}"}, (), [(1000, 1000), (1001, 1001)]),
        ({"data": {"seed": 7}}, ("data.seed=9", "seed=0,1"), [(1000, 9), (1001, 9)]),
        ({"data": {"seed": 7}}, ("data.seed=0,1", "seed=5"), [(5, 1000), (5, 1001)]),
        ({"data": {"seed": 7}}, ("hydra.launcher.seed_keys=[data.seed]",), [(0, 1000), (0, 1001)]),
    ],
)
def test_a_confirmation_changes_the_seed_and_nothing_else(app, config, command, expected):
    app.configure(**config)
    app.launch("x=1,2", *command, CONFIRM, metric="score", maximize="true", wait="true")
    assert fresh_settings(app, "seed", "data.seed") == expected
    assert [(row["config"], row["confirmed"]["seeds"]) for row in app.report()] == [
        ({"x": 2}, 2),
        ({"x": 1}, 2),
    ]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (("x=1,2", CONFIRM), "has several: seed, data.seed"),
        (("x=1,2", "data.seed=3", CONFIRM), "has several: seed, data.seed"),
        ((*TPE, "+env_seed=range(3)"), "env_seed may be a seed"),
        (("+env_seed=0,1", "hydra.launcher.prune=true"), "env_seed may be a seed"),
        (("x=1,2", "hydra.launcher.seed_keys=[sead]"), "has no key sead"),
    ],
)
def test_a_doubt_about_the_seed_is_refused(app, command, message):
    app.configure(data={"seed": 7})
    said = app.launch(*command, maximize="true", check=False).output
    assert ("hydra.launcher.seed_keys: " in said, message in said) == (True, True)
    assert not app.sweep.exists()


def test_a_named_seed_key_holds_in_reports_of_earlier_runs_and_in_searches(app):
    app.configure(trial=0)
    keys = {"metric": "score", "maximize": "true", "wait": "true"}
    app.launch("x=1,2", "trial=0,1,2", **keys)
    assert [row["seeds"] for row in app.report()] == [1] * 6
    app.launch("x=1,2", "trial=0,1,2", seed_keys="[trial]", **keys)
    assert [row["seeds"] for row in app.report()] == [3] * 2
    app.launch(*TPE, "trial=range(3)", CONFIRM, seed_keys="[trial]", **keys)
    assert {row["seeds"] for row in app.report()} == {3}
    assert fresh_settings(app, "seed", "trial") == [(0, 1000), (0, 1001)]


def test_a_space_with_too_few_configs_is_named(app):
    said = app.launch("x=choice(1,2)", "seed=0,1", "hydra.sweeper.samples=5").output
    assert ("has only 2 configs" in said, "4 new" in said) == (True, True)


def test_a_dry_run_counts_all_of_a_search(app, monkeypatch):
    monkeypatch.setattr(AppRules, "disk_bytes", lambda *_: (3_000_000, 1_000_000))
    search = *TPE, "hydra.sweeper.samples=50", "seed=0,1", CONFIRM
    keys = {"workers": 2, "gpus_per_node": 1, "timeout_min": 30}
    said = app.launch(*search, maximize="true", dry_run="true", **keys).output
    assert "GPU-hours: 53.0 " in said  # 50 x 2 + 3 x 2 runs
    assert "about 110 MB at most, and 106 MB when" in said


def test_a_failed_trial_is_not_described_by_the_seeds_of_the_confirmation(app):
    app.cluster.bad = {3}
    said = app.launch("x=1,2,3", CONFIRM, metric="score", maximize="true", wait="true").output
    assert "1 run failed, with x=3 (" in said


def test_a_confirmed_search_says_that_it_has_covered_its_space(app):
    space = "x=range(3)", "hydra.sweeper.search=tpe", "hydra.sweeper.samples=9"
    said = app.launch(*space, CONFIRM, metric="score", maximize="true", wait="true").output
    assert "its 3 trials cover every config in the space" in said
