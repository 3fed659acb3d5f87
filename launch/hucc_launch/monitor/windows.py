"""Builds single windows of the Visdom page, and draws figures' panels with Plotly.

A window is always sent in full. Appending gets slower as a curve grows, and appended data would not
survive a server restart.
"""

import base64
import html
import re
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hucc_launch.results.markup import STYLE, Markup
from hucc_launch.results.panels import Axis, Mark, Panel, Series

Window = dict[str, Any]  # a Visdom message without its window and environment names
Windows = dict[str, Window]

# Widths that fill the rows of a screen 1,280 pixels wide.
FULL, WIDE, BESIDE_WIDE, MEDIUM, NARROW, SMALL = 1240, 760, 470, 615, 406, 302
_HEIGHT, _HOVER_COLUMNS = 340, 36
_BAR_HEIGHT = 25  # with Visdom's rounding, so that a plot is not drawn again for its size
_BOX = "position:absolute;inset:0;overflow:auto;font:12px/1.35 sans-serif;padding:4px 6px"
# A script element would not run in a window. A module runs once, however often it is imported.
_SCRIPT = base64.b64encode(Path(__file__).with_name("page.js").read_bytes()).decode()
_IMPORT = f"""<style onload="import('data:text/javascript;base64,{_SCRIPT}')"></style>"""
_DASHES = {"solid": "solid", "dashed": "dash", "dotted": "dot"}
# Any other mark is a line.
_MARKERS: dict[Mark, dict[str, Any]] = {
    "points": {"size": 5},
    "dots": {"opacity": 0.6},
    "rings": {"symbol": "circle-open"},
    "crosses": {"symbol": "x-thin-open", "size": 8, "line": {"width": 2}},
    "dashes": {"symbol": "line-ew-open", "size": 18},
    "ticks": {"symbol": "line-ns-open", "size": 12},
    "triangles": {"symbol": "triangle-up", "size": 8},
}


def env_name(text: str) -> str:
    """Returns a safe environment name.

    Visdom puts these names in its page unescaped, and treats `/`, `_` and `+` specially.
    """
    return re.sub(r"[^\w.-]", "-", text)


def link(env: str, text: str) -> Markup:
    return Markup(f'<a href="/env/{html.escape(env)}">{html.escape(text)}</a>')


def placed(window: Window, name: str, place: int) -> Window:
    """Returns a window as it is sent, with the label by which page.js arranges it."""
    size = f"width:{window['opts']['width']}px;height:{window['opts']['height'] + _BAR_HEIGHT}px"
    meta = {"name": name, "place": str(place), "size": size}
    if "layout" in window:
        return window | {"layout": window["layout"] | {"meta": meta}}
    label = " ".join(f'data-{key}="{html.escape(value)}"' for key, value in meta.items())
    box = f'<hucc-window class="hucc" style="{_BOX}" {label}>{window["data"][0]["content"]}'
    return window | {"data": [{"type": "text", "content": f"{STYLE}{_IMPORT}{box}</hucc-window>"}]}


def text(title: str, markup: str, width: int, height: int = _HEIGHT) -> Window:
    return _window(title, width, [{"type": "text", "content": markup}], height)


def video(title: str, path: Path, width: int) -> Window:
    source = f"data:image/gif;base64,{base64.b64encode(path.read_bytes()).decode()}"
    style = "display:block;width:100%;height:100%;object-fit:contain"
    image = f'<img style="{style}" alt="an episode" src="{source}">'
    return text(title, image, width, min(_HEIGHT, width * 6 // 7))


def plot(
    title: str,
    panel: Panel,
    width: int,
    legend: str = "",
    hovers: Mapping[str, str] = {},
    note: str = "",
) -> Window:
    """Draws a panel. `hovers` has the whole label for each name that the legend shortens."""
    layout: dict[str, Any] = {
        "margin": {"l": 60, "r": 15, "t": 25, "b": 45},
        "xaxis": _axis(panel.x),
        "yaxis": _axis(panel.y),
        "hoverlabel": {
            "namelength": -1,
            "align": "left",
            "bgcolor": "white",
            "font": {"color": "#222"},
        },
        "showlegend": width > NARROW or sum(bool(series.name) for series in panel.series) > 1,
        "legend": {"title": {"text": _plain(legend)}, "font": {"size": 10}, "tracegroupgap": 0},
        "uirevision": "kept",
        # For a server that hucc did not start. Each version of Plotly knows one of these names.
        "modebar": {"remove": ["sendChartToCloud", "sendDataToCloud", "editInChartStudio"]},
    }
    if note:
        above = {"xref": "paper", "yref": "paper", "x": 0, "y": 1, "yanchor": "bottom"}
        text = {"text": _plain(note), "showarrow": False, "font": {"size": 10, "color": "#666"}}
        layout["annotations"] = [above | text]
    if not any(len(series.x) for series in panel.series):
        layout["annotations"] = [{"text": "No values", "showarrow": False, "x": 0.5, "y": 0.5}]
        for name in ("xaxis", "yaxis"):
            layout[name] |= {"visible": False, "range": [0, 1]}
    traces: list[dict[str, Any]] = []
    for series in panel.series or [Series("line", [], [])]:  # Visdom needs a trace
        traces += _traces(series, panel.band_opacity, hovers.get(series.name, series.name))
    return _window(title, width, traces) | {"layout": layout}


def _window(title: str, width: int, data: list[dict[str, Any]], height: int = _HEIGHT) -> Window:
    return {"data": data, "opts": {"title": title, "width": width, "height": height}}


def _traces(series: Series, band_opacity: float, hover: str) -> Iterator[dict[str, Any]]:
    mark, x, y, (colour, dash), name, band = series
    trace = {"type": "scatter", "mode": "lines", "x": np.asarray(x).tolist(), "legendgroup": name}
    trace["marker"] = {"line": {"width": 0}}  # without which Visdom's smoothing blanks the page
    if band:
        edge = trace | {"line": {"width": 0}, "hoverinfo": "skip", "showlegend": False}
        fill = {"fill": "tonexty", "fillcolor": f"{colour}{round(255 * band_opacity):02x}"}
        yield edge | {"y": band[0].tolist()}
        yield edge | {"y": band[1].tolist()} | fill
    trace |= {"y": np.asarray(y).tolist(), "name": _plain(name), "showlegend": bool(name)}
    lines = textwrap.wrap(hover, _HOVER_COLUMNS, drop_whitespace=False, break_on_hyphens=False)
    trace |= {"hovertext": "<br>".join(map(_plain, lines)), "hoverinfo": "x+y+text"}
    if mark in _MARKERS:
        yield trace | {"mode": "markers", "marker": {"color": colour} | _MARKERS[mark]}
    else:
        shape = "hv" if mark == "steps" else "linear"
        yield trace | {"line": {"color": colour, "dash": _DASHES[dash], "shape": shape}}


def _axis(axis: Axis) -> dict[str, Any]:
    layout: dict[str, Any] = {"title": {"text": _plain(axis.label), "standoff": 6}}
    layout |= {"zeroline": False, "automargin": True}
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
