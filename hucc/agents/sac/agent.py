from collections.abc import Mapping
from typing import Any

from gymnasium.spaces import Box, Dict
from torch import nn

from hucc import _native
from hucc.agents.base import Agent, Decision, Learner
from hucc.agents.sac.acting import ActionRange
from hucc.agents.sac.config import SacConfig
from hucc.agents.sac.learner import SacLearner
from hucc.agents.sac.losses import LOG_STD_RANGE, squashed_mean
from hucc.core.spaces import Spaces, unbounded
from hucc.core.tensors import Tensors
from hucc.models.inference import Inference
from hucc.models.tree import EnsembleSpec, SpacesTree
from hucc.replay.writers import NStep, Writer


class Sac(Agent):
    def __init__(self, config: SacConfig, spaces: Spaces) -> None:
        super().__init__(spaces)
        self._config = config
        self._actions = ActionRange(spaces.action, config.action_limit)
        self._policy_spaces = Spaces(self.spaces.observation, unbounded(2 * self._actions.size))

    def model_spaces(self) -> SpacesTree:
        action = Box(-1, 1, (self._actions.size,))
        critic_input = Dict([("observation", self.spaces.observation), ("action", action)])
        return {"pi": self._policy_spaces, "q": EnsembleSpec(Spaces(critic_input, unbounded(1)), 2)}

    def writer(self) -> Writer:
        return NStep(self._config.n_step, self._config.gamma)

    def learner(self, model: nn.ModuleDict, optimizers: Mapping[str, Any]) -> Learner:
        return SacLearner(self._config, self.layout, self._actions, model, optimizers)

    def greedy(self, model: nn.ModuleDict, observation: Any, state: Tensors) -> Decision:
        return Decision(self._actions.to_env(squashed_mean(model["pi"](observation))))

    def actor_policy(self, inference: Inference, thread: int) -> _native.Function:
        return _native.SquashedGaussian(
            inference.network(thread, "pi", self._policy_spaces),
            inference.progress,
            self.action_fields,
            self._actions.low.tolist(),
            self._actions.high.tolist(),
            LOG_STD_RANGE,
            self._config.random_steps,
        )
