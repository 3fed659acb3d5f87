import argparse
import statistics
from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from hucc.monitor.ranking import Standing, rank


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="hucc report", description="Ranks a sweep's configs by their mean final score."
    )
    parser.add_argument("dir", type=Path, metavar="DIR", help="a sweep's folder")
    standings = rank(parser.parse_args(arguments).dir)

    best = standings[0]
    titles = [
        "seeds",
        f"mean\n{best.metric}",
        "lowest",
        "highest",
        "median\nsteps",
        "median\nseconds",
    ]
    table = Table(
        *(Column(Text(key)) for key in best.config),
        *(Column(Text(title), justify="right") for title in titles),
        box=box.SIMPLE_HEAD,
    )
    for standing in standings:
        table.add_row(*(Text(str(value)) for value in standing.config.values()), *_cells(standing))
    Console().print(table)


def _cells(standing: Standing) -> list[str]:
    done = len(standing.finals)
    seeds = f"{done} of {done + standing.unfinished}" if standing.unfinished else str(done)
    if not done:
        return [seeds]
    scores = standing.values(standing.metric)
    return [
        seeds,
        *(f"{score:.4g}" for score in (standing.mean, min(scores), max(scores))),
        f"{statistics.median(standing.values('step')):,.0f}",
        f"{statistics.median(standing.values('time')):.1f}",
    ]
