"""Reinforcement-learning experiments on a compiled actor core."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hucc.agents.base import Agent, Decision, Learner, Objective, Update
    from hucc.agents.config import AgentConfig
    from hucc.core.errors import ConfigError, HuccError
    from hucc.core.spaces import Field, Spaces
    from hucc.evaluation.policy import load_policy
    from hucc.hydra_ext.composition import compose
    from hucc.models.config import ModelConfig
    from hucc.replay.prioritized import PrioritizedReplay
    from hucc.replay.writers import NStep
    from hucc.tools.collect import collect
    from hucc.training.building import setup_training
    from hucc.training.run import train

__all__ = [
    "Agent",
    "AgentConfig",
    "ConfigError",
    "Decision",
    "Field",
    "HuccError",
    "Learner",
    "ModelConfig",
    "NStep",
    "Objective",
    "PrioritizedReplay",
    "Spaces",
    "Update",
    "collect",
    "compose",
    "load_policy",
    "setup_training",
    "train",
]

# These are imported on first use, so that checking a config or reading a sweep does not wait for
# torch to load.
_MODULES = {
    "agents.base": ("Agent", "Decision", "Learner", "Objective", "Update"),
    "agents.config": ("AgentConfig",),
    "core.errors": ("ConfigError", "HuccError"),
    "core.spaces": ("Field", "Spaces"),
    "evaluation.policy": ("load_policy",),
    "hydra_ext.composition": ("compose",),
    "models.config": ("ModelConfig",),
    "replay.prioritized": ("PrioritizedReplay",),
    "replay.writers": ("NStep",),
    "tools.collect": ("collect",),
    "training.building": ("setup_training",),
    "training.run": ("train",),
}
_MODULE_OF_NAME = {name: module for module, names in _MODULES.items() for name in names}


def __getattr__(name: str) -> Any:
    if name == "setup":
        return importlib.import_module("hucc.setup")
    if name not in _MODULE_OF_NAME:
        raise AttributeError(f"module 'hucc' has no attribute {name!r}")
    return getattr(importlib.import_module(f"hucc.{_MODULE_OF_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
