"""HTML with user text escaped, and the colours that all views share."""

import html
from collections.abc import Sequence

# Paul Tol's palette, which colour-blind readers can distinguish.
_COLOURS = ("#4477aa", "#ee6677", "#228833", "#aa3377", "#ccbb44", "#66ccee", "#ee7733", "#332288")
_DASHES = ("solid", "dash", "dot")
MOST_CURVES = len(_COLOURS) * len(_DASHES)
_CELL = "padding:3px 10px;text-align:left;border-bottom:1px solid #ddd;color:#222"


def line_style(index: int) -> tuple[str, str]:
    """Returns the colour and the dash style of a curve."""
    return _COLOURS[index % len(_COLOURS)], _DASHES[index // len(_COLOURS) % len(_DASHES)]


def html_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Formats an HTML table, leaving out the columns that are empty in every row."""
    kept = [index for index in range(len(header)) if any(row[index] for row in rows)]

    def line(tag: str, cells: Sequence[str]) -> str:
        inner = (f'<{tag} style="{_CELL}">{html.escape(cells[index])}</{tag}>' for index in kept)
        return f"<tr>{''.join(inner)}</tr>"

    body = "".join(line("td", row) for row in rows)
    return f'<table style="border-collapse:collapse">{line("th", header)}{body}</table>'
