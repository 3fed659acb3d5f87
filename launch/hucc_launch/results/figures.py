"""Describes each figure once, for `drawing.py` (matplotlib) and the live page (Plotly)."""

import itertools
import math
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from hucc_launch.common.text import shown, unescaped
from hucc_launch.folders.record import State
from hucc_launch.results.bands import band
from hucc_launch.results.labels import STYLES, Style, short_values
from hucc_launch.results.ranking import Ranking
from hucc_launch.results.report import Report
from hucc_launch.results.scoring import Scoring
from hucc_launch.results.searches import SearchView
from hucc_launch.results.series import MOST_POINTS, Floats
from hucc_launch.results.sweep_view import MOST_SEEDS_DRAWN, Config
from hucc_launch.search.space import Dimension, value_in

_MAX_KEYS, _MAX_TICKS, _MAX_NAMES = 12, 8, 48
_MAX_NAMES_WIDTH = 32  # the characters that fit below a panel
_INK = Style("#222222")
Mark = Literal["line", "steps", "bar", "points", "dots", "rings", "crosses", "dashes", "ticks"]
_RULE = Style("#888888", "dotted")
_TURNED: dict[Mark, Mark] = {"dashes": "ticks", "ticks": "dashes"}
_Dot = tuple[float, float, bool]  # a run's or a trial's place and score, and whether it was pruned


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
        count = sum(bool(series.band) for series in self.series)
        return 0.15 if count <= 4 else 0.06  # many bands would hide the lines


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
    """Returns each config's mean curve, with a band from its lowest seed to its highest.

    The curve is marked where a seed leaves it, since losing a bad seed looks like learning.
    """
    series, failures, stops = [], [], []
    for config in configs:
        if found := band(config.drawn_runs, metric, most_points):
            mean = curve(found.steps, found.mean, report.styles[config.number], config.short_label)
            series.append(mean._replace(band=(found.low, found.high)))
            heights = dict(zip(found.steps, found.mean, strict=True))
            failures += [(step, heights[step]) for step in found.failures]
            stops += [(step, heights[step]) for step in found.stops]
    series += _marks("crosses", failures, _INK, "a seed failed")
    series += _marks("rings", stops, _INK, "fewer seeds from here")
    return Panel(STEPS, Axis(metric), series)


def _marks(
    mark: Mark, points: Sequence[tuple[float, float]], style: Style, name: str = ""
) -> list[Series]:
    """Returns a series of these points, if there are any."""
    x, y = np.array(points, float).reshape(-1, 2).T
    return [Series(mark, x, y, style, name)] if points else []


def _learning_curves(report: Report) -> Figure:
    panels = [
        bands(report, configs, report.scoring.metric)._replace(title=task or "")
        for task, configs in report.drawn.items()
    ]
    drawn = [config for configs in report.drawn.values() for config in configs]
    caption = "Each curve is one run."
    if any(len(config.drawn_runs) > 1 for config in drawn):
        caption = "The mean over seeds, and a band from the lowest to the highest."
        if _has(panels, "crosses") or _has(panels, "rings"):
            caption += " After a mark, both are of the remaining seeds."
    if len(drawn) < len(report.view.configs):
        caption += f" Only the best {max(map(len, report.drawn.values()))} configs are drawn."
    if any(config.fresh for config in drawn):
        caption += " A confirmed config shows its fresh seeds."
    if any(len(config.fresh or config.runs) > MOST_SEEDS_DRAWN for config in drawn):
        caption += f" Each curve has the first {MOST_SEEDS_DRAWN} seeds."
    return Figure("curves", "Learning curves", caption, panels, report.view.legend_title)


