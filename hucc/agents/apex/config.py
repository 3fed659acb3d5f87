from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from hucc.agents.config import lacks_discrete_actions
from hucc.agents.off_policy_config import Atoms, OffPolicyConfig, Range
from hucc.core.schema import Count, Fraction, NotNegative

if TYPE_CHECKING:
    from hucc.agents.base import Agent
    from hucc.core.spaces import Spaces


class QConfig(OffPolicyConfig):
    gamma: Fraction
    n_step: Annotated[Count, Field(le=10_000)]
    double: bool
    dueling: bool
    target_interval: Count
    loss: Literal["huber", "squared"] | None = None
    eval_epsilon: Fraction = 0
    atoms: Atoms = 51
    value_range: Range = (-10, 10)

    needs_byte_mask = True

    @classmethod
    def lacks(cls, spaces: "Spaces") -> str | None:
        return lacks_discrete_actions(spaces)

    def unused_keys(self) -> Mapping[str, str]:
        unused = dict(super().unused_keys())
        if self.critic_head != "scalar":
            unused["agent.loss"] = f"agent.critic_head is {self.critic_head}"
        return unused

    def _unused_methods(self) -> Mapping[str, str]:
        return {} if self.critic_head == "scalar" else {"q_values": "agent.critic_head=scalar"}


class ApexConfig(QConfig):
    epsilon: Fraction
    epsilon_spread: NotNegative

    built_in_learner = "hucc.agents.apex:ApexLearner"

    def unused_keys(self) -> Mapping[str, str]:
        unused = dict(super().unused_keys())
        if self.epsilon in (0, 1):
            unused["agent.epsilon_spread"] = f"agent.epsilon is {self.epsilon:g}"
        return unused

    def build(self, spaces: "Spaces") -> "Agent":
        from hucc.agents.apex.agent import Apex

        return Apex(self, spaces)
