"""What the learners of DQN, Ape-X and R2D2 share."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from hucc.agents.apex.config import QConfig
from hucc.agents.augmenting import AugmentingLearner
from hucc.agents.built_in_learner import AgentT
from hucc.agents.learner import Update
from hucc.agents.parts.target_network import TargetNetwork
from hucc.core.devices import device_of
from hucc.core.tensors import Tensors
from hucc.models.originals import has_original_methods

ConfigT = TypeVar("ConfigT", bound=QConfig)


class QLearner(AugmentingLearner[AgentT, ConfigT]):
    """A learner with an online network, which it copies to a target network at intervals.

    Attributes:
        online: The network that learns.
        target: Its older copy, which takes no gradients. If it can never differ, it shares the
            online network's weights.
    """

    _default_loss: ClassVar[str] = "huber"

    def __init__(self, agent: AgentT, model: nn.ModuleDict, optimizers: Mapping[str, Any]) -> None:
        super().__init__(agent, model, optimizers)
        self.online = self.model["q"]
        has_own_rule = not has_original_methods(self, "update", "move_targets")
        self._target_lags = self.config.target_interval > 1 or has_own_rule
        self._target = TargetNetwork(self.online, lags=self._target_lags)
        self.target = self._target.network
        self._updates = torch.zeros((), dtype=torch.int64, device=device_of(model))

    def update(self, data: Tensors, weights: Tensor) -> Update:
        priorities = self.fit_q(data, weights)
        self.move_targets()
        return self._logged_update(priorities)

    @abstractmethod
    def fit_q(self, data: Tensors, weights: Tensor) -> Tensor:
        """Takes a step with the online network, and returns the priorities, [batch]."""

    def move_targets(self) -> None:
        """Copies the online network to the target network, at every `target_interval`-th call."""
        self._updates.add_(1)
        self._move_target(self._target)
        super().move_targets()

    def td_loss(self, q: Tensor, target: Tensor) -> Tensor:
        """Returns agent.loss for each taken action's Q-value. All three have the same shape."""
        if (self.config.loss or self._default_loss) == "huber":
            return functional.huber_loss(q, target, reduction="none")
        return functional.mse_loss(q, target, reduction="none")

    @property
    def _online_chooses(self) -> bool:
        """Whether double Q-learning is on, and can choose otherwise than the target network."""
        return self.config.double and self._target_lags

    def _move_target(self, target: TargetNetwork[Any]) -> None:
        target.copy_from_online_if(self._updates.fmod(self.config.target_interval) == 0)

    def state_dict(self) -> dict[str, Any]:
        return {"target": self._target.state_dict(), "updates": int(self._updates)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._target.load_state_dict(state["target"])
        self._updates.fill_(state["updates"])
