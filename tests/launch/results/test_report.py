import csv
import json
import re

import numpy as np
import pytest
from made_up import add_points, add_run
from scipy import stats

from hucc.cli import main
from hucc_launch.folders.metrics import MetricsFile
from hucc_launch.results.estimates import band, estimate
from hucc_launch.results.series import MOST_POINTS, Curves
from hucc_launch.results.sweep_view import SweepView


def report(capsys, *arguments):
    main(["report", *map(str, arguments)])
    return capsys.readouterr().out


@pytest.mark.parametrize("count", [2, 3, 4, 7, 10, 41])
def test_estimates_match_scipy(count):
    scores = np.random.default_rng(count).exponential(100, count)
    ours = estimate(scores)
    assert (ours.mean, ours.iqm) == pytest.approx((scores.mean(), stats.trim_mean(scores, 0.25)))
    theirs = stats.bootstrap((scores,), np.mean, method="percentile", n_resamples=50_000, rng=1)
    low, high = theirs.confidence_interval
    assert (ours.ci_low, ours.ci_high) == pytest.approx((low, high), abs=0.03 * (high - low))


def test_scores_that_cancel_have_a_mean_of_zero_and_tiny_ones_keep_theirs():
    assert estimate([-0.58, -0.22, 0.8])[:2] == (0, 0)
    assert estimate([1e-20, 3e-20]).mean * 1e20 == pytest.approx(2)


def test_a_band_joins_seeds_that_log_at_different_steps():
    steps, mean, low, high = band([([0, 10], [0, 10]), ([5, 20], [1, 4]), ([], [])])
    np.testing.assert_allclose([steps, mean], [[0, 5, 10, 20], [0, 3, 6, 4]])
    np.testing.assert_allclose([low, high], [[0, 1, 2, 4], [0, 5, 10, 4]])


def test_a_seed_that_is_done_early_stays_in_the_band(tmp_path):
    add_run(tmp_path, "a", {"seed": 0}, [(0, 0), (10, 500)])
    add_run(tmp_path, "b", {"seed": 1}, [(0, 0), (10, 100), (20, 300)])
    view = SweepView(tmp_path)
    view.refresh()
    assert view.configs[0].band("eval/return").mean.tolist() == [0, 300, 400]


def test_curves_follow_appends_rewrites_and_resumes_and_stay_thin(tmp_path):
    curves, file = Curves(tmp_path), MetricsFile(tmp_path, None)
    for step, values in [
        (1, {"a": 1}),
        (2, {"a": np.nan}),
        (3, {"a": 3}),
        (3, {"b": 7}),
        (4, {"a": 4}),
    ]:
        file.write(step, values)
        assert curves.refresh()
    assert not curves.refresh()
    assert (curves.points("a"), curves.points("b")) == (([1, 3, 4], [1, 3, 4]), ([3], [7]))
    MetricsFile(tmp_path, resume_step=1).close()
    add_points(tmp_path, [(step, 2 * step) for step in range(2, 20_000)])
    curves.refresh()
    steps, values = curves.points("eval/return")
    assert MOST_POINTS / 2 <= len(steps) <= MOST_POINTS + 1
    assert (values, steps[-1]) == (pytest.approx([2 * step for step in steps]), 19_999)
    assert curves.points("a") == ([1], [1])


def test_a_report_ranks_what_finished_and_names_what_did_not(tmp_path, capsys):
    for seed, score in enumerate([10, 20, 30, 100]):
        add_run(tmp_path, f"a{seed}", {"lr": 0.1, "seed": seed}, [(5, 999), (9 + seed, score)])
    run = add_run(tmp_path, "a4", {"lr": 0.1, "seed": 4}, [(5, 999)])
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"step": 99, "eval/return": 12')
    add_run(tmp_path, "b0", {"lr": 0.2, "seed": 0}, [(5, 500)])
    add_run(tmp_path, "b1", {"lr": 0.2, "seed": 1}, [(5, 1), (9, float("nan"))])
    add_run(tmp_path, "b2", {"lr": 0.2, "seed": 2}, [(5, 1)], state="failed", error="Boom")
    add_run(tmp_path, "c0", {"lr": 0.3, "seed": 0}, [], state="cancelled")

    best, second, last = json.loads(report(capsys, tmp_path, "--json"))
    assert (best["config"], best["seeds"], best["mean"]) == ({"lr": 0.2}, 1, 500)
    assert best["left_out"] == [
        "seed 1 ended in NaN",
        "seed 2 failed (Boom)",
        "seed 3 missing",
        "seed 4 missing",
    ]
    assert "seed 4 has a metrics.jsonl that is cut short" in second["left_out"][0]
    assert (second["seeds"], second["mean"], second["iqm"]) == (4, 40, 25)
    assert second["ci_low"] < 40 < second["ci_high"]
    assert (last["seeds"], last["mean"]) == (0, None)
    assert "cannot be told apart" in report(capsys, tmp_path)  # one seed shows nothing


@pytest.mark.parametrize(
    ("gap", "verdict"), [(1, "cannot be told apart"), (50, "The best is k=low")]
)
def test_leaders_are_told_apart_only_by_a_clear_gap(tmp_path, capsys, gap, verdict):
    for name, offset in (("high", gap), ("low", 0)):
        for seed in range(5):
            config = {"k": name, "seed": seed}
            add_run(tmp_path, f"{name}{seed}", config, [(1, offset + 3 * seed)], maximize=False)
    text = report(capsys, tmp_path)
    assert verdict in text
    assert text.index("low ", 30) < text.index("high ", 30)


def test_users_text_stays_text_in_the_spreadsheet_and_the_page(tmp_path, capsys):
    names = ["=1+1", "<script>alert(1)</script> $x^ é"]
    for index, name in enumerate(names):
        add_run(tmp_path / "s", str(index), {"name": name, "seed": 0}, [(1, 0), (2, -1 - index)])
    report(capsys, tmp_path / "s", "--csv", tmp_path / "r.csv", "--html", tmp_path / "r.html")
    with (tmp_path / "r.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [(row["name"], row["mean"]) for row in rows] == [("'=1+1", "-1.0"), (names[1], "-2.0")]
    page = (tmp_path / "r.html").read_text()
    assert "&lt;script&gt;" in page
    assert page.count("<svg") == 2
    assert not re.search(r'<script|<link|src=|href="[^#]', page)
