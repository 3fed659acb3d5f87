from typing import Any

from hucc import _native
from hucc.agents.apex.agent import FeedForwardQAgent
from hucc.agents.dqn.config import DqnConfig
from hucc.core.tensors import Tensors
from hucc.models.inference import Inference


class Dqn(FeedForwardQAgent):
    """All envs explore with one epsilon, which follows a schedule."""

    config: DqnConfig

    def _epsilon(self, state: Tensors) -> tuple[Any, Tensors]:
        return self.config.epsilon.now(), {}

    def _fast_policy(self, inference: Inference, thread: int) -> _native.Function:
        policy = self._epsilon_greedy(inference, thread)
        return inference.scheduled(policy, "epsilon", self.config.epsilon)
