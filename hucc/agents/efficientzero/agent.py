import functools
import math
from typing import Any

from torch import nn

from hucc.agents.built_in import BuiltInAgent
from hucc.agents.efficientzero.config import EfficientZeroConfig
from hucc.agents.efficientzero.networks import Network
from hucc.agents.efficientzero.policy import TreeSearch
from hucc.agents.protocols import RunSettings
from hucc.core.errors import ConfigError
from hucc.core.spaces import Spaces
from hucc.models.tree import CustomSpec, SpacesTree
from hucc.replay.writers import Blocks, Writer


class EfficientZero(BuiltInAgent[EfficientZeroConfig]):
    policy_part: TreeSearch

    def __init__(self, config: EfficientZeroConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.policy_part = TreeSearch(config, self.spaces)

    def check(self, config: RunSettings) -> None:
        if config.replay.batch_size < 2:
            raise ConfigError(
                "replay.batch_size: batch normalisation needs at least 2 items. Increase it."
            )

    def working_bytes(self, config: RunSettings, model: nn.ModuleDict) -> int:
        """Returns the bytes that the searches need for their hidden states and trees."""
        network: Any = model["network"]
        actions = self.policy_part.actions
        node = 4 * (math.prod(network.shape) + network.memory_width) + 16 * actions + 36
        roots = config.actors.envs + config.replay.batch_size * (self.config.unroll + 1)
        return int(node * roots * self.config.simulations)

    def model_spaces(self) -> SpacesTree:
        return {"network": CustomSpec(functools.partial(Network, self.config, self.spaces))}

    def writer(self) -> Writer:
        config = self.config
        return Blocks(config.block, config.unroll + config.td_steps, config.pool)
