import json
import sys
import time
from collections.abc import Sequence

from hucc_launch.cli.parser import folder_parser
from hucc_launch.folders.run_folder import find_runs
from hucc_launch.results.status import survey
from hucc_launch.results.status_table import as_table, describe, in_order
from hucc_launch.submitting.waiting import summary

_ROWS = 60
_WATCH_INTERVAL_S = 5
_CLEAR_SCREEN = "\x1b[H\x1b[2J"


def main(arguments: Sequence[str]) -> None:
    parser = folder_parser("status", "Shows each run's state, progress and latest score.")
    parser.add_argument(
        "--json", action="store_true", help="prints a JSON list, one object per run"
    )
    parser.add_argument("--all", action="store_true", help=f"shows more than {_ROWS} runs")
    parser.add_argument(
        "--watch", action="store_true", help="redraws until no run is queued or running"
    )
    options = parser.parse_args(arguments)
    while True:
        found = survey(find_runs(options.dir))
        runs = in_order(found.runs)
        if options.json:
            print(json.dumps([describe(run) for run in runs]), flush=True)
        else:
            clear = _CLEAR_SCREEN if options.watch and sys.stdout.isatty() else ""
            print(
                f"{clear}{as_table(runs, None if options.all else _ROWS)}\n\n{summary(runs)}",
                flush=True,
            )
        if found.unanswered:
            print(
                f"warning: {found.unanswered} Showing the states that the runs recorded.",
                file=sys.stderr,
            )
        if not options.watch or not any(run.live for run in runs):
            return
        time.sleep(_WATCH_INTERVAL_S)
