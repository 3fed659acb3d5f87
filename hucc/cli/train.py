"""Implements `hucc train` and train.py. Only this module runs a Hydra application."""

import contextlib
import gc
import math
import os
import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import CompactHydraException, HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from hucc.config import Config, parse_config
from hucc.config.keys import may_change_on_resume
from hucc.config.run import resolved
from hucc.config.unused import refuse_unused
from hucc.config.warm_start import RANDOM_START_KEYS
from hucc.core.errors import ActorError, CallbackError, EvaluationError, HuccError
from hucc.core.run_weights import following
from hucc.hydra_ext.composition import CONFIG_MODULE, describe_hydra_error, keys_set_by, quote_text
from hucc.hydra_ext.patches import patched_hydra
from hucc.hydra_ext.sweep_rules import RunRules
from hucc_launch.common.errors import LaunchError, exit_without_traceback, explaining_disk_errors
from hucc_launch.common.hydra_versions import version_base
from hucc_launch.common.secrets import Secrets, resolved_with_secrets
from hucc_launch.common.settings import flat_items, is_under
from hucc_launch.folders.attempts import is_in_attempt
from hucc_launch.folders.checkpoints import checkpoint_files
from hucc_launch.folders.metrics import last_row
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.folders.stages import followed

HYDRA_OPTIONS = (
    *("--help", "--hydra-help", "--version", "--cfg", "--resolve", "--package", "--info", "--run"),
    *("--multirun", "--shell-completion", "--config-path", "--config-name", "--config-dir"),
    "--experimental-rerun",
)
_RESOURCE_PREFIXES = ("env.workers=", "env.threads=", "actors.ray.")

# Hydra 1.4 asks for a whitelist because of hucc's log handler. One would also refuse the users'
# callbacks and their calls of `instantiate`. A job imports this module, but does not call `main`.
warnings.filterwarnings("ignore", "Hydra configured Python logging without an execution whitelist")


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if any(each.startswith("hydra.run.dir=") for each in arguments):
        # The saved config may have these keys even though the default config does not. Hydra
        # accepts such a key only with ++.
        arguments = [f"++{a}" if a.startswith(_RESOURCE_PREFIXES) else a for a in arguments]
    # hucc calls NumPy from threads that each have one core. OpenBLAS's thread pool would spin on
    # all of the node's cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with exit_without_traceback(), patched_hydra(), _plain_error_messages():
        _refuse_misspelt_options(arguments)
        # Hydra's parser rejects an option between two overrides, so the options go first.
        sys.argv[1:] = sorted(map(quote_text, arguments), key=_is_override)
        hydra.main(f"pkg://{CONFIG_MODULE}", "config", **version_base())(task)()


def _refuse_misspelt_options(arguments: Sequence[str]) -> None:
    names = {each.partition("=")[0] for each in arguments}
    for name in sorted(names):
        if name.startswith("--") and not any(each.startswith(name) for each in HYDRA_OPTIONS):
            match = get_close_matches(name, HYDRA_OPTIONS, n=1, cutoff=0.8)
            advice = (
                f"Did you mean {match[0]}?" if match else f"Write a setting as {name[2:]}=VALUE."
            )
            raise HuccError(f"{name}: is not an option. {advice}")
    if names & {"-m", "--multirun"} and "hydra.run.dir" in names and "hydra.sweep.dir" not in names:
        raise HuccError(
            "hydra.run.dir: applies only to a single run. For a sweep, set hydra.sweep.dir."
        )


@contextlib.contextmanager
def _plain_error_messages() -> Iterator[None]:
    """Replaces Hydra's error reports, which show a traceback even for a failed mkdir."""
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        yield
    except HydraException as error:
        raise HuccError(describe_hydra_error(error)) from error
    except OSError as error:
        if traceback.extract_tb(error.__traceback__)[-1].name != "mkdir":
            raise
        with explaining_disk_errors(Path(error.filename)):
            raise


