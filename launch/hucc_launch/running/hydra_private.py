"""Every use of Hydra's private API in the launcher, each with its reason."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import get_overrides_dirname
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import HydraContext
from omegaconf import DictConfig


def context_for(config: DictConfig) -> HydraContext:
    """Hydra's public `run_job` needs a context, and only a private class makes its callbacks."""
    return HydraContext(config_loader=None, callbacks=Callbacks(config))  # type: ignore[arg-type]


def override_dirname(config: DictConfig, overrides: Sequence[str]) -> str:
    """Returns `hydra.job.override_dirname`, which Hydra otherwise computes only when composing."""
    parsed = OverridesParser.create().parse_overrides(list(overrides))
    style = config.hydra.job.config.override_dirname
    return get_overrides_dirname(parsed, style.exclude_keys, style.item_sep, style.kv_sep)


def replace_hydra_main(replacement: Callable[..., Any]) -> None:
    """Makes a function that `@hydra.main` decorates call `replacement(task_function=...)`.

    Hydra has no hook with which to run an app on a config that is already composed.
    """
    vars(importlib.import_module("hydra.main"))["_run_hydra"] = replacement
