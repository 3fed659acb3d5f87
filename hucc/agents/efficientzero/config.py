from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from hucc.agents.config import BuiltInConfig, lacks_discrete_actions
from hucc.core.schema import Count, Fraction, NotNegative, Positive, Whole
from hucc.models.config import Width

if TYPE_CHECKING:
    from hucc.agents.base import Agent
    from hucc.core.spaces import Spaces

Steps = Annotated[Count, Field(le=1000)]
Many = Annotated[Count, Field(le=10_000)]


class EfficientZeroConfig(BuiltInConfig):
    gamma: Fraction

    search: Literal["puct", "gumbel"]
    simulations: Many
    noise_share: Fraction
    noise_alpha: Annotated[Positive, Field(ge=1e-6, le=1e6)]
    temperature_drops: Annotated[tuple[Whole, ...], Field(max_length=16)]
    candidates: Count
    gumbel_scale: Annotated[NotNegative, Field(le=1e6)]
    gumbel_exploration: Fraction
    random_steps: Whole

    block: Many
    pool: Steps
    first_priority: Literal["max", "error"]

    unroll: Steps
    td_steps: Steps
    value_weight: NotNegative
    reanalyse: Fraction
    search_bootstrap: bool
    target_interval: Count

    consistency: bool
    consistency_weight: NotNegative
    shift: Annotated[Whole, Field(le=1000)]
    intensity: Fraction
    value_prefix: bool
    prefix_steps: Steps
    offpolicy_correction: bool
    offpolicy_steps: Count

    support: Many
    state_width: Annotated[Width, Field(ge=2)]
    lstm_width: Width
    projection: Annotated[tuple[Width, ...], Field(min_length=1)]
    predictor: tuple[Width, ...]

    built_in_learner = "hucc.agents.efficientzero:EfficientZeroLearner"

    def _unused_methods(self) -> Mapping[str, str]:
        return {} if self.consistency else {"consistency_loss": "agent.consistency=true"}

    def unused_keys(self) -> Mapping[str, str]:
        off = {}
        if self.search == "puct":
            off["agent.search is puct"] = ["candidates", "gumbel_scale", "gumbel_exploration"]
        else:
            off["agent.search is gumbel"] = ["noise_share", "noise_alpha"]
        if not self.noise_share:
            off["agent.noise_share is 0"] = ["noise_alpha"]
        if not self.consistency:
            off["agent.consistency is false"] = ["consistency_weight", "projection", "predictor"]
        if not self.value_prefix:
            off["agent.value_prefix is false"] = ["prefix_steps", "lstm_width"]
        if not self.offpolicy_correction:
            off["agent.offpolicy_correction is false"] = ["offpolicy_steps"]
        return {f"agent.{name}": reason for reason, names in off.items() for name in names}

    @property
    def horizon(self) -> int:
        """The maximum number of rewards that a value prefix sums."""
        return self.prefix_steps if self.value_prefix else 1

    @classmethod
    def lacks(cls, spaces: "Spaces") -> str | None:
        return lacks_discrete_actions(spaces)

    def owning_networks(self) -> Mapping[str, Sequence[str]]:
        return {"agent.random_steps": ["network"]}

    def build(self, spaces: "Spaces") -> "Agent":
        from hucc.agents.efficientzero.agent import EfficientZero

        return EfficientZero(self, spaces)
