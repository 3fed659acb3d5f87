"""Reports of named methods: which config stands for each, their differences, and their table."""

import csv
import html
import json
import re
import subprocess

import numpy as np
import pytest
from helpers import needs_latex
from made_up import add_run, edit_record
from scipy import stats

from hucc_launch.cli.report import main
from hucc_launch.common.errors import LaunchError
from hucc_launch.folders.record import Proposal, Stage
from hucc_launch.results.methods import Source
from hucc_launch.results.sweep_view import SweepView
from hucc_launch.results.typesetting import Precision, text
from hucc_launch.search.adastop import group_ends

FIELDS = "difference", "difference_low", "difference_high", "p"
PAPER = r"""\documentclass[twocolumn]{article}\usepackage{booktabs}
\setlength{\textwidth}{6.75in}\setlength{\columnsep}{0.25in}
\begin{document}\begin{table}\input{table}\end{table}\end{document}"""


def add(sweep, config, scores, first_seed=0, fresh=False, **fields):
    for seed, score in enumerate(scores, 1000 if fresh else first_seed):
        name = "-".join(map(str, [*config.values(), seed]))
        run = add_run(sweep, name, {**config, "seed": seed}, [(1, float(score))], **fields)
        if fresh:
            edit_record(run, search=Proposal("s", "t", Stage.CONFIRMATION, 0, (), ())._asdict())


