"""What the figures draw, and what their captions and labels say."""

import html
import itertools
import json
import math
import re

import numpy as np
import pytest
from made_up import add_run, edit_record
from scipy import stats

from hucc.cli import main
from hucc_launch.folders.record import Proposal, Stage
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.results import drawing
from hucc_launch.results.figures import all_figures
from hucc_launch.results.improvement import chance_interval
from hucc_launch.results.labels import legend, short_values
from hucc_launch.results.report import Report, scoring_for
from hucc_launch.results.sweep_view import SweepView
from hucc_launch.search.definition import Search, SearchFolder
from hucc_launch.search.space import Dimension


def figures(folder, kind="ci"):
    view = SweepView(folder)
    view.refresh()
    report = Report(view, scoring_for(view, None, None))
    return {each.name: each for each in all_figures(report, kind)}


def points(panel, mark):
    own = (series for series in panel.series if series.mark == mark)
    return [point for series in own for point in zip(series.x, series.y, strict=True)]


def test_a_band_joins_seeds_that_log_at_different_steps_and_keeps_one_that_is_done(tmp_path):
    add_run(tmp_path, "a", {"seed": 0}, [(0, 0), (10, 500)])
    add_run(tmp_path, "b", {"seed": 1}, [(0, 0), (5, 50), (20, 350)])
    ((mark, steps, mean, _, _, band),) = figures(tmp_path, "range")["curves"].panels[0].series
    assert (mark, steps.tolist(), mean.tolist()) == ("line", [0, 5, 10, 20], [0, 150, 325, 425])
    np.testing.assert_allclose(band, [[0, 50, 150, 350], [0, 250, 500, 500]])


@pytest.mark.parametrize(
    ("state", "error", "ending", "mark"),
    [
        ("failed", "Boom", [], "crosses"),
        ("done", None, [(20, math.nan)], "crosses"),
        ("failed", "its node was lost", [], "rings"),
        ("cancelled", None, [], "rings"),
    ],
)
def test_a_curve_is_marked_where_its_worst_seed_leaves_it(tmp_path, state, error, ending, mark):
    add_run(tmp_path, "a", {"seed": 0}, [(0, 8), (10, 8), (20, 8)])
    add_run(tmp_path, "b", {"seed": 1}, [(0, 0), (10, 0), *ending], state, error)
    mean, marks = (panel := figures(tmp_path)["curves"].panels[0]).series
    assert mean.y.tolist() == [4, 4, 8]
    assert points(panel, mark) == [(10, 4)]
    assert marks.name


@pytest.mark.parametrize("maximize", [True, False])
def test_a_failed_config_is_in_the_effects_beyond_the_scores_and_in_no_mean(tmp_path, maximize):
    for lr, seed in itertools.product((1, 2, 3), range(3)):
        state, error = ("failed", "Boom") if lr == 2 or (lr, seed) == (3, 2) else ("done", None)
        config = {"lr": lr, "seed": seed}
        add_run(tmp_path, f"{lr}{seed}", config, [(1, 10 * lr + seed)], state, error, maximize)
    (panel,) = (figure := figures(tmp_path)["effects"]).panels
    assert panel.x.names == ["1", "2", "3"]
    assert points(panel, "dashes") == [(0, 11), (2, 30.5)]  # no line crosses the value between
    crosses = points(panel, "crosses")
    assert sorted(round(x) for x, _ in set(crosses)) == [1, 1, 1, 2]
    low, high = panel.y.limits
    assert all(low < y < 10 if maximize else 31 < y < high for _, y in crosses)
    assert "cross" in figure.caption
    assert "hollow" not in figure.caption


@pytest.mark.parametrize(
    ("key", "trials", "effect"),
    [
        (Dimension("x", [*"012345"]), 6, None),
        (Dimension("x", [*map(str, range(0, 1000, 2))], 0, 998), 30, "line"),
    ],
)
def test_a_searchs_caption_describes_only_what_is_drawn(tmp_path, key, trials, effect):
    search = Search("s", "t", "tpe", trials, [], [key], [("seed=0",)])
    SearchFolder(Sweep(tmp_path), "s").write(search)
    for trial, x in enumerate(key.choices[:trials]):
        run = add_run(tmp_path, x, {"x": int(x), "seed": 0}, [(1, trial)])
        proposal = Proposal("s", "t", Stage.TRIAL, trial, (f"x={x}",), ("seed=0",))
        edit_record(run, search=proposal._asdict())
    _, panel = (figure := figures(tmp_path)["search"]).panels
    assert [series.mark for series in panel.series] == ["dots", effect][: 2 if effect else 1]
    assert ("effect" in figure.caption) == bool(effect)
    assert "hollow" not in figure.caption
    assert "cross" not in figure.caption


