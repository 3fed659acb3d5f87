"""What a report claims, on sweeps whose scores are given or whose best config is known."""

import json
import re
import runpy
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from made_up import add_run, edit_record
from scipy import stats

from hucc_launch.cli.report import main
from hucc_launch.common.text import number
from hucc_launch.folders.record import Proposal, Stage
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.results.aggregates import Cell, Overall
from hucc_launch.results.latex import latex_table
from hucc_launch.results.ranking import Sample
from hucc_launch.results.report import Report
from hucc_launch.results.scoring import Scoring
from hucc_launch.results.sweep_view import SweepView
from hucc_launch.results.verdicts import Claim
from hucc_launch.search.definition import Search, SearchEnding, SearchFolder
from hucc_launch.search.space import Dimension

ENDINGS = {
    "crash": {"state": "failed", "error": "ValueError: boom"},
    "lost": {"state": "failed", "error": "its node was lost"},
    "pending": {"state": "pending"},
    "cancelled": {"state": "cancelled"},
}


def add(sweep, *lines, fresh=False):
    """Each line is a config, perhaps with /TASK, and then each seed's score or ending."""
    for name, *scores in map(str.split, lines):
        x, _, task = name.partition("/")
        for seed, score in enumerate(scores, 1000 * fresh):
            config = {"x": x, "task": task, "seed": seed}
            points = [] if score in ENDINGS else [(1, float(score))]
            run = add_run(sweep, f"{x}{task}{seed}", config, points, **ENDINGS.get(score, {}))
            stage = Stage.CONFIRMATION if fresh else Stage.TRIAL
            proposal = Proposal("s", "t", stage, ord(x), (f"x={x}",), (f"seed={seed}",))
            edit_record(run, search=proposal._asdict())


def report_of(sweep, *lines, maximize=True):
    add(sweep, *lines)
    (view := SweepView(sweep)).refresh()
    return Report(view, Scoring("eval/return", maximize))


def bold(report):
    return "".join(line[0] for line in latex_table(report).splitlines() if r"\mathbf" in line)


def printed(capsys, *arguments):
    main([*map(str, arguments)])
    return capsys.readouterr().out


@pytest.mark.parametrize(
    ("lines", "claim", "in_bold", "words"),
    [
        (["A 9 10 11 lost", "B 1 2 3 2"], Claim.BEST, "A", "lost to the cluster, and left out"),
        (["A 9 10 11 lost lost lost", "B 1 2 3"], Claim.BEST, "A", "The best is x=A."),
        (["A 9 10 11", "B lost lost lost"], Claim.LEAD, "A", "lack the scores to be compared: x=B"),
        (["A 9 10 11", "B crash nan crash"], Claim.BEST, "A", "3 failed"),
        (["A 9 10 11", "B 50 nan crash"], Claim.BEST, "A", "x=B scores better where it finishes"),
        (["A 9 10 11", "B 1 lost lost"], Claim.LEAD, "A", "one scored seed, these were not tested"),
        (["A 9 10 9 nan", "B 5 6 5 6", "C 1 2 1 2"], Claim.TIE, "AB", "failed in 1 of 4 runs"),
        (["A nan" + " 9 10" * 5, "B 5 6 5"], Claim.LEAD, "A", "that fail less, x=B has the best"),
        (["A" + " 9 12" * 6, "B" + " 9 11" * 4 + " nan" * 5], Claim.BEST, "A", "5 failed"),
        (["A nan nan 1", "B crash 2 crash"], Claim.NONE, "", "failed in half of its runs"),
        (["A 9 10 11", "B 1 2 pending"], Claim.WAITING, "", "with 1 run yet to finish"),
        (
            ["A 5 5 5", "B 5 5 5", "C 1 1 1"],
            Claim.EXACT_TIE,
            "AB",
            "exactly the same score: x=A, x",
        ),
        (["A 5", "B 5", "C 1"], Claim.EXACT_TIE, "", "These 2 have exactly the same score"),
        (["A .1 .2 .3", "B .2 .2 .2 .2"], Claim.EXACT_TIE, "AB", "exactly the same score"),
        (["A 500 500 500", "B 500 500 499"], Claim.TIE, "AB", "cannot be told apart"),
        (["A 9 10 11", "B 3 2 -1e6"], Claim.LEAD, "A", "vary too much to be ruled out: x=B"),
        (["A 9 10 11", "B 12 9 -1e300"], Claim.LEAD, "A", "uncertain"),
        (["A 9 10 11 9 10", "B 3 2 3 2 -1e6"], Claim.BEST, "A", "The best is x=A."),
        (["A 3 3 1e6", "B 9 10 11", "C 1 2 1"], Claim.TIE, "AB", "cannot be told apart"),
    ],
)
def test_the_verdict_claims_what_the_runs_show(tmp_path, lines, claim, in_bold, words):
    report = report_of(tmp_path, *lines)
    assert (report.verdict.claim, "".join(sorted(bold(report)))) == (claim, in_bold)
    assert words in report.as_text()
    assert ("The best is" in report.as_text()) == (claim is Claim.BEST)


