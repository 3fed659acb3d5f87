"""What the built-in agents and learners share, so that users can subclass them."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor, nn

from hucc import _native
from hucc.agents.base import Agent, Learner
from hucc.agents.config import BuiltInConfig
from hucc.core.errors import ConfigError
from hucc.core.schedules import Schedule
from hucc.core.spaces import Spaces
from hucc.models.inference import Inference
from hucc.models.originals import has_original_methods


class BuiltInAgent(Agent):
    def __init__(self, config: BuiltInConfig, spaces: Spaces) -> None:
        super().__init__(spaces)
        self.config: Any = config

    def learner(self, model: nn.ModuleDict, optimizers: Mapping[str, Any]) -> Learner:
        learner: Learner = self.config.learner_class()(self, model, optimizers)
        return learner


class FastActingAgent(BuiltInAgent):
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


class BuiltInLearner(Learner):
    """The base class of the built-in agents' learners.

    Attributes:
        agent: The agent that has built it.
        config: The agent's settings.
        model: The networks, by name.
        optimizers: An optimiser for each network, nested like `model`.
    """

    def __init__(self, agent: Any, model: nn.ModuleDict, optimizers: Mapping[str, Any]) -> None:
        self.agent, self.config, self.optimizers = agent, agent.config, optimizers
        self.model: Any = model
        for name, value in agent.config.learner_args.items():
            is_schedule = isinstance(getattr(type(self), name), Schedule)
            key = f"agent.learner_args.{name}"
            setattr(self, name, Schedule.parse(value, key) if is_schedule else value)

    def _checked(self, method: str, result: Tensor, like: Tensor) -> Tensor:
        """Returns a method's result. Broadcasting a wrong shape would change the loss silently."""
        if not isinstance(result, Tensor) or result.shape != like.shape:
            found = list(result.shape) if isinstance(result, Tensor) else type(result).__name__
            raise ConfigError(
                f"{type(self).__name__}.{method}: should return a tensor of shape "
                f"{list(like.shape)}, not {found}. Leave means and weights to the learner."
            )
        return result
