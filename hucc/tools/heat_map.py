from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from hucc.core.errors import HuccError
from hucc_launch.common.errors import one_line

_MAX_ANNOTATED_ROWS = 12  # with more rows, the cells are too small to show their values


@matplotlib.rc_context({"text.parse_math": False})
def save_heat_map(
    path: Path, values: Any, labels: Sequence[str], title: str, rows: str, columns: str, unit: str
) -> None:
    """Plots a square matrix in the format of the path's suffix, or as PNG if it has none."""
    side = min(4 + 0.2 * len(labels), 20) + 0.06 * max(map(len, labels))
    figure = Figure((side + 1.2, side), layout="constrained")
    axes = figure.subplots()
    least = min(0, values.min())
    image = axes.imshow(values, "Blues", vmin=least)
    axes.set_xticks(range(len(labels)), labels, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(labels)), labels)
    axes.set(title=title, ylabel=rows, xlabel=columns)
    figure.colorbar(image, label=unit, shrink=0.8)
    for row, line in enumerate(values if len(labels) <= _MAX_ANNOTATED_ROWS else ()):
        for column, value in enumerate(line):
            color = "white" if value - least > 0.6 * (values.max() - least) else "black"
            axes.text(column, row, f"{value:.2f}", ha="center", va="center", color=color, size=9)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, dpi=120, format=path.suffix[1:] or "png")
    except (OSError, ValueError) as error:
        raise HuccError(f"Cannot draw {path}: {one_line(error)}") from error
