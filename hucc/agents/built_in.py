"""What the built-in agents share, so that users can subclass them."""

from collections.abc import Mapping
from typing import Any, Generic, TypeVar

from torch import nn

from hucc.agents.base import Agent, Decision
from hucc.agents.config import BuiltInConfig
from hucc.agents.learner import Learner
from hucc.agents.parts.policy import PolicyPart
from hucc.core.spaces import Arrays, Fields, Spaces
from hucc.core.tensors import Tensors
from hucc.models.originals import has_original_methods

ConfigT = TypeVar("ConfigT", bound=BuiltInConfig)


class BuiltInAgent(Agent, Generic[ConfigT]):
    """An agent made of parts: its networks, a policy, a writer and the learner of its config.

    A subclass sets `policy_part` in `__init__`, and implements `model_spaces` and `writer`.
    """

    policy_part: PolicyPart

    def __init__(self, config: ConfigT, spaces: Spaces) -> None:
        super().__init__(spaces)
        self.config = config

    def learner(self, model: nn.ModuleDict, optimizers: Mapping[str, Any]) -> Learner:
        learner: Learner = self.config.learner_class()(self, model, optimizers)
        return learner

    def greedy(self, model: nn.ModuleDict, observation: Any, state: Tensors) -> Decision:
        return self.policy_part.greedy(model, observation, state)

    def act(self, model: nn.ModuleDict, observation: Any, state: Tensors) -> Decision:
        greedy = None if has_original_methods(self, "greedy") else self.greedy
        return self.policy_part.act(model, observation, state, greedy)

    def initial_state(self, envs: int) -> Arrays:
        return self.policy_part.initial_state(envs)

    def extra_fields(self) -> Fields:
        return self.policy_part.extra_fields()
