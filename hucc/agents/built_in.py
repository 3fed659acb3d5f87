"""What the built-in agents share, so that users can subclass them."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Generic, TypeVar

from torch import nn

from hucc import _native
from hucc.agents.base import Agent
from hucc.agents.config import BuiltInConfig
from hucc.agents.learner import Learner
from hucc.core.spaces import Spaces
from hucc.models.inference import Inference
from hucc.models.originals import has_original_methods

ConfigT = TypeVar("ConfigT", bound=BuiltInConfig)


class BuiltInAgent(Agent, Generic[ConfigT]):
    def __init__(self, config: ConfigT, spaces: Spaces) -> None:
        super().__init__(spaces)
        self.config = config

    def learner(self, model: nn.ModuleDict, optimizers: Mapping[str, Any]) -> Learner:
        learner: Learner = self.config.learner_class()(self, model, optimizers)
        return learner


class FastActingAgent(BuiltInAgent[Any]):
    """An agent with a faster form of `act`, which it uses unless a subclass acts differently."""

    _replaced_methods: ClassVar[tuple[str, ...]] = ("act", "extra_fields")

    def actor_policy(self, inference: Inference, thread: int) -> _native.Function:
        if self._overrides(*self._replaced_methods):
            return self._policy_from_act(inference, thread)
        return self._fast_policy(inference, thread)

    @abstractmethod
    def _fast_policy(self, inference: Inference, thread: int) -> _native.Function: ...

    def _policy_from_act(self, inference: Inference, thread: int) -> _native.Function:
        return super().actor_policy(inference, thread)

    def _overrides(self, *methods: str) -> bool:
        """Whether one of these methods, such as "act" or "head.mask", is not hucc's own."""
        return not has_original_methods(self, *methods)
