"""What the commands that take a sweep's or a run's folder share."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from hucc.cli.parser import Parser
from hucc.errors import HuccError, check_writable
from hucc_launch.jobs import Sweep
from hucc_launch.run_folder import RunFolder, find_runs


def folder_parser(command: str, description: str, run_only: bool = False) -> Parser:
    parser = Parser(prog=f"hucc {command}", description=description)
    what = "a run's folder" if run_only else "a sweep's folder, or a run's"
    parser.add_argument("dir", type=Path, metavar="RUN" if run_only else "DIR", help=what)
    return parser


def count(text: str) -> int:
    """For argparse. It takes 1e3 too."""
    if not 1 <= (number := float(text)) <= 1e12 or number != int(number):
        raise argparse.ArgumentTypeError(f"should be a whole number from 1 to 1e12, not {text}")
    return int(number)


def writable(text: str) -> Path:
    """For argparse."""
    check_writable(path := Path(text).expanduser())
    return path


def one_run(folder: Path) -> RunFolder:
    first, *others = find_runs(folder)
    if others:
        raise HuccError(f"{folder} holds {len(others) + 1:,} runs. Name one, such as {first.path}.")
    return first


def by_sweep(runs: Sequence[RunFolder]) -> list[tuple[Sweep, list[RunFolder]]]:
    """The runs that our launcher submitted."""
    sweeps: dict[Path, list[RunFolder]] = {}
    for run in runs:
        sweeps.setdefault(run.path.parent, []).append(run)
    if ours := [(Sweep(path), some) for path, some in sweeps.items() if Sweep(path).arrays()]:
        return ours
    runs[0].record()  # refuses a newer format, which may keep its jobs elsewhere
    raise HuccError(
        f"{runs[0].path} was not started by hydra/launcher=local or slurm. Stop it with Ctrl-C or "
        f"scancel, and resume it with: hucc train hydra.run.dir={runs[0].path}"
    )
