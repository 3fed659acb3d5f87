"""Describes each figure once, for `drawing.py` (matplotlib) and the live page (Plotly)."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from hucc_launch.common.text import shown, unescaped
from hucc_launch.results.labels import COLOURS, STYLES, Style, short_values
from hucc_launch.results.ranking import Ranking
from hucc_launch.results.report import Report
from hucc_launch.results.searches import SearchView
from hucc_launch.results.series import MOST_POINTS, Floats
from hucc_launch.results.sweep_view import MOST_SEEDS_DRAWN, Config
from hucc_launch.search.space import Dimension, value_in

_MAX_KEYS, _MAX_TICKS = 12, 8
_INK = Style("#222222")
Mark = Literal["line", "steps", "bar", "points", "dots", "rings", "crosses", "dashes", "ticks"]
# How a run or a trial is shown, by its state.
_DOTS: dict[str, tuple[Mark, Style]] = {
    "done": ("dots", STYLES[0]),
    "pruned": ("rings", STYLES[0]),
    "failed": ("crosses", STYLES[1]),
}


class Series(NamedTuple):
    mark: Mark
    x: Sequence[float] | Floats
    y: Sequence[float] | Floats
    style: Style = _INK
    name: str = ""  # in the legend
    band: tuple[Floats, Floats] | None = None  # its lower and upper edges


class Axis(NamedTuple):
    label: str = ""
    limits: tuple[float, float] | None = None
    is_log: bool = False
    names: Sequence[str] | None = None  # of the places 0, 1, 2 and so on, if it has categories


STEPS = Axis("step")


class Panel(NamedTuple):
    x: Axis
    y: Axis
    series: list[Series]
    title: str = ""

    @property
    def band_opacity(self) -> float:
        return 0.15 if len(self.series) <= 4 else 0.06  # many bands would hide the lines


class Figure(NamedTuple):
    name: str  # of its file
    title: str
    caption: str
    panels: list[Panel]
    legend_title: str = ""


def all_figures(report: Report) -> list[Figure]:
    figures = [_learning_curves(report)]
    if report.drawn_overall:
        figures.append(_aggregate(report))
    return figures + figures_of_keys(report)


def figures_of_keys(report: Report) -> list[Figure]:
    """Returns the figures that show how the swept keys bear on the score."""
    adaptive = [each for each in report.searches if each.definition.space]
    if not (adaptive or report.view.task_keys):
        return [figure] if (figure := _effects(report.rankings[0])) else []
    figures = []
    for index, search in enumerate(adaptive, 1):
        if figure := _trials(search) or _schedule(search):
            name = f"{figure.name}-{index}" if len(adaptive) > 1 else figure.name
            figures.append(figure._replace(name=name))
    return figures


def curve(steps: Floats, values: Floats, style: Style, name: str) -> Series:
    return Series("line" if len(steps) > 1 else "points", steps, values, style, name)


def bands(
    report: Report, configs: Iterable[Config], metric: str, most_points: int = MOST_POINTS
) -> Panel:
    """Returns each config's mean curve, with a band from its lowest seed to its highest."""
    series = []
    for config in configs:
        if band := config.band(metric, most_points):
            mean = curve(band.steps, band.mean, report.styles[config.number], config.short_label)
            series.append(mean._replace(band=(band.low, band.high)))
    return Panel(STEPS, Axis(metric), series)


def _learning_curves(report: Report) -> Figure:
    panels = [
        bands(report, configs, report.scoring.metric)._replace(title=task or "")
        for task, configs in report.drawn.items()
    ]
    drawn = [config for configs in report.drawn.values() for config in configs]
    caption = "The mean over seeds, and a band from the lowest to the highest."
    if len(drawn) < len(report.view.configs):
        caption += f" Only the best {len(COLOURS)} configs are drawn."
    if any(config.fresh for config in drawn):
        caption += " A confirmed config shows its fresh seeds."
    if any(len(config.fresh or config.runs) > MOST_SEEDS_DRAWN for config in drawn):
        caption += f" Each curve has the first {MOST_SEEDS_DRAWN} seeds."
    return Figure("curves", "Learning curves", caption, panels, report.view.legend_title)


def _aggregate(report: Report) -> Figure:
    rows = report.drawn_overall
    top_down = len(rows) - 0.5, -0.5
    configs = Axis(report.view.legend_title, top_down, names=[r.config.short_label for r in rows])
    means = Panel(Axis("IQM of the normalised score"), configs, [])
    even = Series("line", [0.5, 0.5], top_down, _INK._replace(dash="dotted"))
    chances = Panel(Axis("P(the first beats it)", (0, 1)), Axis("", top_down, names=[]), [even])
    profiles = Panel(Axis("normalised score"), Axis("share of runs above it", (-0.02, 1.02)), [])
    scores = np.concatenate([scores for row in rows for scores in row.normalised])
    thresholds = np.linspace(min(0, scores.min()) - 1e-9, max(1, scores.max()), 400)
    for place, row in enumerate(rows):
        style, level = report.styles[row.config.number], [place, place]
        if row.low is not None and row.high is not None:
            means.series.append(Series("bar", [row.low, row.high], level, style))
        means.series.append(Series("ticks", [row.iqm or 0], [place]))
        if place > 0:
            chance = rows[0].improvement_over(row) or 0
            chances.series.append(Series("bar", [0, chance], level, style))
        profiles.series.append(Series("line", thresholds, row.profile(thresholds), style))
    caption = (
        "The interquartile mean with its 95% stratified bootstrap interval, the probability of "
        "improvement, and performance profiles."
    )
    return Figure("aggregate", "Over all tasks", caption, [means, chances, profiles])


