from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, model_validator

from hucc.agents.apex.config import ApexConfig
from hucc.core.schema import Count, Fraction, NotNegative, Whole
from hucc.models.config import Width

if TYPE_CHECKING:
    from hucc.agents.base import Agent
    from hucc.core.spaces import Spaces


class R2d2Config(ApexConfig):
    epsilon_rungs: Annotated[Count, Field(le=10**6)] | None
    lstm_width: Width
    lstm_layers: Annotated[Count, Field(le=16)]
    length: Annotated[Count, Field(le=100_000)]
    burn_in: Whole
    stored_state: bool
    priority_max: Fraction
    rescale: bool
    team: bool = True
    vdn: bool
    aux_weight: NotNegative
    critic_head: Literal["scalar"] = "scalar"

    built_in_learner = "hucc.agents.r2d2:R2d2Learner"
    plays_teams = True

    def owning_networks(self) -> Mapping[str, Sequence[str]]:
        return {"agent.rescale": ["q"]}

    def build(self, spaces: "Spaces") -> "Agent":
        from hucc.agents.r2d2.agent import R2d2

        return R2d2(self, spaces)

    @model_validator(mode="after")
    def _burn_in_fits(self) -> Self:
        if self.burn_in > self.length:
            raise ValueError(
                f"agent.burn_in: {self.burn_in} is more than agent.length, {self.length}. "
                "Lower agent.burn_in or raise agent.length."
            )
        return self
