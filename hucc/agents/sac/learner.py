import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from hucc.agents.base import MIN_PRIORITY, Learner, Update
from hucc.agents.sac.acting import ActionRange
from hucc.agents.sac.config import SacConfig, SoftConfig
from hucc.agents.sac.losses import critic_loss, squashed_sample
from hucc.agents.target_network import TargetNetwork
from hucc.core.spaces import Layout
from hucc.core.tensors import Tensors
from hucc.models.adam import Adam
from hucc.models.optimizers import frozen_parameters, maximize_mean, minimize_mean


class SoftLearner(Learner):
    """Trains twin critics with Polyak-averaged targets, and tunes the entropy temperatures."""

    def __init__(
        self,
        config: SoftConfig,
        critics: nn.Module,
        optimizer: torch.optim.Optimizer,
        temperatures: int,
    ) -> None:
        self._critics, self._critic_optimizer = critics, optimizer
        self._target, self._target_fraction = TargetNetwork(critics), 1 - config.polyak
        device = next(critics.parameters()).device
        self._log_temperatures = torch.full(
            (temperatures,), math.log(config.temperature), device=device
        )
        self._temperature_optimizer = Adam([self._log_temperatures], config.temperature_lr)

    def _fit_critics(
        self, inputs: Any, data: Tensors, next_value: Tensor, weights: Tensor
    ) -> tuple[Tensors, Tensor]:
        """Updates the critics and their targets. Returns the metrics and the priorities."""
        q = self._critics(inputs).squeeze(2)
        loss, errors = critic_loss(q, data["reward"], data["discount"], next_value, weights)
        minimize_mean(loss, self._critic_optimizer)
        self._target.move_toward_online(self._target_fraction)
        return {"loss": loss, "q": q}, errors.sum(0).add_(MIN_PRIORITY)

    def _fit_temperatures(self, excess_entropy: Tensor) -> None:
        self._log_temperatures.grad = excess_entropy.detach()
        self._temperature_optimizer.step()

    def state_dict(self) -> dict[str, Any]:
        return {
            "target": self._target.state_dict(),
            "log_temperatures": self._log_temperatures,
            "temperature_optimizer": self._temperature_optimizer.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._target.load_state_dict(state["target"])
        self._log_temperatures.copy_(state["log_temperatures"])
        self._temperature_optimizer.load_state_dict(state["temperature_optimizer"])


class SacLearner(SoftLearner):
    def __init__(
        self,
        config: SacConfig,
        layout: Layout,
        actions: ActionRange,
        model: nn.ModuleDict,
        optimizers: Mapping[str, Any],
    ) -> None:
        super().__init__(config, model["q"], optimizers["q"], temperatures=1)
        self._layout, self._actions = layout, actions
        actions.prepare(self._log_temperatures.device)
        self._policy, self._policy_optimizer = model["pi"], optimizers["pi"]
        self._target_entropy = config.target_entropy * actions.size

    def update(self, data: Tensors, weights: Tensor) -> Update:
        now, later = self._layout.at(data, 0), self._layout.at(data, 1)
        temperature = self._log_temperatures.exp()
        with torch.inference_mode():
            next_value, _ = self._soft_value(self._target.network, later, temperature)
        taken = {"observation": now, "action": self._actions.to_unit(data["action"])}
        metrics, priorities = self._fit_critics(taken, data, next_value, weights)

        with frozen_parameters(self._critic_optimizer):
            value, log_prob = self._soft_value(self._critics, now, temperature)
        maximize_mean(value, self._policy_optimizer)
        entropy = log_prob.detach().sum(0, keepdim=True).div_(-len(log_prob))
        self._fit_temperatures(entropy - self._target_entropy)
        own = {"value": value, "entropy": entropy, "temperature": temperature}
        return Update(metrics | own, priorities)

    def _soft_value(
        self, critics: nn.Module, observation: Any, temperature: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Samples an action, and returns min Q - temperature * log pi and log pi. Both are [B]."""
        action, log_probs = squashed_sample(self._policy(observation))
        log_prob = log_probs.sum(1)
        q = critics({"observation": observation, "action": action}).min(0).values.squeeze(1)
        return torch.addcmul(q, temperature, log_prob, value=-1), log_prob