LONG = [
    [f"/data/{a}/some/long/shared/folders/{b}/and/more/of/them.npz" for a in "xyz" for b in "12"],
    [f"{'a' * 40}{middle}{'b' * 40}" for middle in ("", "a", "b", "c", "cc")],
    [f"{start}_with_a_long_middle_part_{n}_and_a_long_end" for start in "pq" for n in range(12)],
    [f"{'word ' * 6}{gap}…" for gap in ("", " ", ".")],
    [[512] * depth for depth in range(1, 10)],
    [1 + n * 1e-9 for n in range(30)],
]


@pytest.mark.parametrize("values", LONG)
def test_long_values_get_short_labels_that_differ(values):
    labels = short_values(values)
    assert len(set(labels)) == len(values)
    assert max(map(len, labels)) <= 36


def test_a_label_has_the_words_that_set_it_apart_and_no_needless_digits():
    nets = "resnet50", "vit"
    files = [f"/scratch/models/{net}/trained_on_imagenet/{n}/w.pt" for net in nets for n in (7, 8)]
    for label, words in zip(short_values(files), itertools.product(nets, "78"), strict=True):
        assert all(word in label for word in words)
    configs = [{"lr": 0.1234567, "n": 1}, {"lr": 0.1234568, "n": 2}]
    assert legend(configs) == ("", ["lr=0.123 n=1", "lr=0.123 n=2"])


def test_the_pages_table_has_the_legends_short_values_and_the_whole_ones_as_tooltips(tmp_path):
    for index, value in enumerate(values := [f'{each}"><b>' for each in LONG[0]]):
        add_run(tmp_path, str(index), {"file": value}, [(1, -index)])
    main(["report", str(tmp_path), "--html", str(page := tmp_path / "report.html")])
    cells = re.findall('<abbr title="([^"<]*)">([^<]*)</abbr>', page.read_text())
    expected = zip(values, short_values(values), strict=True)
    assert [tuple(map(html.unescape, cell)) for cell in cells] == list(expected)
    assert f'<p class="">file={cells[0][1]} has the best score' in page.read_text()


@pytest.mark.parametrize("width", [3.25, 9.5])
def test_no_text_overlaps_or_leaves_a_figure_with_24_configs_of_long_values(tmp_path, width):
    for index, value in enumerate(LONG[2]):
        config = {"a.very.long.key" * 3: value, "init_from": LONG[0][index % 6], "lr": index % 2}
        add_run(tmp_path, str(index), config, [(0, 0), (9, index)])
    for figure in figures(tmp_path).values():
        with drawing._settings(width):
            (drawn := drawing._drawn(figure, width)).draw_without_rendering()
            texts = [text for box in drawn.legends for text in box.get_texts()]
            for axes, panel in zip(drawn.axes, figure.panels, strict=True):
                assert axes.bbox.width > min(1.5, width / 3) * drawn.dpi
                for axis, own in ((axes.xaxis, panel.x), (axes.yaxis, panel.y)):
                    texts += [axis.label, *(axis.get_ticklabels() if own.names else ())]
            boxes = [text.get_window_extent() for text in texts]
        assert len(boxes) >= 24
        assert all(drawn.bbox.count_contains(box.corners()) == 4 for box in boxes)
        assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))


@pytest.mark.parametrize(("kind", "words"), [("ci", "95% confidence"), ("se", "standard error")])
def test_a_band_equals_scipys_over_the_seeds_that_are_left_and_says_what_it_is(
    tmp_path, kind, words
):
    values = np.random.default_rng(0).normal(size=(4, 3))
    for seed, own in enumerate(values.tolist()):
        curve = [*zip((0, 10, 20), own, strict=True)][: 3 if seed else 2]
        add_run(tmp_path, str(seed), {"seed": seed}, curve, "done" if seed else "cancelled")
    figure = figures(tmp_path, kind)["curves"]
    for step, seeds in enumerate([values[:, 0], values[:, 1], values[1:, 2]]):
        expected = seeds.mean() - stats.sem(seeds), seeds.mean() + stats.sem(seeds)
        if kind == "ci":
            expected = stats.ttest_1samp(seeds, 0).confidence_interval()
        np.testing.assert_allclose(np.array(figure.panels[0].series[0].band)[:, step], expected)
    assert re.fullmatch(f"Mean and {words}.* over 4 seeds", figure.note)


