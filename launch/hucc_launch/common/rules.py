"""What an app can tell the launcher about its configs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.needs import Needs
from hucc_launch.common.settings import digest, flat_items, is_under, key_of

Config = dict[str, Any]


class Rules:
    """These serve any app. One that knows more gives its task function a subclass, as `rules`."""

    budget_keys: Sequence[str] = ()  # the first counts steps
    ignored_keys: Sequence[str] = ()  # resources, and all else that cannot change the result
    declares_objective = False  # whether its runs write `objective` in their own records

    def __init__(self, budget_keys: Sequence[str] = (), ignored_keys: Sequence[str] = ()) -> None:
        self.budget_keys = [*self.budget_keys, *budget_keys]
        self.ignored_keys = [*self.ignored_keys, *ignored_keys]

    def validate(self, config: Config) -> Config:
        """The config as the app will see it. Raises LaunchError if it cannot run."""
        return config

    def explain(self, error: BaseException) -> str | None:
        """A better message for an error in composing a config, or None to show Hydra's own."""
        return None

    @classmethod
    def upgrade_template(cls, config: Any) -> None:
        """Changes in place a pickled DictConfig that an earlier release of the app composed, so
        that today's code can run it."""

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
