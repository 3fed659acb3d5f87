"""Describes a report's figures: its learning curves, and its aggregates over tasks."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from hucc_launch.results.bands import KINDS, Band, band
from hucc_launch.results.improvement import improvement_interval
from hucc_launch.results.key_figures import figures_of_keys
from hucc_launch.results.limits import around, ordinary
from hucc_launch.results.panels import (
    INK,
    OFF_SCALE,
    Axis,
    Figure,
    Panel,
    Series,
    curve,
    has_mark,
    marks,
    step_axis,
)
from hucc_launch.results.report import Report
from hucc_launch.results.series import MOST_POINTS
from hucc_launch.results.sweep_view import MOST_SEEDS_DRAWN, Config

# How far an axis follows a band beyond the seeds' own values, as a share of their range. The
# interval of two seeds is 13 times as wide as their gap.
_OVERHANG = 0.25
_MAX_COUNTS = 4  # a note lists the seeds of up to this many configs


def all_figures(report: Report, kind: str = "ci") -> list[Figure]:
    """Returns the figures, in which curves have this kind of band."""
    figures = [_learning_curves(report, kind)]
    if report.drawn_overall:
        figures.append(_aggregate(report))
    return figures + figures_of_keys(report)


def bands(
    configs: Iterable[Config], metric: str, kind: str = "ci", most_points: int = MOST_POINTS
) -> dict[Config, Band]:
    """Returns the band of each config that has logged the metric."""
    found = {config: band(config.drawn_runs, metric, kind, most_points) for config in configs}
    return {config: each for config, each in found.items() if each}


def curves_panel(report: Report, found: Mapping[Config, Band], metric: str) -> Panel:
    """Returns each config's mean curve and its band.

    The curve is marked where a seed leaves it, since losing a bad seed looks like learning.
    """
    limits = _limits(list(found.values()))
    series, failures, stops, beyond = [], [], [], []
    for config, each in found.items():
        style = report.styles[config.number]
        mean = curve(each.steps, each.mean, style, config.short_label)
        edges = each.low, each.high
        if limits:  # Plotly does not fill a band that reaches very far off the axis
            far = limits[0] - 5 * (limits[1] - limits[0]), limits[1] + 5 * (limits[1] - limits[0])
            edges = each.low.clip(*far), each.high.clip(*far)
        series.append(mean._replace(band=edges))
        visible = each.mean.clip(*limits) if limits else each.mean
        heights = dict(zip(each.steps, visible, strict=True))
        failures += [(step, heights[step]) for step in each.failures]
        stops += [(step, heights[step]) for step in each.stops]
        is_beyond = (visible < each.mean) | (visible > each.mean)
        beyond += [(step, heights[step]) for step in each.steps[is_beyond][:1]]
    series += marks("crosses", failures, INK, "a seed failed")
    series += marks("rings", stops, INK, "fewer seeds from here")
    series += marks("triangles", beyond, INK, OFF_SCALE)
    steps = step_axis(run.record for config in found for run in config.drawn_runs)
    return Panel(steps, Axis(metric, limits and around(limits)), series)


def _limits(found: Sequence[Band]) -> tuple[float, float] | None:
    """Returns the values that the axis should span, or None if it has room for everything."""
    if not found:
        return None
    low, high = ordinary([extent for each in found for extent in each.extents])
    bottom, top = low - _OVERHANG * (high - low), high + _OVERHANG * (high - low)
    lowest = min(float(each.low.min()) for each in found)
    highest = max(float(each.high.max()) for each in found)
    if low == high or (bottom <= lowest and highest <= top):
        return None
    return max(bottom, min(low, lowest)), min(top, max(high, highest))


def band_note(found: Mapping[Config, Band], kind: str = "ci") -> str:
    """Says what the bands are, and over how many seeds. It is empty if each curve is one run."""
    seeds: dict[str, list[int]] = {}
    for config, each in found.items():
        seeds.setdefault(config.short_label, []).append(len(each.extents))
    every = [count for counts in seeds.values() for count in counts]
    if max(every, default=0) < 2:
        return ""
    note = f"Mean and {KINDS[kind]} over {_span(every)} seeds"
    if len(seeds) <= _MAX_COUNTS and len(set(map(_span, seeds.values()))) > 1:
        note += f" ({'; '.join(f'{name}: {_span(counts)}' for name, counts in seeds.items())})"
    return note


def _span(counts: Sequence[int]) -> str:
    return " to ".join(map(str, sorted({min(counts), max(counts)})))


def _learning_curves(report: Report, kind: str) -> Figure:
    metric, panels, every = report.scoring.metric, [], dict[Config, Band]()
    for task, configs in report.drawn.items():
        every |= (found := bands(configs, metric, kind))
        panels.append(curves_panel(report, found, metric)._replace(title=task or ""))
    drawn = [config for configs in report.drawn.values() for config in configs]
    caption = "Each curve is one run."
    if note := band_note(every, kind):
        caption = f"{note}."
        if has_mark(panels, "crosses") or has_mark(panels, "rings"):
            caption += " After a cross or a ring, both are of the remaining seeds."
    if len(drawn) < len(report.view.configs):
        caption += f" Only the best {max(map(len, report.drawn.values()))} configs are drawn."
    if any(config.fresh for config in drawn):
        caption += " A confirmed config shows its fresh seeds."
    if any(len(config.fresh or config.runs) > MOST_SEEDS_DRAWN for config in drawn):
        caption += f" Each curve has the first {MOST_SEEDS_DRAWN} seeds."
    return Figure("curves", "Learning curves", caption, panels, report.view.legend_title, note)


def _aggregate(report: Report) -> Figure:
    rows = report.drawn_overall
    top_down = len(rows) - 0.5, -0.5
    configs = Axis(report.view.legend_title, top_down, names=[r.config.short_label for r in rows])
    score = "rank per task" if report.overall and report.overall.is_ranked else "normalised score"
    means = Panel(Axis(f"IQM {score}"), configs, [])
    even = Series("line", [0.5, 0.5], top_down, INK._replace(dash="dotted"))
    chances = Panel(Axis(f"P({rows[0].config.short_label} beats it)", (0, 1.02)), configs, [even])
    profiles = Panel(Axis(score), Axis("share of runs above it", (-0.02, 1.02)), [])
    scores = np.concatenate([scores for row in rows for scores in row.normalised]).tolist()
    lowest, highest = ordinary([(each, each) for each in scores])
    thresholds = np.linspace(min(0, lowest) - 1e-9, max(1, highest), 400)
    has_dashes = any(report.styles[row.config.number].dash != "solid" for row in rows)
    for place, row in enumerate(rows):
        style, level = report.styles[row.config.number], [place, place]
        if row.low is not None and row.high is not None:
            means.series.append(Series("bar", [row.low, row.high], level, style))
        means.series.append(Series("ticks", [row.iqm or 0], [place]))
        if interval := improvement_interval(rows[0], row):
            chances.series.append(Series("bar", interval, level, style))
            chances.series.append(Series("ticks", [rows[0].improvement_over(row) or 0], [place]))
        # The bars are the legend, unless lines also differ in their dashes or a config has no bar.
        name = row.config.short_label if has_dashes or row.low is None else ""
        profiles.series.append(Series("line", thresholds, row.profile(thresholds), style, name))
    panels = [means, chances, profiles] if len(rows) > 1 else [means, profiles]
    note, seeds = "", _span([len(scores) for row in rows for scores in row.normalised])
    if has_mark(panels, "bar"):
        note = f"Bars are 95% confidence intervals. Seeds per task: {seeds}"
    caption = (
        "The interquartile mean, the probability of improvement, and performance profiles. In the "
        "last two, a failed run loses to any score."
    )
    return Figure("aggregate", "Over all tasks", caption, panels, note=note)
