from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from hucc.agents.apex.agent import Apex
from hucc.agents.apex.config import QConfig
from hucc.agents.dqn.agent import Dqn
from hucc.agents.learner import MIN_PRIORITY
from hucc.agents.parts.q_values import best_action, value_of
from hucc.agents.q_learner import QLearner
from hucc.core.devices import device_of
from hucc.core.tensors import Tensors


class ApexLearner(QLearner[Apex | Dqn, QConfig]):
    """n-step Q-learning on the items of `NStep`.

    A Q-value or a target is [batch]. With a categorical or quantile head it is [batch, atoms].
    """

    def __init__(
        self, agent: Apex | Dqn, model: nn.ModuleDict, optimizers: Mapping[str, Any]
    ) -> None:
        super().__init__(agent, model, optimizers)
        self._value_head = self.config.build_head(device_of(model))

    def fit_q(self, data: Tensors, weights: Tensor) -> Tensor:
        with self._showing(batch=data):
            with torch.no_grad():
                target = self.td_target(data)
            action = data["action"] - self.agent.head.first_action
            q = value_of(self._predictions(self.online, self.agent.layout.at(data, 0)), action)
            target = self._checked("td_target", target, q)
            loss = weights * self._checked("td_loss", self.td_loss(q, target), weights)
        self.minimize(loss, "q")
        value = self._value_head.value(q.detach())
        self.log_metric("loss", loss)
        self.log_metric("q", value)
        return (self._value_head.target_value(target) - value).abs() + MIN_PRIORITY

    def q_values(self, network: nn.Module, observation: Any) -> Tensor:
        """Returns [batch, actions], from `online` or `target`. It combines a dueling head."""
        return self.agent.head.q_values(network, observation)

    def td_target(self, data: Tensors) -> Tensor:
        """Returns each item's target. It is called without gradients."""
        later = self.agent.layout.at(data, 1)
        target_q = self._predictions(self.target, later)
        chooser = self._predictions(self.online, later) if self._online_chooses else target_q
        best = best_action(self._value_head.value(chooser), self.agent.head.mask(later))
        return self._value_head.target(data["reward"], data["discount"], value_of(target_q, best))

    def td_loss(self, q: Tensor, target: Tensor) -> Tensor:
        """Returns the loss of each taken action's Q-value, [batch]."""
        if self.config.critic_head == "scalar":
            return super().td_loss(q, target)
        return self._value_head.loss(q[None], target)[0]

    def _predictions(self, network: nn.Module, observation: Any) -> Tensor:
        if self.config.critic_head == "scalar":
            return self.q_values(network, observation)
        return self.agent.head.atoms_of(network(observation), observation)