def _trials(search: SearchView) -> Figure | None:
    if not (progress := search.progress()):
        return None
    seconds, best = np.array(progress).T
    unit, spent = ("hours", seconds / 3600) if seconds[-1] > 7200 else ("minutes", seconds / 60)
    x, y = Axis(f"{search.processor} {unit}"), Axis(f"best {search.metric} so far")
    panels = [Panel(x, y, [Series("steps", spent, best), Series("points", spent, best)])]
    for index, key in enumerate(search.definition.space[:_MAX_KEYS]):
        x, y = _key_axis(key), Axis(search.metric)
        dots = [(t.state, _place(key, value_in(t.config[index])), s) for t, s in search.judged]
        series = _scatter(dots)
        if search.effects:
            importance, values, scores = search.effects[index]
            places = [_place(key, value) for value in values]
            series.append(Series("dashes" if key.choices else "line", places, scores))
            x = x._replace(label=f"{key.key} (importance {importance:.0%})")
            y = y._replace(limits=_around([score for _, score in search.judged]))
        panels.append(Panel(x, y, series))
    caption = (
        "The best score so far against compute, and each trial's score against each key. A pruned "
        "trial is hollow, and a failed one is a cross below the others."
    )
    if search.effects:
        caption += " The line is the key's effect, from a fit of all keys together."
    return Figure("search", "The search", caption, panels)


def _schedule(search: SearchView) -> Figure | None:
    if not (schedules := search.schedules()):
        return None
    panels, end = [], search.definition.rungs[-1] + search.definition.rungs[0]
    for index, key in enumerate(search.definition.space[:_MAX_KEYS]):
        series = []
        for number, (_, line) in enumerate(schedules):
            steps = [*(each.step for each in line), end]
            values = [_place(key, value_in(each.config[index])) for each in (*line, line[-1])]
            name = " ".join(line[0].seeds) if len(schedules) > 1 else ""
            series.append(Series("steps", steps, values, STYLES[number % len(STYLES)], name))
        panels.append(Panel(STEPS, _key_axis(key), series))
    caption = "The settings of each population's best run and of its ancestors."
    return Figure("schedule", "The winner's schedule", caption, panels)


def _effects(ranking: Ranking) -> Figure | None:
    scored, panels = [result for result in ranking.results if result.own.scores], []
    if not (scored and scored[0].config.shared):
        return None
    for key in list(scored[0].config.shared)[:_MAX_KEYS]:
        x, places = _values_axis(key, [result.config.shared[key] for result in scored])
        pooled: dict[float, list[float]] = {place: [] for place in sorted(places)}
        dots = []
        for result, place in zip(scored, places, strict=True):
            pooled[place] += result.own.counted
            dots += [("pruned" if result.pruned else "done", place, y) for y in result.own.scores]
        means = Series("line", list(pooled), [sum(each) / len(each) for each in pooled.values()])
        panels.append(Panel(x, Axis(ranking.scoring.metric), [*_scatter(dots), means]))
    caption = "A dot is a run's score, hollow if it was pruned. The line joins the means."
    return Figure("effects", "The effect of each key", caption, panels)


def _scatter(dots: Sequence[tuple[str, float, float]]) -> list[Series]:
    """Returns the series for some dots, each of which is a state, an x and a y."""
    series = []
    for state, (mark, style) in _DOTS.items():
        if own := [(x, y) for each, x, y in dots if each == state]:
            series.append(Series(mark, [x for x, _ in own], [y for _, y in own], style))
    return series


def _values_axis(key: str, values: Sequence[Any]) -> tuple[Axis, Sequence[float]]:
    """Returns an axis for the values that a key took, and the place of each."""
    distinct = {shown(value): value for value in values}
    is_numeric = all(type(value) in (int, float) for value in values)
    if is_numeric and len(distinct) > _MAX_TICKS:  # as in a random search
        is_log = 0 < 30 * min(values) < max(values)
        return Axis(key, _around(values, is_log), is_log), values
    names = sorted(distinct, key=lambda name: distinct[name] if is_numeric else name)
    axis = Axis(key, (-0.5, len(names) - 0.5), names=short_values([distinct[n] for n in names]))
    return axis, [names.index(shown(value)) for value in values]


def _key_axis(key: Dimension) -> Axis:
    if key.choices:
        names = short_values([unescaped(each) for each in key.choices])
        return Axis(key.key, (-0.5, len(names) - 0.5), names=names)
    return Axis(key.key, _around([key.low, key.high], key.is_log), key.is_log)


def _place(key: Dimension, value: str) -> float:
    return key.choices.index(value) if key.choices else float(value)


def _around(values: Sequence[float], is_log: bool = False) -> tuple[float, float]:
    """Returns limits that leave a margin around the values."""
    low, high = min(values), max(values)
    if is_log:
        return low / (high / low) ** 0.04, high * (high / low) ** 0.04
    return low - 0.04 * (high - low), high + 0.04 * (high - low)