def _has(panels: Iterable[Panel], mark: Mark) -> bool:
    return any(series.mark == mark for panel in panels for series in panel.series)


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
    has_dashes = any(report.styles[row.config.number].dash != "solid" for row in rows)
    for place, row in enumerate(rows):
        style, level = report.styles[row.config.number], [place, place]
        if row.low is not None and row.high is not None:
            means.series.append(Series("bar", [row.low, row.high], level, style))
        means.series.append(Series("ticks", [row.iqm or 0], [place]))
        if place > 0:
            chance = rows[0].improvement_over(row) or 0
            chances.series.append(Series("bar", [0, chance], level, style))
        name = row.config.short_label if has_dashes else ""  # which the bars do not show
        profiles.series.append(Series("line", thresholds, row.profile(thresholds), style, name))
    caption = (
        f"The interquartile mean{' with its 95% interval' if _has([means], 'bar') else ''}, the "
        "probability of improvement, and performance profiles. In the last two, a failed run loses "
        "to any score."
    )
    return Figure("aggregate", "Over all tasks", caption, [means, chances, profiles])


def _trials(search: SearchView) -> Figure | None:
    if not (progress := search.progress()):
        return None
    scoring = Scoring(search.metric, search.sign > 0)
    seconds, best = np.array(progress).T
    unit, spent = ("hours", seconds / 3600) if seconds[-1] > 7200 else ("minutes", seconds / 60)
    x, y = Axis(f"{search.processor} {unit}"), Axis(f"best {search.metric} so far")
    panels = [Panel(x, y, [Series("steps", spent, best), Series("points", spent, best)])]
    for index, key in enumerate(search.definition.space[:_MAX_KEYS]):
        x, dots, failed, effect = _key_axis(key), [], [], []
        for trial, _ in search.judged:
            place = _place(key, value_in(trial.config[index]))
            if trial.state is State.FAILED or math.isnan(trial.score):
                failed.append(place)
            else:
                dots.append((place, scoring.sign * trial.score, trial.state is State.PRUNED))
        if search.effects:
            importance, values, scores = search.effects[index]
            places = [_place(key, value) for value in values]
            effect = [Series("dashes" if key.is_categorical else "line", places, scores)]
            x = x._replace(label=f"{key.key} (importance {importance:.0%})")
        panels.append(_scores_panel(x, scoring, dots, failed, effect))
    caption = "The best score so far against compute, and each trial's score against each key."
    if search.effects:
        caption += " A key's effect, from a fit of all keys together, is drawn in black."
    return Figure("search", "The search", caption + _key_to(panels, "trial"), panels)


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
    ended, panels = [each for each in ranking.results if each.own.scores or each.own.failed], []
    if not (any(each.own.scores for each in ended) and (keys := list(ended[0].config.shared))):
        return None
    for key in keys[:_MAX_KEYS]:
        values = [each.config.shared[key] for each in ended]
        x, places = _values_axis(key, values)
        pooled: dict[float, list[float]] = {place: [] for place in sorted(places)}
        dots, failed = [], []
        for result, place in zip(ended, places, strict=True):
            pooled[place] += result.own.scores
            dots += [(place, score, result.pruned) for score in result.own.scores]
            failed += [place] * result.own.failed
        has_means = len(pooled) < len(dots) and (x.names is not None or len(pooled) <= _MAX_NAMES)
        means = _means(pooled, _are_numbers(values)) if has_means else []
        panels.append(_scores_panel(x, ranking.scoring, dots, failed, means))
    caption = "A dot is a run's score."
    if any(series.style is _INK for panel in panels for series in panel.series):
        caption += " The mean of the scores at each value is drawn in black."
    return Figure("effects", "The effect of each key", caption + _key_to(panels, "run"), panels)


def _means(pooled: Mapping[float, Sequence[float]], is_ordered: bool) -> list[Series]:
    """Returns the mean at each place. A line joins ordered ones, except across a gap."""
    series = []
    for has_scores, stretch in itertools.groupby(pooled, lambda place: bool(pooled[place])):
        if has_scores:
            means = [(place, statistics.fmean(pooled[place])) for place in stretch]
            series += _marks("line" if is_ordered and len(means) > 1 else "dashes", means, _INK)
    return series


