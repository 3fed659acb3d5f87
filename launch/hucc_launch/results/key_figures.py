"""The figures that show how the swept keys bear on the score."""

import itertools
import math
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from hucc_launch.common.text import shown, unescaped
from hucc_launch.folders.record import State
from hucc_launch.results.labels import STYLES, Style, short_values
from hucc_launch.results.limits import around, ordinary
from hucc_launch.results.panels import (
    INK,
    OFF_SCALE,
    Axis,
    Figure,
    Mark,
    Panel,
    Series,
    has_mark,
    marks,
    step_axis,
)
from hucc_launch.results.ranking import Ranking
from hucc_launch.results.report import Report
from hucc_launch.results.scoring import Scoring
from hucc_launch.results.searches import SearchView
from hucc_launch.search.space import Dimension, value_in

_MAX_KEYS, _MAX_TICKS, _MAX_NAMES = 12, 8, 48
_MAX_NAMES_WIDTH = 32  # the characters that fit below a panel
_RULE = Style("#888888", "dotted")
_TURNED: dict[Mark, Mark] = {"dashes": "ticks", "ticks": "dashes"}
_Dot = tuple[float, float, bool]  # a run's or a trial's place and score, and whether it was pruned


def figures_of_keys(report: Report) -> list[Figure]:
    """Returns a figure for each search, or else one of a grid's keys, if it has one task."""
    if report.methods:
        return []
    adaptive = [each for each in report.searches if each.definition.space]
    if not (adaptive or report.view.task_keys):
        return [figure] if (figure := _effects(report.rankings[0])) else []
    figures = []
    for index, search in enumerate(adaptive, 1):
        if figure := _trials(search) or _schedule(search, report):
            name = f"{figure.name}-{index}" if len(adaptive) > 1 else figure.name
            figures.append(figure._replace(name=name))
    return figures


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


def _schedule(search: SearchView, report: Report) -> Figure | None:
    if not (schedules := search.schedules()):
        return None
    panels, end = [], search.definition.rungs[-1] + search.definition.rungs[0]
    x = step_axis(run.record for run in report.view.runs if run.curves.last_row())
    for index, key in enumerate(search.definition.space[:_MAX_KEYS]):
        series = []
        for number, (_, line) in enumerate(schedules):
            steps = [*(each.step for each in line), end]
            values = [_place(key, value_in(each.config[index])) for each in (*line, line[-1])]
            name = " ".join(line[0].seeds) if len(schedules) > 1 else ""
            series.append(Series("steps", steps, values, STYLES[number % len(STYLES)], name))
        panels.append(Panel(x, _key_axis(key), series))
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
    if any(series.style is INK for panel in panels for series in panel.series):
        caption += " The mean of the scores at each value is drawn in black."
    return Figure("effects", "The effect of each key", caption + _key_to(panels, "run"), panels)


def _means(pooled: Mapping[float, Sequence[float]], is_ordered: bool) -> list[Series]:
    """Returns the mean at each place. A line joins ordered ones, except across a gap."""
    series = []
    for has_scores, stretch in itertools.groupby(pooled, lambda place: bool(pooled[place])):
        if has_scores:
            means = [(place, statistics.mean(pooled[place])) for place in stretch]
            series += marks("line" if is_ordered and len(means) > 1 else "dashes", means, INK)
    return series


def _scores_panel(
    x: Axis, scoring: Scoring, dots: Sequence[_Dot], failed: Sequence[float], trend: list[Series]
) -> Panel:
    """Returns scores against a key. Failures have no score, so they lie beyond a rule."""
    low, high = ordinary([(score, score) for _, score, _ in dots])
    inside = [dot for dot in dots if low <= dot[1] <= high]
    series = marks("dots", [(at, y) for at, y, pruned in inside if not pruned], STYLES[0])
    series += marks("rings", [(at, y) for at, y, pruned in inside if pruned], STYLES[0])
    edges = low - 0.1 * (high - low), high + 0.1 * (high - low)
    outside = [(at, edges[y > high]) for at, y, _ in dots if not low <= y <= high]
    series += marks("triangles", outside, STYLES[0], OFF_SCALE)
    heights = [low, high, *(y for _, y in outside)]
    if failed:
        worst = min(heights) if scoring.maximize else max(heights)
        gap = -0.07 * scoring.sign * (max(heights) - min(heights) or abs(worst) or 1)
        series.append(Series("line", x.limits or (), [worst + gap] * 2, _RULE))
        places = failed if x.names is None else _side_by_side(failed)
        crosses = [(place, worst + 2 * gap) for place in places]
        series += marks("crosses", crosses, STYLES[1], "failed")
        heights.append(worst + 2.4 * gap)
    y = Axis(scoring.metric, around(heights))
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
    rings = f" A pruned {noun} is hollow." if has_mark(panels, "rings") else ""
    crosses = f" A cross beyond the dotted line is a {noun} that failed or diverged."
    return rings + crosses if has_mark(panels, "crosses") else rings


def _values_axis(key: str, values: Sequence[Any]) -> tuple[Axis, Sequence[float]]:
    """Returns an axis for the values that a key took, and the place of each."""
    distinct, is_numeric = {shown(value): value for value in values}, _are_numbers(values)
    if is_numeric and len(distinct) > _MAX_TICKS and math.isfinite(sum(values)):
        is_log = 0 < 30 * min(values) < max(values)
        return Axis(key, around(values, is_log), is_log), values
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
    return Axis(key.key, around([key.low, key.high], key.is_log), key.is_log)


def _place(key: Dimension, value: str) -> float:
    return key.choices.index(value) if key.is_categorical else float(value)
