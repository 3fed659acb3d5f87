from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from hucc.agents.learner import Update
from hucc.agents.parts.target_network import TargetNetwork
from hucc.agents.sac.learner import CriticLearner
from hucc.core.tensors import Tensors
from hucc.models.optimizers import frozen_parameters, minimize_mean


class Td3Learner(CriticLearner):
    """Each update takes `policy_delay` steps with the critics, and then one with the policy.

    So every update is the same, and can be captured. Each of the critics' steps has a batch of its
    own, and `data` holds all of them.

    Attributes:
        target_policy: The policy's slow copy. Its output has not yet passed through the tanh.
    """

    def __init__(self, agent: Any, model: nn.ModuleDict, optimizers: Mapping[str, Any]) -> None:
        super().__init__(agent, model, optimizers)
        self._policy_target = TargetNetwork(self.model["pi"])
        self.target_policy = self._policy_target.network

    def update(self, data: Tensors, weights: Tensor) -> Update:
        layout, size, priorities = self.agent.layout, len(weights) // self.config.policy_delay, []
        for first in range(0, len(weights), size):
            # An observation's first axis is its window.
            batch = {k: v.narrow(int(k in layout.fields), first, size) for k, v in data.items()}
            metrics, errors = self._fit_critics(batch, weights.narrow(0, first, size))
            priorities.append(errors)

        now = layout.at(batch, 0)
        with frozen_parameters(self._critic_optimizer):
            q = self.q_values(self.critics, now, self.model["pi"](now).tanh())
        loss = self._checked("policy_loss", self.policy_loss(q), errors)
        minimize_mean(loss, self.optimizers["pi"])
        self._move_target_critics()
        self._policy_target.move_toward_online(1 - self.config.polyak)
        return Update(metrics | {"policy_loss": loss}, torch.cat(priorities))

    def critic_target(self, data: Tensors) -> Tensor:
        later, limit = self.agent.layout.at(data, 1), self.config.target_noise_clip
        action = self.target_policy(later).tanh()
        noise = (self.config.target_noise * torch.randn_like(action)).clamp(-limit, limit)
        q = self.q_values(self.target_critics, later, (action + noise).clamp(-1, 1))
        return torch.addcmul(data["reward"], data["discount"], q.amin(0))

    def policy_loss(self, q: Tensor) -> Tensor:
        """Returns minus the first critic's value of the action: [critics, batch] -> [batch]."""
        return -q[0]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"target_policy": self._policy_target.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._policy_target.load_state_dict(state["target_policy"])
