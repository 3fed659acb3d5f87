from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from hucc.agents.advantages import advantages
from hucc.agents.built_in_learner import BuiltInLearner
from hucc.agents.learner import Update
from hucc.agents.ppo.agent import Ppo
from hucc.agents.ppo.config import PpoConfig
from hucc.agents.ppo.policy import NETWORKS
from hucc.capture.guards import has_at_most
from hucc.core.tensors import Tensors
from hucc.models.optimizers import minimize_mean

_EPSILON = 1e-8


class PpoLearner(BuiltInLearner[Ppo, PpoConfig]):
    """The clipped surrogate objective, with a value loss and an entropy bonus.

    With `normalize_returns`, the network's values are in units of the root mean square of all
    returns so far. So are the targets "value" and "return".
    """

    reads_next_observations = False  # in `update`

    def __init__(self, agent: Ppo, model: nn.ModuleDict, optimizers: Mapping[str, Any]) -> None:
        super().__init__(agent, model, optimizers)
        self._networks: Any = self.model[NETWORKS]  # plain or recurrent ones, by name
        device = next(model.parameters()).device
        self._mean_square = torch.ones((), device=device)
        self._estimates = torch.zeros((), device=device)  # how many rollouts it averages

    def rollout_targets(self, rollout: Tensors) -> Tensors:
        truncated = rollout["truncated"]
        steps, envs = truncated.shape
        # A record has fixed shapes, so it has room for the usual number of time limits, or for all.
        room = envs + steps * envs // 16
        are_few = room + envs < steps * envs and has_at_most(truncated, room)
        bootstraps = truncated.clone()
        bootstraps[-1] = True  # other steps lead to the next row's observation, or to none
        if are_few:
            rows = _covering(bootstraps.flatten(), room + envs)
            last = self._values(rollout, 1, rows)
            last = last.new_zeros(steps * envs).scatter_(0, rows, last)
        else:
            last = self._values(rollout, 1)
        value = self._values(rollout, 0).view(steps, envs)
        next_value = torch.where(bootstraps, last.view(steps, envs), value.roll(-1, 0))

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
        with self._showing(batch=data):
            self._fit(data, _shares(weights.flatten()))
        return self._logged_update()

    def _fit(self, data: Tensors, shares: Tensor) -> None:
        config = self.config
        advantage, target = data["advantage"].flatten(), data["return"].flatten()
        if config.normalize_advantages:
            advantage = advantage - _mean(advantage, shares)
            advantage = advantage / (_mean(advantage * advantage, shares).sqrt() + _EPSILON)
        log_prob, entropy, value = self.evaluate_actions(data)
        log_ratio = log_prob - data["log_prob"].flatten()
        ratio = log_ratio.exp()

        policy_loss = self._checked("policy_loss", self.policy_loss(ratio, advantage), ratio)
        value_loss = self._checked("value_loss", self.value_loss(value, target), value)
        means = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}
        means = {name: _mean(each, shares) for name, each in means.items()}
        loss = means["policy_loss"] + config.value_weight * means["value_loss"]
        loss = loss - config.entropy_weight.now() * means["entropy"]
        if (extra := self.extra_loss(data)) is not None:
            means["extra_loss"] = _mean(self._checked("extra_loss", extra, ratio), shares)
            loss = loss + means["extra_loss"]
        minimize_mean(loss, self.optimizers[NETWORKS])

        with torch.no_grad():
            errors = target - data["value"].flatten()
            unexplained = _variance(errors, shares) / (_variance(target, shares) + _EPSILON)
            checks = {
                "kl": _mean(ratio - 1 - log_ratio, shares),
                "clip_share": _mean((ratio - 1).abs() > config.clip.now(), shares),
                "explained_variance": 1 - unexplained,
            }
        for name, metric in ({"loss": loss} | means | checks).items():
            self.log_metric(name, metric)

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

    def extra_loss(self, data: Tensors) -> Tensor | None:
        """Returns one more term of the policy's and the value's loss, [batch], or None."""
        return None

    def flat_observation(self, data: Tensors, step: int) -> Any:
        """Returns the observations before (0) or after (1) the steps of a rollout or a minibatch.

        They have one batch axis, as a network takes them, even if the steps are [steps, envs].
        """
        return self._observations(data, step)

    def evaluate_actions(self, data: Tensors) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the taken action's log-probability, the entropy and the value, each [batch]."""
        networks, distribution = self._networks, self.agent.distribution
        observation = self._observations(data, 0)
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

    def _values(self, rollout: Tensors, side: int, rows: Tensor | None = None) -> Tensor:
        """Returns the values before (0) or after (1) all steps or some, as a vector."""
        networks, observation = self._networks, self._observations(rollout, side, rows)
        if self.config.lstm_width:
            hidden = _steps(rollout["state.hidden"][side], networks["pi"].state_shape, rows)
            outputs: Tensor = networks["pi"](observation, hidden)[0]
        else:
            outputs = networks["v" if "v" in networks else "pi"](observation)
        return outputs[:, -1]

    def _observations(self, data: Tensors, side: int, rows: Tensor | None = None) -> Any:
        layout = self.agent.layout
        fields = layout.fields.items()
        return layout.nest({k: _steps(data[k][side], f.shape, rows) for k, f in fields})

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


def _steps(field: Tensor, shape: Sequence[int], rows: Tensor | None) -> Tensor:
    """Returns a field with one axis for its steps, of which `rows` may choose some."""
    steps = field.reshape(-1, *shape)
    return steps if rows is None else steps.index_select(0, rows)


def _covering(mask: Tensor, size: int) -> Tensor:
    """Returns `size` indices, among which are those of all of the vector's true elements."""
    indices = torch.arange(len(mask), device=mask.device)
    places = mask.cumsum(0) * mask  # from 1, and 0 for the false elements
    return indices[: size + 1].clone().scatter_(0, places, indices)[1:]


def _shares(weights: Tensor) -> Tensor:
    return weights / weights.sum().clamp(min=1)


def _mean(values: Tensor, shares: Tensor) -> Tensor:
    return (values * shares).sum()


def _variance(values: Tensor, shares: Tensor) -> Tensor:
    centred = values - _mean(values, shares)
    return _mean(centred * centred, shares)
