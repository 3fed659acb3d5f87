from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from hucc.agents.critic_learner import CriticLearner
from hucc.agents.learner import Update
from hucc.agents.parts.temperature import Temperature
from hucc.agents.sac.agent import Sac
from hucc.agents.sac.config import SacConfig
from hucc.agents.sac.losses import squashed_log_prob, squashed_sample
from hucc.core.devices import device_of
from hucc.core.errors import ConfigError
from hucc.core.tensors import Tensors


class SacLearner(CriticLearner[Sac, SacConfig]):
    """An update is `policy_delay` steps of the critics, then one of the policy and temperature."""

    def __init__(self, agent: Sac, model: nn.ModuleDict, optimizers: Mapping[str, Any]) -> None:
        super().__init__(agent, model, optimizers)
        config, device = self.config, device_of(model)
        self._temperature = Temperature(
            config.temperature,
            config.temperature_lr,
            device,
            schedule=config.temperature_lr_schedule,
        )

    @property
    def temperature(self) -> Tensor:
        return self._temperature.value

    def update(self, data: Tensors, weights: Tensor) -> Update:
        priorities = []
        for batch, batch_weights in self.critic_batches(data, weights):
            priorities.append(self.fit_critics(batch, batch_weights))
            self.move_targets()
        log_prob = self.fit_policy(batch)
        self.fit_temperature(log_prob)
        return self._logged_update(self.merged_priorities(priorities))

    def fit_policy(self, data: Tensors) -> Tensor:
        """Takes a step with the policy. Returns the log-densities of its actions, [batch]."""
        with self._showing(batch=data, fitted="pi"):
            now = self.observation(data, 0)
            action, log_prob = self.sample_action(now)
            q = self._policy_values(now, action)
            with self._showing_actions(data, action):
                loss = self._checked("policy_loss", self.policy_loss(q, log_prob), log_prob)
        self._take_step(loss, "pi")
        self.log_metric("value", -loss.detach())
        return log_prob.detach()

    def fit_temperature(self, log_prob: Tensor) -> None:
        """Takes a step with the temperature, given log-densities of the policy's actions."""
        entropy = log_prob.detach().sum(0, keepdim=True).div_(-len(log_prob))
        self.log_metric("entropy", entropy)
        self.log_metric("temperature", self.temperature)
        self._temperature.fit(entropy - self.config.target_entropy * self.agent.actions.size)

    def sample_action(self, observation: Any) -> tuple[Tensor, Tensor]:
        """Returns the policy's action in [-1, 1], [batch, size], and its log-density, [batch]."""
        moments = self.model["pi"](self._checked_input(observation))
        action, log_probs = squashed_sample(moments, log_std_range=self.config.log_std_range)
        return action, log_probs.sum(1)

    def action_log_prob(self, observation: Any, action: Tensor) -> Tensor:
        """Returns the policy's log-density, [batch], of these actions in [-1, 1]."""
        moments = self.model["pi"](self._checked_input(observation))
        return squashed_log_prob(moments, action, self.config.log_std_range).sum(1)

    def target_action(self, observation: Any) -> tuple[Tensor, Tensor]:
        action, log_prob = self.sample_action(observation)
        return action, -self.temperature * log_prob

    def policy_loss(self, q: Tensor, log_prob: Tensor) -> Tensor:
        """Returns temperature * log_prob - min Q: [critics, batch] and [batch] -> [batch]."""
        return -torch.addcmul(q.min(0).values, self.temperature, log_prob, value=-1)

    def _end_update(self) -> None:
        if (delay := self.config.policy_delay) > 1 and "is_split" not in self._hucc.scratch:
            raise ConfigError(
                f"agent.policy_delay: {type(self).__name__}.update gets {delay} batches at once, "
                "and has not split them. Loop over self.critic_batches(data, weights), or set "
                "agent.policy_delay=1."
            )
        super()._end_update()

    def inherited_state(self) -> Tensors:
        return super().inherited_state() | {"log_temperatures": self._temperature.log}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | self._temperature.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._temperature.load_state_dict(state)
