from collections.abc import Collection

from hucc.agents.built_in import BuiltInAgent
from hucc.agents.parts.actor_critic import ActorCriticNetworks, transition_writer
from hucc.agents.parts.continuous import NoisyDeterministic
from hucc.agents.td3.config import Td3Config
from hucc.core.spaces import Spaces
from hucc.models.tree import SpacesTree
from hucc.replay.writers import MAIN, ItemLayout, Writer


class Td3(BuiltInAgent[Td3Config]):
    """The policy is deterministic, and Gaussian noise is added to it for exploration.

    Attributes:
        actions: Maps between the env's actions and the networks', which are in [-1, 1].
        network_inputs: The space of an observation, or of its features if there is an encoder.
    """

    policy_part: NoisyDeterministic

    def __init__(self, config: Td3Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        networks = ActorCriticNetworks(config, self.spaces, outputs_per_element=1)
        self.policy_part = NoisyDeterministic(networks, config.random_steps, config.noise)
        self.actions, self.network_inputs = networks.actions, networks.inputs

    def model_spaces(self) -> SpacesTree:
        return self.policy_part.networks.specs()

    def writer(self) -> Writer:
        return transition_writer(self.config)

    def item_layouts(self, stacks: Collection[str]) -> dict[str, ItemLayout]:
        layout = super().item_layouts(stacks)[MAIN]
        return {MAIN: layout._replace(batches=self.config.policy_delay)}
