"""One config tuned over several tasks, and its winner passed on."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from helpers import record
from made_up import add_run, edit_record
from scipy import stats
from simulated_project import AppRules

from hucc_launch import cli
from hucc_launch.search.suite import Suite

# The large task favours a low x, and the others a high one. A mean of raw scores would obey it.
ENDS = {"large": (0, 1000), "small": (0, 1), "shifted": (-10, -8), "late": (5, 6)}
TASKS = "task=large,small,shifted"
CHOICES = "x=choice(0.1,0.3,0.5,0.7,0.9)", "hydra.sweeper.samples=5"
RANDOM, TPE = (f"hydra.sweeper.search={name}" for name in ("random", "tpe"))
CONFIRM, SCALE = "hydra.sweeper.confirm=2", "hydra.sweeper.scale=scale.csv"


def share(task, x, seed):
    return (1 - x if task == "large" else x) + seed % 2 / 100


def score(run):
    task = run.settings.get("level") or run.settings["task"]
    low, high = ENDS[task]
    return low + (high - low) * share(task, run.x, run.seed)


@pytest.fixture
def app(simulated):
    simulated.configure(task="small", level=None)
    simulated.cluster.score = score
    rows = (f"{task};{low};{high}\n" for task, (low, high) in ENDS.items())
    Path("scale.csv").write_text("task;low;high\n" + "".join(rows))
    return simulated


def runs(app, stage="trial"):
    """Returns each x's runs, as their settings and states."""
    found = {}
    for each in map(record, map(Path, app.column("dir"))):
        own = dict(line.split("=") for line in each["overrides"]) | {"state": each["state"]}
        if each.get("search", {"stage": "trial"})["stage"] == stage:
            found.setdefault(float(own["x"]), []).append(own)
    return found


def overall(app, key="task"):
    output = app.hucc("report", "--json", "--task", key).output
    rows = json.JSONDecoder().raw_decode(output, output.index("[{"))[0]
    return {row["config"]["x"]: row["iqm"] for row in rows}


def best(app):
    return app.hucc("best").output.splitlines()[-1]


def best_trial(app):
    return float(re.search(r"the best .*IQM.* (\S+) after", app.hucc("status").output, re.I)[1])


def test_ranks_are_scipys_and_a_cost_is_normalised_from_its_worst_end():
    tasks = {"a": ("t=a",), "b": ("t=b",)}
    configs = [{"a": [1, 5], "b": [70, 70]}, {"a": [5, 9], "b": [10, 80]}]
    found = Suite(["t"], tasks).normalised(configs)
    for task in tasks:
        ranks = stats.rankdata(configs[0][task] + configs[1][task])
        assert found[0][task] + found[1][task] == pytest.approx((ranks - 0.5) / 4)
    costs = Suite(["t"], tasks, {"a": (10, 0), "b": (200, 100)})
    assert costs.scores([{"a": [-2], "b": [-150]}]) == pytest.approx([(0.8 + 0.5) / 2])


def test_the_search_status_and_report_share_one_scale_which_outlives_its_file(app):
    said = app.launch(*CHOICES, TPE, TASKS, "seed=0,1", SCALE).output
    assert "5 trials x 3 tasks x 2 seeds" in said
    assert "yet to finish" in app.hucc("best", check=False).output
    Path("scale.csv").unlink()
    app.hucc("wait")
    expected = {
        x: stats.trim_mean([share(run["task"], x, int(run["seed"])) for run in own], 0.25)
        for x, own in runs(app).items()
    }
    assert [len(own) for own in runs(app).values()] == [6] * 5
    assert overall(app) == pytest.approx(expected)
    assert best_trial(app) == pytest.approx(expected[0.9], abs=1e-3)
    assert best(app) == "x=0.9"


@pytest.mark.parametrize("method", [RANDOM, TPE])
def test_ranks_choose_three_finalists_for_all_tasks_and_a_new_task_chooses_again(app, method):
    app.launch(*CHOICES, method, "task=large,small", CONFIRM, "y=-1", wait="true")
    app.launch(*CHOICES, method, f"{TASKS},late", CONFIRM, "y=-1", wait="true")
    assert set(app.starts()) == {1}
    assert [len(own) for own in runs(app).values()] == [4] * 5
    fresh = runs(app, "confirmation")
    assert {x for x, own in fresh.items() if len(own) == 8} == {0.5, 0.7, 0.9}
    assert {run["seed"] for run in fresh[0.9]} == {"1000", "1001"}
    if method == TPE:
        assert best_trial(app) == 0.9  # it beats 4.5 of 5 on all but the large task
    report = app.hucc("report").output
    assert "The best over all tasks on fresh seeds is x=0.9." in report
    assert re.search(r"^1 +0.9 +0.900", report, re.M)
    assert "would now be confirmed" not in report
    assert sorted(app.hucc("best").output.split()) == ["x=0.9", "y=-1"]


def test_a_search_of_one_task_becomes_a_suite(app):
    app.launch(*CHOICES, TPE, "task=large", CONFIRM, wait="true")
    assert best(app) == "x=0.1"
    app.launch(*CHOICES, TPE, TASKS, CONFIRM, SCALE, wait="true")
    assert set(app.starts()) == {1}
    assert app.hucc("best").output == "x=0.9\n"


@pytest.mark.parametrize("more", [(RANDOM,), (RANDOM, SCALE), (TPE,), (TPE, SCALE)])
def test_a_trial_is_pruned_as_a_whole(app, more):
    keys = {"prune": "true", "prune_at": "[2]", "prune_keep": 0.2, "metric": "score"}
    app.launch(*CHOICES, *more, TASKS, "steps=30", wait="true", **keys)
    states = {x: {run["state"] for run in own} for x, own in runs(app).items()}
    assert states[0.9] == {"done"}
    assert {"pruned"} in states.values()
    assert all(len(each) == 1 for each in states.values())
    assert "x=0.9" in best(app).split()
    if TPE in more:
        assert best_trial(app) == pytest.approx(overall(app)[0.9], abs=1e-3)


