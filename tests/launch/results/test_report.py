import csv
import itertools
import json
import re

import numpy as np
import pytest
from made_up import add_points, add_run, edit_record
from scipy import stats

from hucc.cli import main
from hucc_launch.folders.metrics import MetricsFile
from hucc_launch.results import estimates
from hucc_launch.results.estimates import Moments, estimate
from hucc_launch.results.labels import legend
from hucc_launch.results.series import MOST_POINTS, Curves


def worse_than_first(samples):
    return estimates.worse_than_first([Moments.of(each) for each in samples])


def report(capsys, *arguments):
    main(["report", *map(str, arguments)])
    return capsys.readouterr().out


@pytest.mark.parametrize("count", [2, 3, 4, 7, 10, 41])
def test_estimates_match_scipy(count):
    scores = np.random.default_rng(count).exponential(100, count)
    interval = stats.ttest_1samp(scores, 0).confidence_interval()
    assert estimate(scores) == pytest.approx(
        (scores.mean(), stats.trim_mean(scores, 0.25), *interval)
    )


def test_two_configs_are_told_apart_as_by_scipys_tests():
    rng = np.random.default_rng(0)
    for _ in range(300):
        pair = [rng.normal(rng.normal(), rng.uniform(0.1, 2), rng.integers(2, 9)) for _ in "ab"]
        pair.sort(key=np.mean, reverse=True)
        p = max(stats.ttest_ind(*pair, equal_var=equal).pvalue for equal in (True, False))
        assert worse_than_first(pair) == [False, p <= 0.05]


@pytest.mark.parametrize(("configs", "seeds"), [(2, 2), (3, 3), (20, 3), (8, 10)])
def test_equal_configs_are_seldom_called_worse_and_a_clear_winner_is_found(configs, seeds):
    sweeps = np.random.default_rng(0).normal(size=(1000, configs, seeds))
    false = sum(any(worse_than_first(sorted(each, key=np.mean, reverse=True))) for each in sweeps)
    assert false <= stats.binom.ppf(0.99, 1000, 0.05)
    sweeps[:, 0] += 12
    assert np.mean([all(worse_than_first(each)[1:]) for each in sweeps[:50]]) > 0.9


def test_p_is_welchs_with_bonferronis_correction_in_json_and_csv(tmp_path, capsys):
    scores = {"a": [9, 10, 12, 11], "b": [1, 5, 3], "c": [2, 20, 3, 4, 8], "d": [0]}
    for name, own in scores.items():
        for seed, score in enumerate(own):
            add_run(tmp_path, f"{name}{seed}", {"k": name, "seed": seed}, [(1, score)])
    rows = json.loads(report(capsys, tmp_path, "--json", "--csv", tmp_path / "r.csv"))
    welch = stats.ttest_ind(scores["a"], scores["b"], equal_var=False).pvalue
    assert [row["p"] for row in rows] == [None, 1, pytest.approx(3 * welch), None]
    with (tmp_path / "r.csv").open(encoding="utf-8-sig") as file:
        assert [row["p"] for row in csv.DictReader(file)] == ["", "1.0", str(rows[2]["p"]), ""]


@pytest.mark.parametrize(("seeds", "is_worse"), [(2, False), (3, True)])
def test_scores_without_spread_differ_only_with_three_seeds(seeds, is_worse):
    assert worse_than_first([[5] * seeds, [5] * seeds, [0] * seeds]) == [False, False, is_worse]


def test_scores_that_cancel_have_a_mean_of_zero_and_tiny_ones_keep_theirs():
    assert estimate([-0.58, -0.22, 0.8])[:2] == (0, 0)
    assert estimate([1e-20, 3e-20]).mean * 1e20 == pytest.approx(2)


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
    assert np.array(curves.points("a")).tolist() == [[1, 3, 4], [1, 3, 4]]
    assert np.array(curves.points("b")).tolist() == [[3], [7]]
    MetricsFile(tmp_path, resume_step=1).close()
    for first, last in ((2, 5000), (5000, 60_000)):  # read whole, and then sampled
        add_points(tmp_path, [(step, 2 * step) for step in range(first, last)])
        curves.refresh()
        steps, values = curves.points("eval/return")
        assert MOST_POINTS / 2 <= len(steps) <= MOST_POINTS + 1
        assert (values, steps[-1]) == (pytest.approx(2 * steps), last - 1)
        assert np.array(curves.points("a")).tolist() == [[1], [1]]


