from collections.abc import Mapping
from typing import TYPE_CHECKING

from hucc.agents.sac.config import ActorCriticConfig
from hucc.core.schedules import NotNegativeSchedule
from hucc.core.schema import NotNegative

if TYPE_CHECKING:
    from hucc.agents.base import Agent
    from hucc.core.spaces import Spaces


class Td3Config(ActorCriticConfig):
    noise: NotNegativeSchedule
    target_noise: NotNegative
    target_noise_clip: NotNegative

    built_in_learner = "hucc.agents.td3:Td3Learner"

    def unused_keys(self) -> Mapping[str, str]:
        unused = dict(super().unused_keys())
        if not self.target_noise:
            unused["agent.target_noise_clip"] = "agent.target_noise is 0"
        return unused

    def build(self, spaces: "Spaces") -> "Agent":
        from hucc.agents.td3.agent import Td3

        return Td3(self, spaces)
