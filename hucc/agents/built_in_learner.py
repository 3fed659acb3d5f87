"""What the built-in learners share, so that users can subclass them."""

from collections.abc import Mapping
from typing import Any, Generic, TypeVar

from torch import Tensor, nn

from hucc.agents.built_in import BuiltInAgent, ConfigT
from hucc.agents.learner import Learner
from hucc.agents.learner_context import LearnerContext, offered_context
from hucc.core.devices import device_of
from hucc.core.errors import ConfigError
from hucc.core.schedules import Schedule

AgentT = TypeVar("AgentT", bound=BuiltInAgent[Any])


class BuiltInLearner(Learner, Generic[AgentT, ConfigT]):
    """The base class of the built-in agents' learners.

    Attributes:
        agent: The agent that has built it.
        config: The agent's settings.
        model: The networks, by name.
        optimizers: An optimiser for each network, nested like `model`.
    """

    def __init__(self, agent: AgentT, model: nn.ModuleDict, optimizers: Mapping[str, Any]) -> None:
        self.agent, self.model, self.optimizers = agent, model, optimizers
        self.config: ConfigT = agent.config
        if not offered_context.get():  # it is built outside a run
            self._hucc = LearnerContext(model, dict(optimizers), device_of(model), agent.layout)
        for name, value in agent.config.learner_args.items():
            default = getattr(type(self), name)
            if isinstance(default, Schedule):
                value = Schedule.parse(value, f"agent.learner_args.{name}")
            elif type(default) is int and isinstance(value, float) and value.is_integer():
                value = int(value)
            setattr(self, name, value)

    def _checked(
        self,
        method: str,
        result: Tensor,
        like: Tensor | tuple[int, ...],
        remedy: str = "Leave means and weights to the learner.",
    ) -> Tensor:
        """Returns a method's result. Broadcasting a wrong shape would change the loss silently."""
        shape = like.shape if isinstance(like, Tensor) else like
        if not isinstance(result, Tensor) or result.shape != shape:
            found = list(result.shape) if isinstance(result, Tensor) else type(result).__name__
            raise ConfigError(
                f"{type(self).__name__}.{method}: should return a tensor of shape "
                f"{list(shape)}, not {found}. {remedy}"
            )
        return result
