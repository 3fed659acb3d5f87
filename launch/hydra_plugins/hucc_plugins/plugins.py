"""The Hydra plugins. Every Hydra app imports this file, so heavy imports are deferred."""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.errors import CompactHydraException
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf

from hucc_launch.common.errors import LaunchError, explaining_file_errors
from hucc_launch.options import Options
from hucc_launch.search.keys import SweeperKeys


@contextlib.contextmanager
def _without_traceback() -> Iterator[None]:
    try:
        with explaining_file_errors():
            yield
    except LaunchError as error:
        raise CompactHydraException(f"error: {error}") from error


def _lines(params: Any) -> list[str]:
    return [f"{key}={values}" for key, values in (params or {}).items()]


def _parse(context: HydraContext, lines: Sequence[str], arguments: Sequence[str]) -> list[Override]:
    return OverridesParser.create(context.config_loader).parse_overrides([*lines, *arguments])


def _warn_of_searched_seeds(overrides: Sequence[Override]) -> None:
    from hucc_launch.common.settings import is_seed

    for each in overrides:
        if each.is_sweep_override() and is_seed(each.key_or_group):
            print(
                f"warning: {each.input_line}: Optuna's sweeper tunes the seed like any other key, "
                "so its best trial is partly a lucky seed. To score each trial by the mean over "
                "these seeds, use hydra/sweeper=hucc hydra.sweeper.search=tpe.",
                file=sys.stderr,
            )


def _winners(keys: SweeperKeys, overrides: Sequence[Override]) -> dict[str, list[str]]:
    if keys.winners is None:
        return {}
    from hucc_launch.results.winner import winners_of

    given = {
        each.get_key_element().lstrip("+~"): {
            *(each.sweep_string_iterator() if each.is_discrete_sweep() else ())
        }
        for each in overrides
    }
    return winners_of(keys.winners, given)


class HuccLauncher(Launcher):
    def __init__(self, **_: Any) -> None:
        """Ignores the keys. They are read for each run, because they may refer to its config."""

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        from hucc_launch.common.files import reserve_private
        from hucc_launch.planning.params import Params
        from hucc_launch.planning.shapes import expand
        from hucc_launch.running.app import join_run_if_rank
        from hucc_launch.submitting.launch import Launch

        join_run_if_rank(task_function)
        loader = hydra_context.config_loader
        sweeper = config.hydra.sweeper._target_.rpartition(".")[2]
        tasks: Any = OmegaConf.to_container(config.hydra.overrides.task)
        searches = sweeper not in ("BasicSweeper", ShapeSweeper.__name__)
        with _without_traceback():
            if config.hydra.launcher.host is not None and "HUCC_HOST" not in os.environ:
                from hucc_launch.remote.submitting import submit

                sys.exit(submit(config, task_function, searches))
            self.params = Params(loader, config)
            if sweeper == "BasicSweeper":
                # Check the sweep's size here, because this sweeper composes every run's config
                # before it calls the launcher.
                expand(_parse(hydra_context, _lines(config.hydra.sweeper.params), tasks))
            if sweeper == "OptunaSweeper":
                lines = _lines(config.hydra.sweeper.params)
                _warn_of_searched_seeds(_parse(hydra_context, lines, tasks))
            whitelist = getattr(hydra_context, "execution_whitelist", None)  # Hydra 1.4 has one
            self.command = Launch(loader, config, task_function, searches, whitelist)
            keys: Any = OmegaConf.to_container(config.hydra.launcher)
            if sweeper == "BasicSweeper" and (config.hydra.job.env_copy or keys.get("setup")):
                # This sweeper will write the variables' values and the shell lines there.
                reserve_private(self.command.sweep.path / "multirun.yaml")

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        with _without_traceback():
            batch = [self.params.unresolved(overrides) for overrides in job_overrides]
            return self.command.run(batch, initial_job_idx)


# The templates in sweep folders name these two classes.
@dataclass
class SlurmOptions(Options):
    scheduler: str = "slurm"


@dataclass
class SweeperOptions(SweeperKeys):
    pass


class ShapeSweeper(Sweeper):
    def __init__(self, **keys: Any) -> None:
        self._keys = SweeperKeys(**keys)

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self._context, self._config, self._task = hydra_context, config, task_function
        self.launcher = Plugins.instance().instantiate_launcher(self._context, self._task, config)

    def sweep(self, arguments: list[str]) -> Any:
        from hucc_launch.jobs.sweep import Sweep
        from hucc_launch.planning.planner import Planner
        from hucc_launch.planning.searches import RequestedSearch
        from hucc_launch.planning.shapes import expand, small_space_note
        from hucc_launch.planning.tasks import Tasks
        from hucc_launch.search.methods import check_keys

        launcher: Any = self.launcher
        # Hydra 1.3 loads this file twice, so isinstance would fail.
        ours = type(launcher).__name__ == HuccLauncher.__name__
        with _without_traceback():
            lines = _lines(self._keys.params)
            if ours:
                lines = launcher.params.unresolved(lines)
            overrides = _parse(self._context, lines, arguments)
            check_keys(keys := self._keys)
            seed_keys = launcher.command.seed_keys if ours else ()
            if not keys.is_adaptive and (note := small_space_note(overrides, keys, seed_keys)):
                print(f"note: {note}")
            is_search = keys.is_adaptive or keys.confirm or keys.races
            if not ours and (is_search or keys.scale):
                raise LaunchError(
                    "hydra.sweeper: search, confirm, scale and the caps need hucc's workers. Set "
                    "hydra/launcher=hucc_local or hucc_slurm."
                )
            if is_search:
                search = RequestedSearch(keys, overrides, seed_keys, _winners(keys, overrides))
                return [launcher.command.run(search.batch, search=search)]
            tasks = Tasks(keys, overrides, seed_keys)
            batch = expand(
                overrides, keys.zipped, keys.samples, keys.seed, seed_keys, task_keys=keys.task_keys
            )
            if ours:
                launcher.command.tasks = tasks
            else:
                loader, sweep = self._context.config_loader, Sweep(Path())
                list(Planner(loader, self._config, self._task, sweep).validate(batch))
        results = launcher.launch(batch, initial_job_idx=0)
        if failed := [result for result in results if result.status != JobStatus.COMPLETED]:
            if not ours:
                _ = failed[0].return_value  # raises what the run raised
            raise SystemExit(f"{len(failed):,} of {len(results):,} runs did not finish.")
        return [results]


_store = ConfigStore.instance().store
_store("hucc_local", Options, group="hydra/launcher", provider="hucc")
_store("hucc_slurm", SlurmOptions, group="hydra/launcher", provider="hucc")
_store("hucc", SweeperOptions, group="hydra/sweeper", provider="hucc")
