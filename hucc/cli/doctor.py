import sys
from collections.abc import Sequence
from pathlib import Path

from hucc.cli.parser import Parser
from hucc.composition import own_hydra, quote_text
from hucc.probe import probe
from hucc_launch.doctor import examine
from hucc_launch.text import printable


def main(arguments: Sequence[str]) -> None:
    parser = Parser(
        prog="hucc doctor",
        description="Sends one tiny job to SLURM with your profile, and reports whether its node "
        "has the folder, its locks, the package, the GPU and the signal.",
    )
    parser.add_argument(
        "changes", nargs="*", metavar="KEY=VALUE", help="launcher keys, such as gres=gpu:1"
    )
    parser.add_argument(
        "--dir",
        type=Path,
        help="where your sweeps will go (default: the profile's scratch, or here)",
    )
    options = parser.parse_intermixed_args(arguments)
    changes = [quote_text(line) for line in options.changes]
    with own_hydra():
        findings = examine(probe, changes, options.dir)
    for name, passed, detail in findings:
        print(printable(f"{name:<9}{ {True: 'ok', False: 'FAILED', None: '-'}[passed]:<8}{detail}"))
    if any(finding.passed is False for finding in findings):
        sys.exit(1)
