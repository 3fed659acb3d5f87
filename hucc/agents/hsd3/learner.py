import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from hucc.agents.hsd3.losses import entropy_of, sample_goals, soft_value
from hucc.agents.learner import Update
from hucc.agents.sac.learner import SoftLearner
from hucc.core.spaces import Layout
from hucc.core.tensors import Tensors
from hucc.models.optimizers import frozen_parameters, minimize_mean


class Hsd3Learner(SoftLearner):
    """Trains the two high-level policies and their critics.

    `temperature` has one element for each subset's goal, and then one for the choice of subset.
    """

    def __init__(self, agent: Any, model: nn.ModuleDict, optimizers: Mapping[str, Any]) -> None:
        super().__init__(agent, model, optimizers, temperatures=len(agent.masks) + 1)
        self._layout: Layout = agent.high_level_layout
        self._hi, self._masks = self.model["hi"], agent.masks.to(self._device)
        self._policy_optimizers = optimizers["hi"]["pi_task"], optimizers["hi"]["pi_subgoal"]

    def update(self, data: Tensors, weights: Tensor) -> Update:
        config, temperatures = self.config, self.temperature
        metrics, priorities = self._fit_critics(data, weights)
        self._move_target_critics()

        now = self._layout.at(data, 0)
        with frozen_parameters(self._critic_optimizer):
            q, subset_log_probs, goal_log_probs = self._evaluate_subsets(self.critics, now)
        loss = self.policy_loss(q, subset_log_probs, goal_log_probs)
        minimize_mean(self._checked("policy_loss", loss, weights), *self._policy_optimizers)

        with torch.no_grad():
            shares = subset_log_probs.exp()
            goal_excess = (shares * (-goal_log_probs - config.target_entropy)).mean(0)
            subset_entropy = entropy_of(subset_log_probs).mean(0, keepdim=True)
            subset_excess = subset_entropy - config.subset_entropy * math.log(len(self._masks))
            self._fit_temperatures(torch.cat([goal_excess, subset_excess]))
        own = {
            "value": -loss.detach(),
            "entropy": goal_excess.sum() + config.target_entropy,
            "subset_entropy": subset_entropy,
            "temperature": temperatures[:-1].mean(),
            "subset_temperature": temperatures[-1],
        }
        return Update(metrics | own, priorities)

    def critic_target(self, data: Tensors) -> Tensor:
        later = self._evaluate_subsets(self.target_critics, self._layout.at(data, 1))
        return torch.addcmul(data["reward"], data["discount"], soft_value(*later, self.temperature))

    def policy_loss(self, q: Tensor, subset_log_probs: Tensor, goal_log_probs: Tensor) -> Tensor:
        """Returns minus the soft value, [batch]. The arguments are [batch, subsets]."""
        return -soft_value(q, subset_log_probs, goal_log_probs, self.temperature)

    def _critics_and_optimizer(self) -> tuple[Any, torch.optim.Optimizer]:
        return self.model["hi"]["q"], self.optimizers["hi"]["q"]

    def _q_taken(self, data: Tensors) -> Tensor:
        mask, goal, phase = self._masks[data["subset"]], data["goal"], data["phase"]
        now = self._layout.at(data, 0)
        q: Tensor = self.critics({"observation": now, "mask": mask, "goal": goal, "phase": phase})
        return q.squeeze(2)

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
