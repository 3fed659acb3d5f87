"""The launcher's interface to the hucc library, which imports no other module of this package.

Users' apps need only `hucc_launch.should_stop` and `log_metrics`, not this module. Importing it is
fast, because Hydra and the monitor are imported only when they are used.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from hucc_launch.cli import COMMANDS, Command, run_command
from hucc_launch.cli.exits import exit_without_traceback
from hucc_launch.cli.parser import Parser, folder_parser
from hucc_launch.common.errors import (
    LaunchError,
    explaining_disk_errors,
    last_line,
    nearest,
    one_line,
    suggest,
)
from hucc_launch.common.files import PARTIAL_SUFFIX, atomic_file, make_private, write_text
from hucc_launch.common.machine import (
    frozen_file,
    job_has_gpus,
    resident_bytes,
    usable_cpus,
    usable_memory,
)
from hucc_launch.common.needs import Needs
from hucc_launch.common.rules import Rules
from hucc_launch.common.secrets import Secrets, resolved_with_secrets, restored
from hucc_launch.common.settings import digest, flat_items, is_under, key_of
from hucc_launch.common.signals import StopRequest
from hucc_launch.common.text import counted, listed, number, size, unescaped
from hucc_launch.folders.checkpoints import (
    checkpoint_files,
    delete,
    newest_checkpoint,
    rank_folder,
    replay_folder,
    written_by_hucc,
)
from hucc_launch.folders.metrics import MetricsFile, iter_metrics, last_row
from hucc_launch.folders.run_folder import FINAL_STATES, RunFolder, find_runs
from hucc_launch.folders.snapshot import git_commit
from hucc_launch.folders.sweep_folder import Sweep
from hucc_launch.running.progress import note_start

# fmt: off
__all__ = [  # noqa: RUF022
    # What an app tells the launcher, and what the launcher gives a run.
    "Rules", "Needs", "StopRequest", "note_start",
    "frozen_file", "job_has_gpus", "resident_bytes", "usable_cpus", "usable_memory",
    # Run folders.
    "RunFolder", "Sweep", "FINAL_STATES", "find_runs", "MetricsFile", "last_row", "git_commit",
    "checkpoint_files", "newest_checkpoint", "rank_folder", "replay_folder", "written_by_hucc",
    "atomic_file", "write_text", "PARTIAL_SUFFIX", "delete",
    "iter_metrics", "results_table", "stream_to_visdom",
    # Commands.
    "COMMANDS", "Command", "run_command", "run_doctor", "Parser", "folder_parser",
    "exit_without_traceback",
    # Errors, and the wording of messages.
    "LaunchError", "explaining_disk_errors", "last_line", "one_line", "nearest", "suggest",
    "counted", "listed", "number", "size", "unescaped",
    # Configs as nested dicts.
    "digest", "flat_items", "is_under", "key_of",
    # The values that a config reads from the environment.
    "Secrets", "resolved_with_secrets", "restored", "make_private",
]
# fmt: on


def stream_to_visdom(
    run_dir: Path, env: str, server: tuple[str, int] | None, logfile: Path | None
) -> AbstractContextManager[Any]:
    """Returns a context manager that streams a run to Visdom.

    The data goes to `server` (a host and a port), to `logfile`, or to both.
    """
    from hucc_launch.monitor.dashboard import Stream
    from hucc_launch.monitor.sinks import LogFile, Server, Sink, login_from_environment

    sinks: list[Sink] = [LogFile(logfile)] if logfile else []
    if server:
        sinks.append(Server(*server, login_from_environment()))
    return Stream(run_dir, sinks, env)


def results_table(folders: Sequence[str | os.PathLike[str]]) -> Any:
    """Returns the runs' metrics and settings as a pandas DataFrame."""
    from hucc_launch.results.frames import results_table

    return results_table(folders)


def run_doctor(arguments: Sequence[str], check_node: Callable[[], Sequence[Any]]) -> None:
    """Runs the `doctor` command with an app's own node checks.

    `check_node` must be a module-level function. It runs in the job and returns a tuple for each
    check: its name, whether it passed (None if it was skipped), and a detail.
    """
    from hucc_launch.cli import doctor

    doctor.main(arguments, check_node)
