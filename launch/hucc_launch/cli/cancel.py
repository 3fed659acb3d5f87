from collections.abc import Sequence

from hucc_launch.cli.common import by_sweep, searches_under
from hucc_launch.cli.parser import folder_parser
from hucc_launch.common.text import counted
from hucc_launch.folders.run_folder import find_runs
from hucc_launch.submitting.control import cancel


def main(arguments: Sequence[str]) -> None:
    parser = folder_parser("cancel", "Cancels the unfinished runs. Running ones save first.")
    runs = find_runs(folder := parser.parse_args(arguments).dir)
    searched = {search.sweep.path for search in searches_under(folder, runs)}
    counts = (cancel(sweep, own, sweep.path in searched) for sweep, own in by_sweep(runs))
    print(f"Cancelled {counted(sum(counts), 'run')}.")
