from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from hucc.agents.apex.config import QConfig
from hucc.core.schedules import FractionSchedule
from hucc.core.schema import Whole

if TYPE_CHECKING:
    from hucc.agents.base import Agent
    from hucc.core.spaces import Spaces


class DqnConfig(QConfig):
    epsilon: FractionSchedule
    hindsight: Whole = 0

    built_in_learner = "hucc.agents.dqn:DqnLearner"

    def owning_networks(self) -> Mapping[str, Sequence[str]]:
        return {"agent.epsilon": ["q"]}

    def build(self, spaces: "Spaces") -> "Agent":
        from hucc.agents.dqn.agent import Dqn

        return Dqn(self, spaces)
