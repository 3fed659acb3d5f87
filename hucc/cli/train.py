"""`hucc train` and train.py: where Hydra's runtime begins and ends."""

import contextlib
import gc
import math
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import CompactHydraException
from omegaconf import DictConfig, OmegaConf

from hucc.cli.exits import exit_plainly
from hucc.composition import CONFIG_MODULE, quote_text
from hucc.config import Config, free_on_resume, parse_config
from hucc.errors import ActorError, EvaluationError
from hucc.sweeping import RunRules
from hucc_launch.errors import LaunchError
from hucc_launch.run_folder import RunFolder

_RESOURCES = ("env.workers=", "env.threads=", "actors.ray.")


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if any(each.startswith("hydra.run.dir=") for each in arguments):
        # The folder's config may have this key where the default one hasn't.
        arguments = [f"++{a}" if a.startswith(_RESOURCES) else a for a in arguments]
    # NumPy works on threads that each have one core, and its pool would spin on all the node's.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Hydra's parser takes no option between two overrides.
    sys.argv[1:] = sorted(map(quote_text, arguments), key=_is_override)
    with exit_plainly():
        hydra.main(f"pkg://{CONFIG_MODULE}", "config", version_base="1.3")(task)()


def task(composed: DictConfig) -> float:
    """One run. Returns its objective, for sweepers that search."""
    runtime = HydraConfig.get()
    folder = RunFolder(Path(runtime.runtime.output_dir))
    try:
        config = _config_for(folder, composed, runtime.overrides.task)
        with _lasting():  # only now, so that a bad config doesn't wait for torch
            from hucc.ranks import place
            from hucc.run import train

        result = train(config, folder.path, overrides=list(runtime.overrides.task))
        if place().rank:
            with contextlib.suppress(OSError):
                folder.path.rmdir()  # if Hydra made it, and the first rank's has another name
            return math.nan
        return result[folder.record()["objective"]["metric"]]
    except LaunchError as error:
        with contextlib.suppress(OSError):
            folder.path.rmdir()  # Hydra made it, and it is empty if nothing started
        if (
            isinstance(error, ActorError | EvaluationError)
            and error.__cause__
            and error.__cause__.__traceback__
        ):
            traceback.print_exception(error.__cause__)
        raise CompactHydraException(f"error: {error}") from error


task.rules = RunRules  # type: ignore[attr-defined]


@contextlib.contextmanager
def _lasting() -> Iterator[None]:
    """Keeps the garbage collector off what is imported within, which saves a run about a second."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _config_for(folder: RunFolder, composed: DictConfig, overrides: Sequence[str]) -> Config:
    """A command that names no experiment means the one in the folder, if there is one."""
    keys = [each.key_or_group for each in OverridesParser.create().parse_overrides(list(overrides))]
    keys = [key for key in keys if not key.startswith("hydra")]
    if not all(map(free_on_resume, keys)) or not (saved := folder.config()):
        return parse_config(composed)
    config = OmegaConf.create(saved)
    for key in keys:
        if key == "actors":  # the group, which says only where they run
            config.actors.ray = config.actors.get("ray") or composed.actors.ray
        else:
            OmegaConf.update(config, key, OmegaConf.select(composed, key))
    return parse_config(config)


def _is_override(argument: str) -> bool:
    return "=" in argument and not argument.startswith("-")
