"""What the launcher knows of an app: how to call it, and what its config's keys mean."""

import inspect
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hucc_launch.errors import LaunchError
from hucc_launch.options import Options
from hucc_launch.settings import digest, flat_items, is_under, key_of

Config = dict[str, Any]


class Needs(NamedTuple):
    """What one run needs, where the user hasn't said."""

    cpus: int | None = None
    gpus: int | None = None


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

    def needs(self, config: Config) -> Needs:
        return Needs()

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
        return {key: flat.get(key) for key in self.budget_keys}

    def extends(self, budget: Mapping[str, Any], earlier: Mapping[str, Any]) -> bool:
        """Whether a run that finished with the earlier budget has more to do. Null is no limit."""

        def amount(value: Any) -> float:
            return math.inf if value is None else float(value)

        return any(amount(budget[key]) > amount(earlier.get(key, budget[key])) for key in budget)


def rules_of(task: Callable[..., Any], options: Options) -> Rules:
    rules: type[Rules] = getattr(task, "rules", Rules)
    return rules(options)


def entry_of(task: Callable[..., Any]) -> dict[str, Any]:
    """How a job finds the task function in the frozen code: by its name if it has one that can be
    imported, or else by running the main program up to its call of Hydra."""
    named = getattr(sys.modules.get(task.__module__), task.__qualname__, None)
    is_it = callable(named) and inspect.unwrap(named, stop=lambda each: each is task) is task
    if task.__module__ != "__main__" and is_it:
        return {"module": task.__module__, "function": task.__qualname__}
    main = sys.modules["__main__"]
    if main.__spec__ is not None and main.__spec__.name != "__main__":
        return {"module": main.__spec__.name, "argv": sys.argv}
    if Path(getattr(main, "__file__", "")).is_file():
        return {"script": str(Path(str(main.__file__)).resolve()), "argv": sys.argv}
    raise LaunchError(
        "A job cannot find an app that is in no file. Put it in a script or a module."
    )
