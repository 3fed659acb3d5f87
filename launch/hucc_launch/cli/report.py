import json
import sys
from collections.abc import Sequence
from pathlib import Path

from hucc_launch.cli.parser import folder_parser
from hucc_launch.common.errors import LaunchError
from hucc_launch.common.text import printable, table
from hucc_launch.results.ranking import rank
from hucc_launch.results.sweep_view import SweepView
from hucc_launch.results.tables import ranking_rows, write_csv


def main(arguments: Sequence[str]) -> None:
    parser = folder_parser(
        "report",
        "Ranks a sweep's configs by their mean final score, with the interquartile mean and a 95% "
        "bootstrap interval over seeds.",
    )
    parser.add_argument("--json", action="store_true", help="prints a JSON list, best first")
    parser.add_argument("--csv", type=Path, metavar="FILE", help="also writes the table as CSV")
    parser.add_argument("--html", type=Path, metavar="FILE", help="writes a page with the curves")
    options = parser.parse_args(arguments)
    view = SweepView(options.dir)
    view.refresh()
    ranking = rank(view)

    if options.json:
        print(json.dumps([standing.to_dict() for standing in ranking.standings], default=str))
    else:
        better = "higher" if ranking.maximize else "lower"
        print(
            printable(f"Final {ranking.metric}, {better} is better. Steps and seconds are medians.")
        )
        print("", table(*ranking_rows(ranking)), "", *map(printable, ranking.verdict()), sep="\n")
    try:
        if options.csv:
            write_csv(ranking, options.csv)
        if options.html:
            from hucc_launch.results.page import render_page

            options.html.write_text(
                render_page(options.dir.resolve().name, ranking), encoding="utf-8"
            )
    except OSError as error:
        raise LaunchError(f"cannot write {error.filename}: {error.strerror}.") from None
    for path in filter(None, (options.csv, options.html)):
        print(f"Wrote {path}", file=sys.stderr)
