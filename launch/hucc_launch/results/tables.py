"""A ranking as rows of text, and as CSV."""

import csv
from pathlib import Path
from typing import Any

from hucc_launch.common.text import number
from hucc_launch.results.estimates import Estimate
from hucc_launch.results.ranking import Ranking, Standing
from hucc_launch.results.sweep_view import shown

_FORMULA_STARTS = ("=", "+", "-", "@")


def ranking_rows(ranking: Ranking) -> tuple[list[str], list[list[str]]]:
    keys = list(ranking.standings[0].config.values)
    header = ["rank", *keys, "seeds", "mean", "IQM", "95% interval", "steps", "seconds", ""]
    tied = ranking.tied
    rows = [
        [
            str(place),
            *map(shown, standing.config.values.values()),
            *_cells(standing),
            "pruned" if standing.pruned else "tied" if len(tied) > 1 and standing in tied else "",
        ]
        for place, standing in enumerate(ranking.standings, 1)
    ]
    return header, rows


def write_csv(ranking: Ranking, path: Path) -> None:
    """Writes the ranking as CSV, with a byte-order mark so that spreadsheets detect UTF-8."""
    columns = ["seeds", *Estimate._fields, "pruned"]
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file)
        writer.writerow(map(_csv_safe, [*ranking.standings[0].config.values, *columns, "left_out"]))
        for row in (standing.to_dict() for standing in ranking.standings):
            cells = [*row["config"].values(), *(row[name] for name in columns)]
            writer.writerow(map(_csv_safe, [*cells, "; ".join(row["left_out"])]))


def _cells(standing: Standing) -> list[str]:
    count, wanted = len(standing.scores), len(standing.scores) + len(standing.left_out)
    seeds = f"{count} of {wanted}" if count < wanted else str(count)
    if (estimate := standing.estimate) is None:
        return [seeds, *[""] * 5]
    steps, seconds = standing.median("step"), standing.median("time")
    return [
        seeds,
        number(estimate.mean),
        number(estimate.iqm),
        f"{number(estimate.ci_low)} to {number(estimate.ci_high)}" if count > 1 else "",
        "" if steps is None else f"{steps:,.0f}",
        "" if seconds is None else f"{seconds:,.1f}",
    ]


def _csv_safe(value: Any) -> Any:
    """Prefixes an apostrophe to text that a spreadsheet would run as a formula."""
    if value is None or isinstance(value, int | float):
        return value
    text = shown(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
