from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import Field, model_validator

from hucc.agents.config import BuiltInConfig
from hucc.core.schedules import NotNegativeSchedule
from hucc.core.schema import Count, Fraction, NotNegative, Number
from hucc.models.config import Width

if TYPE_CHECKING:
    from hucc.agents.base import Agent
    from hucc.core.spaces import Spaces


class PpoConfig(BuiltInConfig):
    gamma: Fraction
    gae_lambda: Fraction
    steps: Annotated[Count, Field(le=10**6)]
    minibatches: Count
    epochs: Annotated[Count, Field(le=1000)]
    clip: NotNegativeSchedule
    entropy_weight: NotNegativeSchedule
    value_weight: NotNegative
    normalize_advantages: bool
    normalize_returns: bool
    recompute_advantages: bool
    initial_log_std: Number
    orthogonal_init: bool
    shared: bool | None
    lstm_width: Width | None
    lstm_layers: Annotated[Count, Field(le=16)]

    built_in_learner = "hucc.agents.ppo:PpoLearner"
    needs_byte_mask = True
    has_replay = False

    @classmethod
    def lacks(cls, spaces: "Spaces") -> str | None:
        from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

        from hucc.core.spaces import Hybrid

        action = spaces.action
        is_continuous = isinstance(action, Box) and action.low.dtype.kind == "f"
        is_known = is_continuous or isinstance(
            action, Discrete | MultiDiscrete | MultiBinary | Hybrid
        )
        return None if is_known else "discrete actions, or a Box of floats"

    @property
    def is_shared(self) -> bool:
        """Whether one network gives both the policy and the value."""
        return bool(self.shared or self.lstm_width)

    def unused_keys(self) -> Mapping[str, str]:
        unused = {}
        if not self.lstm_width:
            unused["agent.lstm_layers"] = "agent.lstm_width is null"
        if self.epochs == 1:
            unused["agent.recompute_advantages"] = "agent.epochs is 1"
        return unused

    def owning_networks(self) -> Mapping[str, Sequence[str]]:
        value = "actor_critic.pi" if self.is_shared else "actor_critic.v"
        return {name: [value] for name in ("agent.normalize_returns", "mean_square", "estimates")}

    def build(self, spaces: "Spaces") -> "Agent":
        from hucc.agents.ppo.agent import Ppo

        return Ppo(self, spaces)

    @model_validator(mode="after")
    def _lstm_is_shared(self) -> Self:
        if self.lstm_width and self.shared is False:
            raise ValueError(
                "agent.shared: with an LSTM, the policy and the value share one network. Set "
                "agent.shared=null."
            )
        return self
