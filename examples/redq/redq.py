"""REDQ (Chen et al., 2021), with periodic resets (Nikishin et al., 2022).

hucc train experiment=pendulum_sac agent.learner=redq:Redq agent.critics=10 \
    agent.policy_delay=20 replay.updates_per_step=20
"""

from typing import Any

import torch
from torch import Tensor

from hucc.agents.sac import SacLearner


class Redq(SacLearner):
    capturable = True
    reset_interval = 10_000  # in updates, each of which is `policy_delay` steps of the critics

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.every(self.reset_interval, self.start_afresh)

    def start_afresh(self) -> None:
        for name in (*self.model, "temperature"):
            self.reset(name)

    def combine_critics(self, q: Tensor) -> Tensor:
        return q[torch.randperm(len(q), device=q.device)[:2]].amin(0)

    def policy_loss(self, q: Tensor, log_prob: Tensor) -> Tensor:
        return self.temperature * log_prob - q.mean(0)
