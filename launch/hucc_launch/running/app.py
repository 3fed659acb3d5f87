"""Calls the frozen app on a run's saved config, as Hydra would."""

import json
import os
import pkgutil
import runpy
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import run_job
from omegaconf import DictConfig, OmegaConf, read_write

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.files import make_private, reserve_private
from hucc_launch.common.rules import Rules
from hucc_launch.common.settings import plain
from hucc_launch.common.signals import is_interruption
from hucc_launch.folders.run_folder import RunFolder, task_rank
from hucc_launch.folders.stages import followed
from hucc_launch.jobs.array import JobArray
from hucc_launch.jobs.config_files import Interpolations
from hucc_launch.running import hydra_private, lightning
from hucc_launch.running.job_config import (
    job_config,
    job_context,
    repeat_submitted_values,
    use_frozen_configs,
)

# It names the run whose task is under way, for the processes that the task starts.
RUN_VARIABLE = "HUCC_RUN"
Task = Callable[[DictConfig], Any]


class _Finished(BaseException):
    """Carries the result out of the app's main program, past its `except Exception`."""


def task_name(task: Task) -> str:
    return str(getattr(task, "__qualname__", type(task).__qualname__))


def load_app(array: JobArray, use: Callable[[Task], Any]) -> Any:
    """Runs the app up to its call of Hydra, and there passes its task function to `use`."""
    entry = array.plan["entry"]
    if "function" in entry:
        task = pkgutil.resolve_name(f"{entry['module']}:{entry['function']}")
        return use(task)  # @hydra.main passes a config straight through
    skipped = entry.get("earlier_sweeps", 0)

    def in_place_of_sweep(task: Task) -> None:
        nonlocal skipped
        if skipped:
            skipped -= 1
            return
        restore_hydra()
        try:
            if (name := task_name(task)) != entry.get("task", name):
                raise LaunchError(
                    f"The app gave Hydra the task {name} in the job, but {entry['task']} at "
                    "submission. Its main program must do the same each time that it is run."
                )
            result = use(task)
        except Exception as error:
            raise _Finished(None, error) from None
        raise _Finished(result, None)

    # Run the program as at submission, so that it sets up its resolvers, schemas and globals.
    restore_hydra = hydra_private.replace_sweeps(in_place_of_sweep)
    sys.argv[:] = entry["argv"]
    try:
        if "module" in entry:
            runpy.run_module(entry["module"], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(entry["script"], run_name="__main__")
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


def call_task(
    task: Task, array: JobArray, run: RunFolder, job_id: str, hydra_overrides: Sequence[str] = ()
) -> Any:
    lazy, rules = Interpolations.of(run), getattr(task, "rules", Rules)
    if earlier := [str(each.path) for each in followed(run).values()]:
        OmegaConf.register_new_resolver("after", lambda: earlier[0], replace=True)
    config = job_config(run, job_id, lazy, rules, array.sweep_dir)
    for each in OverridesParser.create().parse_overrides(list(hydra_overrides)):
        OmegaConf.update(config, each.key_or_group, each.value())
    repeat_submitted_values(lazy)
    use_frozen_configs(config)
    if rules is Rules:
        lightning.resume_fits(run.path, run.has_secrets)
        if task_rank() == 0:
            run.keep_config()
    os.environ[RUN_VARIABLE] = json.dumps([str(array.path), str(run.path), job_id, sys.argv[1:]])
    os.environ["SUBMITIT_FOLDER"] = str(run.path)
    if (subdir := config.hydra.output_subdir) is not None:
        if run.has_secrets:  # the app may have put values in place of interpolations
            reserve_private(run.path / subdir / "config.yaml")
        if run.has_secrets or (array.is_private and array.options.setup):
            reserve_private(run.path / subdir / "hydra.yaml")
    if run.has_secrets:
        for log in _hydras_logs(config, run.path):
            log.parent.mkdir(parents=True, exist_ok=True)
            make_private(log)
    context = job_context(config, array.plan["entry"].get("whitelist"))
    return run_job(task, config, "hydra.sweep.dir", "hydra.sweep.subdir", context).return_value


def _hydras_logs(config: DictConfig, run_dir: Path) -> list[Path]:
    """Returns the logs that Hydra will write in the run's folder."""
    hydra, files = config.hydra, []
    with read_write(hydra.runtime):
        hydra.runtime.output_dir = plain(run_dir, escape=True)
    HydraConfig.instance().set_config(config)  # a log's name may have `${hydra:...}`
    chdir = hydra.runtime.version_base == "1.1" if hydra.job.chdir is None else hydra.job.chdir
    for handler in (OmegaConf.select(hydra, "job_logging.handlers") or {}).values():
        if handler and "filename" in handler:
            files.append((run_dir if chdir else Path.cwd()) / handler.filename)
    return [file for file in files if file.is_relative_to(run_dir)]


def join_run_if_rank(task: Task | None = None) -> None:
    """Runs the task and exits, if a run has started this process by repeating its own command.

    Lightning and others start their further ranks like that, with a few of Hydra's keys added.
    Without a `task`, this loads the app itself.
    """
    if RUN_VARIABLE not in os.environ:
        return
    array_path, run_path, job_id, arguments = json.loads(os.environ[RUN_VARIABLE])
    given, added = sys.argv[1 : len(arguments) + 1], sys.argv[len(arguments) + 1 :]
    if given != arguments or not all(each.startswith("hydra.") for each in added):
        return
    os.environ["HUCC_TASK_RANK"] = "1"  # only the first rank writes the run's files
    array, run = JobArray(Path(array_path)), RunFolder(Path(run_path))
    try:
        if task:
            call_task(task, array, run, job_id, added)
        else:
            load_app(array, lambda loaded: call_task(loaded, array, run, job_id, added))
    except SystemExit as leaving:
        if not is_interruption(leaving):  # the first rank would take that for a crash
            raise
    sys.exit(0)
