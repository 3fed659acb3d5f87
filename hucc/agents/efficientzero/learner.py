from collections.abc import Mapping
from typing import Any, cast

import torch
from gymnasium.spaces import Discrete
from torch import Tensor, nn

from hucc.agents.built_in_learner import BuiltInLearner
from hucc.agents.efficientzero.agent import EfficientZero
from hucc.agents.efficientzero.config import EfficientZeroConfig
from hucc.agents.efficientzero.losses import (
    consistency_loss,
    expectation,
    policy_loss,
    support_loss,
)
from hucc.agents.efficientzero.networks import Network
from hucc.agents.efficientzero.reanalysis import Reanalysis
from hucc.agents.learner import MIN_PRIORITY, Update
from hucc.agents.parts.target_network import TargetNetwork
from hucc.agents.rescaling import inverse_rescale
from hucc.core.spaces import Layout
from hucc.core.tensors import Tensors
from hucc.models.images import augment
from hucc.models.optimizers import minimize_mean


class _Targets:
    """Computes a batch's targets with an older copy of the network. The update uses none of this.

    During training the copies are replaced rather than updated in place, because the prefetcher's
    thread may be searching with one. `target` is the older of the two.
    """

    def __init__(self, network: Network, reanalysis: Reanalysis) -> None:
        self._network, self._reanalysis = network, reanalysis
        self.target, self.recent = TargetNetwork(network), TargetNetwork(network)
        self.seed = int(torch.randint(2**62, ()))

    def advance(self) -> None:
        self.target, self.recent = self.recent, TargetNetwork(self._network)

    def reanalyse(self, data: Tensors, ages: Tensor) -> Tensors:
        self.seed += 2
        return self._reanalysis(self.target.network, data, ages, self.seed)


class EfficientZeroLearner(BuiltInLearner[EfficientZero, EfficientZeroConfig]):
    """Unrolls the model along each item. Every loss is [steps, batch]."""

    def __init__(
        self, agent: EfficientZero, model: nn.ModuleDict, optimizers: Mapping[str, Any]
    ) -> None:
        super().__init__(agent, model, optimizers)
        self._layout: Layout = agent.layout
        self._network = cast(Network, self.model["network"])
        first_action = int(cast("Discrete[Any]", agent.spaces.action).start)
        reanalysis = Reanalysis(self.config, agent.layout, first_action)
        self._targets = _Targets(self._network, reanalysis)
        self.every(self.config.target_interval, self._targets.advance)

    def prepare(self, data: Tensors, ages: Tensor) -> Tensors:
        """Adds the targets "policy", "value" and "prefix" to a batch, by reanalysis."""
        return self._targets.reanalyse(data, ages)

    def policy_loss(self, logits: Tensor, target: Tensor) -> Tensor:
        """Returns the cross-entropy. Both arguments are [steps, batch, actions]."""
        return policy_loss(logits, target)

    def value_loss(self, logits: Tensor, target: Tensor) -> Tensor:
        """Returns the cross-entropy of [steps, batch, support] with values [steps, batch]."""
        return support_loss(logits, target)

    def prefix_loss(self, logits: Tensor, target: Tensor) -> Tensor:
        """Like `value_loss`, for the sums of rewards."""
        return support_loss(logits, target)

    def consistency_loss(self, predicted: Tensor, observed: Tensor) -> Tensor:
        """Returns 1 - cosine similarity. Both projections are [steps, batch, width]."""
        return consistency_loss(predicted, observed)

    def _loss(self, method: str, outputs: Tensor, target: Tensor) -> Tensor:
        return self._checked(method, getattr(self, method)(outputs, target), outputs[..., 0])

    def update(self, data: Tensors, weights: Tensor) -> Update:
        with self._showing(batch=data):
            return self._logged_update(self._fit(data, weights))

    def reset(self, name: str) -> None:
        super().reset(name)
        for _ in range(2):  # both copies become the network as it is now
            self._targets.advance()

    def _fit(self, data: Tensors, weights: Tensor) -> Tensor:
        """Takes one step, and returns the priorities."""
        config, network = self.config, self._network
        states = self._unroll(
            network.representation(self._augmented_observations(data, slice(1))), data["action"]
        )
        # The heads take all the steps as one batch.
        following, times = states[len(weights) :], (config.unroll + 1, -1)
        value, policy = (logits.unflatten(0, times) for logits in network.predict(states))
        losses = {
            "policy_loss": self._loss("policy_loss", policy, data["policy"]),
            "value_loss": self._loss("value_loss", value, data["value"]) * data["has_value"],
            "prefix_loss": self._loss("prefix_loss", self._prefix_logits(following), data["prefix"])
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
        minimize_mean(loss / config.unroll, self.optimizers["network"])

        predicted = inverse_rescale(expectation(value[0].detach()))
        for name, metric in {"loss": loss, **losses, "value": predicted}.items():
            self.log_metric(name, metric)
        return (predicted - data["value"][0]).abs() + MIN_PRIORITY

    def _augmented_observations(self, data: Tensors, steps: slice) -> Any:
        flat = {name: data[name][steps].flatten(0, 1) for name in self._layout.fields}
        config, observation = self.config, self._layout.nest(flat)
        if not (config.shift or config.intensity):
            return observation
        axis = cast(Network, self.model["network"]).channel_axis
        return augment(observation, self._layout, config.shift, config.intensity, axis)

    def _unroll(self, state: Tensor, actions: Tensor) -> Tensor:
        """Applies U actions in turn, and returns all the hidden states as [(U + 1) * B, ...]."""
        states = [state]
        for action in actions:
            states.append(self._network.dynamics(states[-1], action))
            states[-1].register_hook(lambda gradient: gradient / 2)
        return torch.cat(states)

    def _prefix_logits(self, following: Tensor) -> Tensor:
        network, unroll, seen = self._network, self.config.unroll, []
        for step, features in enumerate(network.features(following).chunk(unroll)):
            if step % self.config.horizon == 0:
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
        predicted, observed = (each.unflatten(0, counts.shape) for each in (predicted, observed))
        return self._loss("consistency_loss", predicted, observed) * counts

    def state_dict(self) -> dict[str, Any]:
        targets = self._targets
        networks = {"target": targets.target.state_dict(), "recent": targets.recent.state_dict()}
        return networks | {"seed": targets.seed}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._targets.target.load_state_dict(state["target"])
        self._targets.recent.load_state_dict(state["recent"])
        self._targets.seed = state["seed"]
