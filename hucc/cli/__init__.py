"""The `hucc` command. The launcher provides the subcommands that only need run folders."""

import sys
from collections.abc import Sequence

from hucc_launch.cli import COMMANDS as LAUNCHER_COMMANDS
from hucc_launch.cli import Command, run_command

COMMANDS = {
    "train": Command(__name__, "train one run, or with -m a sweep"),
    **LAUNCHER_COMMANDS,
    "doctor": LAUNCHER_COMMANDS["doctor"]._replace(package=__name__),  # it also checks hucc itself
    "check": Command(__name__, "check that an env behaves as training requires"),
    "eval": Command(__name__, "score a run's checkpoint"),
    "export": Command(__name__, "write a run's policy as an ONNX model"),
    "collect": Command(__name__, "fill a dataset with a trained agent's episodes"),
    "crossplay": Command(__name__, "score every pair of a sweep's runs as a team"),
    "solve": Command(__name__, "solve Liar's Dice or Kuhn poker exactly, without a network"),
    "bench": Command(__name__, "measure how fast the actors produce experience"),
}


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if arguments and arguments[0] in ("-sc", "--shell-completion"):
        from hucc.cli.completion import main as complete

        complete(arguments, COMMANDS)
        return
    run_command("hucc", "Reinforcement-learning experiments.", COMMANDS, arguments)
