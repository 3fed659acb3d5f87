from collections.abc import Collection
from typing import Any

import torch
from torch import nn

from hucc import _native
from hucc.agents.base import Decision
from hucc.agents.sac.agent import TwinCriticAgent
from hucc.agents.td3.config import Td3Config
from hucc.core.spaces import Spaces
from hucc.core.tensors import Tensors
from hucc.models.inference import Inference
from hucc.replay.writers import MAIN, ItemLayout


class Td3(TwinCriticAgent):
    """The policy is deterministic, and Gaussian noise is added to it for exploration."""

    config: Td3Config

    def __init__(self, config: Td3Config, spaces: Spaces) -> None:
        super().__init__(config, spaces, outputs_per_element=1)

    def item_layouts(self, stacks: Collection[str]) -> dict[str, ItemLayout]:
        layout = super().item_layouts(stacks)[MAIN]
        return {MAIN: layout._replace(batches=self.config.policy_delay)}

    def greedy(self, model: nn.ModuleDict, observation: Any, state: Tensors) -> Decision:
        return Decision(self.actions.to_env(model["pi"](observation).tanh()))

    def act(self, model: nn.ModuleDict, observation: Any, state: Tensors) -> Decision:
        action = model["pi"](observation).tanh()
        return self._exploring(action + self.config.noise.now() * torch.randn_like(action))

    def _fast_policy(self, inference: Inference, thread: int) -> _native.Function:
        policy = self._squashed_gaussian(inference, thread, None)
        return inference.scheduled(policy, "noise", self.config.noise)