def test_a_mean_has_only_its_configs_own_scores(tmp_path, capsys):
    add(tmp_path, "A 10 12 nan lost lost", "B -99 0 crash")
    rows = json.loads(printed(capsys, tmp_path, "--json"))
    assert [(row["mean"], row["failed"]) for row in rows] == [(11, 1), (-49.5, 1)]
    assert rows[0]["left_out"][1] == "seed 3 was lost to the cluster (its node was lost)"


def test_a_verdict_waits_for_a_searchs_trials_and_its_whole_confirmation(tmp_path):
    def verdict():
        return report_of(tmp_path).verdict

    space, fresh = [Dimension("x", choices=list("ABCD"))], [(f"seed={1000 + n}",) for n in range(3)]
    search = SearchFolder(Sweep(tmp_path), "s")
    search.write(Search("s", "t", "random", 4, [], space, [("seed=0",)], fresh, program=["app"]))
    add(tmp_path, "A 30 31 32", "B 20 21 22", "C 10 11 12")
    assert "1 trial yet to start and the confirmation yet to begin" in verdict().lines[0]
    add(tmp_path, "D 0 1 2")
    add(tmp_path, "A 20 21 22", "B 0 1 2", fresh=True)
    assert verdict().lines[0] == "There is no verdict yet, with the confirmation half done."
    search.end(SearchEnding("it was cancelled", is_complete=False))
    assert (verdict().claim, bold(report_of(tmp_path))) == (Claim.WAITING, "")
    add(tmp_path, "C 40 41 42", fresh=True)
    assert verdict().lines == ["The best on fresh seeds is x=C."]

    add(tmp_path, "E 0 1 3")  # it would not have been confirmed
    assert verdict().winner.label == "x=C"
    add(tmp_path, "F 25 26 27")  # it would, but loses even with its own seeds
    assert verdict().winner.label == "x=C"
    add(tmp_path, "G 90 91 92")
    assert (verdict().claim, bold(report_of(tmp_path))) == (Claim.LEAD, "G")
    assert "x=G, x=F" in verdict().lines[1]


@pytest.mark.parametrize(
    ("fresh", "claim", "first"),
    [
        (["A 5 6 7", "B cancelled cancelled"], Claim.WAITING, "A"),
        (["A 5 6 7"], Claim.LEAD, "B"),  # with no rival on fresh seeds, the others' own count
        (["A crash crash crash", "B 1 2 3"], Claim.BEST, "B"),
        (["A lost lost lost", "B 1 2 3"], Claim.LEAD, "B"),
    ],
)
def test_a_finalist_is_judged_on_its_fresh_seeds_whatever_became_of_them(
    tmp_path, fresh, claim, first
):
    add(tmp_path, *fresh, fresh=True)
    verdict = report_of(tmp_path, "A 30 31 32", "B 20 21 22").verdict
    assert (verdict.claim, verdict.leaders[0].shared["x"]) == (claim, first)


def test_a_continued_seed_of_a_confirmed_config_awaits_no_confirmation(tmp_path):
    add(tmp_path, "A 30 31 32", "B 20 21 22")
    add(tmp_path, "A 30 31 32", "B 20 21 22", fresh=True)
    edit_record(tmp_path / "A0", earlier_budgets=[{"epochs": 1}])
    report = report_of(tmp_path)
    assert len(report.view.configs) == 3
    assert report.verdict.lines == ["The best on fresh seeds is x=A earlier_budgets=none."]


def test_a_pruned_config_can_win_on_fresh_seeds(tmp_path):
    add(tmp_path, "A 30 31 32", "B 1 2 3")
    edit_record(tmp_path / "B0", state="pruned")
    add(tmp_path, "A 30 31 32", "B 50 51 52", fresh=True)
    report = report_of(tmp_path)
    assert report.verdict.lines == ["The best on fresh seeds is x=B."]
    assert (report.as_text() + latex_table(report)).count("pruned") == 1  # in the earlier table


