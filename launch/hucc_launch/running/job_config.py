"""Gives a job the config and the Hydra that `@hydra.main` would, from its sweep's frozen files."""

import contextlib
import functools
import os
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime, setup_globals
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf, flag_override

from hucc_launch.common.hydra_versions import IS_1_3, version_base
from hucc_launch.common.interpolation import get_at, set_at
from hucc_launch.common.machine import frozen_file
from hucc_launch.common.omegaconf_private import ResolverCall, intercept_every_call
from hucc_launch.common.rules import Rules
from hucc_launch.common.settings import plain
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.jobs import config_files
from hucc_launch.jobs.config_files import Interpolations, call_name
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.running.hydra_private import Callbacks


def job_config(
    run: RunFolder,
    job_id: str,
    lazy: Interpolations,
    rules: type[Rules] = Rules,
    sweep: Path | None = None,
) -> DictConfig:
    """Returns the run's config, with Hydra's node. `sweep` is for a copy that lies elsewhere."""
    record, values = run.record(), run.config()
    template = Sweep(sweep or run.path.parent).templates / str(record.template)
    config: DictConfig = config_files.loads(template.read_bytes())
    for path, (text, value) in lazy.texts.items():
        with contextlib.suppress(KeyError, TypeError):
            if repr(get_at(values, path)) == repr(value):  # otherwise config.yaml was changed
                set_at(values, path, text)
    with flag_override(config, ["readonly", "struct"], [False, False]):
        rules.upgrade_template(config)
        _set_values(config, values)
        config.hydra.sweep.dir = plain(run.path.parent, escape=True)
        config.hydra.sweep.subdir = run.path.name
        config.hydra.job.id, config.hydra.job.num = job_id, record.number
        config.hydra.overrides.task = record.overrides
        if config.hydra.runtime.version.startswith("1.3."):  # 1.4 has an interpolation there
            config.hydra.job.override_dirname = _override_dirname(config, record.overrides)
    return config


def repeat_submitted_values(lazy: Interpolations) -> None:
    """Makes resolvers return the run's drawn values, and the variables that the job lacks."""
    noted: set[str] = set()

    def on_call(call: ResolverCall) -> Any:
        variable = str(call.arguments[0]) if call.name == "oc.env" and call.arguments else ""
        if variable in lazy.variables:
            before, now = lazy.variables[variable], os.environ.get(variable)
            if before != now and variable not in noted:
                noted.add(variable)
                print(
                    f"note: {variable}, which {call.key} reads, has changed since submission.",
                    "The old value is used." if now is None else "Reports label the old value.",
                )
            if now is None and before is not None:
                return before
        if lazy.drawn and (name := call_name(call)) in lazy.drawn:
            return lazy.drawn[name]
        return call.invoke()

    if lazy.drawn or lazy.variables:
        intercept_every_call(on_call)


def _set_values(node: DictConfig, values: dict[Any, Any]) -> None:
    """Sets the values key by key, so that the template's types convert the plain YAML values."""
    written = plain(OmegaConf.to_container(node))
    with flag_override(node, ["readonly", "struct"], [False, False]):
        for name, value in values.items():
            if name in written and repr(written[name]) == repr(plain(value)):
                continue
            if isinstance(value, dict) and isinstance(written.get(name), dict):
                _set_values(node[name], value)
            elif isinstance(value, list) and isinstance(written.get(name), list):
                node.merge_with({name: value})  # merging rebuilds the list's dataclasses
            else:
                node[name] = value


def _override_dirname(config: DictConfig, overrides: list[str]) -> str:
    style = config.hydra.job.config.override_dirname
    lines = sorted(overrides)
    if style.exclude_keys:  # parsing is slow
        parsed = OverridesParser.create().parse_overrides(lines)
        lines = [str(o.input_line) for o in parsed if o.key_or_group not in style.exclude_keys]
    return str(style.item_sep).join(lines).replace("=", style.kv_sep)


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