def test_a_trial_that_fails_on_a_task_or_has_lost_one_does_not_win(app):
    def diverging(run):
        return float("nan") if (run.x, run.settings["task"]) == (0.9, "large") else score(run)

    app.cluster.score = diverging
    app.launch(*CHOICES, TPE, TASKS, SCALE, wait="true")
    assert best(app) == "x=0.7"
    for folder in map(Path, app.column("dir")):
        if {"x=0.7", "task=large"} <= {*record(folder)["overrides"]}:
            edit_record(folder, state="failed", error="lost its node", cause="cluster")
    assert best(app) == "x=0.5"
    assert best_trial(app) == 0.5
    assert "1 lost to the cluster" in app.hucc("status").output


def test_a_task_key_of_another_name_is_declared_and_may_have_keys_zipped_with_it(app):
    command = *CHOICES, TPE, "level=large,small,shifted", "y=-1,-2,-3", SCALE
    assert "task_keys=[KEY]" in app.launch(*command, check=False).output
    app.launch(*command, "hydra.sweeper.task_keys=[level]", "hydra.sweeper.zip=[level,y]")
    app.hucc("wait")
    assert overall(app, "level")[0.9] == pytest.approx((0.1 + 0.9 + 0.9) / 3)
    assert best(app) == "x=0.9"


def test_best_leaves_out_a_budget_that_a_grid_gives_each_task(app):
    zipped = "task=small,late", "steps=1,2", "hydra.sweeper.zip=[task,steps]"
    app.launch("x=0.1,0.9", *zipped, metric="score", wait="true")
    assert best(app) == "x=0.9"


def test_a_key_that_only_looks_like_a_task_can_be_searched(app):
    command = "task=choice(large,small,late)", "hydra.sweeper.samples=3", TPE, CONFIRM, "x=0.5"
    app.launch(*command, "hydra.sweeper.task_keys=[]", wait="true")
    assert sorted(best(app).split()) == ["task=large", "x=0.5"]


@pytest.mark.parametrize(
    ("command", "remedy"),
    [
        ((TPE, "task=choice(large,small)"), "as in task=large,small"),
        ((RANDOM, "task=choice(large,small)"), "as in task=large,small"),
        ((TASKS, "hydra.sweeper.search=pbt"), "Give each task a command"),
        (("task=small,other", SCALE), "no line for the task other"),
        ((TASKS, "hydra.sweeper.scale=none.csv"), "hydra.sweeper.scale: cannot read none.csv"),
        ((TASKS, TPE, SCALE, "hydra.launcher.maximize=false"), "Lower is better"),
        ((TASKS, "hydra.sweeper.task_keys=[levl]"), "no key levl"),
    ],
)
def test_a_suite_that_cannot_be_scored_is_refused(app, command, remedy):
    refused = app.launch(*CHOICES, *command, check=False)
    assert (refused.returncode, remedy in refused.output) == (1, True), refused.output
    assert not app.sweep.exists()


def test_a_scale_is_checked_against_the_direction_of_an_apps_own_objective(app, monkeypatch):
    monkeypatch.setattr(AppRules, "declares_objective", True)
    monkeypatch.setattr(AppRules, "maximizes_own", lambda *_: False)
    assert "Lower is better" in app.launch(*CHOICES, TASKS, SCALE, check=False).output


@pytest.fixture
def grid(tmp_path, monkeypatch):
    """Makes a grid in which x=2 leads, with these further overrides."""
    monkeypatch.chdir(tmp_path)

    def make(*overrides, gap=10, state="done"):
        for x in (1, 2):
            for seed in range(3):
                config, points = {"x": x, "seed": seed}, [(1, gap * x + seed)]
                run = add_run(tmp_path / "grid", f"{x}-{seed}", config, points, state)
                edit_record(run, overrides=[f"x={x}", f"seed={seed}", *overrides])
        return ["best", "grid"]

    return make


def test_best_survives_a_shell(grid, capsys):
    kept = ["env=gym", "+a='*.txt'", 'b="it\'s"', "~c", "token=${oc.env:TOKEN}", r"d=\[1\]"]
    cli.main(grid("sizes=[64, 64]", "e={k: 1}", *kept, "env.id=A", "hydra.job.name=n"))
    out, err = capsys.readouterr()
    shell = ["bash", "-c", r"printf '%s\n' $(cat)"]
    words = subprocess.run(shell, input=out, text=True, capture_output=True, check=True).stdout
    assert words.splitlines() == ["x=2", "sizes=[64,64]", "e={k:1}", *kept]
    assert err == "note: The task is left out: env.id=A\n"


@pytest.mark.parametrize("line", ["name='a b'", r"name=a\ b", "name=[a b,c]", "sizes=[1,2]"])
def test_best_refuses_what_a_shell_would_change(grid, capsys, line):
    Path("sizes=1").touch()
    with pytest.raises(SystemExit, match="Paste the winner's overrides"):
        cli.main(grid(line))
    assert not capsys.readouterr().out


def test_best_passes_on_the_leader_of_a_tie_and_says_so(grid, capsys):
    cli.main(grid(gap=0.1))
    out, err = capsys.readouterr()
    assert (out, "cannot be told apart" in err) == ("x=2\n", True)


def test_best_fails_without_a_score(grid, capsys):
    with pytest.raises(SystemExit, match="No run has finished with a score"):
        cli.main(grid(state="failed"))
    assert not capsys.readouterr().out
