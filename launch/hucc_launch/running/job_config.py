"""Gives a job the config and the Hydra that `@hydra.main` would, from its sweep's frozen files."""

import contextlib
import os
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf, flag_override

from hucc_launch.common.interpolation import get_at, set_at
from hucc_launch.common.omegaconf_private import ResolverCall, intercept_every_call
from hucc_launch.common.rules import Rules
from hucc_launch.common.settings import plain
from hucc_launch.folders import config_files
from hucc_launch.folders.config_files import Interpolations, call_name
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.jobs.sweep import Sweep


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
    parsed = OverridesParser.create().parse_overrides(overrides)
    lines = sorted(str(o.input_line) for o in parsed if o.key_or_group not in style.exclude_keys)
    return str(style.item_sep).join(lines).replace("=", style.kv_sep)
