from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from torch import nn

from hucc import _native
from hucc.agents.apex.acting import QHead, epsilon_ladder
from hucc.agents.apex.config import ApexConfig
from hucc.agents.apex.learner import ApexLearner
from hucc.agents.apex.losses import best_action
from hucc.agents.base import Agent, Decision, Learner
from hucc.core.spaces import Array, Arrays, Spaces, unbounded
from hucc.core.tensors import Tensors
from hucc.models.inference import Inference
from hucc.replay.writers import NStep, Writer


class Apex(Agent):
    def __init__(self, config: ApexConfig, spaces: Spaces) -> None:
        super().__init__(spaces)
        self._config = config
        self._head = QHead.of(self.spaces, config.dueling)

    def model_spaces(self) -> dict[str, Spaces]:
        scores = unbounded(self._head.actions + self._head.dueling)
        return {"q": Spaces(self.spaces.observation, scores)}

    def writer(self) -> Writer:
        return NStep(self._config.n_step, self._config.gamma)

    def learner(self, model: nn.ModuleDict, optimizers: Mapping[str, Any]) -> Learner:
        return ApexLearner(self._config, self._head, self.layout, model["q"], optimizers["q"])

    def greedy(self, model: nn.ModuleDict, observation: Any, state: Tensors) -> Decision:
        q = self._head.q_values(model["q"], observation)
        return Decision(best_action(q, self._head.mask(observation)) + self._head.first_action)

    def initial_state(self, envs: int) -> Arrays:
        return {"epsilon": epsilon_ladder(envs, self._config.epsilon, self._config.epsilon_spread)}

    def actor_policy(self, inference: Inference, thread: int) -> _native.Function:
        network = inference.network(thread, "q", self.model_spaces()["q"])
        head = self._head
        return _native.EpsilonGreedy(network, head.dueling, head.first_action, head.mask_field)

    def compiled_greedy(self, model: nn.ModuleDict, rows: int) -> Callable[[Arrays], Array] | None:
        if type(self) is not Apex:  # a subclass may choose its actions differently
            return None
        choose = self.actor_policy(Inference.of(model, rows), 0)
        no_exploration = {"epsilon": np.zeros(rows, np.float32)}
        return lambda observations: choose(observations | no_exploration)["action"]
