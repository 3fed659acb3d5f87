"""Builds a run's learner, with the networks that it adds to the agent's model."""

import functools
from typing import Any

import torch
from torch import nn

from hucc.agents.base import Agent
from hucc.agents.config import BuiltInConfig
from hucc.agents.learner import Learner
from hucc.agents.learner_context import LearnerContext, NetworkSettings
from hucc.config import Config
from hucc.core.errors import ConfigError
from hucc.models.tree import check_names
from hucc.training.engine import place_network


def build_learner(
    config: Config,
    agent: Agent,
    model: nn.ModuleDict,
    optimizers: dict[str, Any],
    device: torch.device,
) -> Learner:
    place = functools.partial(place_network, config, device)
    settings, specs = NetworkSettings(config.model, config.optim, place), agent.model_spaces()
    context = LearnerContext(model, optimizers, device, agent.layout, config.seed, settings, specs)
    with context.offered():
        learner = agent.learner(model, optimizers)
    learner._hucc = context
    networks = dict(model.items()) | context.added
    check_names(config.model, context.specs, "model")
    check_names(config.optim, networks, "optim")

    chosen: Any = config.agent
    is_chosen = isinstance(chosen, BuiltInConfig) and chosen.learner
    if is_chosen and not isinstance(learner, chosen.learner_class()):
        raise ConfigError(
            f"agent.learner: {type(agent).__name__}.learner builds a {type(learner).__name__} "
            f"instead of {chosen.learner}. Remove one of the two."
        )
    return learner
