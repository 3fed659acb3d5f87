from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from hucc.agents.config import AugmentingConfig, lacks_discrete_actions
from hucc.core.schema import Count, Fraction, NotNegative

if TYPE_CHECKING:
    from hucc.agents.base import Agent
    from hucc.core.spaces import Spaces


class QConfig(AugmentingConfig):
    gamma: Fraction
    n_step: Annotated[Count, Field(le=10_000)]
    double: bool
    dueling: bool
    target_interval: Count
    loss: Literal["huber", "squared"] | None = None
    eval_epsilon: Fraction = 0

    needs_byte_mask = True

    @classmethod
    def lacks(cls, spaces: "Spaces") -> str | None:
        return lacks_discrete_actions(spaces)


class ApexConfig(QConfig):
    epsilon: Fraction
    epsilon_spread: NotNegative

    built_in_learner = "hucc.agents.apex:ApexLearner"

    def unused_keys(self) -> Mapping[str, str]:
        if self.epsilon in (0, 1):
            return {"agent.epsilon_spread": f"agent.epsilon is {self.epsilon:g}"}
        return {}

    def build(self, spaces: "Spaces") -> "Agent":
        from hucc.agents.apex.agent import Apex

        return Apex(self, spaces)
