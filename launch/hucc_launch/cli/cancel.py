from collections.abc import Sequence

from hucc_launch.cli.common import by_sweep
from hucc_launch.cli.parser import folder_parser
from hucc_launch.common.text import counted
from hucc_launch.folders.run_folder import find_runs
from hucc_launch.submitting.control import cancel


def main(arguments: Sequence[str]) -> None:
    parser = folder_parser("cancel", "Cancels the unfinished runs. Running ones save first.")
    sweeps = by_sweep(find_runs(parser.parse_args(arguments).dir))
    print(f"Cancelled {counted(sum(cancel(sweep, runs) for sweep, runs in sweeps), 'run')}.")
