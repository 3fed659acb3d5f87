"""Implicit Q-learning (Kostrikov et al., 2021), with SAC's networks and one more for V."""

from typing import Any

import torch
from torch import Tensor

from hucc import Update
from hucc.agents.sac import SacLearner


class Iql(SacLearner):
    capturable = True
    expectile, beta = 0.7, 3.0

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.v = self.add_network("v", self.agent.network_inputs, 1)

    def critic_target(self, data: dict[str, Tensor]) -> Tensor:
        later: Tensor = self.v(self.observation(data, 1))[:, 0]
        return data["reward"] + data["discount"] * later

    def update(self, data: dict[str, Tensor], weights: Tensor) -> Update:
        now, taken = self.observation(data, 0), self.agent.actions.to_unit(data["action"])
        with torch.no_grad():
            q = self.q_values(self.target_critics, now, taken).amin(0)
        advantage = q - self.v(now)[:, 0]
        value_loss = torch.where(advantage > 0, self.expectile, 1 - self.expectile) * advantage**2
        self.minimize(value_loss * weights, "v")

        # The tanh bounds only the mean, so that an action at a bound has a finite density.
        mean, log_std = self.model["pi"](now).chunk(2, 1)
        log_std = log_std.clamp(-5, 2)
        log_prob = (-0.5 * ((taken - mean.tanh()) / log_std.exp()) ** 2 - log_std).sum(1)
        policy_loss = -(self.beta * advantage.detach()).exp().clamp(max=100) * log_prob
        self.minimize(policy_loss * weights, "pi")

        priorities = self.fit_critics(data, weights)
        self.move_targets()
        return Update({"value_loss": value_loss, "policy_loss": policy_loss}, priorities)
