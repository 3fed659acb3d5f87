"""CrossQ (Bhatt et al., 2024): SAC with batch renormalisation in place of target networks.

hucc train --config-dir conf experiment=crossq env=mujoco env.id=Hopper-v5
"""

import itertools

import torch
from torch import Tensor, nn

from hucc.agents.sac import SacLearner


class CrossQ(SacLearner):
    capturable = True

    def fit_critics(self, data: dict[str, Tensor], weights: Tensor) -> Tensor:
        with torch.no_grad():
            self.model["pi"].eval()
            action, bonus = self.target_action(self.observation(data, 1))
            self.model["pi"].train()
        q, later = self.joint_predictions(self.critics, data, action)
        target = (data["reward"] + data["discount"] * (later.amin(0) + bonus)).detach()
        loss = self.critic_loss(q, target) * weights
        self.minimize(loss, "q")
        self.log_metric("loss", loss)
        return (q.detach() - target).abs().sum(0) + 1e-6

    def move_targets(self) -> None:
        """Nothing reads the target critics."""


class BatchRenorm(nn.BatchNorm1d):
    """BatchNorm that, after a warm-up, corrects a batch's statistics toward the running ones."""

    capturable = True
    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def __init__(self, width: int, warmup: int) -> None:
        super().__init__(width, eps=1e-3, momentum=0.01)
        self.warmup = warmup

    def forward(self, x: Tensor) -> Tensor:
        running_std = (self.running_var + self.eps).sqrt()
        if not self.training:
            return (x - self.running_mean) / running_std * self.weight + self.bias
        mean, variance = x.mean(0), x.var(0, correction=0)
        std = (variance + self.eps).sqrt()
        with torch.no_grad():
            is_warm = self.num_batches_tracked.add_(1) > self.warmup
            scale = torch.where(is_warm, (std / running_std).clamp(1 / 3, 3), 1)
            shift = torch.where(is_warm, ((mean - self.running_mean) / running_std).clamp(-5, 5), 0)
            self.running_mean.lerp_(mean, 0.01)
            self.running_var.lerp_(variance, 0.01)
        return ((x - mean) / std * scale + shift) * self.weight + self.bias


class Network(nn.Sequential):
    capturable = True

    def __init__(self, inputs: int, outputs: int, hidden: list[int], warmup: int = 100_000) -> None:
        super().__init__(BatchRenorm(inputs, warmup))
        for before, width in itertools.pairwise([inputs, *hidden]):
            self.extend(
                nn.Sequential(nn.Linear(before, width), nn.ReLU(), BatchRenorm(width, warmup))
            )
        self.append(nn.Linear(hidden[-1], outputs))
