from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from hucc.agents.learner import MIN_PRIORITY
from hucc.agents.parts.q_values import best_action, value_of
from hucc.agents.q_learner import QLearner
from hucc.agents.r2d2.agent import R2d2
from hucc.agents.r2d2.config import R2d2Config
from hucc.agents.r2d2.losses import (
    n_step_targets,
    own_cards_loss,
    sequence_priority,
)
from hucc.agents.rescaling import inverse_rescale, rescale
from hucc.capture.recording import active_recorder
from hucc.core.spaces import OWN_CARDS_KEY
from hucc.core.tensors import Tensors
from hucc.models.recurrent import Recurrent

_MAX_CAPTURED_LENGTH = 32


class R2d2Learner(QLearner[R2d2, R2d2Config]):
    """Q-learning on sequences. The Q-values of an item's players are summed (VDN).

    `td_loss` takes and returns [time, batch].
    """

    online: Recurrent
    target: Recurrent
    _has_sequences = True

    def __init__(self, agent: R2d2, model: nn.ModuleDict, optimizers: Mapping[str, Any]) -> None:
        super().__init__(agent, model, optimizers)
        if self.config.length > _MAX_CAPTURED_LENGTH:
            self.prefers_torch = "it skips the padding of long sequences, which a record cannot"

    def fit_q(self, data: Tensors, weights: Tensor) -> Tensor:
        with self._showing(batch=data):
            loss, priorities = self._loss_and_priorities(data, weights)
        self.minimize(loss, "q")
        self.log_metric("loss", loss)
        return priorities + MIN_PRIORITY

    def _loss_and_priorities(self, data: Tensors, weights: Tensor) -> tuple[Tensor, Tensor]:
        config, head, steps = self.config, self.agent.head, data["steps"]
        # Skip the steps that are padding in every item, unless counting them would make the host
        # wait for a GPU, or give a record a length that fits only this batch.
        trims = steps.is_cpu and not active_recorder()
        span = slice(config.burn_in, config.burn_in + int(steps.max()) + 1 if trims else None)
        observations = self._observations(data, span)
        features = self._unroll(self.online, data, observations)
        time, batch = len(features), len(steps)
        q = head.q_of(self.online.head(features).flatten(0, 1), observations)
        action = (data["action"].movedim(0, 1)[span].flatten() - head.first_action).clamp(
            0, q.shape[1] - 1
        )
        q_taken = value_of(q, action).view(time, batch, -1).sum(2)
        with torch.no_grad():
            target_network = self.target
            scores = target_network.head(self._unroll(target_network, data, observations))
            target_q = head.q_of(scores.flatten(0, 1), observations)
            best = best_action(q if config.double else target_q, head.mask(observations))
            value = value_of(target_q, best).view(time, batch, -1).sum(2)
            target = self.td_target(data, data["reward"].T[span], value)
            target = self._checked("td_target", target, value)

        real = torch.arange(time, device=steps.device)[:, None] < steps.clamp(max=config.length)
        losses = self._checked("td_loss", self.td_loss(q_taken, target), q_taken)
        self.log_metric("q", q_taken[0])
        if config.aux_weight:
            assert self.online.auxiliary is not None
            labels = data[f"obs.{OWN_CARDS_KEY}"][span].long()
            labels = labels.view(time, batch, -1, labels.shape[-1])
            aux_loss_per_step = own_cards_loss(
                self.online.auxiliary(features).view(*labels.shape, -1), labels
            )
            losses = losses + config.aux_weight * aux_loss_per_step
            self.log_metric("aux_loss", (aux_loss_per_step * real).sum() / real.sum())
        priorities = sequence_priority(target - q_taken.detach(), real, config.priority_max)
        return (losses * real).sum(0) * weights, priorities

    def _observations(self, data: Tensors, span: slice) -> Any:
        """Returns the observations in `span`, flattened to [time * batch * players, ...]."""
        seat = self.agent.seat
        return seat.nest({k: data[k][span].reshape(-1, *f.shape) for k, f in seat.fields.items()})

    def _unroll(self, network: Recurrent, data: Tensors, observations: Any) -> Tensor:
        """Runs the burn-in, then returns the LSTM's outputs as [time, batch * players, width]."""
        rows = data["action"][:, 0].numel()
        hidden = data.get("hidden", data["reward"].new_zeros(()).expand(rows, *network.state_shape))
        hidden = hidden.reshape(rows, *network.state_shape)
        if burn_in := self.config.burn_in:
            with torch.no_grad():
                warm = network.unroll(self._observations(data, slice(burn_in)), hidden)[1]
            burns_in = data["burns_in"].repeat_interleave(rows // len(data["burns_in"]))
            hidden = torch.where(burns_in[:, None, None, None], warm, hidden)
        return network.unroll(observations, hidden)[0]

    def td_target(self, data: Tensors, reward: Tensor, value: Tensor) -> Tensor:
        """Returns the n-step targets, from each step's reward and the target network's value.

        Those three are [time, batch], and start after the burn-in. It is called without gradients.
        """
        config = self.config
        value = inverse_rescale(value) if config.rescale else value
        target = n_step_targets(
            reward, value, data["steps"], data["terminated"], config.n_step, config.gamma
        )
        return rescale(target) if config.rescale else target