def _scores_panel(
    x: Axis, scoring: Scoring, dots: Sequence[_Dot], failed: Sequence[float], trend: list[Series]
) -> Panel:
    """Returns scores against a key. Failures have no score, so they lie beyond a rule."""
    series = _marks("dots", [(at, y) for at, y, pruned in dots if not pruned], STYLES[0])
    series += _marks("rings", [(at, y) for at, y, pruned in dots if pruned], STYLES[0])
    heights = [score for _, score, _ in dots]
    if failed:
        worst = min(heights) if scoring.maximize else max(heights)
        gap = -0.07 * scoring.sign * (max(heights) - min(heights) or abs(worst) or 1)
        series.append(Series("line", x.limits or (), [worst + gap] * 2, _RULE))
        places = failed if x.names is None else _side_by_side(failed)
        series += _marks("crosses", [(place, worst + 2 * gap) for place in places], STYLES[1])
        heights.append(worst + 2.4 * gap)
    y = Axis(scoring.metric, _around(heights))
    if not x.names or len(x.names) * (1 + max(map(len, x.names))) <= _MAX_NAMES_WIDTH:
        return Panel(x, y, series + trend)
    turned = [s._replace(mark=_TURNED.get(s.mark, s.mark), x=s.y, y=s.x) for s in series + trend]
    return Panel(y, x._replace(limits=(len(x.names) - 0.5, -0.5)), turned)


def _side_by_side(places: Sequence[float]) -> list[float]:
    """Spreads the marks that share a place, so that their number shows."""
    return [
        place + (index - (count - 1) / 2) * min(0.15, 0.8 / count)
        for place, count in Counter(places).items()
        for index in range(count)
    ]


def _key_to(panels: Sequence[Panel], noun: str) -> str:
    """Returns the end of a caption, which explains the marks that these panels have."""
    rings = f" A pruned {noun} is hollow." if _has(panels, "rings") else ""
    crosses = f" A cross beyond the dotted line is a {noun} that failed or diverged."
    return rings + crosses if _has(panels, "crosses") else rings


def _values_axis(key: str, values: Sequence[Any]) -> tuple[Axis, Sequence[float]]:
    """Returns an axis for the values that a key took, and the place of each."""
    distinct, is_numeric = {shown(value): value for value in values}, _are_numbers(values)
    if is_numeric and len(distinct) > _MAX_TICKS and math.isfinite(sum(values)):
        is_log = 0 < 30 * min(values) < max(values)
        return Axis(key, _around(values, is_log), is_log), values
    names = sorted(distinct, key=lambda name: distinct[name] if is_numeric else name)
    places = {name: place for place, name in enumerate(names)}
    return _named_axis(key, [distinct[n] for n in names]), [places[shown(v)] for v in values]


def _are_numbers(values: Iterable[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)


def _named_axis(key: str, values: Sequence[Any]) -> Axis:
    limits = -0.5, len(values) - 0.5
    if len(values) > _MAX_NAMES:
        return Axis(f"{key} ({len(values):,} values)", limits, names=[])
    return Axis(key, limits, names=short_values(values))


def _key_axis(key: Dimension) -> Axis:
    if key.is_categorical:
        return _named_axis(key.key, [unescaped(each) for each in key.choices])
    return Axis(key.key, _around([key.low, key.high], key.is_log), key.is_log)


def _place(key: Dimension, value: str) -> float:
    return key.choices.index(value) if key.is_categorical else float(value)


def _around(values: Sequence[float], is_log: bool = False) -> tuple[float, float]:
    """Returns limits that leave a margin around the values."""
    low, high = min(values), max(values)
    if is_log:
        return low / (high / low) ** 0.04, high * (high / low) ** 0.04
    margin = 0.04 * (high - low or abs(high) or 1)
    return low - margin, high + margin
