"""Builds the windows of the Visdom page.

A window is always sent in full. Appending gets slower as a curve grows, and appended data would not
survive a server restart.
"""

import base64
import html
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hucc_launch.results.markup import MOST_CURVES, html_table, line_style
from hucc_launch.results.status_table import status_rows
from hucc_launch.results.sweep_view import Config, Run, SweepView

Window = dict[str, Any]  # a Visdom message without its window and environment names
Windows = dict[str, Window]

_ALSO_SHOWN = ("train/episode_return", "speed/steps_per_s")
_MAX_ROWS, _MAX_VIDEOS, _MAX_METRICS = 200, 4, 30
_WIDE, _NARROW, _HEIGHT = 760, 370, 340


def env_name(text: str) -> str:
    """Returns a safe environment name.

    Visdom puts these names in its page unescaped, and treats `/`, `_` and `+` specially.
    """
    return re.sub(r"[^\w.-]", "-", text)


def sweep_windows(view: SweepView) -> Windows:
    metric, maximize = view.objective
    names = {name for run in view.runs for name in run.curves.names}

    def latest(config: Config) -> float:
        scores = [s for run in config.runs if (s := run.curves.latest.get(metric)) is not None]
        return (1 if maximize else -1) * sum(scores) / len(scores) if scores else -float("inf")

    best = sorted(view.configs, key=latest, reverse=True)[:MOST_CURVES]
    drawn = [config for config in view.configs if config in best]  # keeps the order stable
    cut = f" (the best {len(drawn)} configs)" if len(drawn) < len(view.configs) else ""
    windows = {"objective": _bands(metric + cut, metric, drawn)}
    header, rows = status_rows([run.status for run in view.runs], _MAX_ROWS)
    windows["runs"] = _text(f"{len(view.runs):,} runs", html_table(header, rows), _WIDE)
    windows |= {name: _bands(name + cut, name, drawn) for name in _ALSO_SHOWN if name in names}
    for index, config in enumerate(drawn if len(drawn) <= _MAX_VIDEOS else best[:_MAX_VIDEOS]):
        if videos := [video for run in config.runs for video in run.videos()[-1:]]:
            windows[f"video {index}"] = _video(config.label, max(videos, key=lambda v: v.name))
    return windows


def run_windows(run: Run) -> Windows:
    status = run.status
    facts = {"run": run.path.name, "state": status.state, "why": status.error or status.note}
    rows = [[name, str(value)] for name, value in (facts | run.overrides).items() if value]
    windows = {"runs": _text("run", html_table(["", ""], rows), _NARROW)}
    if videos := run.videos():
        windows["video"] = _video("evaluation", videos[-1])
    for name in sorted(run.curves.names)[:_MAX_METRICS]:
        steps, values = run.curves.points(name)
        trace = _trace(steps, values, name=html.escape(name), line={"color": line_style(0)[0]})
        windows[f"metric {name}"] = _plot(name, [trace], _NARROW)
    return windows


def _bands(title: str, metric: str, configs: Sequence[Config]) -> Window:
    traces = []
    for index, config in enumerate(configs):
        if band := config.band(metric):
            (colour, dash), steps = line_style(index), band.steps.tolist()
            edge = {"mode": "lines", "line": {"width": 0}, "hoverinfo": "skip", "showlegend": False}
            edge["legendgroup"] = str(index)
            named = {
                "name": html.escape(config.label),
                "legendgroup": str(index),
                "showlegend": True,
            }
            traces += [
                _trace(steps, band.low.tolist(), **edge),
                _trace(steps, band.high.tolist(), **edge, fill="tonexty", fillcolor=f"{colour}26"),
                _trace(steps, band.mean.tolist(), **named, line={"color": colour, "dash": dash}),
            ]
    return _plot(title, traces or [_trace([], [])], _WIDE)


def _trace(steps: list[float], values: list[float], **style: Any) -> dict[str, Any]:
    mode = "lines" if len(steps) > 1 else "markers"
    return {"type": "scatter", "mode": mode, "x": steps, "y": values} | style


def _plot(title: str, traces: list[dict[str, Any]], width: int) -> Window:
    layout = {"margin": {"l": 55, "r": 15, "t": 15, "b": 55}, "xaxis": {"title": {"text": "step"}}}
    return {"data": traces, "layout": layout | {"uirevision": "kept"}, "opts": _opts(title, width)}


def _text(title: str, markup: str, width: int) -> Window:
    return {"data": [{"type": "text", "content": markup}], "opts": _opts(title, width)}


def _video(title: str, path: Path) -> Window:
    source = f"data:image/gif;base64,{base64.b64encode(path.read_bytes()).decode()}"
    return _text(title, f'<img style="max-width:100%" alt="an episode" src="{source}">', _NARROW)


def _opts(title: str, width: int) -> dict[str, Any]:
    return {"title": title, "width": width, "height": _HEIGHT}
