import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from hucc.agents.built_in_learner import BuiltInLearner
from hucc.agents.learner import MIN_PRIORITY, Update
from hucc.agents.parts.target_network import TargetNetwork
from hucc.agents.sac.losses import squashed_sample
from hucc.core.tensors import Tensors
from hucc.models.adam import Adam
from hucc.models.optimizers import frozen_parameters, minimize_mean


class CriticLearner(BuiltInLearner[Any, Any]):
    """Trains twin critics, which have Polyak-averaged targets.

    Attributes:
        critics: The critics, as one module.
        target_critics: Their slow copy, which takes no gradients.
    """

    def __init__(self, agent: Any, model: nn.ModuleDict, optimizers: Mapping[str, Any]) -> None:
        super().__init__(agent, model, optimizers)
        self.critics, self._critic_optimizer = self._critics_and_optimizer()
        self._target = TargetNetwork(self.critics)
        self.target_critics = self._target.network
        self._device = next(self.critics.parameters()).device
        agent.actions.prepare(self._device)

    def q_values(self, critics: nn.Module, observation: Any, action: Tensor) -> Tensor:
        """Returns [critics, batch], from `critics` or `target_critics`. `action` is in [-1, 1]."""
        q: Tensor = critics({"observation": observation, "action": action}).squeeze(2)
        return q

    @abstractmethod
    def critic_target(self, data: Tensors) -> Tensor:
        """Returns each item's target, [batch]. It is called without gradients."""

    def critic_loss(self, q: Tensor, target: Tensor) -> Tensor:
        """Returns the squared errors: [critics, batch] and [batch] -> [critics, batch]."""
        return functional.mse_loss(q, target.expand_as(q), reduction="none")

    def _critics_and_optimizer(self) -> tuple[Any, torch.optim.Optimizer]:
        return self.model["q"], self.optimizers["q"]

    def _q_taken(self, data: Tensors) -> Tensor:
        action = self.agent.actions.to_unit(data["action"])
        return self.q_values(self.critics, self.agent.layout.at(data, 0), action)

    def _fit_critics(self, data: Tensors, weights: Tensor) -> tuple[Tensors, Tensor]:
        """Takes a step with the critics. Returns the metrics and the priorities."""
        with torch.no_grad():
            target = self._checked("critic_target", self.critic_target(data), weights)
        q = self._q_taken(data)
        loss = self._checked("critic_loss", self.critic_loss(q, target), q) * weights
        minimize_mean(loss, self._critic_optimizer)
        return {"loss": loss, "q": q}, (q.detach() - target).abs().sum(0).add_(MIN_PRIORITY)

    def _move_target_critics(self) -> None:
        self._target.move_toward_online(1 - self.config.polyak)

    def state_dict(self) -> dict[str, Any]:
        return {"target": self._target.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._target.load_state_dict(state["target"])


class SoftLearner(CriticLearner):
    """Also tunes the entropy temperatures."""

    def __init__(
        self, agent: Any, model: nn.ModuleDict, optimizers: Mapping[str, Any], temperatures: int = 1
    ) -> None:
        super().__init__(agent, model, optimizers)
        initial = math.log(self.config.temperature)
        self._log_temperatures = torch.full((temperatures,), initial, device=self._device)
        self._temperature_optimizer = Adam([self._log_temperatures], self.config.temperature_lr)

    @property
    def temperature(self) -> Tensor:
        return self._log_temperatures.exp()

    def _fit_temperatures(self, excess_entropy: Tensor) -> None:
        self._log_temperatures.grad = excess_entropy.detach()
        self._temperature_optimizer.step()

    def inherited_state(self) -> Tensors:
        return super().inherited_state() | {"log_temperatures": self._log_temperatures}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "log_temperatures": self._log_temperatures,
            "temperature_optimizer": self._temperature_optimizer.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._log_temperatures.copy_(state["log_temperatures"])
        self._temperature_optimizer.load_state_dict(state["temperature_optimizer"])


class SacLearner(SoftLearner):
    """Each update takes a step with the critics, the policy and the temperature, in that order."""

    def update(self, data: Tensors, weights: Tensor) -> Update:
        metrics, priorities = self._fit_critics(data, weights)
        self._move_target_critics()

        now, temperature = self.agent.layout.at(data, 0), self.temperature
        action, log_prob = self.sample_action(now)
        with frozen_parameters(self._critic_optimizer):
            q = self.q_values(self.critics, now, action)
        loss = self._checked("policy_loss", self.policy_loss(q, log_prob), log_prob)
        minimize_mean(loss, self.optimizers["pi"])

        entropy = log_prob.detach().sum(0, keepdim=True).div_(-len(log_prob))
        self._fit_temperatures(entropy - self.config.target_entropy * self.agent.actions.size)
        own = {"value": -loss.detach(), "entropy": entropy, "temperature": temperature}
        return Update(metrics | own, priorities)

    def sample_action(self, observation: Any) -> tuple[Tensor, Tensor]:
        """Returns the policy's action in [-1, 1], [batch, size], and its log-density, [batch]."""
        action, log_probs = squashed_sample(self.model["pi"](observation))
        return action, log_probs.sum(1)

    def critic_target(self, data: Tensors) -> Tensor:
        later = self.agent.layout.at(data, 1)
        action, log_prob = self.sample_action(later)
        value = self._soft_value(self.q_values(self.target_critics, later, action), log_prob)
        return torch.addcmul(data["reward"], data["discount"], value)

    def policy_loss(self, q: Tensor, log_prob: Tensor) -> Tensor:
        """Returns temperature * log_prob - min Q: [critics, batch] and [batch] -> [batch]."""
        return -self._soft_value(q, log_prob)

    def _soft_value(self, q: Tensor, log_prob: Tensor) -> Tensor:
        return torch.addcmul(q.min(0).values, self.temperature, log_prob, value=-1)
