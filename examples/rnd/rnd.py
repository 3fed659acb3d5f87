"""Random network distillation (Burda et al., 2019), as a variant of hucc's PPO.

A state's bonus is the error in predicting a fixed random network's output, which falls as the state
becomes familiar. Unlike in the paper, one value learns the sum of the rewards and the bonuses.

hucc train agent=ppo agent.learner=rnd:Rnd env=gym env.id=lock:Lock-v0 max_steps=5e4
"""

from typing import Any

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

import hucc
from hucc.agents.ppo import PpoLearner


class Moments(nn.Module):
    """The mean and the variance of all rows so far, which come in batches of one size."""

    capturable = True

    def __init__(self, like: Tensor) -> None:
        super().__init__()
        self.mean, self.variance = (nn.Buffer(torch.zeros_like(like)) for _ in range(2))
        self.batches = nn.Buffer(like.new_zeros(()))

    def add(self, rows: Tensor) -> None:
        share, shift = 1 / self.batches.add_(1), rows.mean(0) - self.mean
        self.variance.lerp_(rows.var(0, correction=0) + (1 - share) * shift.square(), share)
        self.mean.add_(share * shift)

    def forward(self, rows: Tensor) -> Tensor:
        return (rows - self.mean) / (self.variance + 1e-8).sqrt()


class Rnd(PpoLearner):
    capturable = True
    bonus_weight, features = 0.01, 32

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if not isinstance(space := self.agent.spaces.observation, Box):
            raise hucc.ConfigError(f"agent.learner: Rnd needs a Box of observations, not {space}.")
        inputs = Box(-5, 5, space.shape)
        self.random = self.add_network("random", inputs, self.features, trainable=False)
        self.predictor = self.add_network("predictor", inputs, self.features)
        zeros = next(self.predictor.parameters()).new_zeros
        self.states, self.errors = Moments(zeros(space.shape)), Moments(zeros(()))

    def prediction_errors(self, data: dict[str, Tensor]) -> Tensor:
        """Returns the error for the observation after each step, [batch]."""
        inputs = self.states(self.flat_observation(data, 1).float()).clamp(-5, 5)
        errors: Tensor = (self.predictor(inputs) - self.random(inputs)).square().mean(1)
        return errors

    def rollout_targets(self, rollout: dict[str, Tensor]) -> dict[str, Tensor]:
        self.states.add(self.flat_observation(rollout, 1).float())
        self.errors.add(errors := self.prediction_errors(rollout))
        # It is not centred, since a negative bonus would reward ending the episode.
        bonus = self.bonus_weight * errors / (self.errors.variance + 1e-12).sqrt()
        self.log_metric("bonus", bonus)
        reward = rollout["reward"] + bonus.view_as(rollout["reward"])
        return super().rollout_targets(rollout | {"reward": reward})

    def update(self, data: dict[str, Tensor], weights: Tensor) -> hucc.Update:
        self.minimize(self.prediction_errors(data) * weights.flatten(), "predictor")
        return super().update(data, weights)

    def running_averages(self) -> list[Tensor]:
        own = self.states.mean, self.states.variance, self.errors.mean, self.errors.variance
        return [*super().running_averages(), *own]
