"""The `hucc` command."""

import argparse
import importlib
import sys
from collections.abc import Sequence

from hucc.cli.exits import exit_plainly
from hucc.cli.parser import Parser

# Each is a module here with a `main`, imported only when it is called.
_COMMANDS = {
    "train": "train one run, or with -m a sweep",
    "status": "show a sweep's runs",
    "wait": "wait for a sweep to end",
    "cancel": "end a sweep's runs, or one of them",
    "retry": "submit failed and cancelled runs again",
    "logs": "print a run's output",
    "debug": "rerun a sweep's run here, under pdb",
    "clean": "free the disk space that finished runs don't need",
    "doctor": "try your cluster with one tiny job",
    "check": "check that an env keeps what training relies on",
    "eval": "score a run's newest checkpoint",
    "collect": "fill a dataset with a trained agent's episodes",
    "crossplay": "score every pair of a sweep's runs as a team",
    "solve": "solve Liar's Dice or Kuhn poker whole, without a network",
    "monitor": "watch a sweep live, on a Visdom page",
    "report": "rank the configs of a sweep",
    "bench": "measure how fast the actors produce experience",
}


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    listing = "\n".join(f"  {name:<11}{purpose}" for name, purpose in _COMMANDS.items())
    parser = Parser(
        prog="hucc",
        usage="hucc COMMAND [ARGUMENTS]",
        description=f"Reinforcement-learning experiments.\n\ncommands:\n{listing}",
        epilog="`hucc COMMAND --help` tells more.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=_COMMANDS, metavar="COMMAND", help=argparse.SUPPRESS)
    parser.add_argument("--version", action="store_true", help="prints hucc's version")
    if not arguments or arguments[0] == "help":
        arguments = [*arguments[1:2], "--help"]
    if arguments[0] == "--version":
        from importlib.metadata import version

        print(f"hucc {version('hucc')}")
        return
    command = parser.parse_args(arguments[:1]).command
    # As `python train.py` does, so that `env.id=module:ID` finds a module in this folder.
    sys.path.append("")
    with exit_plainly():
        importlib.import_module(f"hucc.cli.{command}").main(arguments[1:])
