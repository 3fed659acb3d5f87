from hucc.agents.built_in import BuiltInAgent
from hucc.agents.parts.actor_critic import actor_critic_spaces
from hucc.agents.parts.continuous import SquashedGaussian
from hucc.agents.sac.config import SacConfig
from hucc.core.spaces import Spaces
from hucc.models.tree import SpacesTree
from hucc.replay.writers import NStep, Writer


class Sac(BuiltInAgent[SacConfig]):
    """The policy gives the means of a Gaussian, followed by its log standard deviations.

    Attributes:
        actions: Maps between the env's actions and the networks', which are in [-1, 1].
    """

    policy_part: SquashedGaussian

    def __init__(self, config: SacConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.policy_part = SquashedGaussian(self.spaces, config.action_limit, config.random_steps)
        self.actions = self.policy_part.actions

    def model_spaces(self) -> SpacesTree:
        return actor_critic_spaces(self.policy_part)

    def writer(self) -> Writer:
        return NStep(self.config.n_step, self.config.gamma)
