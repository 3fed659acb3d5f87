"""Renders the report as one self-contained HTML file."""

import html
import io
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from hucc_launch.results.markup import MOST_CURVES, html_table, line_style
from hucc_launch.results.ranking import Ranking
from hucc_launch.results.sweep_view import shown
from hucc_launch.results.tables import ranking_rows

_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title>
<style>
body {{ font: 15px/1.45 system-ui, sans-serif; color: #222; max-width: 62em; margin: 2em auto }}
body {{ padding: 0 1em; background: #fff }} h2 {{ margin: 1.4em 0 .2em; font-size: 1.15em }}
svg {{ max-width: 100%; height: auto }} p {{ margin: .3em 0 }} .note {{ color: #666 }}
</style>
<h1>{title}</h1>
{verdict}
<h2>Final {metric}, {direction} is better</h2>
<div style="overflow-x:auto">{table}</div>
<h2>Learning curves</h2>
<p class="note">The mean over seeds, and a band from the lowest to the highest.{cut}</p>
{curves}
{effects}
</html>
"""
_EFFECTS = """<h2>The effect of each key</h2>
<p class="note">A dot is a run's final score, hollow if it was pruned. The line joins the means.</p>
"""
_STYLE: Any = {
    "text.parse_math": False,  # show a $ in a name literally
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "svg.fonttype": "none",
}
_DASHES = {"solid": "-", "dash": "--", "dot": ":"}
_MAX_KEYS, _MAX_TICKS = 12, 8


def render_page(title: str, ranking: Ranking) -> str:
    keys = list(ranking.standings[0].config.values)[:_MAX_KEYS]
    with matplotlib.rc_context(_STYLE):
        curves, effects = _curves(ranking), "".join(_effect(ranking, key) for key in keys)
    return _PAGE.format(
        title=html.escape(title),
        verdict="".join(f"<p>{html.escape(line)}</p>" for line in ranking.verdict()),
        metric=html.escape(ranking.metric),
        direction="higher" if ranking.maximize else "lower",
        table=html_table(*ranking_rows(ranking)),
        cut=f" The first {MOST_CURVES} configs." if len(ranking.standings) > MOST_CURVES else "",
        curves=curves,
        effects=effects and _EFFECTS + effects,
    )


def _curves(ranking: Ranking) -> str:
    axes, lines, labels = _axes(9.5, 3.6, ranking.metric), [], []
    faint = 0.15 if len(ranking.standings) <= 4 else 0.06  # many bands would hide the lines
    for index, standing in enumerate(ranking.standings[:MOST_CURVES]):
        if band := standing.config.band(ranking.metric):
            colour, dash = line_style(index)
            marker = "o" if len(band.steps) == 1 else ""
            lines += axes.plot(band.steps, band.mean, marker + _DASHES[dash], color=colour)
            labels.append(standing.config.label[:70])
            axes.fill_between(band.steps, band.low, band.high, color=colour, alpha=faint, lw=0)
    axes.set_xlabel("step")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if lines:
        axes.legend(
            lines, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8
        )
    return _svg(axes)


def _effect(ranking: Ranking, key: str) -> str:
    scored = [standing for standing in ranking.standings if standing.scores]
    values = {shown(s.config.values[key]): s.config.values[key] for s in scored}
    numeric = all(type(value) in (int, float) for value in values.values())
    names = sorted(values, key=lambda name: values[name] if numeric else name)
    on_a_scale = numeric and len(names) > _MAX_TICKS  # as in a random search
    places = {name: values[name] if on_a_scale else index for index, name in enumerate(names)}

    axes, (colour, _) = _axes(4.6, 2.6, ranking.metric), line_style(0)
    pooled: dict[str, list[float]] = {name: [] for name in names}
    for standing in scored:
        name, face = shown(standing.config.values[key]), "none" if standing.pruned else colour
        pooled[name] += standing.scores
        xs = [places[name]] * len(standing.scores)
        axes.scatter(xs, standing.scores, 18, facecolors=face, edgecolors=colour, alpha=0.5)
    axes.plot(list(places.values()), [sum(s) / len(s) for s in pooled.values()], color="#222")
    if not on_a_scale:
        axes.set_xticks(list(places.values()), [name[:24] for name in names])
    elif 0 < 30 * values[names[0]] < values[names[-1]]:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel(key)
    return _svg(axes)


def _axes(width: float, height: float, metric: str) -> Axes:
    axes = Figure((width, height), layout="constrained").add_subplot()
    axes.set_ylabel(metric)
    axes.grid(alpha=0.25)
    return axes


def _svg(axes: Axes) -> str:
    text, figure = io.StringIO(), axes.get_figure()
    assert isinstance(figure, Figure)
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
    )
    return text.getvalue()[text.getvalue().index("<svg") :]
