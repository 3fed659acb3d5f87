from hucc.agents.built_in import BuiltInAgent
from hucc.agents.dqn.config import DqnConfig
from hucc.agents.parts.epsilon_greedy import EpsilonGreedy
from hucc.core.spaces import Spaces
from hucc.models.tree import SpacesTree
from hucc.replay.writers import NStep, Writer


class Dqn(BuiltInAgent[DqnConfig]):
    """All envs explore with one epsilon, which follows a schedule."""

    policy_part: EpsilonGreedy

    def __init__(self, config: DqnConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.policy_part = EpsilonGreedy(self.spaces, config, config.epsilon)
        self.head = self.policy_part.head

    def model_spaces(self) -> SpacesTree:
        return {"q": self.policy_part.network}

    def writer(self) -> Writer:
        return NStep(self.config.n_step, self.config.gamma)
