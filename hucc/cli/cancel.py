from collections.abc import Sequence

from hucc.cli.common import by_sweep, folder_parser
from hucc_launch.control import cancel
from hucc_launch.run_folder import find_runs
from hucc_launch.text import counted


def main(arguments: Sequence[str]) -> None:
    parser = folder_parser("cancel", "Ends the unfinished runs. Those under way save first.")
    sweeps = by_sweep(find_runs(parser.parse_args(arguments).dir))
    print(f"Cancelled {counted(sum(cancel(sweep, runs) for sweep, runs in sweeps), 'run')}.")
