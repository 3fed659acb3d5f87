"""Draws figures with matplotlib, for the report's HTML file and for a paper."""

import io
import math
import textwrap
from pathlib import Path
from typing import Any

import matplotlib
import matplotlib.figure
import numpy as np
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter

from hucc_launch.results.panels import STEPS, Axis, Figure, Mark

_SETTINGS: Any = {
    "text.parse_math": False,  # show a $ in a name literally
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "legend.labelspacing": 0.2,
    "legend.title_fontsize": 8,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}
_DOT = {"linestyle": "", "marker": "o", "markersize": 4, "alpha": 0.6}
_MARKS: dict[Mark, dict[str, Any]] = {
    "line": {},
    "steps": {"drawstyle": "steps-post"},
    "bar": {"linestyle": "solid", "linewidth": 9, "solid_capstyle": "butt", "alpha": 0.6},
    "points": _DOT | {"alpha": 1},
    "dots": _DOT,
    "rings": _DOT | {"fillstyle": "none", "markersize": 5, "alpha": 1},
    "crosses": _DOT | {"marker": "x", "markersize": 5, "alpha": 1},
    "dashes": {"linestyle": "", "marker": "_", "markersize": 18},
    "ticks": {"linestyle": "", "marker": "|", "markersize": 12},
}
_COLUMNS, _WIDTH = 3, 9.5
_LARGEST = 1e300  # an axis around larger values would overflow, so those are left out
_CHARACTER = 0.07  # about the width of one, in inches


@matplotlib.rc_context(_SETTINGS)
def as_svg(figure: Figure) -> str:
    """Returns the figure as an element of an HTML page."""
    text, metadata = io.StringIO(), dict.fromkeys(["Creator", "Date", "Format", "Type"])
    _drawn(figure).savefig(text, format="svg", metadata=metadata)
    return text.getvalue()[text.getvalue().index("<svg") :]


@matplotlib.rc_context(_SETTINGS)
def save(figure: Figure, folder: Path) -> list[Path]:
    drawn, paths = _drawn(figure), [folder / f"{figure.name}.{kind}" for kind in ("pdf", "svg")]
    for path in paths:
        drawn.savefig(path)
    return paths


def _drawn(figure: Figure) -> matplotlib.figure.Figure:
    count = len(figure.panels)
    named = [panel.y.names for panel in figure.panels if panel.y.names]
    columns = min(count, 2 if count == 4 or (len(named) > 1 and count > 2) else _COLUMNS)
    rows = math.ceil(count / columns)
    has_legend = any(series.name for panel in figure.panels for series in panel.series)
    width, height = _WIDTH, max([2.6, *(0.9 + 0.19 * len(names) for names in named)])
    if count == 1 and has_legend:
        height = max(height, 3.8)
    elif count == 1:
        width = _WIDTH * (0.7 if named else 0.5)
    drawn = matplotlib.figure.Figure((width, height * rows), layout="constrained")
    legend = {}
    for index, panel in enumerate(figure.panels, 1):
        room = 0.6 * width / columns
        axes = drawn.add_subplot(rows, columns, index, title=_wrapped(panel.title, room))
        axes.grid(alpha=0.25)
        for mark, x, y, (colour, dash), name, band in panel.series:
            (line,) = axes.plot(*map(_drawable, (x, y)), color=colour, linestyle=dash)
            line.set(**_MARKS[mark])
            if name:
                legend[mark in ("crosses", "rings"), name] = line
            if band:
                edges = map(_drawable, band)
                axes.fill_between(x, *edges, color=colour, alpha=panel.band_opacity, linewidth=0)
        _set_up(axes.xaxis, panel.x._replace(label=_wrapped(panel.x.label, room)))
        _set_up(axes.yaxis, panel.y._replace(label=_wrapped(panel.y.label, height - 0.4)))
    if entries := sorted(legend, key=lambda entry: entry[0]):  # the configs come before the marks
        lines = {entry[1]: legend[entry] for entry in entries}
        _add_legend(drawn, figure.legend_title, lines, is_crowded=bool(named))
    return drawn


def _drawable(values: Any) -> Any:
    return np.where(np.abs(values) <= _LARGEST, values, np.nan)


def _add_legend(
    drawn: matplotlib.figure.Figure, title: str, lines: dict[str, Any], is_crowded: bool
) -> None:
    """Puts the legend beside the panels if it fits there, and else adds room below them."""
    width, height = drawn.get_size_inches()

    def add(**place: Any) -> tuple[float, float]:
        drawn.legends.clear()
        box = drawn.legend(lines.values(), ["x"] * len(lines), handlelength=2.6, **place)
        box.set(title=_wrapped(title, 0.9 * width), alignment="left")
        for text, name in zip(box.get_texts(), lines, strict=True):
            text.set_text(_wrapped(name, 0.9 * width))  # matplotlib drops one that starts with _
        extent = box.get_window_extent()
        return extent.width / drawn.dpi + 0.2, extent.height / drawn.dpi + 0.2

    wide, high = add(loc="outside right upper")
    if wide > 0.3 * width or high > height or is_crowded:
        _, high = add(loc="outside lower left", ncols=max(1, int(width / wide)))
        drawn.set_figheight(height + high)


def _wrapped(text: str, inches: float) -> str:
    return textwrap.fill(text, int(inches / _CHARACTER))


def _set_up(drawn: Any, axis: Axis) -> None:
    limits = axis.limits and np.clip(axis.limits, -_LARGEST, _LARGEST).tolist()
    settings = {"label": axis.label, "scale": "log" if axis.is_log else None, "lim": limits}
    drawn.axes.set(**{drawn.axis_name + key: value for key, value in settings.items() if value})
    if axis == STEPS:
        drawn.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        drawn.set_major_formatter(EngFormatter(sep=""))
    elif axis.names is not None:
        drawn.set_ticks(range(len(axis.names)), axis.names)
    elif axis.is_log:
        low, high = drawn.get_view_interval()
        drawn.set_major_formatter("{x:g}")
        drawn.set_minor_formatter(NullFormatter() if high >= 10 * low else "{x:g}")
