from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from hucc.agents.critic_learner import CriticLearner
from hucc.agents.learner import Update
from hucc.agents.parts.target_network import TargetNetwork
from hucc.agents.td3.agent import Td3
from hucc.agents.td3.config import Td3Config
from hucc.core.tensors import Tensors


class Td3Learner(CriticLearner[Td3, Td3Config]):
    """An update is `policy_delay` steps of the critics, then one of the policy and the targets.

    Attributes:
        target_policy: The policy's slow copy. Its output has not yet passed through the tanh.
    """

    def __init__(self, agent: Td3, model: nn.ModuleDict, optimizers: Mapping[str, Any]) -> None:
        super().__init__(agent, model, optimizers)
        self._policy_target = TargetNetwork(self.model["pi"])
        self.target_policy = self._policy_target.network

    def update(self, data: Tensors, weights: Tensor) -> Update:
        priorities = []
        for batch, batch_weights in self.critic_batches(data, weights):
            priorities.append(self.fit_critics(batch, batch_weights))
        self.fit_policy(batch)
        self.move_targets()
        return self._logged_update(self.merged_priorities(priorities))

    def fit_policy(self, data: Tensors) -> None:
        """Takes a step with the policy."""
        with self._showing(batch=data, fitted="pi"):
            now = self.observation(data, 0)
            action = self.model["pi"](now).tanh()
            q = self._policy_values(now, action)
            with self._showing_actions(data, action):
                loss = self._checked("policy_loss", self.policy_loss(q), (len(action),))
        self._take_step(loss, "pi")
        self.log_metric("policy_loss", loss)

    def move_targets(self) -> None:
        super().move_targets()
        self._move_target(self._policy_target)

    def target_action(self, observation: Any) -> tuple[Tensor, None]:
        action = self.target_policy(self._checked_input(observation)).tanh()
        limit = self.config.target_noise_clip
        noise = (self.config.target_noise * torch.randn_like(action)).clamp(-limit, limit)
        return (action + noise).clamp(-1, 1), None

    def policy_loss(self, q: Tensor) -> Tensor:
        """Returns minus the first critic's value of the action: [critics, batch] -> [batch]."""
        return -q[0]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"target_policy": self._policy_target.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._policy_target.load_state_dict(state["target_policy"])
