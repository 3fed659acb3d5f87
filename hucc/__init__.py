"""Reinforcement-learning experiments on a compiled actor core."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hucc.composition import compose
    from hucc.errors import ConfigError, HuccError
    from hucc.policy import load_policy
    from hucc.replay.prioritized import PrioritizedReplay
    from hucc.run import train
    from hucc.setup import setup_training

__all__ = [
    "ConfigError",
    "HuccError",
    "PrioritizedReplay",
    "compose",
    "load_policy",
    "setup_training",
    "train",
]

# Imported on first use, so that checking a config or reading a sweep doesn't wait for torch.
_HOMES = {
    "ConfigError": "errors",
    "HuccError": "errors",
    "PrioritizedReplay": "replay.prioritized",
    "compose": "composition",
    "load_policy": "policy",
    "setup_training": "setup",
    "train": "run",
}


def __getattr__(name: str) -> Any:
    if name == "setup":
        return importlib.import_module("hucc.setup")
    if name not in _HOMES:
        raise AttributeError(f"module 'hucc' has no attribute {name!r}")
    return getattr(importlib.import_module(f"hucc.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
