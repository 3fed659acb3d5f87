"""Builds single windows of the Visdom page, and draws figures' panels with Plotly.

A window is always sent in full. Appending gets slower as a curve grows, and appended data would not
survive a server restart.
"""

import base64
import html
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hucc_launch.results.figures import Axis, Mark, Panel, Series
from hucc_launch.results.markup import STYLE, Markup

Window = dict[str, Any]  # a Visdom message without its window and environment names
Windows = dict[str, Window]

WIDE, MEDIUM, NARROW = 760, 565, 370
_HEIGHT = 340
_DASHES = {"solid": "solid", "dashed": "dash", "dotted": "dot"}
# Any other mark is a line.
_MARKERS: dict[Mark, dict[str, Any]] = {
    "points": {"size": 5},
    "dots": {"opacity": 0.6},
    "rings": {"symbol": "circle-open"},
    "crosses": {"symbol": "x-thin-open"},
    "dashes": {"symbol": "line-ew-open", "size": 18},
}


def env_name(text: str) -> str:
    """Returns a safe environment name.

    Visdom puts these names in its page unescaped, and treats `/`, `_` and `+` specially.
    """
    return re.sub(r"[^\w.-]", "-", text)


def link(env: str, text: str) -> Markup:
    return Markup(f'<a href="/env/{html.escape(env)}">{html.escape(text)}</a>')


def text(title: str, markup: str, width: int) -> Window:
    box = f'<div class="hucc" style="font:12px/1.35 sans-serif;padding:4px">{markup}</div>'
    return _window(title, width, [{"type": "text", "content": STYLE + box}])


def video(title: str, path: Path) -> Window:
    source = f"data:image/gif;base64,{base64.b64encode(path.read_bytes()).decode()}"
    return text(title, f'<img style="max-width:100%" alt="an episode" src="{source}">', NARROW)


def plot(title: str, panel: Panel, width: int, legend: str = "") -> Window:
    layout = {
        "margin": {"l": 60, "r": 15, "t": 15, "b": 55},
        "xaxis": _axis(panel.x),
        "yaxis": _axis(panel.y),
        "showlegend": width > NARROW or sum(bool(series.name) for series in panel.series) > 1,
        "legend": {"title": {"text": _plain(legend)}, "font": {"size": 10}, "tracegroupgap": 0},
        "uirevision": "kept",
        # For a server that hucc did not start. Each version of Plotly knows one of these names.
        "modebar": {"remove": ["sendChartToCloud", "sendDataToCloud", "editInChartStudio"]},
    }
    every = panel.series or [Series("line", [], [])]  # Visdom needs a trace
    traces = [trace for series in every for trace in _traces(series, panel.band_opacity)]
    return _window(title, width, traces) | {"layout": layout}


def _window(title: str, width: int, data: list[dict[str, Any]]) -> Window:
    return {"data": data, "opts": {"title": title, "width": width, "height": _HEIGHT}}


def _traces(series: Series, band_opacity: float) -> Iterator[dict[str, Any]]:
    mark, x, y, (colour, dash), name, band = series
    trace = {"type": "scatter", "mode": "lines", "x": np.asarray(x).tolist(), "legendgroup": name}
    if band:
        edge = trace | {"line": {"width": 0}, "hoverinfo": "skip", "showlegend": False}
        fill = {"fill": "tonexty", "fillcolor": f"{colour}{round(255 * band_opacity):02x}"}
        yield edge | {"y": band[0].tolist()}
        yield edge | {"y": band[1].tolist()} | fill
    trace |= {"y": np.asarray(y).tolist(), "name": _plain(name), "showlegend": bool(name)}
    if mark in _MARKERS:
        yield trace | {"mode": "markers", "marker": {"color": colour} | _MARKERS[mark]}
    else:
        shape = "hv" if mark == "steps" else "linear"
        yield trace | {"line": {"color": colour, "dash": _DASHES[dash], "shape": shape}}


def _axis(axis: Axis) -> dict[str, Any]:
    layout: dict[str, Any] = {"title": {"text": _plain(axis.label)}, "zeroline": False}
    if axis.names is not None:
        layout |= {"tickvals": [*range(len(axis.names))], "ticktext": [*map(_plain, axis.names)]}
    if axis.limits and axis.is_log:
        low, high = np.log10(axis.limits).tolist()
        layout |= {"type": "log", "range": [low, high], "dtick": 1 if high - low > 1.5 else None}
    elif axis.limits:
        layout["range"] = axis.limits
    return layout


def _plain(text: str) -> str:
    """Escapes the tags that Plotly would interpret."""
    return html.escape(text, quote=False)
