from typing import Any

import torch
from torch import Tensor

from hucc.agents.base import MIN_PRIORITY, Learner, Update
from hucc.agents.efficientzero.config import EfficientZeroConfig
from hucc.agents.efficientzero.losses import (
    consistency_loss,
    expectation,
    policy_loss,
    support_loss,
)
from hucc.agents.efficientzero.networks import Network
from hucc.agents.efficientzero.reanalysis import Reanalysis
from hucc.agents.rescaling import inverse_rescale
from hucc.agents.target_network import TargetNetwork
from hucc.capture.periodic import Periodic
from hucc.core.spaces import Layout
from hucc.core.tensors import Tensors
from hucc.models.images import augment
from hucc.models.optimizers import minimize_mean


class _Targets:
    """Computes a batch's targets with an older copy of the network. The update uses none of this.

    During training the copies are replaced rather than updated in place, because the prefetcher's
    thread may be searching with one. `target` is the older of the two.
    """

    is_outside_capture = True

    def __init__(self, network: Network, reanalysis: Reanalysis) -> None:
        self._network, self._reanalysis = network, reanalysis
        self.target, self.recent = TargetNetwork(network), TargetNetwork(network)
        self.seed = int(torch.randint(2**62, ()))

    def advance(self) -> None:
        self.target, self.recent = self.recent, TargetNetwork(self._network)

    def reanalyse(self, data: Tensors, ages: Tensor) -> Tensors:
        self.seed += 2
        return self._reanalysis(self.target.network, data, ages, self.seed)


class EfficientZeroLearner(Learner):
    def __init__(
        self,
        config: EfficientZeroConfig,
        layout: Layout,
        first_action: int,
        network: Network,
        optimizer: torch.optim.Optimizer,
    ) -> None:
        self._config, self._layout = config, layout
        self._network, self._optimizer = network, optimizer
        self._targets = _Targets(network, Reanalysis(config, layout, first_action))
        self._updates = Periodic(config.target_interval, self._targets.advance)
        self.prepare = self._targets.reanalyse

    def update(self, data: Tensors, weights: Tensor) -> Update:
        config, network = self._config, self._network
        states = self._unroll(
            network.representation(self._augmented_observations(data, slice(1))), data["action"]
        )
        # The heads take all the steps as one batch.
        following, times = states[len(weights) :], (config.unroll + 1, -1)
        value, policy = (logits.unflatten(0, times) for logits in network.predict(states))
        losses = {
            "policy_loss": policy_loss(policy, data["policy"]),
            "value_loss": support_loss(value, data["value"]) * data["has_value"],
            "prefix_loss": support_loss(self._prefix_logits(following), data["prefix"])
            * data["has_value"][:-1],
        }
        if config.consistency:
            losses["consistency_loss"] = self._consistency_loss(following, data)
        losses = {name: loss.sum(0) for name, loss in losses.items()}
        loss_weights = {
            "value_loss": config.value_weight,
            "consistency_loss": config.consistency_weight,
        }
        loss = sum(loss_weights.get(name, 1) * part for name, part in losses.items()) * weights
        minimize_mean(loss / config.unroll, self._optimizer)

        self._updates.tick()
        predicted = inverse_rescale(expectation(value[0].detach()))
        priorities = (predicted - data["value"][0]).abs() + MIN_PRIORITY
        return Update({"loss": loss, **losses, "value": predicted}, priorities)

    def _augmented_observations(self, data: Tensors, steps: slice) -> Any:
        flat = {name: data[name][steps].flatten(0, 1) for name in self._layout.fields}
        config, observation = self._config, self._layout.nest(flat)
        if not (config.shift or config.intensity):
            return observation
        return augment(observation, self._layout, config.shift, config.intensity)

    def _unroll(self, state: Tensor, actions: Tensor) -> Tensor:
        """Applies U actions in turn, and returns all the hidden states as [(U + 1) * B, ...]."""
        states = [state]
        for action in actions:
            states.append(self._network.dynamics(states[-1], action))
            states[-1].register_hook(lambda gradient: gradient / 2)
        return torch.cat(states)

    def _prefix_logits(self, following: Tensor) -> Tensor:
        network, unroll, seen = self._network, self._config.unroll, []
        for step, features in enumerate(network.features(following).chunk(unroll)):
            if step % self._config.horizon == 0:
                memory = features.new_zeros(len(features), network.memory_width)
            output, memory = network.step_lstm(features, memory)
            seen.append(output)
        logits: Tensor = network.prefix_head(torch.cat(seen))
        return logits.view(unroll, -1, network.bins)

    def _consistency_loss(self, following: Tensor, data: Tensors) -> Tensor:
        network, counts = self._network, data["is_observed"][1:]
        with torch.no_grad():
            observed = network.projector(
                network.representation(self._augmented_observations(data, slice(1, None)))
            )
        predicted = network.predictor(network.projector(following))
        return consistency_loss(predicted, observed).view_as(counts) * counts

    def state_dict(self) -> dict[str, Any]:
        targets = self._targets
        networks = {"target": targets.target.state_dict(), "recent": targets.recent.state_dict()}
        return networks | {"updates": self._updates.count, "seed": targets.seed}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._targets.target.load_state_dict(state["target"])
        self._targets.recent.load_state_dict(state["recent"])
        self._updates.count, self._targets.seed = state["updates"], state["seed"]
