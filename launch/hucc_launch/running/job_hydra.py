"""Sets up Hydra in a job as `@hydra.main` would, but with the frozen configs."""

import functools
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime, setup_globals
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.types import HydraContext
from omegaconf import DictConfig

from hucc_launch.common.hydra_versions import IS_1_3, version_base
from hucc_launch.common.machine import frozen_file
from hucc_launch.running.hydra_private import Callbacks


def use_frozen_configs(config: DictConfig) -> None:
    """Makes Hydra compose from the frozen copies of the sources that this config came from."""
    setup_globals()
    if IS_1_3:
        hydra.version.setbase(config.hydra.runtime.version_base)
    JobRuntime().set("name", config.hydra.job.name)
    GlobalHydra.set_instance(state := _JobState())
    vars(state).clear()  # it is a singleton
    state.config = config


def job_context(config: DictConfig, whitelist: list[str] | str | None) -> HydraContext:
    """Returns the context for `run_job`. `whitelist` is the entry's, which only Hydra 1.4 has."""
    if whitelist is None:
        return HydraContext(None, Callbacks(config))  # type: ignore[arg-type]
    utils: Any = hydra.utils
    allowed = utils.UNSAFE_DISABLE_EXECUTION_CHECKS if whitelist == "any" else whitelist
    with utils.execution_whitelist(allowed):
        return HydraContext(None, Callbacks(config), allowed)  # type: ignore[arg-type,call-arg]


class _JobState(GlobalHydra):
    """Initializes Hydra when it is first used, because finding its plugins is slow."""

    config: DictConfig

    @functools.cached_property
    def hydra(self) -> Any:  # type: ignore[override]
        Plugins.instance().register(_FrozenSources)
        settings = self.config.hydra
        _FrozenSources.sources = settings.runtime.config_sources
        base = version_base(settings.runtime.version_base)
        hydra.initialize_config_dir("/", settings.job.name, **base)
        _FrozenSources.sources = ()
        return self.hydra

    def initialize(self, hydra: Any) -> None:
        """Hydra would refuse a second call, but a task may call `hydra.initialize` here."""
        self.hydra = hydra


class _FrozenSources(SearchPathPlugin):
    """While it has `sources`, their frozen copies are the whole search path."""

    sources: Any = ()

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if self.sources:
            search_path.get_path().clear()
        for each in self.sources:
            path = frozen_file(Path(each.path).resolve()) if each.schema == "file" else each.path
            if not each.provider.startswith(("hydra.searchpath", "schema")):  # Hydra adds these
                search_path.append(each.provider, f"{each.schema}://{path}")
