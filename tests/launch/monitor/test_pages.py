"""What the live page is sent, read from Visdom's log file, beside the report of the same runs."""

import contextlib
import html
import itertools
import json
import re
import shutil
import sys
from pathlib import Path

import pytest
from made_up import add_points, add_run, edit_record

from hucc_launch.cli import main
from hucc_launch.common.errors import LaunchError
from hucc_launch.folders.record import Proposal, Stage
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.monitor.dashboard import Dashboard
from hucc_launch.monitor.sinks import LogFile
from hucc_launch.results.sweep_view import SweepView
from hucc_launch.search.definition import Search, SearchFolder
from hucc_launch.search.space import Dimension


class Page:
    def __init__(self, folder):
        self.view, self.log = SweepView(folder, from_within=True), folder.with_name("visdom.log")
        self.sink = LogFile(self.log)
        self.dashboard = Dashboard(self.view, self.sink, "main")

    def windows(self, env="main"):
        with contextlib.suppress(LaunchError):
            self.dashboard.refresh()
        messages = (json.loads(line)[1] for line in self.log.read_text().splitlines())
        return {each["win"]: each for each in messages if each["eid"] == env}


@pytest.fixture
def search(tmp_path):
    """Twelve trials that score -(x - 7)^2, of which x=0 failed. On fresh seeds, x=6 is the best."""
    sweep = tmp_path / "sweep"
    space = [Dimension("x", low=0, high=11, is_whole=True)]
    definition = Search("s", "t", "tpe", 12, [], space, [("seed=0",)], program=["python", "a.py"])
    SearchFolder(Sweep(sweep), "s").write(definition)
    trials = [(Stage.TRIAL, x, 0, -((x - 7) ** 2)) for x in range(12)]
    fresh = [(Stage.CONFIRMATION, x, s, s / 10 - 10 * x) for x in (6, 7) for s in range(1000, 1003)]
    for stage, x, seed, score in trials + fresh:
        state = "done" if x else "failed"
        run = add_run(sweep, f"{x}-{seed}", {"x": x, "seed": seed}, [(1, 0), (2, score)], state)
        proposal = Proposal("s", "t", stage, x, (f"x={x}",), (f"seed={seed}",))
        edit_record(run, search=proposal._asdict(), seconds=60)
    return sweep


def test_the_page_has_the_reports_verdict_figures_and_colours(search, capsys):
    main(["report", str(search), "--html", str(file := search.with_name("report.html"))])
    text, windows = capsys.readouterr().out, Page(search).windows()
    verdict = html.unescape(windows["verdict"]["data"][0]["content"])
    for line in ("The best on fresh seeds is x=6.", "the first are: x=6 seed=1000"):
        assert line in text
        assert line in verdict
    assert "x=7" not in verdict  # the best trial, which lost
    best_so_far = windows["search 0"]["data"][0]
    assert best_so_far["x"] == list(range(2, 13))  # in minutes
    assert best_so_far["y"] == [-36, -25, -16, -9, -4, -1, 0, 0, 0, 0, 0]
    traces = windows["search 1"]["data"]
    done, failed = (trace for trace in traces if trace["mode"] == "markers")
    effect = traces[-1]
    assert done["y"] == [-((x - 7) ** 2) for x in done["x"]]
    assert failed["x"] == [0]
    assert effect["x"][effect["y"].index(max(effect["y"]))] == 7
    label = windows["search 1"]["layout"]["xaxis"]["title"]["text"]
    assert label.startswith("x (importance")
    assert f">{label}<" in file.read_text()
    (winner,) = [trace for trace in windows["objective"]["data"] if trace.get("name") == "x=6"]
    swatch = f'{winner["line"]["color"]}"></i></td><td>1</td><td>6</td>'
    assert swatch in file.read_text()


def test_a_trial_under_way_is_drawn_if_it_leads_and_the_verdict_says_it_may_change(search):
    page = Page(search)
    add_run(search, "new", {"x": 7.5, "seed": 0}, [(1, -99)], "running")

    def names():
        return [trace["name"] for trace in page.windows()["objective"]["data"] if "name" in trace]

    assert len(names()) == 8
    assert "x=7.5" not in names()
    add_points(search / "new", [(2, 5)])
    assert "x=7.5" in names()
    assert "with 1 run yet to finish" in page.windows()["verdict"]["data"][0]["content"]


def test_closed_windows_come_back_and_a_deleted_run_loses_its_page(search):
    page = Page(search)
    before = page.windows("run_3-0")
    assert before["metric eval/return"]["data"][0]["y"] == [0, -16]
    page.sink.close("run_3-0", "runs")
    page.sink.close("main", "verdict")
    assert "verdict" in page.windows()
    assert page.windows("run_3-0") == before
    shutil.rmtree(search / "3-0")
    assert not page.windows("run_3-0")


