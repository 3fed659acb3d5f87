import argparse
import json
import sys
import time
from collections.abc import Sequence

from hucc_launch.cli.common import may_grow, searches_under
from hucc_launch.cli.parser import folder_parser
from hucc_launch.common.text import counted, printable
from hucc_launch.folders.record import State
from hucc_launch.folders.run_folder import find_runs
from hucc_launch.jobs.failures import cluster_lines, failure_lines
from hucc_launch.jobs.status import RunStatus, summary, survey
from hucc_launch.results.searches import SearchView
from hucc_launch.results.status_table import as_table, describe, in_order, sweeps_table

_STATES = tuple(State)
_ROWS = 60
_WATCH_INTERVAL_S = 5
_CLEAR_SCREEN = "\x1b[H\x1b[2J"


def main(arguments: Sequence[str]) -> None:
    parser = folder_parser(
        "status",
        "Shows each run's state, progress and latest score. On a folder of sweeps, it lists those.",
    )
    parser.add_argument(
        "settings",
        nargs="*",
        metavar="KEY=VALUE",
        help="shows only the runs with these settings; KEY=A,B takes either value",
    )
    parser.add_argument(
        "--state",
        type=_states,
        action="extend",
        metavar="A,B",
        help=f"shows only the runs in these states: {', '.join(_STATES)}",
    )
    parser.add_argument(
        "--json", action="store_true", help="prints a JSON list, one object per run"
    )
    parser.add_argument(
        "--all", action="store_true", help=f"shows every run, and not {_ROWS} or a list of sweeps"
    )
    parser.add_argument(
        "--watch", action="store_true", help="redraws until no run is queued or running"
    )
    options = parser.parse_intermixed_args(arguments)
    was_idle = False
    while True:
        found = survey(find_runs(options.dir))
        runs = in_order(found.runs)
        if options.settings:
            from hucc_launch.results.selection import with_settings  # Hydra is slow to import

            runs = with_settings(runs, options.settings)
        shown = [run for run in runs if not options.state or run.state in options.state]
        if options.json:
            print(json.dumps([describe(run) for run in shown]), flush=True)
        else:
            clear = _CLEAR_SCREEN if options.watch and sys.stdout.isatty() else ""
            print(clear + _screen(shown, found.runs, options), flush=True)
        if found.unanswered:
            print(
                f"warning: {found.unanswered} Showing the states that the runs recorded.",
                file=sys.stderr,
            )
        is_idle = not any(run.live for run in runs)
        if not options.watch or (is_idle and (was_idle or not may_grow(options.dir, runs))):
            return
        was_idle = is_idle
        time.sleep(_WATCH_INTERVAL_S)


def _screen(shown: list[RunStatus], every: list[RunStatus], options: argparse.Namespace) -> str:
    is_filtered = options.state or options.settings
    if not (is_filtered or options.all) and (sweeps := sweeps_table(shown, options.dir.resolve())):
        return f"{sweeps}\n\n{summary(shown)}. Name a sweep, or add --all, to see the runs."
    if not shown:
        return f"No run matches. There are {summary(every)}."
    among = f", of {counted(len(every), 'run')}" if is_filtered else ""
    folders = {run.folder.path.parent for run in shown}
    siblings = [run for run in every if is_filtered and run.folder.path.parent in folders]
    rows = as_table(shown, None if options.all else _ROWS, siblings)
    searches = searches_under(options.dir, [run.folder for run in shown])
    views = (SearchView(search, None, every) for search in searches)
    lines = [printable(line) for view in views for line in (*view.lines(), *view.race_lines())]
    failures = failure_lines(shown, siblings) + cluster_lines(shown)
    blocks = [rows], failures, [summary(shown) + among, *lines]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _states(text: str) -> list[str]:
    for state in (states := text.split(",")):
        if state not in _STATES:
            raise argparse.ArgumentTypeError(f"{state} is not one of {', '.join(_STATES)}")
    return states
