from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from hucc.agents.sac.config import CriticConfig
from hucc.core.schedules import NotNegativeSchedule
from hucc.core.schema import Count, NotNegative, Whole

if TYPE_CHECKING:
    from hucc.agents.base import Agent
    from hucc.core.spaces import Spaces


class Td3Config(CriticConfig):
    n_step: Annotated[Count, Field(le=10_000)]
    random_steps: Whole
    noise: NotNegativeSchedule
    target_noise: NotNegative
    target_noise_clip: NotNegative
    policy_delay: Annotated[Count, Field(le=100)]

    built_in_learner = "hucc.agents.td3:Td3Learner"

    def unused_keys(self) -> Mapping[str, str]:
        return {} if self.target_noise else {"agent.target_noise_clip": "agent.target_noise is 0"}

    def owning_networks(self) -> Mapping[str, Sequence[str]]:
        return {"agent.random_steps": ["pi"]}

    def build(self, spaces: "Spaces") -> "Agent":
        from hucc.agents.td3.agent import Td3

        return Td3(self, spaces)