def test_an_empty_or_emptied_folder_says_so_and_fills_again(tmp_path):
    (sweep := tmp_path / "sweep").mkdir()
    page = Page(sweep)
    for _ in range(2):
        (notice,) = page.windows().values()
        assert f"{sweep} holds no runs." in notice["data"][0]["content"]
        assert page.sink.envs() == {"main"}
        run = add_run(sweep, "a", {"seed": 0}, [(1, 1)])
        assert page.windows()["runs"]["opts"]["title"] == "1 run: 1 done"
        shutil.rmtree(run)
    sweep.rmdir()
    assert f"There is no folder {sweep}." in page.windows()["runs"]["data"][0]["content"]


@pytest.mark.parametrize("count", [3, 40])
def test_curves_keep_their_colours_while_runs_are_deleted(tmp_path, count):
    """Of 40 configs only the best are drawn, and those would have the colours of earlier ones."""
    for x in range(count):
        add_run(tmp_path / "sweep", f"{x:02}", {"x": x, "seed": 0}, [(1, x % 24 + x / 100)])
    page = Page(tmp_path / "sweep")

    def styles():
        traces = [trace for trace in page.windows()["objective"]["data"] if trace.get("name")]
        return {trace["y"][0]: trace["marker"]["color"] for trace in traces}

    before = styles()
    for x in range(0, count - 1, 1 + count // 10):
        shutil.rmtree(tmp_path / "sweep" / f"{x:02}")
        now = styles()
        assert now.keys() & before.keys()
        assert all(now[score] == before[score] for score in now.keys() & before.keys())
        before = now


def test_a_runs_page_has_its_whole_config_but_no_secret(local):
    local.env["TOKEN"] = "hunter2hunter2"
    local.edit(
        "config.yaml", "text: plain", "text: ${oc.env:TOKEN}\nnet: {sizes: [8, 4], bias: no}"
    )
    local.launch("x=3", wait="true")
    page = Page(Path(local.column("dir")[0]))
    config = page.windows()["config"]["data"][0]["content"]
    settings = dict(re.findall(r"<td>(.*?)</td><td>(.*?)</td>", config))
    assert "TOKEN" in settings.pop("text")
    assert settings == {"x": "3", "y": "0", "steps": "2", "polls": "true", "cpus": "1"} | {
        "net.sizes": "[8,4]",
        "net.bias": "false",
    }
    assert "hunter2" not in page.log.read_text()


def test_the_verdict_over_all_tasks_comes_first_and_a_failed_seed_is_marked(tmp_path):
    for task, agent, seed in itertools.product(("Pong", "Qbert"), ("ppo", "dqn"), range(4)):
        config = {"env.id": task, "agent": agent, "seed": seed}
        points = [(step, step * (10 if agent == "ppo" else 1) + seed / 10) for step in (1, 2, 3)]
        if fails := (task, agent, seed) == ("Qbert", "dqn", 0):
            points = [(1, -90), (2, -90)]
        ending = ("failed", "ValueError: no good") if fails else ()
        run = add_run(tmp_path / "sweep", f"{task}-{agent}-{seed}", config, points, *ending)
        (run / "videos").mkdir()
        (run / "videos" / "3.gif").touch()
    windows = Page(tmp_path / "sweep").windows()
    titles = [window["opts"]["title"] for window in windows.values()]
    assert titles[:4] == ["Pong: eval/return", "verdict", "Pong ppo", "Qbert ppo"]
    lines = re.findall("<p .*?>(.*?)</p>", windows["verdict"]["data"][0]["content"])
    assert lines[0].startswith("Over 2 tasks")
    assert lines[1] == "The best over all tasks is agent=ppo."
    assert "ValueError: no good" in lines[-1]
    (mark,) = [t for t in windows["objective Qbert"]["data"] if t.get("name") == "a seed failed"]
    assert (mark["x"], mark["y"]) == ([2], [pytest.approx((-90 + 2.1 + 2.2 + 2.3) / 4)])


def test_a_population_shows_the_schedule_of_its_best_run(tmp_path):
    sweep, space = tmp_path / "sweep", [Dimension("x", low=0, high=9)]
    definition = Search("s", "t", "pbt", 2, [], space, [()], rungs=[10])
    SearchFolder(Sweep(sweep), "s").write(definition)
    for x, place, parent, state in (
        (1, 0, None, "done"),
        (2, 1, None, "pruned"),
        (3, 1, "1", "done"),
    ):
        run = add_run(sweep, str(x), {"x": x}, [(20, x)], state)
        fork = (parent, 1, 10) if parent else ()
        proposal = Proposal("s", "t", Stage.POPULATION, place, (f"x={x}",), (), *fork)
        edit_record(run, search=proposal._asdict())
    windows = Page(sweep).windows()
    (schedule,) = windows["schedule 0"]["data"]
    assert (schedule["x"], schedule["y"]) == ([0, 10, 20], [1, 3, 3])
    assert "2 of 2 members done, after 1 fork" in windows["verdict"]["data"][0]["content"]


def test_one_run_is_shown_without_scipy(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy", None)
    run = add_run(tmp_path, "a", {"seed": 0}, [(1, 1), (2, 2)])
    assert Page(run).windows()["metric eval/return"]["data"][0]["y"] == [1, 2]
