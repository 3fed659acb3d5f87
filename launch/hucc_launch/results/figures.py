"""Describes a report's figures: its learning curves, and its aggregates over tasks."""

from collections.abc import Iterable

import numpy as np

from hucc_launch.results.bands import band
from hucc_launch.results.key_figures import figures_of_keys
from hucc_launch.results.panels import (
    INK,
    STEPS,
    Axis,
    Figure,
    Panel,
    Series,
    curve,
    has_mark,
    marks,
)
from hucc_launch.results.report import Report
from hucc_launch.results.series import MOST_POINTS
from hucc_launch.results.sweep_view import MOST_SEEDS_DRAWN, Config


def all_figures(report: Report) -> list[Figure]:
    figures = [_learning_curves(report)]
    if report.drawn_overall:
        figures.append(_aggregate(report))
    return figures + figures_of_keys(report)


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
    series += marks("crosses", failures, INK, "a seed failed")
    series += marks("rings", stops, INK, "fewer seeds from here")
    return Panel(STEPS, Axis(metric), series)


def _learning_curves(report: Report) -> Figure:
    panels = [
        bands(report, configs, report.scoring.metric)._replace(title=task or "")
        for task, configs in report.drawn.items()
    ]
    drawn = [config for configs in report.drawn.values() for config in configs]
    caption = "Each curve is one run."
    if any(len(config.drawn_runs) > 1 for config in drawn):
        caption = "The mean over seeds, and a band from the lowest to the highest."
        if has_mark(panels, "crosses") or has_mark(panels, "rings"):
            caption += " After a mark, both are of the remaining seeds."
    if len(drawn) < len(report.view.configs):
        caption += f" Only the best {max(map(len, report.drawn.values()))} configs are drawn."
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
    even = Series("line", [0.5, 0.5], top_down, INK._replace(dash="dotted"))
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
    interval = " with its 95% interval" if has_mark([means], "bar") else ""
    caption = (
        f"The interquartile mean{interval}, the probability of improvement, and performance "
        "profiles. In the last two, a failed run loses to any score."
    )
    return Figure("aggregate", "Over all tasks", caption, [means, chances, profiles])
