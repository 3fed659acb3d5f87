from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from hucc.agents.built_in_learner import BuiltInLearner
from hucc.agents.learner import MIN_PRIORITY, Update
from hucc.agents.parts.q_values import best_action, value_of
from hucc.agents.parts.target_network import TargetNetwork
from hucc.core.devices import device_of
from hucc.core.tensors import Tensors
from hucc.models.optimizers import minimize_mean


class QLearner(BuiltInLearner[Any, Any]):
    """A learner with an online network, which it copies to a target network at intervals.

    Attributes:
        online: The network that learns.
        target: Its older copy, which takes no gradients.
    """

    def __init__(self, agent: Any, model: nn.ModuleDict, optimizers: Mapping[str, Any]) -> None:
        super().__init__(agent, model, optimizers)
        self.online, self._target = self.model["q"], TargetNetwork(self.model["q"])
        self.target = self._target.network
        self._updates = torch.zeros((), dtype=torch.int64, device=device_of(model))

    def td_loss(self, q: Tensor, target: Tensor) -> Tensor:
        """Returns the Huber loss of each taken action's Q-value. All three have the same shape."""
        return functional.huber_loss(q, target, reduction="none")

    def _take_step(self, loss: Tensor) -> None:
        minimize_mean(loss, self.optimizers["q"])
        is_due = self._updates.add_(1).fmod(self.config.target_interval) == 0
        self._target.copy_from_online_if(is_due)

    def state_dict(self) -> dict[str, Any]:
        return {"target": self._target.state_dict(), "updates": int(self._updates)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._target.load_state_dict(state["target"])
        self._updates.fill_(state["updates"])


class ApexLearner(QLearner):
    """n-step Q-learning on the items of `NStep`."""

    def update(self, data: Tensors, weights: Tensor) -> Update:
        with torch.no_grad():
            target = self._checked("td_target", self.td_target(data), weights)
        action = data["action"] - self.agent.head.first_action
        q = value_of(self.q_values(self.online, self.agent.layout.at(data, 0)), action)
        loss = weights * self._checked("td_loss", self.td_loss(q, target), q)
        self._take_step(loss)
        return Update({"loss": loss, "q": q}, (target - q.detach()).abs() + MIN_PRIORITY)

    def q_values(self, network: nn.Module, observation: Any) -> Tensor:
        """Returns [batch, actions], from `online` or `target`. It combines a dueling head."""
        q: Tensor = self.agent.head.q_values(network, observation)
        return q

    def td_target(self, data: Tensors) -> Tensor:
        """Returns each item's target, [batch]. It is called without gradients."""
        later = self.agent.layout.at(data, 1)
        target_q = self.q_values(self.target, later)
        chooser = self.q_values(self.online, later) if self.config.double else target_q
        next_value = value_of(target_q, best_action(chooser, self.agent.head.mask(later)))
        return torch.addcmul(data["reward"], data["discount"], next_value)
