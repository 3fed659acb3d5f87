"""Finds out how the app was called, so that a job can call it again."""

import contextlib
import inspect
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.settings import key_of
from hucc_launch.jobs.sources import is_installed
from hucc_launch.running.app import task_name


def whitelist_entry(whitelist: object) -> dict[str, Any]:
    """Returns the part of an entry that takes Hydra 1.4's `execution_whitelist` to the job."""
    if whitelist is None:
        return {}
    return {"whitelist": list(whitelist) if isinstance(whitelist, tuple) else "any"}


def entry_of(task: Callable[..., Any], earlier_sweeps: int) -> dict[str, Any]:
    """Returns how a job finds the task function in the frozen code.

    Normally the job reruns the main program up to its call of Hydra, to repeat whatever that sets
    up. The job imports the function directly instead if the app has `rules`, or if the main program
    is an installed tool. A program may start several sweeps, so the job skips the earlier ones.
    """
    main = sys.modules["__main__"]
    program = Path(getattr(main, "__file__", "")).resolve()
    module, name = getattr(task, "__module__", ""), task_name(task)
    named = getattr(sys.modules.get(module), name, None)
    is_it = callable(named) and inspect.unwrap(named, stop=lambda each: each is task) is task
    stands_alone = hasattr(task, "rules") or not program.is_file() or is_installed(program)
    if module != "__main__" and is_it and stands_alone:
        return {"module": module, "function": name}
    if not program.is_file():
        raise LaunchError(
            "The app is not defined in a file, so a job cannot load it. Put it in a script."
        )
    typed = _typed_arguments()
    entry: dict[str, Any] = {
        "argv": [sys.argv[0], *typed],
        "own_arguments": [a for a in typed if a not in sys.argv],
        "task": name,
        "earlier_sweeps": earlier_sweeps,
    }
    if main.__spec__ is not None and main.__spec__.name != "__main__":
        return entry | {"module": main.__spec__.name}
    return entry | {"script": str(program)}


def program_for_one_run(loader: ConfigLoader, master: DictConfig, run: Sequence[str]) -> list[str]:
    """Returns the words that make a single run when they are followed by that run's overrides."""
    typed: Any = OmegaConf.to_container(master.hydra.overrides.hydra)
    kept = [line for line in typed if key_of(line) in ("hydra.job.chdir", "hydra.searchpath")]
    # A config file may set keys that only the command's plugins have.
    plugins = [line for line in typed if key_of(line) in ("hydra/launcher", "hydra/sweeper")]
    for lines in (kept, kept + plugins):
        with contextlib.suppress(HydraException):
            name = master.hydra.job.config_name
            mode = loader.load_configuration(name, [*lines, *run], RunMode.RUN).hydra.mode
            single = ["hydra.mode=RUN"] if mode == RunMode.MULTIRUN else []
            return [*_program(), *lines, *single]
    return [*_program(), *kept, *plugins, "hydra.mode=RUN"]


def _program() -> list[str]:
    """Returns the words of this command, without its overrides and without -m."""
    typed = _typed_arguments()
    start = sys.orig_argv[1 : len(sys.orig_argv) - len(typed)]
    is_command = len(start) == 1 and Path(start[0]).absolute().parent == Path(sys.executable).parent
    own = (word for word in typed if word not in ("-m", "--multirun"))
    options = [word for word in own if word.startswith("-") or not ("=" in word or word[:1] == "~")]
    return [*([Path(start[0]).name] if is_command else ["python", *start]), *options]


def _typed_arguments() -> list[str]:
    """Returns the program's arguments, including any that it removed from sys.argv."""
    words = iter(sys.orig_argv[1:])
    for word in words:
        if word in ("-X", "-W", "-m"):
            next(words)
        if word[:2] == "-m" or not word.startswith("-"):
            break
    return list(words)
