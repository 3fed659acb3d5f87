from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from hucc.agents.config import BuiltInConfig
from hucc.core.schema import Count, Fraction, NotNegative, Number, Positive, Whole

if TYPE_CHECKING:
    from hucc.agents.base import Agent
    from hucc.core.spaces import Spaces


class CriticConfig(BuiltInConfig):
    """The settings shared by all agents with twin critics of continuous actions."""

    gamma: Fraction
    polyak: Fraction
    action_limit: Positive

    @classmethod
    def lacks(cls, spaces: "Spaces") -> str | None:
        from gymnasium.spaces import Box

        is_continuous = isinstance(spaces.action, Box) and spaces.action.low.dtype.kind == "f"
        return None if is_continuous else "continuous actions (a Box of floats)"


class SoftConfig(CriticConfig):
    """The settings shared by all agents with entropy-regularised critics."""

    temperature: Positive
    temperature_lr: NotNegative
    target_entropy: Number

    def unused_keys(self) -> Mapping[str, str]:
        return {} if self.temperature_lr else {"agent.target_entropy": "agent.temperature_lr is 0"}


class SacConfig(SoftConfig):
    n_step: Annotated[Count, Field(le=10_000)]
    random_steps: Whole

    built_in_learner = "hucc.agents.sac:SacLearner"

    def owning_networks(self) -> Mapping[str, Sequence[str]]:
        return {"agent.random_steps": ["pi"], "log_temperatures": ["pi"]}

    def build(self, spaces: "Spaces") -> "Agent":
        from hucc.agents.sac.agent import Sac

        return Sac(self, spaces)
