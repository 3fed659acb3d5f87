import math
from collections.abc import Mapping
from typing import Any, cast

import torch
from torch import Tensor, nn

from hucc.agents.built_in_learner import BuiltInLearner
from hucc.agents.hsd3.agent import Hsd3
from hucc.agents.hsd3.config import Hsd3Config
from hucc.agents.hsd3.losses import entropy_of, sample_goals, soft_value
from hucc.agents.learner import MIN_PRIORITY, Update
from hucc.agents.parts.target_network import TargetNetwork
from hucc.agents.parts.temperature import Temperature
from hucc.agents.parts.value_heads import ScalarHead
from hucc.core.devices import device_of
from hucc.core.tensors import Tensors
from hucc.models.optimizers import frozen_parameters, minimize_mean


class Hsd3Learner(BuiltInLearner[Hsd3, Hsd3Config]):
    """Trains the two high-level policies and their critics.

    Attributes:
        critics: The two critics, as one module.
        target_critics: Their slow copy, which takes no gradients.
    """

    def __init__(self, agent: Hsd3, model: nn.ModuleDict, optimizers: Mapping[str, Any]) -> None:
        super().__init__(agent, model, optimizers)
        config, device = self.config, device_of(model)
        self._hi, self._layout = cast(nn.ModuleDict, self.model["hi"]), agent.high_level_layout
        self._masks = agent.masks.to(device)
        self.critics = self._hi["q"]
        self._target = TargetNetwork(self.critics)
        self.target_critics = self._target.network
        count = len(self._masks) + 1
        self._temperature = Temperature(config.temperature, config.temperature_lr, device, count)

    @property
    def temperature(self) -> Tensor:
        """One for each subset's goal, and then one for the choice of subset."""
        return self._temperature.value

    def update(self, data: Tensors, weights: Tensor) -> Update:
        priorities = self.fit_critics(data, weights)
        self.move_targets()
        subset_log_probs, goal_log_probs = self.fit_policy(data)
        self.fit_temperature(subset_log_probs, goal_log_probs)
        return self._logged_update(priorities)

    def fit_critics(self, data: Tensors, weights: Tensor) -> Tensor:
        """Takes a step with the critics, and returns the batch's priorities."""
        with torch.no_grad():
            target = self._checked("critic_target", self.critic_target(data), weights)
        now, mask = self._layout.at(data, 0), self._masks[data["subset"]]
        inputs = {"observation": now, "mask": mask, "goal": data["goal"], "phase": data["phase"]}
        q: Tensor = self.critics(inputs).squeeze(2)
        loss = self._checked("critic_loss", self.critic_loss(q, target), q) * weights
        minimize_mean(loss, self.optimizers["hi"]["q"])
        self.log_metric("loss", loss)
        self.log_metric("q", q)
        return (q.detach() - target).abs().sum(0).add_(MIN_PRIORITY)

    def fit_policy(self, data: Tensors) -> tuple[Tensor, Tensor]:
        """Takes a step with both policies. Returns the log-probabilities that their loss had."""
        optimizers, now = self.optimizers["hi"], self._layout.at(data, 0)
        with frozen_parameters(optimizers["q"]):
            q, subset_log_probs, goal_log_probs = self._evaluate_subsets(self.critics, now)
        loss = self.policy_loss(q, subset_log_probs, goal_log_probs)
        self._checked("policy_loss", loss, data["reward"])
        minimize_mean(loss, optimizers["pi_task"], optimizers["pi_subgoal"])
        self.log_metric("value", -loss.detach())
        return subset_log_probs.detach(), goal_log_probs.detach()

    def fit_temperature(self, subset_log_probs: Tensor, goal_log_probs: Tensor) -> None:
        """Takes a step with all temperatures. The arguments are [batch, subsets]."""
        config, temperatures = self.config, self.temperature
        goal_excess = (subset_log_probs.exp() * (-goal_log_probs - config.target_entropy)).mean(0)
        subset_entropy = entropy_of(subset_log_probs).mean(0, keepdim=True)
        subset_excess = subset_entropy - config.subset_entropy * math.log(len(self._masks))
        self._temperature.fit(torch.cat([goal_excess, subset_excess]))
        self.log_metric("entropy", goal_excess.sum() + config.target_entropy)
        self.log_metric("subset_entropy", subset_entropy)
        self.log_metric("temperature", temperatures[:-1].mean())
        self.log_metric("subset_temperature", temperatures[-1])

    def move_targets(self) -> None:
        super().move_targets()
        self._move_target(self._target)

    def _move_target(self, target: TargetNetwork[Any]) -> None:
        target.move_toward_online(1 - self.config.polyak)

    def critic_target(self, data: Tensors) -> Tensor:
        """Returns each item's target, [batch]. It is called without gradients."""
        later = self._evaluate_subsets(self.target_critics, self._layout.at(data, 1))
        return torch.addcmul(data["reward"], data["discount"], soft_value(*later, self.temperature))

    def critic_loss(self, q: Tensor, target: Tensor) -> Tensor:
        """Returns the squared errors: [critics, batch] and [batch] -> [critics, batch]."""
        return ScalarHead().loss(q, target)

    def policy_loss(self, q: Tensor, subset_log_probs: Tensor, goal_log_probs: Tensor) -> Tensor:
        """Returns minus the soft value, [batch]. The arguments are [batch, subsets]."""
        return -soft_value(q, subset_log_probs, goal_log_probs, self.temperature)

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

    def inherited_state(self) -> Tensors:
        return super().inherited_state() | {"log_temperatures": self._temperature.log}

    def state_dict(self) -> dict[str, Any]:
        return {"target": self._target.state_dict()} | self._temperature.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._target.load_state_dict(state["target"])
        self._temperature.load_state_dict(state)