@pytest.mark.parametrize("width", [3.25, 6.75])
def test_a_saved_figure_has_its_width_its_fonts_and_its_words(tmp_path, width):
    for agent, task, seed in itertools.product(("a$1$", "b"), "xyz", range(5)):
        if agent == "b" or seed < 3:
            config = {"agent": agent, "task": task, "seed": seed}
            add_run(tmp_path, f"{agent}{task}{seed}", config, [(0, 0), (2e5, len(agent) + seed)])
    with drawing.matplotlib.rc_context({"savefig.bbox": "tight"}):
        main(["report", str(tmp_path), "--figures", str(tmp_path / "f"), "--width", str(width)])
    for name in ("aggregate", "curves"):
        pdf = (tmp_path / "f" / f"{name}.pdf").read_bytes()
        assert float(re.search(rb"/MediaBox \[ 0 0 (\S+)", pdf)[1]) == 72 * width
        assert b"/FontFile2" in pdf
        assert b"/Type3" not in pdf
        svg = (tmp_path / "f" / f"{name}.svg").read_text()
        assert set(re.findall(r"font(?:-size)?: ([\d.]+)px", svg)) == {"7" if width < 4 else "8"}
    words = " ".join(re.findall(">([^<]+)</text>", svg))
    assert "95% confidence interval over 3 to 5 seeds (a$1$: 3; b: 5)" in words
    assert all(word in words for word in ("step", "200k", "eval/return"))


@pytest.mark.parametrize("huge", [1e6, -1e300])
def test_one_huge_score_is_marked_and_flattens_no_axis(tmp_path, huge):
    for lr, seed in itertools.product((1, 2), range(3)):
        score = huge if (lr, seed) == (2, 0) else 10 + seed
        add_run(tmp_path, f"{lr}{seed}", {"lr": lr, "seed": seed}, [(0, 0), (9, score)])
    for figure in figures(tmp_path).values():
        (panel,) = figure.panels
        (low, high), ((_, height),) = panel.y.limits, points(panel, "triangles")
        assert -5 < low < 10 < 12 < high < 17
        assert low < height < high
        assert (height > 11) == (huge > 0)


def test_the_value_before_training_is_drawn_and_is_in_no_score(tmp_path, capsys):
    run = add_run(tmp_path, "a", {"seed": 0}, [(10, 4), (20, 6)])
    (run / "initial.json").write_text('{"step": 0, "eval/return": -100}')
    assert points(figures(tmp_path)["curves"].panels[0], "line") == [(0, -100), (10, 4), (20, 6)]
    for options in (["--auc"], ["--last", "3"]):
        main(["report", str(tmp_path), "--json", *options])
        assert json.loads(capsys.readouterr().out)[0]["mean"] == 5


def test_the_probability_of_improvement_has_its_interval_in_the_figure_and_in_json(
    tmp_path, capsys
):
    for agent, task, seed in itertools.product((0, 1), "xy", range(3)):
        config = {"agent": agent, "task": task, "seed": seed}
        add_run(tmp_path, f"{agent}{task}{seed}", config, [(1, 10 * agent + seed)])
    main(["report", str(tmp_path), "--json", "--task", "task"])
    first, _ = json.loads(capsys.readouterr().out)
    expected = pytest.approx(tuple(stats.binomtest(6, 6).proportion_ci(method="wilson")))
    assert list(zip(first["improvement_low"], first["improvement_high"], strict=True)) == [
        (None, None),
        expected,
    ]
    assert tuple(x for x, _ in points(figures(tmp_path)["aggregate"].panels[1], "bar")) == expected


@pytest.mark.parametrize("seeds", [3, 5, 10])
def test_the_probability_of_improvements_interval_covers_the_truth(seeds):
    random = np.random.default_rng(seeds)
    for gaps, spread in itertools.product(([0, 0, 0], [1, 1, 1], [2, 2, 2], [-1, 0, 3]), (1, 0.1)):
        truth = stats.norm.cdf(np.array(gaps) / math.hypot(1, spread)).mean()
        own = random.normal(np.reshape(gaps, (3, 1, 1)), 1, (2000, 3, seeds, 1))
        chances = (own > random.normal(0, spread, (2000, 3, 1, seeds))).mean((1, 2, 3))
        low, high = np.array([chance_interval(each, [seeds] * 3) for each in chances.tolist()]).T
        assert ((low <= truth) & (truth <= high)).mean() >= 0.94


def test_a_single_result_stands_at_a_whole_step(tmp_path, monkeypatch):
    add_run(tmp_path, "a", {"seed": 0}, [(0, 8)])
    ticks = []
    monkeypatch.setattr(drawing.EngFormatter, "__call__", lambda _, x, at: ticks.append(x) or "")
    drawing.as_svg(figures(tmp_path)["curves"], None)
    assert 0 in ticks
    assert all(tick == round(tick) for tick in ticks)
