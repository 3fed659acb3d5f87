import sys
from collections.abc import Sequence

from hucc_launch.cli.common import searches_under
from hucc_launch.cli.parser import folder_parser
from hucc_launch.folders.run_folder import find_runs
from hucc_launch.submitting.waiting import has_succeeded, wait


def main(arguments: Sequence[str]) -> None:
    parser = folder_parser(
        "wait",
        "Waits for the runs to end, and exits with 0 only if all finished. Meanwhile it submits "
        "the jobs that the scheduler had no room for.",
    )
    runs = find_runs(folder := parser.parse_args(arguments).dir)
    searches = searches_under(folder, runs)
    if not has_succeeded(wait(runs, searches), searches):
        sys.exit(1)
