"""Tests a site with one tiny job, which is submitted and run exactly like a sweep's jobs."""

import sys
from collections.abc import Sequence
from pathlib import Path

import hydra

from hucc_launch.cli.parser import Parser
from hucc_launch.common.hydra_versions import version_base
from hucc_launch.common.text import PROGRAM, printable
from hucc_launch.running.probe import NodeCheck, check_gpus
from hucc_launch.submitting.doctor import examine


def main(arguments: Sequence[str], check_node: NodeCheck = check_gpus) -> None:
    parser = Parser(
        prog=f"{PROGRAM} doctor",
        description="Sends one tiny job to SLURM with your profile, and reports whether its node "
        "can write to the sweep folder, lock files, import the package, see the GPU and receive "
        "the stop signal.",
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
    with hydra.initialize(None, **version_base()):
        findings = _examine(check_node, options.changes, options.dir)
    for name, passed, detail in findings:
        print(printable(f"{name:<9}{ {True: 'ok', False: 'FAILED', None: '-'}[passed]:<8}{detail}"))
    if any(finding.passed is False for finding in findings):
        sys.exit(1)