def test_a_task_without_scores_shows_as_failed_everywhere(tmp_path, capsys):
    lines = (
        "A/a 1 2 3",
        "A/b 1 2 3",
        "B/a 8 9 10",
        "B/b crash nan crash",
        "C/a 0 1",
        "C/b lost lost",
    )
    report = report_of(tmp_path, *lines)
    assert re.search(r"\n2 +C +0.5 +no score\n3 +B +9 +failed\n", report.as_text())
    assert re.search(r"\nB & .* & failed & -- ", latex_table(report))
    assert report.verdict.claim is Claim.LEAD  # C might yet be the best
    rows = json.loads(printed(capsys, tmp_path, "--task", "task", "--json"))
    assert (rows[2]["tasks"], rows[2]["iqm"], rows[2]["failed"]) == ({"a": 9, "b": None}, None, 3)


def test_a_failed_run_loses_to_any_score_over_all_tasks(tmp_path):
    report = report_of(tmp_path, "A/a 8 9 10 nan", "A/b 8 9 10 9", "B/a 1 2 3", "B/b 1 2 3")
    first, second = report.overall.rows
    assert first.improvement_over(second) == first.profile(np.array([0.5]))[0] == 7 / 8
    assert report.verdict.winner is None
    assert "9 (1 failed)" in report.as_text()


def test_a_config_that_mostly_fails_on_one_task_is_not_the_best_over_all(tmp_path):
    steady = "B/a 1 2 3", "B/b 1 2 3"
    report = report_of(tmp_path, "A/a 8 9 10 9 8", "A/b 8 9 nan nan crash", *steady)
    assert [row.config.label for row in report.overall.rows] == ["x=B", "x=A"]
    assert report.verdict.winner.label == "x=B"


def test_tasks_that_every_run_solves_do_not_count_as_zero(tmp_path, capsys):
    solved = [f"{x}/{task} 500 500 500" for x in "AB" for task in "abcd"]
    assert report_of(tmp_path / "s", *solved).verdict.claim is Claim.EXACT_TIE
    report = report_of(tmp_path / "s", "A/e 1 2 3", "B/e 399 400 401")
    assert [row.iqm for row in report.overall.rows] == pytest.approx([399 / 400, 1 / 400])
    assert report.verdict.lines == ["The best over all tasks is x=B."]
    (scale := tmp_path / "scale.csv").write_text("".join(f"{task},0,500\n" for task in "abcde"))
    rows = json.loads(printed(capsys, tmp_path / "s", "--scale", scale, "--json"))
    assert [(row["iqm"], row["iqm_low"]) for row in rows] == [(pytest.approx(1), None)] * 2


@pytest.mark.parametrize(
    "scores", ["500 500 500", "1e4 10000.01 10000.02", ".3 .30000000000000004"]
)
def test_no_interval_is_printed_with_equal_ends(tmp_path, scores):
    lines = (f"{name} {scores}" for name in ("A/a", "A/b"))
    report = report_of(tmp_path, *lines, "B/a -1e4 -1e4", "B/b -1e4 -1e4")
    text = report.as_text() + latex_table(report)
    ends = re.findall(r"(\S+) to (\S+)", text) + re.findall(r"\[(\S+), (\S+)\]", text)
    assert all(low != high for low, high in ends)
    assert not re.search(r"\\pm 0[^.]", text)
    assert ("9,999.985 to 10,000.03" in text) == ("1e4" in scores)


def test_huge_scores_print_briefly_and_overflow_nowhere(tmp_path, capsys):
    add(tmp_path, "A/a 1 2 3", "B/a 1e300 2e300 3e300", "A/b 1 2 3", "B/b 1.7e308 -1.7e308 1e308")
    text = printed(capsys, tmp_path, "--latex", tex := tmp_path / "t.tex") + tex.read_text()
    assert "2e+300" in text
    assert not re.search(r"[\d,{}]{25}|\b(inf|nan)\b", text)
    assert not re.search("Infinity|NaN", printed(capsys, tmp_path, "--json"))
    add(tmp_path, "C/a 1.7e308 1.7e308 crash")
    printed(capsys, tmp_path, "--auc", "--task", "none", "--html", page := tmp_path / "r.html")
    assert "<svg" in page.read_text()
    assert [number(x) for x in (-1e300, 123456789.4, 999.96)] == ["-1e+300", "123,456,789", "1,000"]
    assert number(-0.0) == "0"


@pytest.mark.parametrize("huge", ["1e8", "1e30"])
def test_an_iqm_far_beyond_its_scale_has_distinct_ends_or_none(tmp_path, capsys, huge):
    add(tmp_path / "s", f"A/a {huge} {huge} {huge}", "A/b 1 2 3")
    (scale := tmp_path / "scale.csv").write_text("a,0,10\nb,0,10\n")
    row = printed(capsys, tmp_path / "s", "--scale", scale).splitlines()[3]
    ends = re.findall(r"(\S+) to (\S+)", row)
    assert [low != high for low, high in ends] == ([True] if huge == "1e8" else [])


