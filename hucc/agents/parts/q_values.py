"""Converts a network's outputs to Q-values. The compiled EpsilonGreedy policy does the same.

B is the batch size and A the number of actions. A mask is bool [B, A], true for legal actions.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Discrete
from torch import Tensor, nn

from hucc.agents.apex.config import QConfig
from hucc.core.spaces import MASK_KEY, Fields, Layout, Spaces
from hucc.core.tensors import Constant


def dueling_q(scores: Tensor, mask: Tensor | None) -> Tensor:
    """Returns dueling Q-values [B, A] (Wang et al., 2016).

    `scores` is [B, 1 + A], with the state value followed by the advantages. The result is value +
    mask * advantage - mean(mask * advantage).
    """
    value, advantage = scores.split_with_sizes((1, scores.shape[1] - 1), 1)
    if mask is not None:
        advantage = advantage * mask
    return advantage + value.sub(advantage.sum(1, keepdim=True), alpha=1 / advantage.shape[1])


def best_action(q: Tensor, mask: Tensor | None) -> Tensor:
    """Returns the index of the legal action with the largest Q-value: [B, A] -> [B]."""
    return (q if mask is None else q.masked_fill(~mask, -torch.inf)).argmax(1)


def value_of(q: Tensor, action: Tensor) -> Tensor:
    """Selects the Q-value of each row's action: [B, A, ...] and [B] -> [B, ...]."""
    index = action.view(-1, *[1] * (q.dim() - 1)).expand(-1, 1, *q.shape[2:])
    return q.gather(1, index).squeeze(1)


class QHead(NamedTuple):
    actions: int
    first_action: int
    dueling: bool
    mask_field: Fields | None  # a Dict observation's `action_mask`
    atoms: int = 1  # the outputs for each action: one value, or logits, or quantiles
    returns: Constant | None = None  # what the atoms stand for, if they are logits

    @classmethod
    def of(cls, spaces: Spaces, config: QConfig) -> "QHead":
        assert isinstance(spaces.action, Discrete)
        actions, name = int(spaces.action.n), f"obs.{MASK_KEY}"
        mask = Layout(spaces.observation).fields.get(name)
        returns = np.linspace(*config.value_range, config.atoms, dtype=np.float32)
        return cls(
            actions,
            int(spaces.action.start),
            config.dueling,
            {name: mask} if mask else None,
            config.critic_outputs,
            Constant(returns) if config.critic_head == "categorical" else None,
        )

    @property
    def outputs(self) -> int:
        return (self.actions + self.dueling) * self.atoms

    def mask(self, observation: Any) -> Tensor | None:
        return observation[MASK_KEY].bool() if self.mask_field else None

    def q_values(self, network: nn.Module, observation: Any) -> Tensor:
        return self.q_of(network(observation), observation)

    def q_of(self, scores: Tensor, observation: Any) -> Tensor:
        if self.atoms == 1:
            return dueling_q(scores, self.mask(observation)) if self.dueling else scores
        atoms = self.atoms_of(scores, observation)
        if self.returns is None:
            return atoms.mean(2)
        return (atoms.softmax(2) * self.returns.on(scores.device)).sum(2)

    def atoms_of(self, scores: Tensor, observation: Any) -> Tensor:
        """Returns each action's logits or quantiles, [B, A, atoms]."""
        atoms, mask = scores.unflatten(1, (-1, self.atoms)), self.mask(observation)
        return (
            dueling_q(atoms, mask if mask is None else mask[..., None]) if self.dueling else atoms
        )
