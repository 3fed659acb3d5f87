"""Draws figures with matplotlib, for the report's HTML file and for a paper."""

import io
import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import matplotlib.figure
import numpy as np
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter

from hucc_launch.results.panels import Axis, Figure, Mark, Panel

_SETTINGS: Any = {
    "text.parse_math": False,  # show a $ in a name literally
    "text.usetex": False,
    "axes.formatter.limits": (-4, 6),
    "axes.labelpad": 2,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlepad": 3,
    "axes.titlesize": "medium",
    "grid.linewidth": 0.5,
    "legend.borderaxespad": 0,
    "legend.borderpad": 0.2,
    "legend.columnspacing": 1.2,
    "legend.frameon": False,
    "legend.handlelength": 2,
    "legend.handletextpad": 0.5,
    "legend.labelspacing": 0.25,
    "lines.linewidth": 1.2,
    "savefig.bbox": "standard",  # a user's "tight" would change the width
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    **{f"{axis}tick.major.{key}": 2 for axis in "xy" for key in ("pad", "size")},
}
_DOT = {"linestyle": "", "marker": "o", "markersize": 3.5, "alpha": 0.6}
_MARKS: dict[Mark, dict[str, Any]] = {
    "line": {},
    "steps": {"drawstyle": "steps-post"},
    "bar": {"linestyle": "solid", "linewidth": 7, "solid_capstyle": "butt", "alpha": 0.6},
    "points": _DOT | {"alpha": 1},
    "dots": _DOT,
    "rings": _DOT | {"fillstyle": "none", "markersize": 5, "alpha": 1},
    "crosses": _DOT | {"marker": "x", "markersize": 5, "alpha": 1},
    "dashes": {"linestyle": "", "marker": "_", "markersize": 14},
    "ticks": {"linestyle": "", "marker": "|", "markersize": 9},
    "triangles": _DOT | {"marker": "^", "markersize": 5, "alpha": 1},
}
_LARGEST = 1e300  # an axis around larger values would overflow, so those are left out
# In inches: a web page, a paper's two columns, and the narrowest panel without and with row names.
_PAGE_WIDTH, _PAPER_WIDTH, _PANEL_WIDTH, _NAMED_WIDTH = 9.5, 6.75, 1.6, 3.0
_MAX_COLUMNS = 4


def as_svg(figure: Figure, width: float | None = None) -> str:
    """Returns the figure as an element of an HTML page."""
    text, metadata = io.StringIO(), dict.fromkeys(["Creator", "Date", "Format", "Type"])
    with _settings(width := width or _PAGE_WIDTH):
        _drawn(figure, width).savefig(text, format="svg", metadata=metadata)
    return text.getvalue()[text.getvalue().index("<svg") :]


def save(figure: Figure, folder: Path, width: float | None = None) -> list[Path]:
    """Writes the figure as PDF and SVG, exactly `width` inches wide."""
    paths = [folder / f"{figure.name}.{kind}" for kind in ("pdf", "svg")]
    with _settings(width := width or _PAPER_WIDTH):
        drawn = _drawn(figure, width)
        for path in paths:
            drawn.savefig(path)
    return paths


def _settings(width: float) -> Any:
    points = round(float(np.interp(width, [3.25, _PAPER_WIDTH, _PAGE_WIDTH], [7, 8, 9])))
    return matplotlib.rc_context(_SETTINGS | {"font.size": points})


def _em() -> float:
    """Returns the font's size in inches."""
    return float(matplotlib.rcParams["font.size"]) / 72


def _drawn(figure: Figure, width: float) -> matplotlib.figure.Figure:
    panels, columns = figure.panels, _columns(figure.panels, width)
    each = width / columns
    rows = [panels[start : start + columns] for start in range(0, len(panels), columns)]
    heights = [max(_height(panel, each) for panel in row) for row in rows]
    # Each row also has its titles, and its ticks and their label.
    margins = sum(_em() * (5 if row[0].title else 4) for row in rows)
    drawn = matplotlib.figure.Figure((width, sum(heights) + margins), layout="constrained")
    grid = drawn.add_gridspec(len(rows), columns, height_ratios=heights)
    legend: dict[tuple[bool, str], Any] = {}
    for index, panel in enumerate(panels):
        row, column = divmod(index, columns)
        x, y = panel.x, panel.y
        # A label that the panel below or to the left has too is not repeated.
        if any(below.x.label == x.label for below in panels[index + columns :][:1]):
            x = x._replace(label="")
        if column and (left := panels[index - 1].y).label == y.label and left.names == y.names:
            y = y._replace(label="", names=y.names and [])
        room = each * (0.55 if y.names else 0.8)
        axes = drawn.add_subplot(grid[row, column], title=_wrapped(panel.title, room))
        legend |= _plot(axes, panel)
        _set_up(axes.xaxis, x._replace(label=_wrapped(x.label, room)), x.counts_steps, room)
        names = y.names and [_wrapped(name, _names_width(each)) for name in y.names]
        y = y._replace(label=_wrapped(y.label, heights[row] + 3 * _em()), names=names)
        _set_up(axes.yaxis, y, False, 2 * heights[row])
    entries = sorted(legend, key=lambda entry: entry[0])  # the configs come before the marks
    lines = {entry[1]: legend[entry] for entry in entries}
    spare = (columns - len(rows[-1])) * each, heights[-1] + 2 * _em()
    if lines and spare[0] and _add_legend_beside(drawn, figure.legend_title, lines, *spare):
        lines = {}
    _add_below(drawn, figure, lines)
    return drawn


