"""What the launcher knows of an app: how to call it, and what its config's keys mean."""

import inspect
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hucc_launch.errors import LaunchError
from hucc_launch.needs import Needs
from hucc_launch.options import Options
from hucc_launch.planning.sources import is_installed
from hucc_launch.settings import digest, flat_items, is_under, key_of

Config = dict[str, Any]


class Rules:
    """These serve any app. One that knows more gives its task function a subclass, as `rules`."""

    budget_keys: Sequence[str] = ()  # the first counts steps
    ignored_keys: Sequence[str] = ()  # resources, and all else that cannot change the result
    declares_objective = False  # whether its runs write `objective` in their own records

    def __init__(self, options: Options) -> None:
        self.budget_keys = [*self.budget_keys, *options.budget_keys]
        self.ignored_keys = [*self.ignored_keys, *options.ignored_keys]

    def validate(self, config: Config) -> Config:
        """The config as the app will see it. Raises LaunchError if it cannot run."""
        return config

    def needs(self, config: Config, sizes_memory: bool) -> Needs | None:
        """The resources of one run. With `sizes_memory`, the job's memory will be set from them,
        so a slow estimate is worth its time."""
        return None

    def code_files(self, config: Config) -> list[str]:
        """Absolute paths of code that it loads without importing it."""
        return []

    def disk_bytes(self, config: Config) -> tuple[int, int] | None:
        """A run's folder at its largest, and once it is done. Only a dry run asks."""
        return None

    def identity(self, config: Config, also_ignored: Sequence[str] = ()) -> dict[str, Any]:
        """The keys that make a run the run it is."""
        left_out = [*self.budget_keys, *self.ignored_keys, *also_ignored]
        return {key: value for key, value in flat_items(config) if not is_under(key, left_out)}

    def lineage(self, config: Config, overrides: Sequence[str]) -> str:
        """What stays the same for a run when a later release of the app adds a key."""
        left_out = [*self.budget_keys, *self.ignored_keys]
        return digest(sorted(line for line in overrides if not is_under(key_of(line), left_out)))

    def budget(self, config: Config) -> dict[str, Any]:
        flat = dict(flat_items(config))
        for key in self.budget_keys:
            if not isinstance(flat.get(key, ""), int | float | None):
                raise LaunchError(
                    f"hydra.launcher.budget_keys: {key} is not a number in the config."
                )
        return {key: flat[key] for key in self.budget_keys}

    def extends(self, budget: Mapping[str, Any], earlier: Mapping[str, Any]) -> bool:
        """Whether a run that finished with the earlier budget has more to do. Null is no limit."""

        def amount(value: Any) -> float:
            return math.inf if value is None else float(value)

        return any(amount(budget[key]) > amount(earlier.get(key, budget[key])) for key in budget)


def rules_of(task: Callable[..., Any], options: Options) -> Rules:
    rules: type[Rules] = getattr(task, "rules", Rules)
    return rules(options)


def entry_of(task: Callable[..., Any]) -> dict[str, Any]:
    """How a job reaches the task function in the frozen code.

    It runs the main program again, up to its call of Hydra, for all that this sets up. It imports
    the function instead if the app has `rules`, or if the program is some installed tool.
    """
    main = sys.modules["__main__"]
    program = Path(getattr(main, "__file__", "")).resolve()
    named = getattr(sys.modules.get(task.__module__), task.__qualname__, None)
    is_it = callable(named) and inspect.unwrap(named, stop=lambda each: each is task) is task
    stands_alone = hasattr(task, "rules") or not program.is_file() or is_installed(program)
    if task.__module__ != "__main__" and is_it and stands_alone:
        return {"module": task.__module__, "function": task.__qualname__}
    if not program.is_file():
        raise LaunchError("A job cannot find an app that is in no file. Put it in a script.")
    typed = _typed_arguments()
    entry = {
        "argv": [sys.argv[0], *typed],
        "own_arguments": [a for a in typed if a not in sys.argv],
    }
    if main.__spec__ is not None and main.__spec__.name != "__main__":
        return entry | {"module": main.__spec__.name}
    return entry | {"script": str(program)}


def _typed_arguments() -> list[str]:
    """With those that the program took out of sys.argv before it called Hydra."""
    words = iter(sys.orig_argv[1:])
    for word in words:
        if word in ("-X", "-W", "-m"):
            next(words)
        if word[:2] == "-m" or not word.startswith("-"):
            break
    return list(words)