@pytest.fixture
def report(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def printed(*arguments):
        main(arguments)
        out = capsys.readouterr().out
        return json.loads(out) if "--json" in arguments else out

    return printed


def tune(sweep, agent, fresh_scores):
    """The config that was lucky in the search loses the confirmation."""
    add(sweep, {"agent": agent, "lr": 1}, [900, 901])
    add(sweep, {"agent": agent, "lr": 2}, [800, 801])
    add(sweep, {"agent": agent, "lr": 1}, [1, 2, 3], fresh=True)
    add(sweep, {"agent": agent, "lr": 2}, fresh_scores, fresh=True)


def test_each_method_is_its_confirmed_winner_and_every_format_agrees(report, tmp_path):
    ours, theirs = [50, 54, 57, 51], [30, 41, 36]
    tune(tmp_path / "a", "x", ours)
    tune(tmp_path / "b", "y", theirs)
    arguments = "Base line=b", "Ours=a"
    best, other = report(*arguments, "--json", "--csv=t.csv", "--latex=t.tex", "--html=t.html")
    assert (best["name"], best["scores"], best["best"]) == ("Ours", ours, True)
    assert (other["config"], other["confirmed"]["seeds"]) == ({"agent": "y", "lr": 2}, 3)
    test = stats.ttest_ind(theirs, ours, equal_var=False)
    gap, low, high, p = np.mean(theirs) - np.mean(ours), *test.confidence_interval(), test.pvalue
    assert [other[key] for key in FIELDS] == pytest.approx([gap, low, high, p])
    assert [best[key] for key in FIELDS] == [0, None, None, None]
    with (tmp_path / "t.csv").open(encoding="utf-8-sig") as file:
        row = list(csv.DictReader(file))[1]
    assert [row["name"], *(float(row[k]) for k in FIELDS)] == [other[k] for k in ("name", *FIELDS)]
    page = html.unescape(re.sub("<[^>]*>", " ", (tmp_path / "t.html").read_text()))
    for words in (report(*arguments), page):
        assert re.search(rf"Base line .* {gap:.4g} +{low:.4g} to {high:.4g} +{p:.2g}", words)
        assert "Ours is lr=2, on fresh seeds." in words
        assert "The best is Ours." in words
    table = (tmp_path / "t.tex").read_text()
    assert rf"Base line & $36 \pm 14$ & ${gap:.0f}\; [{low:.0f}, {high:.0f}]$ & ${p:.3f}$" in table
    assert r"the mean of 3 to 4 fresh seeds, $\pm$ its 95\% confidence interval" in table


@pytest.mark.parametrize("maximize", [True, False])
def test_intervals_p_and_ties_agree_among_several_methods(report, tmp_path, maximize):
    rng, sign = np.random.default_rng(1), 1 if maximize else -1
    scores = {f"m{n}": sign * rng.normal(-n, 0.6, 3 + n % 2) for n in range(6)}
    for name, own in scores.items():
        add(tmp_path, {"agent": name}, own, maximize=maximize)
    best, *others = report(".", "--by", "agent", "--json")
    for row in others:
        own, first = scores[row["name"]], scores[best["name"]]
        test = stats.ttest_ind(own, first, equal_var=False)
        ends = test.confidence_interval(1 - 0.05 / 15)
        expected = [own.mean() - first.mean(), *ends, min(1, 15 * test.pvalue)]
        assert [row[key] for key in FIELDS] == pytest.approx(expected)
        assert row["tied"] == (row["p"] >= 0.05) == (ends.low < 0 < ends.high)
    assert {row["tied"] for row in others} == {True, False}


def test_scores_that_chose_a_winner_are_compared_with_nothing(report, tmp_path):
    tune(tmp_path / "a", "x", [50, 51, 52])
    for lr in (1, 2):
        add(tmp_path / "b", {"agent": "y", "lr": lr}, [100 * lr, 100 * lr + 1, 100 * lr + 2])
    for row in report("A=a", "B=b", "--json", "--latex=t.tex", "--figures=f"):
        assert not any(row[key] for key in (*FIELDS, "tied", "best"))
    assert "B has 2 configs, which differ in lr" in report("A=a", "B=b")
    table = (tmp_path / "t.tex").read_text()
    assert "(not confirmed)" in table
    assert "mathbf" not in table
    assert "B (not confirmed)" in (tmp_path / "f" / "curves.svg").read_text()


def test_a_winner_is_not_named_while_a_rival_of_its_own_is_running(report, tmp_path):
    tune(tmp_path / "a", "x", [50, 51, 52])
    tune(tmp_path / "b", "y", [10, 11, 12])
    edit_record(tmp_path / "b" / "y-1-1002", state="pending")
    assert "There is no verdict yet, with 1 run yet to finish" in report("A=a", "B=b")


def test_a_name_takes_several_folders_or_a_part_of_one(report, tmp_path):
    tune(tmp_path / "a", "x", [50, 51, 52])
    for agent in "xy":
        add(tmp_path / "lr=2", {"agent": agent, "lr": 2}, [60, 61], first_seed=100)
    add(tmp_path / "more", {"agent": "y", "lr": 2}, [62])
    rows = report("X=a", "X=lr=2::agent=x", "n=3=lr=2::agent=y", "n=3=more", "--json")
    assert {r["name"]: r["scores"] for r in rows} == {
        "X": [50, 51, 52, 60, 61],
        "n=3": [60, 61, 62],
    }
    assert [row["name"] for row in report("X=a", "more", "--json")] == ["more", "X"]
    assert "name" not in report("lr=2", "--json")[0]
    assert Source.parse("A b=me@far:runs/lr=1::x=2") == ("A b", "me@far:runs/lr=1", ["x=2"])
    assert Source.parse("far:runs/lr=1") == Source(None, "far:runs/lr=1")
    for arguments, message in [
        (["A=a", "B=a"], "A and B both have the run"),
        (["A=a::lr=7"], "no run in that folder has these settings"),
        (["A=absent"], "There is no folder absent"),
        (["=a"], "the name is empty"),
        (["a", "--by", "agnet"], "no run has the key agnet"),
    ]:
        with pytest.raises(LaunchError, match=message):
            report(*arguments)


def test_over_tasks_one_config_stands_for_a_method_and_the_iqms_are_compared(report, tmp_path):
    scores = np.random.default_rng(0).normal([[[0.7]], [[0.5]]], 0.1, (2, 2, 20))
    (tmp_path / "scale.csv").write_text("s,0,1\nt,0,1\n")
    for agent, own in zip("xy", scores, strict=True):
        for task, fresh, rival in zip("st", own, (own[0] + 0.01, own[1] - 0.5), strict=True):
            add(tmp_path / agent, {"agent": agent, "lr": 1, "task": task}, fresh, fresh=True)
            add(tmp_path / agent, {"agent": agent, "lr": 2, "task": task}, rival, fresh=True)
    arguments = "X=x", "Y=y", "--json"
    assert {row["config"]["lr"] for row in report(*arguments)} == {1}
    best, other = report(*arguments, "--scale=scale.csv", "--csv=t.csv")
    assert (best["name"], other["config"]) == ("X", {"agent": "y", "lr": 1})
    ours, theirs = scores.reshape(2, -1)
    gap = stats.trim_mean(theirs, 0.25) - stats.trim_mean(ours, 0.25)
    assert other["difference"] == pytest.approx(gap)
    # The tasks are alike, so Yuen's test of the pooled scores has nearly the same error.
    low, high = stats.ttest_ind(theirs, ours, equal_var=False, trim=0.25).confidence_interval()
    assert other["difference_high"] - gap == pytest.approx((high - low) / 2, rel=0.1)
    assert other["p"] < 1e-6
    with (tmp_path / "t.csv").open(encoding="utf-8-sig") as file:
        row = list(csv.DictReader(file))[-1]
    assert (row["task"], float(row["p"])) == ("all tasks", other["p"])


def test_a_label_lacks_the_keys_that_its_config_does_not_use(tmp_path):
    plain = add_run(tmp_path, "a", {"lr": 0.00029312, "learner": None, "seed": 0}, [])
    edit_record(plain, overrides=["lr=0.00029312", "seed=0"])
    add_run(tmp_path, "b", {"lr": 0.1, "learner": "mine:Mine", "tau": 0.7, "seed": 0}, [])
    (view := SweepView(tmp_path)).refresh()
    assert [each.short_label for each in view.configs] == [
        "lr=0.000293",
        "lr=0.1 mine:Mine tau=0.7",
    ]
    assert (view.configs[0].label, view.legend_title) == ("lr=0.00029312", "")


@pytest.mark.parametrize(
    ("values", "margins", "expected"),
    [
        ([500, 9.35], [44.2], ["500", "9"]),
        ([1500, 0.5], [44.2, 0.3], ["1{,}500.0", "0.5"]),
        ([1e5, 0.012], [], ["100{,}000.000", "0.012"]),
        ([1, 1e-300], [0.5, 1e-300], ["1.00000", "0.00000"]),
        ([2, -0.25], [], ["2.00", "-0.25"]),
        ([1.234e-7, 5e-8], [2e-9], ["1.234", "0.500"]),
        ([2e300, 1.5], [1e300, 0.5], [r"2.00 \cdot 10^{300}", "1.50"]),
    ],
)
def test_a_column_has_one_precision(values, margins, expected):
    assert list(map(Precision.of(values, margins).number, values)) == expected


@needs_latex
def test_the_table_compiles_with_any_names_and_fits_a_column(report, tmp_path):
    names = [r"[a]_b & 5% \x", "*$^~{#}<|>", '=1+"`--', "τ=Λ é ą 你"]
    rng = np.random.default_rng(0)
    for index in range(len(names)):
        for task, size in {"CartPole-v1": 400, "Acrobot_v1": -90, "Lake": 1e-6, "4%": 1}.items():
            scores = size * rng.normal(1 + index / 9, 0.1, 3)
            add(tmp_path / str(index), {"n": index, "task": task}, scores)
    add(tmp_path / "0", {"n": 0, "task": "Lake"}, [0], first_seed=9, state="failed")
    report(*(f"{name}={n}" for n, name in enumerate(names)), "--latex=table.tex", "--csv=t.csv")
    assert "'=1+" in (tmp_path / "t.csv").read_text(encoding="utf-8-sig")
    every = " ".join(text(chr(code)) for code in [*range(0x180), *range(0x370, 0x400)])
    (tmp_path / "paper.tex").write_text(
        PAPER.replace(r"\end{doc", rf"\raggedright {every}\end{{doc")
    )
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper"]
    log = subprocess.run(command, capture_output=True, errors="replace", input="", check=False)
    assert log.returncode == 0, log.stdout
    assert "Overfull" not in log.stdout
    page = subprocess.check_output(["pdftotext", "paper.pdf", "-"], text=True)
    for words in ("b & 5% \\x", "<|>", "[U+4F60]", "CartPole-v1", "some runs failed"):
        assert words in page


def test_winners_keep_their_names_in_a_race_whose_looks_widen_the_interval(simulated, tmp_path):
    simulated.cluster.score = lambda run: run.x + run.y + run.seed**2 % 7
    race = "hydra.sweeper.search=race", "seed=range(7,27)", "hydra.sweeper.winners={Old:a,New:b}"
    for name, overrides in {"a": ["x=0,9"], "b": ["y=0,30"], "final": race}.items():
        simulated.sweep = tmp_path / name
        simulated.launch(*overrides, metric="score")
        simulated.cluster.run_until_idle()
    new, old = simulated.report()
    assert (new["name"], old["name"], old["dropped_at"]) == ("New", "Old", 5)
    looks = len(group_ends(2, 20))
    ends = stats.ttest_ind(old["scores"], new["scores"]).confidence_interval(1 - 0.05 / looks)
    assert [old[key] for key in FIELDS[:3]] == pytest.approx([-21, *ends])
    assert 2 / 252 <= old["p"] <= 0.05  # ten scores can be dealt out in 252 ways
    simulated.hucc("report", "--latex", str(tmp_path / "t.tex"))
    assert "group-sequential" in (tmp_path / "t.tex").read_text()
    (view := SweepView(simulated.sweep)).refresh()  # as the live page has it
    assert [each.short_label for each in view.configs] == ["Old", "New"]


def test_a_race_decides_nothing_among_other_rivals(simulated, report, tmp_path):
    simulated.cluster.score = lambda run: run.x + run.seed**2 % 7
    simulated.launch("hydra.sweeper.search=race", "seed=range(7)", "x=0,30,60", metric="score")
    simulated.cluster.run_until_idle()
    names = {x: f"X{x}={simulated.sweep}::x={x}" for x in (30, 60)}
    best, second = report(*names.values(), "--json")
    test = stats.ttest_ind(second["scores"], best["scores"])
    assert second["p"] == pytest.approx(test.pvalue * len(group_ends(3, 7)))  # as the table says
    simulated.sweep = tmp_path / "weak"
    simulated.launch("seed=range(4)", "x=10", metric="score")
    simulated.cluster.run_until_idle()
    rows = report(names[30], "Weak=weak", "--json")
    assert [(row["name"], row["best"]) for row in rows] == [("X30", True), ("Weak", False)]
