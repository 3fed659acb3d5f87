"""Calls the frozen app on a run's saved config, as Hydra would."""

import importlib
import os
import pickle
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hydra import version
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import run_job, setup_globals
from omegaconf import DictConfig, OmegaConf, flag_override

from hucc_launch.common.errors import LaunchError
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.folders.sweep_folder import JobArray
from hucc_launch.running import hydra_private

Task = Callable[[DictConfig], Any]


class _Finished(BaseException):
    """Carries the result out of the app's main program, past its `except Exception`."""


def run_app(array: JobArray, run: RunFolder, job_id: str, frozen: bool = True) -> Any:
    """Runs the app and returns the task function's result."""
    return load_app(array, lambda task: call_task(task, array, run, job_id), frozen)


def load_app(array: JobArray, use: Callable[[Task], Any], frozen: bool = True) -> Any:
    """Runs the app up to its call of Hydra, and there passes its task function to `use`."""
    entry = array.plan["entry"]
    if "function" in entry:
        task = getattr(importlib.import_module(entry["module"]), entry["function"])
        return use(task)  # @hydra.main passes a config straight through

    def in_place_of_hydra(task_function: Task, **_: object) -> None:
        try:
            result = use(task_function)
        except Exception as error:
            raise _Finished(None, error) from None
        raise _Finished(result, None)

    # Run the program as it ran at submission, so that it sets up its resolvers, schemas and
    # globals.
    hydra_private.replace_hydra_main(in_place_of_hydra)
    sys.argv[:] = entry["argv"]
    tree = os.environ["HUCC_TREE"] if frozen else ""
    try:
        if "module" in entry:
            runpy.run_module(entry["module"], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(tree + entry["script"], run_name="__main__")
    except _Finished as finished:
        result, error = finished.args
    else:
        raise LaunchError("The app ended without calling its @hydra.main function.")
    if error:
        raise error
    return result


def warm_up_hydra() -> None:
    """Fills the caches of Hydra's and OmegaConf's parsers, which are slow on their first use."""
    OverridesParser.create().parse_overrides(["a.b_c=d_e", "+f=0.1", "g=null", "h=[1e-3,20]"])
    OmegaConf.to_container(OmegaConf.create({"a": {"b": 0}, "c": "${a.b}/${a.b}"}), resolve=True)


def call_task(task: Task, array: JobArray, run: RunFolder, job_id: str) -> Any:
    setup_globals()
    record = run.record()
    config: DictConfig = pickle.loads((array.sweep.templates / record["template"]).read_bytes())
    with flag_override(config, ["readonly", "struct"], [False, False]):
        if rules := getattr(task, "rules", None):
            rules.upgrade_template(config)
        _set_values(config, run.config())
        config.hydra.sweep.dir = _literal(run.path.parent)
        config.hydra.sweep.subdir = run.path.name
        config.hydra.job.id, config.hydra.job.num = job_id, record["number"]
        config.hydra.overrides.task = record["overrides"]
        name = hydra_private.override_dirname(config, record["overrides"])
        config.hydra.job.override_dirname = _literal(name)
    if not hasattr(task, "rules"):
        run.keep_config()
    version.setbase(config.hydra.runtime.version_base)
    context = hydra_private.context_for(config)
    return run_job(task, config, "hydra.sweep.dir", "hydra.sweep.subdir", context).return_value


def _set_values(node: DictConfig, values: dict[Any, Any]) -> None:
    """Sets the values key by key, so that the template's types convert the plain YAML values."""
    written: Any = OmegaConf.to_container(node, enum_to_str=True)
    with flag_override(node, ["readonly", "struct"], [False, False]):
        for name, value in values.items():
            if name in written and repr(written[name]) == repr(value):
                continue
            if isinstance(value, dict) and isinstance(written.get(name), dict):
                _set_values(node[name], value)
            elif isinstance(value, list) and isinstance(written.get(name), list):
                node.merge_with({name: value})  # merging rebuilds the list's dataclasses
            else:
                node[name] = value


def _literal(text: Path | str) -> str:
    return str(text).replace("${", "\\${")
