from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hucc import _native
from hucc.agents.parts.epsilon_greedy import EpsilonGreedy, EpsilonLadder
from hucc.agents.r2d2.config import R2d2Config
from hucc.core.spaces import (
    Arrays,
    Field,
    Layout,
    Spaces,
    is_hidden,
    player_space,
    team_size,
    without,
)
from hucc.core.tensors import Constant, Tensors
from hucc.models.inference import Inference

_MIN_EPSILON = 1e-6


class RecurrentEpsilonGreedy(EpsilonGreedy):
    """A team's players share one network, and each has its own state and epsilon.

    With `epsilon_rungs`, each player draws its epsilon from that many at the start of an episode.

    Attributes:
        players: The size of the team, or 0 if the env is not one.
        seat: The layout of one player's observation.
        hidden: One env's recurrent state.
    """

    def __init__(self, config: R2d2Config, spaces: Spaces) -> None:
        self.players = team_size(spaces)
        self.team = (self.players,) if self.players else ()
        own = Spaces(without(spaces.observation, is_hidden), spaces.action)
        seat = Spaces(*map(player_space, own)) if self.players else own
        ladder = EpsilonLadder(config.epsilon, config.epsilon_spread)
        super().__init__(seat, config, ladder)
        self.seat = Layout(seat.observation)
        self.hidden = Field((*self.team, config.lstm_layers, 2, config.lstm_width), "float32")
        rungs = ladder.rungs(config.epsilon_rungs or 0)
        self._rungs = np.where(rungs < _MIN_EPSILON, 0, rungs)
        self._rung_tensor = Constant(self._rungs)

    def initial_state(self, envs: int) -> Arrays:
        epsilon = super().initial_state(envs)["epsilon"]
        if len(self._rungs):
            epsilon = np.full_like(epsilon, -1)  # not yet drawn
        return {
            "epsilon": epsilon.repeat(max(self.players, 1)).reshape(envs, *self.team),
            "hidden": np.zeros((envs, *self.hidden.shape), np.float32),
        }

    def compiled(self, inference: Inference, thread: int) -> _native.Function:
        network, head = inference.network(thread, "q", self.network), self.head
        policy = _native.EpsilonGreedy(
            network, head.dueling, head.first_action, head.mask_field, self._rungs.tolist()
        )
        return _native.PerPlayer(policy, self.players) if self.players else policy

    def q_values(
        self, model: nn.ModuleDict, observation: Any, state: Tensors
    ) -> tuple[Tensor, Tensor | None, Tensors]:
        flat, axes = self.seat.flatten(observation), len(self.team)
        seats = self.seat.nest({name: rows.flatten(0, axes) for name, rows in flat.items()})
        scores, hidden = model["q"](seats, state["hidden"].flatten(0, axes))
        following = {"hidden": hidden.reshape(state["hidden"].shape)}
        return self.head.q_of(scores, seats), self.head.mask(seats), following

    def epsilons(self, state: Tensors) -> tuple[Tensor, Tensors]:
        epsilon = state["epsilon"]
        if len(self._rungs):
            rungs = torch.randint(len(self._rungs), epsilon.shape, device=epsilon.device)
            epsilon = torch.where(epsilon < 0, self._rung_tensor.on(epsilon.device)[rungs], epsilon)
        return epsilon, {"epsilon": epsilon}
