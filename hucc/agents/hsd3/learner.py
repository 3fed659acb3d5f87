import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from hucc.agents.base import Update
from hucc.agents.hsd3.config import Hsd3Config
from hucc.agents.hsd3.losses import entropy_of, sample_goals, soft_value
from hucc.agents.sac.learner import SoftLearner
from hucc.core.spaces import Layout
from hucc.core.tensors import Tensors
from hucc.models.optimizers import frozen_parameters, maximize_mean


class Hsd3Learner(SoftLearner):
    """Trains the two high-level policies and their critics.

    `layout` describes their observation. `masks` is [K, D], and marks the features of each subset.
    """

    def __init__(
        self,
        config: Hsd3Config,
        layout: Layout,
        masks: Tensor,
        hi: Any,
        optimizers: Mapping[str, Any],
    ) -> None:
        super().__init__(config, hi["q"], optimizers["q"], temperatures=len(masks) + 1)
        self._config, self._layout, self._hi = config, layout, hi
        self._masks = masks.to(self._log_temperatures.device)
        self._policy_optimizers = optimizers["pi_task"], optimizers["pi_subgoal"]

    def update(self, data: Tensors, weights: Tensor) -> Update:
        config, temperatures = self._config, self._log_temperatures.exp()
        now, later = self._layout.at(data, 0), self._layout.at(data, 1)
        with torch.no_grad():
            next_value = soft_value(
                *self._evaluate_subsets(self._target.network, later), temperatures
            )
        mask, goal, phase = self._masks[data["subset"]], data["goal"], data["phase"]
        taken = {"observation": now, "mask": mask, "goal": goal, "phase": phase}
        metrics, priorities = self._fit_critics(taken, data, next_value, weights)

        with frozen_parameters(self._critic_optimizer):
            q, subset_log_probs, goal_log_probs = self._evaluate_subsets(self._critics, now)
        value = soft_value(q, subset_log_probs, goal_log_probs, temperatures)
        maximize_mean(value, *self._policy_optimizers)

        with torch.no_grad():
            shares = subset_log_probs.exp()
            goal_excess = (shares * (-goal_log_probs - config.target_entropy)).mean(0)
            subset_entropy = entropy_of(subset_log_probs).mean(0, keepdim=True)
            subset_excess = subset_entropy - config.subset_entropy * math.log(len(self._masks))
            self._fit_temperatures(torch.cat([goal_excess, subset_excess]))
        own = {
            "value": value,
            "entropy": goal_excess.sum() + config.target_entropy,
            "subset_entropy": subset_entropy,
            "temperature": temperatures[:-1].mean(),
            "subset_temperature": temperatures[-1],
        }
        return Update(metrics | own, priorities)

    def _evaluate_subsets(
        self, critics: nn.Module, observation: Any
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Samples a goal for every subset, and evaluates it.

        Returns the minimum Q over the critics, the subset's log-probability and the goal's
        log-density. All are [B, K].
        """
        subsets = len(self._masks)
        subset_log_probs = self._hi["pi_task"](observation).log_softmax(1)
        moments = self._hi["pi_subgoal"](observation).unflatten(1, (subsets, -1))
        goals, goal_log_probs = sample_goals(moments, self._masks)
        flat = self._layout.flatten(observation)
        repeated = {name: rows.repeat_interleave(subsets, 0) for name, rows in flat.items()}
        inputs = {
            "observation": self._layout.nest(repeated),
            "mask": self._masks.repeat(len(goals), 1),
            "goal": goals.flatten(0, 1),
            "phase": goals.new_zeros(len(goals) * subsets, dtype=torch.int64),
        }
        return critics(inputs).min(0).values.view(-1, subsets), subset_log_probs, goal_log_probs