def test_an_exact_tie_over_all_tasks_is_one_of_the_iqms_that_are_shown(tmp_path):
    report = report_of(tmp_path, "A/a 0 4", "A/b 0", "B/a 0 0", "B/b 0 0", "C/a 0 0", "C/b 0 4")
    assert [row.iqm for row in report.overall.rows] == [0.25, 0, 0]
    assert report.verdict.claim is Claim.LEAD


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        (["A 5 5", "B 5 pending"], "There is no verdict yet, with 1 run yet to finish."),
        (
            ["A/a 1 2", "B/b 1 2"],
            "There is no verdict over all tasks: every config lacks the scores of a task.",
        ),
        (
            ["A 1 nan", *(f"{x} crash crash" for x in "BCDEF")],
            "There is no verdict: every config failed in half of its runs or more.",
        ),
    ],
)
def test_without_a_verdict_only_what_has_happened_is_said(tmp_path, lines, said):
    assert report_of(tmp_path, *lines).verdict.lines == [said]


def test_exports_have_what_the_text_says_of_a_confirmed_sweep(tmp_path, capsys):
    own = "A/a 8 9 10", "B/a 1 2 3", "C/a nan nan nan", "A/b 8 9 10", "B/b 1 2 3", "C/b 0 1 2"
    add(tmp_path, *own, "A/c 8 9 10", "B/c 5 6 7", "C/c 99 100 nan")
    add(tmp_path, *(f"{x}/{task} 4 5 6 nan" for x in "AB" for task in "abc"), fresh=True)
    add(tmp_path, "C/b 0 1 2", fresh=True)
    edit_record(tmp_path / "Aa0", budget={"epochs": 1})
    edit_record(tmp_path / "Ba0", budget={"epochs": 2})
    tex = tmp_path / "t.tex"
    rows = json.loads(printed(capsys, tmp_path, "--auc", "--json", "--latex", tex))
    assert {row["failed"] for row in rows if row["config"]["x"] == "A"} == {1}
    assert re.search(r"\nC & failed & .* & \$99\.5 .* \(own seeds\) & --", tex.read_text())
    assert "% b: Mean eval/return over training (steps 1 to 1)" in tex.read_text()
    assert "% The runs on a differ in their budget" in tex.read_text()


def test_an_iqm_that_is_dwarfed_by_a_rivals_prints_briefly(tmp_path):
    report = report_of(tmp_path, "A/a 1 2 3", "A/b 1 2 3", "B/a 1e300 1e300", "B/b 1e300 1e300")
    assert report.overall.rows[1].shown(decimals=3)[0] == "1e-300"


def test_the_verdict_is_seldom_wrong_and_often_right_amid_mishaps(tmp_path):
    simulate = runpy.run_path(Path(__file__).parents[3] / "benchmarks/known_sweeps.py")["simulate"]
    close, clear = simulate(tmp_path, gap=0.25, sweeps=80), simulate(tmp_path, gap=8, sweeps=40)
    assert close["wrong"] <= 0.05 * close["sweeps"]
    assert clear["wrong"] <= 0.05 * clear["sweeps"]
    assert clear["right"] >= 0.4 * clear["sweeps"]
    both = close + clear
    assert 0.93 <= both["means held"] / both["means"] <= 0.98
    assert both["IQMs held"] >= stats.binom.ppf(0.05, both["IQMs"], 0.93) > 0  # these are few


@pytest.mark.parametrize(("seeds", "apart"), [([3, 3], 1), ([3] * 3, 10), ([2, 3, 3, 5, 8], 0)])
def test_the_iqms_interval_holds_with_few_seeds(seeds, apart):
    rng, found = np.random.default_rng(0), Counter()
    quantiles = stats.norm.ppf((np.arange(200) + 0.5) / 200)
    for means in rng.normal(0, apart, (500, len(seeds))):
        samples = (Sample(scores=[*rng.normal(means[t], 1, n)]) for t, n in enumerate(seeds))
        cells = {str(task): Cell(sample) for task, sample in enumerate(samples)}
        row = Overall(None, cells, dict.fromkeys(cells, float))
        true = stats.trim_mean(np.add.outer(means, quantiles).ravel(), 0.25)
        found[row.low <= true <= row.high] += 1
    assert 0.93 <= found[True] / found.total() <= 0.99
