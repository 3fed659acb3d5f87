from hucc.agents.apex.config import ApexConfig
from hucc.agents.built_in import BuiltInAgent
from hucc.agents.parts.epsilon_greedy import EpsilonGreedy, EpsilonLadder
from hucc.core.spaces import Spaces
from hucc.models.tree import SpacesTree
from hucc.replay.writers import NStep, Writer


class Apex(BuiltInAgent[ApexConfig]):
    """Each env explores with an epsilon of its own, which is the field "epsilon" of its state."""

    policy_part: EpsilonGreedy

    def __init__(self, config: ApexConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        ladder = EpsilonLadder(config.epsilon, config.epsilon_spread)
        self.policy_part = EpsilonGreedy(self.spaces, config, ladder)
        self.head = self.policy_part.head

    def model_spaces(self) -> SpacesTree:
        return {"q": self.policy_part.network}

    def writer(self) -> Writer:
        return NStep(self.config.n_step, self.config.gamma)
