"""The `hucc-launch` command. The `hucc` command includes the same subcommands."""

import argparse
import importlib
import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import NamedTuple

from hucc_launch.cli.parser import Parser
from hucc_launch.common.errors import exit_without_traceback, explaining_file_errors


class Command(NamedTuple):
    package: str  # holds a module named after the command, which has `main(arguments)`
    purpose: str


COMMANDS = {
    name: Command(__name__, purpose)
    for name, purpose in {
        "status": "show a sweep's runs",
        "wait": "wait for a sweep to end",
        "cancel": "cancel a sweep's runs, or one of them",
        "retry": "submit failed and cancelled runs again",
        "logs": "print a run's output",
        "debug": "rerun a sweep's run here, under pdb",
        "clean": "free the disk space that finished runs don't need",
        "doctor": "test your cluster with one tiny job",
        "monitor": "watch a sweep live, on a Visdom page",
        "report": "rank the configs of a sweep",
        "best": "print the overrides of a sweep's winner",
        "fetch": "copy a sweep's results from another machine",
        "sync": "copy configs and metrics to W&B or MLflow",
    }.items()
}


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("hucc-launch", "Sweeps of any Hydra app, locally or on SLURM.", COMMANDS, arguments)


def run_command(
    program: str, description: str, commands: Mapping[str, Command], arguments: Sequence[str] | None
) -> None:
    """Runs the command that the first argument names. Only that command's module is imported."""
    arguments = sys.argv[1:] if arguments is None else arguments
    # Padded by hand, because importing tabulate would add 8 ms to every command.
    listing = "\n".join(f"  {name:<11}{command.purpose}" for name, command in commands.items())
    parser = Parser(
        prog=program,
        usage=f"{program} COMMAND [ARGUMENTS]",
        description=f"{description}\n\ncommands:\n{listing}",
        epilog=f"`{program} COMMAND --help` describes a command.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=commands, metavar="COMMAND", help=argparse.SUPPRESS)
    parser.add_argument("--version", action="store_true", help="prints the version")
    if not arguments or arguments[0] == "help":
        arguments = [*arguments[1:2], "--help"]
    if arguments[0] == "--version":
        print(f"{program} {_version()}")
        return
    name = parser.parse_args(arguments[:1]).command
    # An app's own commands run the user's code, whose errors need their tracebacks. They search
    # the current folder, as `python train.py` does, so that `env.id=module:ID` finds a module.
    if not (is_launchers := commands[name].package == __name__):
        sys.path.append("")
    with exit_without_traceback(), explaining_file_errors() if is_launchers else nullcontext():
        if is_launchers and any(":" in word for word in arguments):
            from hucc_launch.remote.commands import forward

            forward(name, arguments[1:])
        importlib.import_module(f"{commands[name].package}.{name}").main(arguments[1:])


def _version() -> str:
    """Returns hucc's version, or the launcher's own if it is installed without hucc."""
    from importlib.metadata import PackageNotFoundError, version

    try:
        return version("hucc")
    except PackageNotFoundError:
        return version("hucc-launch")
