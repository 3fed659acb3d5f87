from typing import Any

import torch
from torch import Tensor, nn

from hucc.agents.apex.acting import QHead
from hucc.agents.apex.config import ApexConfig
from hucc.agents.apex.losses import best_action, td_loss, value_of
from hucc.agents.base import MIN_PRIORITY, Learner, Update
from hucc.agents.target_network import TargetNetwork
from hucc.capture.periodic import Periodic
from hucc.core.spaces import Layout
from hucc.core.tensors import Tensors
from hucc.models.optimizers import minimize_mean


class QLearner(Learner):
    """A learner with an online network, which it copies to a target network at intervals."""

    def __init__(self, target_interval: int, online: Any, optimizer: torch.optim.Optimizer) -> None:
        self._online, self._optimizer = online, optimizer
        self._target = TargetNetwork(online)
        self._updates = Periodic(target_interval, self._target.copy_from_online)

    def _take_step(self, loss: Tensor) -> None:
        minimize_mean(loss, self._optimizer)
        self._updates.tick()

    def state_dict(self) -> dict[str, Any]:
        return {"target": self._target.state_dict(), "updates": self._updates.count}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._target.load_state_dict(state["target"])
        self._updates.count = state["updates"]


class ApexLearner(QLearner):
    def __init__(
        self,
        config: ApexConfig,
        head: QHead,
        layout: Layout,
        online: nn.Module,
        optimizer: torch.optim.Optimizer,
    ) -> None:
        super().__init__(config.target_interval, online, optimizer)
        self._config, self._head, self._layout = config, head, layout

    def update(self, data: Tensors, weights: Tensor) -> Update:
        now, later = self._layout.at(data, 0), self._layout.at(data, 1)
        next_value = self._next_value(later)
        action = data["action"] - self._head.first_action
        q_taken = value_of(self._head.q_values(self._online, now), action)
        loss, error = td_loss(q_taken, data["reward"], data["discount"], next_value, weights)

        self._take_step(loss)
        return Update({"loss": loss, "q": q_taken}, error + MIN_PRIORITY)

    @torch.inference_mode()
    def _next_value(self, observation: Any) -> Tensor:
        """Returns the target network's Q of the best action: [B].

        With `double`, the online network chooses that action.
        """
        target_q = self._head.q_values(self._target.network, observation)
        chooser = (
            self._head.q_values(self._online, observation) if self._config.double else target_q
        )
        return value_of(target_q, best_action(chooser, self._head.mask(observation)))
