"""The commands that a report prints are run as they stand."""

import re
import shlex

import pytest
from apps import write_app

from hucc_launch.folders.run_folder import RunFolder

APP = """\
import hydra


@hydra.main(".", "config", version_base="1.3")
def main(cfg):
    print(f"score={cfg.x * cfg.gain}")
    return cfg.x * cfg.gain + cfg.seed % 2 / 100


main()
"""
SEARCH = """\
x: 0
seed: 0
gain: 10
hydra:
  mode: MULTIRUN
  sweeper: {confirm: 2, direction: maximize, params: {x: "1,3"}}
"""


def advised(project, *options):
    report = project.hucc("report", *options)
    text = getattr(report, "output", None) or report.stdout
    return text, shlex.split(re.findall(r"repeat the command with.*?: (.*)", text)[-1])


@pytest.mark.slow
def test_the_winners_command_gives_its_score_from_anywhere_and_after_edits(local):
    def repeated():
        report = local.run("bash", "-c", f"cd / && hucc report {shlex.quote(str(local.sweep))}")
        command = re.search(r"To repeat a run of the first: (.*)", report.stdout)[1]
        said = local.run("bash", "-c", f"cd .. && {command}").stdout
        return re.findall(r"score=(\d+)", said), " debug " in command

    local.write("app.py", APP)
    local.write("config.yaml", SEARCH)
    local.launch("hydra/sweeper=hucc", warm_start="true")
    assert repeated() == (["30"], False)
    local.edit("config.yaml", "gain: 10", "gain: 1")
    assert repeated() == (["30"], True)


@pytest.mark.slow
def test_the_advice_to_confirm_keeps_the_metric_and_direction_that_the_report_assumed(local):
    body = "log_metrics(1, {'loss': cfg.x + cfg.seed % 2 / 100})\nreturn -cfg.x"
    write_app(local, body, "{'x': 0, 'seed': 0}")
    local.launch("x=range(6)", warm_start="true")
    text, words = advised(local)
    assert "It is assumed that a lower loss is better" in text
    assert "assumed" not in local.hucc("report", "--minimize").stdout
    local.launch("x=range(6)", *words, warm_start="true")
    text = local.hucc("report").stdout
    assert ("The best on fresh seeds is x=0" in text, "assumed" in text) == (True, False)


def test_the_advice_to_confirm_follows_the_reports_own_options(simulated):
    simulated.cluster.score = lambda run: run.x + run.seed % 2 / 100
    simulated.sweep = simulated.sweep.with_name('it\'s "here", $HOME')
    folder, simulated.sweep = simulated.sweep, simulated.sweep.with_name("first")
    simulated.launch("x=range(6)", metric="score", wait="true")
    simulated.sweep = simulated.sweep.rename(folder)
    words = advised(simulated, "--minimize")[1]
    simulated.sweep = folder.with_name("another")
    simulated.launch("x=range(6)", *words, metric="score", wait="true")
    simulated.sweep = folder
    assert [row["config"]["x"] for row in simulated.report() if row["confirmed"]] == [0, 1, 2]


def test_a_widened_range_is_searched_or_said_to_be_untried(simulated):
    simulated.cluster.score = lambda run: run.x
    search = "hydra.sweeper.search=tpe", "hydra.sweeper.samples=12"
    keys = {"metric": "score", "workers": 1, "wait": "true"}
    simulated.launch("x=int(interval(0,9))", *search, **keys)
    assert "upper edge of its range, 0 to 9. Widen it" in advised(simulated)[0]
    simulated.launch("x=int(interval(0,99))", *search, "hydra.sweeper.samples=10", **keys)
    text, words = advised(simulated)
    assert "Values above 9 are untried" in text
    simulated.launch("x=int(interval(0,99))", *search, *words, **keys)
    assert max(RunFolder(each).config()["x"] for each in simulated.sweep.glob("[!.]*/")) >= 80