def _columns(panels: Sequence[Panel], width: float) -> int:
    """Returns the fewest columns that give the fewest rows of readable panels."""
    named = {tuple(panel.y.names) for panel in panels if panel.y.names}
    most = min(_MAX_COLUMNS, int(width / _PANEL_WIDTH))
    if named:  # panels that share their names need room for them only once
        most = int(width / _NAMED_WIDTH) + (len(named) == 1 and width > 2 * _NAMED_WIDTH)
    return math.ceil(len(panels) / math.ceil(len(panels) / max(1, most)))


def _height(panel: Panel, width: float) -> float:
    """Returns the inches that a panel needs, without its labels."""
    if not panel.y.names:
        return min(0.58 * width, 0.3 * width + 0.6, 22 * _em())
    lines = max(_wrapped(name, _names_width(width)).count("\n") + 1 for name in panel.y.names)
    return _em() * max(4, len(panel.y.names) * (0.4 + 1.25 * lines))


def _names_width(panel_width: float) -> float:
    return max(0.42 * panel_width, min(0.7 * panel_width, 14 * _em()))


def _plot(axes: Any, panel: Panel) -> dict[tuple[bool, str], Any]:
    """Draws the series. Returns the named ones, each by whether it is a mark, and by its name."""
    named = {}
    axes.grid(alpha=0.25)
    for mark, x, y, (colour, dash), name, band in panel.series:
        (line,) = axes.plot(*map(_drawable, (x, y)), color=colour, linestyle=dash)
        line.set(**_MARKS[mark])
        if name:
            named[mark in ("crosses", "rings", "triangles"), name] = line
        if band:
            edges = [_drawable(edge) for edge in band]
            if len(x) > 1:
                axes.fill_between(x, *edges, color=colour, alpha=panel.band_opacity, linewidth=0)
            else:
                axes.vlines(x, *edges, color=colour, alpha=0.4)
    return named


def _drawable(values: Any) -> Any:
    return np.where(np.abs(values) <= _LARGEST, values, np.nan)


def _legend(
    drawn: matplotlib.figure.Figure, title: str, lines: dict[str, Any], room: float, **place: Any
) -> tuple[float, float]:
    """Replaces the legend by one with text at most `room` inches wide, and returns its size."""
    drawn.legends.clear()
    box = drawn.legend(lines.values(), ["x"] * len(lines), title=_wrapped(title, room), **place)
    for text, name in zip(box.get_texts(), lines, strict=True):
        text.set_text(_wrapped(name, room - 3 * _em()))  # matplotlib drops one that starts with _
    extent = box.get_window_extent()
    return extent.width / drawn.dpi, extent.height / drawn.dpi


def _add_legend_beside(
    drawn: matplotlib.figure.Figure, title: str, lines: dict[str, Any], width: float, height: float
) -> bool:
    """Puts the legend in the room that the last row leaves. Returns whether it fits there."""
    place = {"bbox_to_anchor": (1.1, 1), "bbox_transform": drawn.axes[-1].transAxes}
    wide, high = _legend(drawn, title, lines, 0.95 * width, loc="upper left", **place)
    return wide < 0.9 * width and high < height


def _add_below(drawn: matplotlib.figure.Figure, figure: Figure, lines: dict[str, Any]) -> None:
    """Adds room below the panels, for the note and for a legend with as many columns as fit."""
    width, height = drawn.get_size_inches()
    below, inches = 0.02, drawn.dpi_scale_trans
    if figure.note:
        text = _wrapped(figure.note, 1.05 * width)
        note = drawn.text(width / 2, below, text, ha="center", va="bottom", transform=inches)
        below += note.get_window_extent().height / drawn.dpi + 0.3 * _em()
    if lines:
        place = {"loc": "lower center", "bbox_to_anchor": (width / 2, below)}
        # For each number of rows, the fewest columns that hold the entries.
        counts = {math.ceil(len(lines) / rows) for rows in range(1, len(lines) + 1)}
        for columns in sorted(counts, reverse=True):
            title, room = figure.legend_title, 0.9 * width
            wide, high = _legend(
                drawn, title, lines, room, ncols=columns, bbox_transform=inches, **place
            )
            if wide < 0.98 * width:
                break
        below += high
    drawn.set_figheight(total := height + below)
    drawn.set_layout_engine("constrained", rect=(0, below / total, 1, height / total))


def _wrapped(text: str, inches: float) -> str:
    return textwrap.fill(text, max(4, int(inches / (0.58 * _em()))))


def _set_up(drawn: Any, axis: Axis, has_steps: bool, inches: float) -> None:
    """Gives an axis its label and limits, and as many ticks as fit side by side in `inches`."""
    limits = axis.limits and np.clip(axis.limits, -_LARGEST, _LARGEST).tolist()
    settings = {"label": axis.label, "scale": "log" if axis.is_log else None, "lim": limits}
    drawn.axes.set(**{drawn.axis_name + key: value for key, value in settings.items() if value})
    if axis.names is not None:
        drawn.set_ticks(range(len(axis.names)), axis.names)
    elif axis.is_log:
        low, high = drawn.get_view_interval()
        drawn.set_major_formatter("{x:g}")
        drawn.set_minor_formatter(NullFormatter() if high >= 10 * low else "{x:g}")
    else:
        gaps = int(np.clip(inches / _em() / 3.2, 3, 6))
        fewest = 1 if has_steps else 2  # for a second tick, it would divide a step
        steps = [1, 2, 2.5, 5, 10]
        drawn.set_major_locator(
            MaxNLocator(gaps, steps=steps, integer=has_steps, min_n_ticks=fewest)
        )
        if has_steps:
            drawn.set_major_formatter(EngFormatter(sep=""))
