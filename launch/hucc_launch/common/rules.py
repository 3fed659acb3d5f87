"""Hooks through which an app describes its configs to the launcher."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.needs import Needs
from hucc_launch.common.settings import digest, flat_items, is_under, key_of

Config = dict[str, Any]
# If an app logs this metric, a run has no score while its value is 0.
UPDATES = "train/updates"


class Rules:
    """Defaults that suit any app.

    To override them, set the task function's `rules` to a subclass.
    """

    budget_keys: Sequence[str] = ()  # keys that limit a run's length; the first counts steps
    ignored_keys: Sequence[str] = ()  # keys that cannot change the result, such as resources
    seed_keys: Sequence[str] = ()  # keys that hold a run's seed; if empty, those named `seed`
    # Keys that may name an earlier sweep, with the effect of `hydra.launcher.after`.
    stage_keys: Sequence[str] = ()
    maximizes: Mapping[str, bool] = {}  # whether higher is better, for metrics that have one answer
    # Whether `lineage` gives a key that an earlier run lacks the value with which that run behaved.
    knows_new_keys = False
    # Whether a command that lists several budgets makes a run of each, and not one of the largest.
    compares_budgets = False
    tasks_change_result = False  # whether the number of a run's tasks does
    declares_objective = False  # whether its runs write `objective` in their own records
    # Whether runs are forked after one import by default. The contract: the import and `preload`
    # leave nothing that a run needs for itself, and the task closes all that it opens.
    warm_start = False
    # Patterns for the files in a run's folder that are never changed in place. A fork links them.
    immutable_files: Sequence[str] = ()
    # If the app sets this, it is called after a submission with a folder of its own in the sweep,
    # the settings of all the sweep's runs by dotted key, and the keys that the commands vary.
    describe_sweep: Callable[[Path, Sequence[Config], Sequence[str]], None] | None = None

    def __init__(self, budget_keys: Sequence[str] = (), ignored_keys: Sequence[str] = ()) -> None:
        self.budget_keys = [*self.budget_keys, *budget_keys]
        self.ignored_keys = [*self.ignored_keys, *ignored_keys]

    def validate(self, config: Config) -> Config:
        """Returns the config as the app will see it. Raises LaunchError if it cannot run."""
        return config

    def validate_after(self, config: Config, earlier: Mapping[str, Path]) -> Config:
        """Like `validate`, for a run that follows others. It must not depend on their progress.

        `earlier` has those runs' folders, by the key that names each one's sweep.
        """
        return self.validate(config)

    def implied(self, config: Config, overrides: Sequence[str]) -> Config:
        """Returns a validated config with the values that depend on which keys a command sets."""
        return config

    def unused_keys(self, config: Config) -> list[str]:
        """Returns the keys that have no effect on this run. Its id and its labels lack them."""
        return []

    def check_command(self, configs: Sequence[Config], overrides: Collection[str]) -> None:
        """Raises LaunchError if a command is pointless as a whole, though each run is valid."""

    def why_another_run(self, config: Config, folder: Path) -> str | None:
        """Returns why the run in `folder`, which has another budget, cannot become this run."""
        return None

    def maximizes_own(self, config: Config) -> bool | None:
        """Whether higher is better for the objective that a run will declare, if that is known."""
        return None

    def decides_other_keys(self, key: str) -> bool:
        """Whether this key's value, like a group's option, decides which keys a config has."""
        return False

    def explain(self, error: BaseException) -> str | None:
        """Returns a clearer message for a config composition error, or None to show Hydra's."""
        return None

    @classmethod
    def upgrade_template(cls, config: Any) -> None:
        """Upgrades, in place, a DictConfig pickled by an earlier release of the app."""

    @classmethod
    def preload(cls) -> None:
        """Imports what the task would import later. It is called once, before runs are forked."""

    def needs(self, config: Config, sizes_memory: bool) -> Needs | None:
        """Returns the resource requirements of one run, or None if the app declares none.

        `sizes_memory` is true if the result decides how much memory the run gets, in which case a
        slow estimate is worth the time.
        """
        return None

    def check_population(self, config: Config, keys: Sequence[str], interval: int) -> None:
        """Raises LaunchError unless a run can be scored this often, and forked with new values."""

    def code_files(self, config: Config) -> list[str]:
        """Returns the absolute paths of code that the run loads without importing it."""
        return []

    def disk_bytes(self, config: Config) -> tuple[int, int] | None:
        """Returns the peak and final size of a run's folder, if known. Only dry runs call it."""
        return None

    def identity(self, config: Config, also_ignored: Sequence[str] = ()) -> dict[str, Any]:
        """Returns the keys and values that identify a run. Its id is their hash."""
        roots = tuple(f"{key}." for key in (*self.budget_keys, *self.ignored_keys, *also_ignored))
        return {key: value for key, value in flat_items(config) if not f"{key}.".startswith(roots)}

    def lineage(self, config: Config, overrides: Sequence[str]) -> str:
        """Returns a run's hash that stays the same when a later release of the app adds a key."""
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
        """Whether `budget` exceeds the `earlier` budget in any key. None means unlimited."""

        def amount(value: Any) -> float:
            return math.inf if value is None else float(value)

        return any(amount(budget[key]) > amount(earlier.get(key, budget[key])) for key in budget)
