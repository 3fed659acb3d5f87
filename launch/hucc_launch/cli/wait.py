import sys
from collections.abc import Sequence

from hucc_launch.cli.parser import folder_parser
from hucc_launch.folders.run_folder import find_runs
from hucc_launch.submitting.waiting import wait


def main(arguments: Sequence[str]) -> None:
    parser = folder_parser(
        "wait",
        "Waits for the runs to end, and exits with 0 only if all finished. Meanwhile it submits "
        "the jobs that SLURM had no room for.",
    )
    runs = wait(find_runs(parser.parse_args(arguments).dir))
    if not all(run.finished for run in runs):
        sys.exit(1)
