from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from hucc.agents.apex.learner import QLearner
from hucc.agents.learner import MIN_PRIORITY, Update
from hucc.agents.parts.q_values import QHead, best_action, value_of
from hucc.agents.r2d2.losses import (
    n_step_targets,
    own_cards_loss,
    sequence_priority,
)
from hucc.agents.rescaling import inverse_rescale, rescale
from hucc.capture.recording import active_recorder
from hucc.core.spaces import OWN_CARDS_KEY, Layout
from hucc.core.tensors import Tensors
from hucc.models.recurrent import Recurrent

_MAX_CAPTURED_LENGTH = 32


class R2d2Learner(QLearner):
    """Q-learning on sequences. The Q-values of an item's players are summed (VDN).

    `td_loss` takes and returns [time, batch].
    """

    def __init__(self, agent: Any, model: nn.ModuleDict, optimizers: Mapping[str, Any]) -> None:
        super().__init__(agent, model, optimizers)
        self._head: QHead = agent.head
        self._seat: Layout = agent.seat
        if self.config.length > _MAX_CAPTURED_LENGTH:
            self.prefers_torch = "it skips the padding of long sequences, which a record cannot"

    def update(self, data: Tensors, weights: Tensor) -> Update:
        config, steps = self.config, data["steps"]
        # Skip the steps that are padding in every item, unless counting them would make the host
        # wait for a GPU, or give a record a length that fits only this batch.
        trims = steps.is_cpu and not active_recorder()
        span = slice(config.burn_in, config.burn_in + int(steps.max()) + 1 if trims else None)
        observations = self._observations(data, span)
        features = self._unroll(self.online, data, observations)
        time, batch = len(features), len(steps)
        q = self._head.q_of(self.online.head(features).flatten(0, 1), observations)
        action = (data["action"].movedim(0, 1)[span].flatten() - self._head.first_action).clamp(
            0, q.shape[1] - 1
        )
        q_taken = value_of(q, action).view(time, batch, -1).sum(2)
        with torch.no_grad():
            target_network = self.target
            scores = target_network.head(self._unroll(target_network, data, observations))
            target_q = self._head.q_of(scores.flatten(0, 1), observations)
            best = best_action(q if config.double else target_q, self._head.mask(observations))
            value = value_of(target_q, best).view(time, batch, -1).sum(2)
            target = self.td_target(data, data["reward"].T[span], value)
            target = self._checked("td_target", target, value)

        real = torch.arange(time, device=steps.device)[:, None] < steps.clamp(max=config.length)
        losses = self._checked("td_loss", self.td_loss(q_taken, target), q_taken)
        metrics = {"q": q_taken[0]}
        if config.aux_weight:
            labels = data[f"obs.{OWN_CARDS_KEY}"][span].long()
            labels = labels.view(time, batch, -1, labels.shape[-1])
            aux_loss_per_step = own_cards_loss(
                self.online.auxiliary(features).view(*labels.shape, -1), labels
            )
            losses = losses + config.aux_weight * aux_loss_per_step
            metrics["aux_loss"] = (aux_loss_per_step * real).sum() / real.sum()
        loss = ((losses * real).sum(0) * weights).mean()
        self._take_step(loss)
        priorities = sequence_priority(target - q_taken.detach(), real, config.priority_max)
        return Update({"loss": loss} | metrics, priorities + MIN_PRIORITY)

    def _observations(self, data: Tensors, span: slice) -> Any:
        """Returns the observations in `span`, flattened to [time * batch * players, ...]."""
        fields = self._seat.fields.items()
        return self._seat.nest({name: data[name][span].reshape(-1, *f.shape) for name, f in fields})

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