def task(composed: DictConfig) -> float:
    """Trains one run. Returns its final objective value, for sweepers that optimise it."""
    runtime = HydraConfig.get()
    folder = RunFolder(Path(runtime.runtime.output_dir))
    sweeping = ("hydra.sweep.dir=", "hydra/launcher=slurm", "hydra.launcher.host=")
    if runtime.mode == RunMode.RUN and any(o.startswith(sweeping) for o in runtime.overrides.hydra):
        print("Without -m this is one run on this machine, not a sweep.", file=sys.stderr)
    try:
        overrides: Any = OmegaConf.to_container(runtime.overrides.task)  # as typed, unresolved
        earlier = {key: run.path for key, run in followed(folder).items()}
        where = dict(flat_items(resolved(runtime.launcher.get("after_where") or {})[0]))
        with following(earlier, overrides, where):
            config = _config_for(folder, composed, overrides)
        if runtime.mode == RunMode.RUN:  # a sweep's launcher checks its runs together
            _refuse_unused(folder, config, overrides)
        # Imported late, so that a bad config is reported without waiting for torch.
        with _without_garbage_collection():
            from hucc.core.rank_info import rank_info
            from hucc.run import train

        with following(earlier, overrides, where):
            result = train(config, folder.path, labels=overrides)
        if rank_info().rank:
            with contextlib.suppress(OSError):
                # Hydra may have made this rank an empty folder that differs from rank 0's.
                folder.path.rmdir()
            return math.nan
        objective = folder.record().objective
        assert objective, "the run has recorded it"
        metric = objective.metric
        return (last_row(folder.path, metric) | result).get(metric, math.nan)
    except LaunchError as error:
        with contextlib.suppress(OSError):
            folder.path.rmdir()  # removes the empty folder that Hydra made if nothing started
        if (
            isinstance(error, ActorError | CallbackError | EvaluationError)
            and not isinstance(error.__cause__, HuccError)
            and error.__cause__
            and error.__cause__.__traceback__
        ):
            traceback.print_exception(error.__cause__)
        if runtime.mode == RunMode.RUN:  # bypasses Hydra, which would add a line to the message
            raise SystemExit(f"error: {error}") from error
        raise CompactHydraException(f"error: {error}") from error


task.rules = RunRules  # type: ignore[attr-defined]


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Hides the objects created in the block from the garbage collector.

    Around the import of torch, this saves a run about a second.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _config_for(folder: RunFolder, composed: DictConfig, overrides: Sequence[str]) -> Config:
    """Returns the config to train.

    If the folder holds a run and every override may change on resume, this is the saved config with
    the overrides applied. Otherwise it is the config that Hydra composed.
    """
    folder.record()  # raises if the folder has a newer format, whose keys may be unknown
    parsed = OverridesParser.create().parse_overrides(list(overrides))
    given = flat_items({each.key_or_group: each.value() for each in parsed})
    keys = [key for key, _ in given if not key.startswith("hydra")]
    # The precision may be repeated, and if it differs, the run's error names it alone.
    may_resume = all(may_change_on_resume(key) or key == "learner.precision" for key in keys)
    saved, earlier = _saved_config(folder) if may_resume else ({}, Secrets())
    as_given = ("init_from", *RANDOM_START_KEYS)  # for a config that has been parsed before
    if not saved:
        return parse_config(composed, asked=as_given if is_in_attempt(folder) else keys)
    _, secrets = resolved_with_secrets(composed)  # refuses a cycle of interpolations by its key
    config = OmegaConf.create(saved)
    for key in keys:
        if key == "actors":  # this config group only chooses where the actors run
            config.actors.ray = config.actors.get("ray") or composed.actors.ray
        else:
            OmegaConf.update(config, key, OmegaConf.select(composed, key))
    return parse_config(config, earlier | secrets, as_given)


def _refuse_unused(folder: RunFolder, config: Config, overrides: Sequence[str]) -> None:
    """A run that resumes may repeat any setting that it was started with."""
    keys = keys_set_by(overrides, config)
    saved, secrets = _saved_config(folder)
    if saved:
        changed = config.keys_that_differ(parse_config(saved, secrets))
        keys = [key for key in keys if any(is_under(each, [key]) for each in changed)]
    refuse_unused(keys, [config])


def _saved_config(folder: RunFolder) -> tuple[dict[str, Any], Secrets]:
    if (saved := folder.config()) or not checkpoint_files(folder.path):
        return saved, folder.secrets()
    from hucc.checkpoints.store import read_newest_intact

    state = read_newest_intact(folder.path, "config")
    return dict(state["config"]), state.get("secrets", Secrets())


def _is_override(argument: str) -> bool:
    return "=" in argument and not argument.startswith("-")