def test_a_rare_metric_of_a_long_run_keeps_all_its_points(tmp_path):
    rare = {1, 777, 20_001, 39_500}
    rows = (
        {"step": s, "loss": 1 / s} | ({"eval/x": -s} if s in rare else {}) for s in range(1, 40_000)
    )
    (tmp_path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (curves := Curves(tmp_path)).refresh()
    assert curves.names == ["loss", "eval/x"]
    assert curves.points("eval/x")[1].tolist() == [-step for step in sorted(rare)]


def test_a_file_that_cannot_be_read_is_named_and_a_damaged_line_is_skipped(tmp_path, capsys):
    (add_run(tmp_path, "a", {"seed": 0}, []) / "metrics.jsonl").unlink()
    (tmp_path / "a" / "metrics.jsonl").mkdir()
    with (add_run(tmp_path, "b", {"seed": 1}, [(1, 7)]) / "metrics.jsonl").open("a") as file:
        file.write('{"step": null, "eval/return": 1}\n{"step": 2, "eval/return":\n')
    (row,) = json.loads(report(capsys, tmp_path, "--json", "--auc", "--html", tmp_path / "r.html"))
    assert row["scores"] == [7]
    assert row["left_out"] == ["seed 0 has a metrics.jsonl that cannot be read (Is a directory)"]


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
    assert (best["config"], best["seeds"], best["mean"], best["iqm"]) == ({"lr": 0.1}, 4, 40, 25)
    assert "seed 4 has a metrics.jsonl that is cut short" in best["left_out"][0]
    assert best["ci_low"] < 40 < best["ci_high"]
    # With most seeds failed it cannot rank first.
    assert (second["seeds"], second["failed"], second["scores"]) == (1, 2, [500])
    assert (second["mean"], second["tied"]) == (500, None)
    assert second["left_out"] == [
        "seed 1 ended in NaN",
        "seed 2 failed (Boom)",
        "seed 3 missing",
        "seed 4 missing",
    ]
    assert (last["seeds"], last["mean"]) == (0, None)
    text = report(capsys, tmp_path)
    assert "lr=0.2 scores better where it finishes, but failed in 2 of 3 runs." in text
    assert "These lack the scores to be compared: lr=0.3." in text


@pytest.mark.parametrize(
    ("options", "means"),
    [
        ("", [9, 4]),
        ("--last 2", [6, 4.5]),
        ("--auc", [5.5, 3.375]),
        ("--minimize", [4, 9]),
        ("--metric time", [3, 4]),
    ],
)
def test_the_score_can_be_any_metric_and_any_summary(tmp_path, capsys, options, means):
    add_run(tmp_path, "a", {"k": "late"}, [(0, 0), (20, 0), (30, 9)])
    add_run(tmp_path, "b", {"k": "early"}, [(0, 0), (10, 8), (40, 4)])
    rows = json.loads(report(capsys, tmp_path, "--json", *options.split()))
    assert [row["mean"] for row in rows] == pytest.approx(means)


def test_runs_with_other_budgets_are_kept_apart(tmp_path, capsys):
    for seed, steps in enumerate((10, 10, 99)):
        run = add_run(tmp_path, str(seed), {"steps": steps, "seed": seed}, [(steps, seed)])
        edit_record(run, budget={"steps": steps})
    rows = json.loads(report(capsys, tmp_path, "--json"))
    assert [(row["config"], row["seeds"]) for row in rows] == [
        ({"steps": 99}, 1),
        ({"steps": 10}, 2),
    ]
    assert "differ in their budget: steps is 10, 99" in report(capsys, tmp_path)


def test_folders_are_reported_together_but_a_repeated_seed_counts_once(tmp_path, capsys):
    for folder, seed in (("a", 0), ("b", 1), ("c", 1)):
        add_run(tmp_path / folder, "run", {"lr": 1, "seed": seed}, [(1, seed)])
    (row,) = json.loads(report(capsys, tmp_path / "a", tmp_path / "b", tmp_path / "a", "--json"))
    assert row["scores"] == [0, 1]
    rows = json.loads(report(capsys, tmp_path / "b", tmp_path / "c", "--json"))
    assert [row["config"] for row in rows] == [{"folder": "b"}, {"folder": "c"}]


def test_labels_are_short_and_stay_distinct():
    files = [f"/a/very/long/path/to/weights/{name}/that/goes/on/and/on/and/on.npz" for name in "ab"]
    grid = itertools.product((1e-3, 1.0001e-3), ([64, 64], [256]), files, (1, 3, 5))
    keys = "optim.lr", "model.hidden", "init_from", "agent.n_step"
    title, entries = legend([dict(zip(keys, values, strict=True)) for values in grid])
    assert title == "lr, hidden, init_from, n_step"
    assert len(set(entries)) == 24
    assert max(map(len, entries)) < 48
    assert not any("(" in entry for entry in entries)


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
    report(capsys, tmp_path / "s", "--latex", tmp_path / "r.tex")
    escaped = r"\textless{}/script\textgreater{} \$x\textasciicircum{} é & $-2$ \\"
    assert escaped in (tmp_path / "r.tex").read_text()
    with (tmp_path / "r.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [(row["name"], row["mean"]) for row in rows] == [("'=1+1", "-1.0"), (names[1], "-2.0")]
    page = (tmp_path / "r.html").read_text()
    assert "&lt;script&gt;" in page
    assert page.count("<svg") == 2
    assert not re.search(r'<script|<link|src=|href="[^#]', page)
