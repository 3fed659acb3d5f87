"""Tells a command's tasks from its settings, and makes the suite that its configs all run."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from hydra.core.override_parser.types import Override

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.scale import read_scale
from hucc_launch.common.settings import flat_items, is_seed, is_task, key_of
from hucc_launch.folders.record import Lines
from hucc_launch.planning.planned_run import PlannedRun
from hucc_launch.planning.shapes import drawn_keys
from hucc_launch.search.keys import SweeperKeys, refuse
from hucc_launch.search.suite import Suite


class Tasks:
    """The tasks of a command. A plain grid has none, and compares configs on each task apart.

    Attributes:
        varied: The keys that differ between the tasks, with those that are zipped with them.
    """

    def __init__(
        self, keys: SweeperKeys, overrides: Sequence[Override], seed_keys: Collection[str]
    ) -> None:
        self._keys = keys
        last = {key_of(each.get_key_element()): each for each in overrides}
        self._given = set(last)
        drawn = drawn_keys(overrides, keys.samples, seed_keys, keys.is_adaptive, keys.task_keys)
        if key := next((each for each in drawn if is_task(each, keys.task_keys)), None):
            is_choice = last[key].is_choice_sweep()
            values = ",".join(last[key].sweep_string_iterator()) if is_choice else "A,B,C"
            raise LaunchError(
                f"{last[key].input_line}: a search would only find the easiest task. List the "
                f"tasks, as in {last[key].get_key_element()}={values}, and each trial runs them "
                f"all. If {key} is a setting, set 'hydra.sweeper.task_keys=[]'."
            )
        is_suite = keys.samples or keys.search != "random" or keys.scale or keys.task_keys
        is_suite = is_suite or keys.races
        swept = (key for key, each in last.items() if is_suite and each.is_sweep_override())
        self._named = [key for key in swept if is_task(key, keys.task_keys)]
        zipped = (key for group in keys.zipped if {*group} & {*self._named} for key in group)
        self.varied = [*dict.fromkeys([*self._named, *zipped])]
        self.varied = [key for key in self.varied if not is_seed(key, seed_keys)]
        if self._named and keys.search == "pbt":
            raise LaunchError(
                f"{last[self._named[0]].input_line}: with search=pbt, a member's weights and "
                "schedule belong to one task. Give each task a command, or use search=tpe."
            )
        if keys.scale and not self._named:
            refuse(
                "scale",
                "needs several tasks, as in env.id=A,B,C. If a key of another name chooses them, "
                "set 'hydra.sweeper.task_keys=[KEY]'.",
            )

    def among(self, overrides: Iterable[str]) -> Lines:
        return tuple(line for line in overrides if key_of(line) in self.varied)

    def without(self, overrides: Iterable[str]) -> list[str]:
        return [line for line in overrides if key_of(line) not in self.varied]

    def suite(self, runs: Sequence[PlannedRun]) -> Suite | None:
        """Reads and checks the scale. There must be a run of each task."""
        for key in self._keys.task_keys or ():
            if key not in self._given and key not in dict(flat_items(runs[0].config)):
                refuse("task_keys", f"the config has no key {key}.")
        if not self._named and self._keys.task_keys is None:
            return None
        examples = {self.among(run.composed.overrides): run for run in runs}
        for keys in (self._named, self.varied):  # zipped keys may be all that sets two tasks apart
            suite, directions = Suite(keys, {}), {}
            for lines, run in examples.items():
                name = suite.name_of(dict(flat_items(run.secrets.with_labels(run.config))), lines)
                suite.tasks[name], directions[name] = lines, _direction(run)
            if len(suite.tasks) == len(examples):
                break
        if self._keys.scale:
            file = Path(self._keys.scale).expanduser()
            suite.scale, suite.sheet = (
                read_scale(file, directions, "hydra.sweeper.scale"),
                file.name,
            )
        return suite


def _direction(run: PlannedRun) -> bool | None:
    """Returns whether a higher score is better, or None if only the run itself will tell."""
    if run.rules.declares_objective and not run.options.metric:
        return run.rules.maximizes_own(run.config)
    return run.options.maximize
