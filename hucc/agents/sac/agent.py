from typing import Any

import torch
from gymnasium.spaces import Box, Dict
from torch import Tensor, nn

from hucc import _native
from hucc.agents.base import Decision
from hucc.agents.built_in import FastActingAgent
from hucc.agents.sac.acting import ActionRange
from hucc.agents.sac.config import CriticConfig, SacConfig
from hucc.agents.sac.losses import LOG_STD_RANGE, squashed_mean, squashed_sample
from hucc.core.schedules import steps_so_far
from hucc.core.spaces import Spaces, unbounded
from hucc.core.tensors import Tensors
from hucc.models.inference import Inference
from hucc.models.tree import EnsembleSpec, SpacesTree
from hucc.replay.writers import NStep, Writer


class TwinCriticAgent(FastActingAgent):
    """An agent with a policy "pi" whose actions pass through a tanh, and two critics "q".

    Attributes:
        actions: Maps between the env's actions and the networks', which are in [-1, 1].
    """

    _replaced_methods = ("act", "extra_fields", "_exploring", "actions.to_env")

    def __init__(self, config: CriticConfig, spaces: Spaces, outputs_per_element: int) -> None:
        super().__init__(config, spaces)
        self.actions = ActionRange(spaces.action, config.action_limit)
        outputs = unbounded(outputs_per_element * self.actions.size)
        self._policy_spaces = Spaces(self.spaces.observation, outputs)

    def model_spaces(self) -> SpacesTree:
        action = Box(-1, 1, (self.actions.size,))
        critic_input = Dict([("observation", self.spaces.observation), ("action", action)])
        return {"pi": self._policy_spaces, "q": EnsembleSpec(Spaces(critic_input, unbounded(1)), 2)}

    def writer(self) -> Writer:
        return NStep(self.config.n_step, self.config.gamma)

    def _exploring(self, action: Tensor) -> Decision:
        """Takes this action in [-1, 1], or a random one during the first steps."""
        if (is_early := steps_so_far() < self.config.random_steps) is not False:
            at_random = torch.empty_like(action).uniform_(-1, 1)
            action = at_random if is_early is True else torch.where(is_early, at_random, action)
        return Decision(self.actions.to_env(action))

    def _squashed_gaussian(
        self, inference: Inference, thread: int, log_std_range: tuple[float, float] | None
    ) -> _native.Function:
        return _native.SquashedGaussian(
            inference.network(thread, "pi", self._policy_spaces),
            inference.progress,
            self.action_fields,
            self.actions.low.tolist(),
            self.actions.high.tolist(),
            log_std_range,
            self.config.random_steps,
        )


class Sac(TwinCriticAgent):
    """The policy gives the means of a Gaussian, followed by its log standard deviations."""

    config: SacConfig

    def __init__(self, config: SacConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces, outputs_per_element=2)

    def greedy(self, model: nn.ModuleDict, observation: Any, state: Tensors) -> Decision:
        return Decision(self.actions.to_env(squashed_mean(model["pi"](observation))))

    def act(self, model: nn.ModuleDict, observation: Any, state: Tensors) -> Decision:
        return self._exploring(squashed_sample(model["pi"](observation))[0])

    def _fast_policy(self, inference: Inference, thread: int) -> _native.Function:
        return self._squashed_gaussian(inference, thread, LOG_STD_RANGE)
