"""What a figure consists of, for `drawing.py` (matplotlib) and the live page (Plotly)."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from hucc_launch.folders.record import Record, step_name
from hucc_launch.results.labels import Style
from hucc_launch.results.series import Floats

INK = Style("#222222")
Mark = Literal[
    "line", "steps", "bar", "points", "dots", "rings", "crosses", "dashes", "ticks", "triangles"
]
OFF_SCALE = "off the scale"  # what a triangle means


class Series(NamedTuple):
    mark: Mark
    x: Sequence[float] | Floats
    y: Sequence[float] | Floats
    style: Style = INK
    name: str = ""  # in the legend
    band: tuple[Floats, Floats] | None = None  # its lower and upper edges


class Axis(NamedTuple):
    label: str = ""
    limits: tuple[float, float] | None = None
    is_log: bool = False
    names: Sequence[str] | None = None  # of the places 0, 1, 2 and so on, if it has categories
    counts_steps: bool = False


def step_axis(records: Iterable[Record]) -> Axis:
    return Axis(step_name(records), counts_steps=True)


class Panel(NamedTuple):
    x: Axis
    y: Axis
    series: list[Series]
    title: str = ""

    @property
    def band_opacity(self) -> float:
        count = sum(bool(series.band) for series in self.series)
        return 0.15 if count <= 4 else 0.06  # many bands would hide the lines


class Figure(NamedTuple):
    name: str  # of its file
    title: str
    caption: str
    panels: list[Panel]
    legend_title: str = ""
    note: str = ""  # what its bands or bars are, which it says itself since it may lose its caption


def curve(steps: Floats, values: Floats, style: Style, name: str) -> Series:
    return Series("line" if len(steps) > 1 else "points", steps, values, style, name)


def marks(
    mark: Mark, points: Sequence[tuple[float, float]], style: Style, name: str = ""
) -> list[Series]:
    """Returns a series of these points, if there are any."""
    x, y = np.array(points, float).reshape(-1, 2).T
    return [Series(mark, x, y, style, name)] if points else []


def has_mark(panels: Iterable[Panel], mark: Mark) -> bool:
    return any(series.mark == mark for panel in panels for series in panel.series)
