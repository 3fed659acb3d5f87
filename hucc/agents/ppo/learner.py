from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from hucc.agents.advantages import advantages
from hucc.agents.base import Update
from hucc.agents.built_in import BuiltInLearner
from hucc.agents.ppo.agent import NETWORKS
from hucc.core.tensors import Tensors
from hucc.models.optimizers import minimize_mean

_EPSILON = 1e-8


class PpoLearner(BuiltInLearner):
    """The clipped surrogate objective, with a value loss and an entropy bonus.

    With `normalize_returns`, the network's values are in units of the root mean square of all
    returns so far. So are the targets "value" and "return".
    """

    def __init__(self, agent: Any, model: nn.ModuleDict, optimizers: Mapping[str, Any]) -> None:
        super().__init__(agent, model, optimizers)
        self._networks = self.model[NETWORKS]
        device = next(model.parameters()).device
        self._mean_square = torch.ones((), device=device)
        self._estimates = torch.zeros((), device=device)  # how many rollouts it averages

    def rollout_targets(self, rollout: Tensors) -> Tensors:
        value = self._values(rollout, 0, ...).view(rollout["reward"].shape)
        # Other steps lead to the next row's observation, or to none.
        bootstraps = rollout["truncated"].clone()
        bootstraps[-1] = True
        next_value = value.roll(-1, 0)
        next_value[bootstraps] = self._values(rollout, 1, bootstraps)

        scale = self._mean_square.sqrt()
        value, next_value = value * scale, next_value * scale
        advantage = self._checked("advantages", self.advantages(rollout, value, next_value), value)
        returns = advantage + value
        if self.config.normalize_returns:
            square = _mean(returns.square(), _shares(rollout["valid"].float()))
            self._mean_square.lerp_(square + _EPSILON, 1 / self._estimates.add_(1))
            scale = self._mean_square.sqrt()
        return {"advantage": advantage / scale, "return": returns / scale, "value": value / scale}

    def advantages(self, rollout: Tensors, value: Tensor, next_value: Tensor) -> Tensor:
        """Returns GAE, from the values before and after each step. All three are [steps, envs]."""
        return advantages(rollout, value, next_value, self.config.gamma, self.config.gae_lambda)

    def update(self, data: Tensors, weights: Tensor) -> Update:
        config, shares = self.config, _shares(weights.flatten())
        advantage, target = data["advantage"].flatten(), data["return"].flatten()
        if config.normalize_advantages:
            advantage = advantage - _mean(advantage, shares)
            advantage = advantage / (_mean(advantage * advantage, shares).sqrt() + _EPSILON)
        log_prob, entropy, value = self._evaluate(data)
        log_ratio = log_prob - data["log_prob"].flatten()
        ratio = log_ratio.exp()

        policy_loss = self._checked("policy_loss", self.policy_loss(ratio, advantage), ratio)
        value_loss = self._checked("value_loss", self.value_loss(value, target), value)
        means = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}
        means = {name: _mean(each, shares) for name, each in means.items()}
        loss = means["policy_loss"] + config.value_weight * means["value_loss"]
        loss = loss - config.entropy_weight.now() * means["entropy"]
        minimize_mean(loss, self.optimizers[NETWORKS])

        with torch.no_grad():
            errors = target - data["value"].flatten()
            unexplained = _variance(errors, shares) / (_variance(target, shares) + _EPSILON)
            checks = {
                "kl": _mean(ratio - 1 - log_ratio, shares),
                "clip_share": _mean((ratio - 1).abs() > config.clip.now(), shares),
                "explained_variance": 1 - unexplained,
            }
        return Update({"loss": loss} | means | checks)

    def policy_loss(self, ratio: Tensor, advantage: Tensor) -> Tensor:
        """Returns minus the clipped objective. `ratio` is the new probability over the stored one.

        All three are [batch].
        """
        clip = self.config.clip.now()
        return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)

    def value_loss(self, value: Tensor, target: Tensor) -> Tensor:
        """Returns half the squared error. All three are [batch]."""
        error = value - target
        return 0.5 * error * error

    def _evaluate(self, data: Tensors) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the action's log-probability, the entropy and the value, for each step."""
        networks, distribution = self._networks, self.agent.distribution
        observation = self._observations(data, 0, ...)
        if self.config.lstm_width:
            ended = data["terminated"] | data["truncated"]
            features, _ = networks["pi"].unroll(observation, data["state.hidden"][0, 0], ended)
            outputs = networks["pi"].head(features).flatten(0, 1)
        else:
            outputs = networks["pi"](observation)
        if "v" in networks:
            parameters, value = outputs, networks["v"](observation)
        else:
            parameters, value = outputs.split_with_sizes((distribution.width, 1), 1)
        log_prob, entropy = distribution.evaluate(networks, parameters, observation, data)
        return log_prob, entropy, value.squeeze(1)

    def _values(self, rollout: Tensors, side: int, rows: Any) -> Tensor:
        """Returns the values before (0) or after (1) some steps, as a vector."""
        networks, observation = self._networks, self._observations(rollout, side, rows)
        if self.config.lstm_width:
            hidden = rollout["state.hidden"][side][rows].reshape(-1, *networks["pi"].state_shape)
            outputs: Tensor = networks["pi"](observation, hidden)[0]
        else:
            outputs = networks["v" if "v" in networks else "pi"](observation)
        return outputs[:, -1]

    def _observations(self, data: Tensors, side: int, rows: Any) -> Any:
        layout = self.agent.layout
        fields = layout.fields.items()
        return layout.nest({k: data[k][side][rows].reshape(-1, *f.shape) for k, f in fields})

    def inherited_state(self) -> Tensors:
        scale = {"mean_square": self._mean_square, "estimates": self._estimates}
        return super().inherited_state() | scale

    def running_averages(self) -> list[Tensor]:
        return [self._mean_square]

    def state_dict(self) -> dict[str, Any]:
        return {"mean_square": self._mean_square, "estimates": self._estimates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._mean_square.copy_(state["mean_square"])
        self._estimates.copy_(state["estimates"])


def _shares(weights: Tensor) -> Tensor:
    return weights / weights.sum().clamp(min=1)


def _mean(values: Tensor, shares: Tensor) -> Tensor:
    return (values * shares).sum()


def _variance(values: Tensor, shares: Tensor) -> Tensor:
    centred = values - _mean(values, shares)
    return _mean(centred * centred, shares)
