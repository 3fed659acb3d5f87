"""Builds single windows of the Visdom page.

A window is always sent in full. Appending gets slower as a curve grows, and appended data would not
survive a server restart.
"""

import base64
import html
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hucc_launch.results.markup import Markup, Style
from hucc_launch.results.series import MOST_POINTS, Floats
from hucc_launch.results.sweep_view import Config

Window = dict[str, Any]  # a Visdom message without its window and environment names
Windows = dict[str, Window]

WIDE, NARROW = 760, 370
_HEIGHT = 340


def env_name(text: str) -> str:
    """Returns a safe environment name.

    Visdom puts these names in its page unescaped, and treats `/`, `_` and `+` specially.
    """
    return re.sub(r"[^\w.-]", "-", text)


def link(env: str, text: str) -> Markup:
    return Markup(f'<a href="/env/{html.escape(env)}">{html.escape(text)}</a>')


def bands(
    metric: str, configs: Sequence[Config], styles: Mapping[int, Style], points: int = MOST_POINTS
) -> list[dict[str, Any]]:
    """Returns each config's mean curve, and its band from the lowest seed to the highest."""
    traces, opacity = [], "26" if len(configs) <= 4 else "10"  # many bands would hide the lines
    for config in configs:
        if band := config.band(metric, points):
            style, group = styles[config.number], str(config.number)
            edge: dict[str, Any] = {"mode": "lines", "line": {"width": 0}, "hoverinfo": "skip"}
            edge |= {"showlegend": False, "legendgroup": group}
            traces += [
                trace(band.steps, band.low, **edge),
                trace(
                    band.steps, band.high, **edge, fill="tonexty", fillcolor=style.colour + opacity
                ),
                curve(band.steps, band.mean, config.entry, style)
                | {"legendgroup": group, "showlegend": True},
            ]
    return traces


def curve(steps: Floats, values: Floats, name: str, style: Style) -> dict[str, Any]:
    line = {"color": style.colour, "dash": style.dash}
    return trace(steps, values, name=html.escape(name, quote=False), line=line)


def trace(
    steps: Floats | Sequence[Any], values: Floats | Sequence[float], **style: Any
) -> dict[str, Any]:
    x, y = (np.asarray(each).tolist() for each in (steps, values))
    return {"type": "scatter", "mode": "lines" if len(x) > 1 else "markers", "x": x, "y": y} | style


def plot(
    title: str,
    traces: list[dict[str, Any]],
    width: int,
    legend: str = "",
    x_axis: Mapping[str, Any] | None = None,
) -> Window:
    layout = {
        "margin": {"l": 55, "r": 15, "t": 15, "b": 55},
        "xaxis": x_axis or {"title": {"text": "step"}},
        "legend": {
            "title": {"text": html.escape(legend)},
            "font": {"size": 10},
            "tracegroupgap": 0,
        },
        "uirevision": "kept",
        # For a server that hucc did not start. Each version of Plotly knows one of these names.
        "modebar": {"remove": ["sendChartToCloud", "sendDataToCloud", "editInChartStudio"]},
    }
    return {"data": traces or [trace([], [])], "layout": layout, "opts": _opts(title, width)}


def text(title: str, markup: str, width: int) -> Window:
    markup = f'<div style="font:12px/1.35 sans-serif;color:#222;padding:4px">{markup}</div>'
    return {"data": [{"type": "text", "content": markup}], "opts": _opts(title, width)}


def video(title: str, path: Path) -> Window:
    source = f"data:image/gif;base64,{base64.b64encode(path.read_bytes()).decode()}"
    return text(title, f'<img style="max-width:100%" alt="an episode" src="{source}">', NARROW)


def _opts(title: str, width: int) -> dict[str, Any]:
    return {"title": title, "width": width, "height": _HEIGHT}
