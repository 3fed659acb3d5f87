from typing import Any

import torch
from torch import Tensor, nn

from hucc.agents.apex.agent import Apex
from hucc.agents.apex.config import QConfig
from hucc.agents.dqn.agent import Dqn
from hucc.agents.learner import MIN_PRIORITY
from hucc.agents.parts.q_values import best_action, value_of
from hucc.agents.q_learner import QLearner
from hucc.core.tensors import Tensors


class ApexLearner(QLearner[Apex | Dqn, QConfig]):
    """n-step Q-learning on the items of `NStep`."""

    def fit_q(self, data: Tensors, weights: Tensor) -> Tensor:
        with self._showing(batch=data):
            with torch.no_grad():
                target = self._checked("td_target", self.td_target(data), weights)
            action = data["action"] - self.agent.head.first_action
            q = value_of(self.q_values(self.online, self.agent.layout.at(data, 0)), action)
            loss = weights * self._checked("td_loss", self.td_loss(q, target), q)
        self.minimize(loss, "q")
        self.log_metric("loss", loss)
        self.log_metric("q", q)
        return (target - q.detach()).abs() + MIN_PRIORITY

    def q_values(self, network: nn.Module, observation: Any) -> Tensor:
        """Returns [batch, actions], from `online` or `target`. It combines a dueling head."""
        return self.agent.head.q_values(network, observation)

    def td_target(self, data: Tensors) -> Tensor:
        """Returns each item's target, [batch]. It is called without gradients."""
        later = self.agent.layout.at(data, 1)
        target_q = self.q_values(self.target, later)
        chooser = self.q_values(self.online, later) if self._online_chooses else target_q
        next_value = value_of(target_q, best_action(chooser, self.agent.head.mask(later)))
        return torch.addcmul(data["reward"], data["discount"], next_value)
