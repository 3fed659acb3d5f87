from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hucc import _native
from hucc.agents.apex.acting import QHead, epsilon_ladder
from hucc.agents.apex.agent import QAgent
from hucc.agents.r2d2.config import R2d2Config
from hucc.core.errors import ConfigError
from hucc.core.spaces import (
    OWN_CARDS_KEY,
    Arrays,
    Field,
    Layout,
    Spaces,
    is_hidden,
    player_space,
    team_size,
    unbounded,
    without,
)
from hucc.core.tensors import Constant, Tensors
from hucc.models.inference import Inference
from hucc.models.tree import RecurrentSpec, SpacesTree
from hucc.replay.writers import Sequences, Writer

_CARD_CLASSES = 3
_MIN_EPSILON = 1e-6


class R2d2(QAgent):
    """A team's players share one network, and each has its own state and epsilon.

    Attributes:
        seat: The layout of one player's observation.
    """

    config: R2d2Config

    def __init__(self, config: R2d2Config, spaces: Spaces) -> None:
        self.side_channels = (OWN_CARDS_KEY,) if config.aux_weight else ()
        super().__init__(config, spaces)
        self._players = team_size(spaces)
        self._team = (self._players,) if self._players else ()  # the shape of the player axis
        own = Spaces(without(spaces.observation, is_hidden), spaces.action)
        seat = Spaces(*map(player_space, own)) if self._players else own
        self.seat, self.head = Layout(seat.observation), QHead.of(seat, config.dueling)
        self._network = Spaces(seat.observation, unbounded(self.head.actions + config.dueling))
        self._hidden = Field((*self._team, config.lstm_layers, 2, config.lstm_width), "float32")
        ladder = epsilon_ladder(config.epsilon_rungs or 0, config.epsilon, config.epsilon_spread)
        self._ladder = np.where(ladder < _MIN_EPSILON, 0, ladder)
        self._rungs = Constant(self._ladder)
        self._cards = self.layout.fields.get(f"obs.{OWN_CARDS_KEY}")
        if config.aux_weight and not self._cards:
            raise ConfigError(
                f"agent.aux_weight: needs the observation key `{OWN_CARDS_KEY}`, which this env "
                "does not have. Set agent.aux_weight=0, or use env=hanabi."
            )

    def model_spaces(self) -> SpacesTree:
        config, guesses = self.config, self._cards.shape[-1] * _CARD_CLASSES if self._cards else 0
        return {"q": RecurrentSpec(self._network, config.lstm_width, config.lstm_layers, guesses)}

    def writer(self) -> Writer:
        config = self.config
        return Sequences(
            config.length,
            config.gamma,
            config.burn_in,
            config.n_step,
            config.priority_max,
            config.rescale,
            state={"hidden": self._hidden} if config.stored_state else {},
            players=self._players,
            apart=bool(self._players) and not config.vdn,
        )

    def initial_state(self, envs: int) -> Arrays:
        config = self.config
        ladder = epsilon_ladder(envs, config.epsilon, config.epsilon_spread)
        epsilon = np.full_like(ladder, -1) if config.epsilon_rungs else ladder  # -1: not yet drawn
        return {
            "epsilon": epsilon.repeat(max(self._players, 1)).reshape(envs, *self._team),
            "hidden": np.zeros((envs, *self._hidden.shape), np.float32),
        }

    def _q_values(
        self, model: nn.ModuleDict, observation: Any, state: Tensors
    ) -> tuple[Tensor, Tensor | None, Tensors]:
        flat, axes = self.seat.flatten(observation), len(self._team)
        seats = self.seat.nest({name: rows.flatten(0, axes) for name, rows in flat.items()})
        scores, hidden = model["q"](seats, state["hidden"].flatten(0, axes))
        following = {"hidden": hidden.reshape(state["hidden"].shape)}
        return self.head.q_of(scores, seats), self.head.mask(seats), following

    def _epsilon(self, state: Tensors) -> tuple[Any, Tensors]:
        epsilon = state["epsilon"]
        if len(self._ladder):
            rungs = torch.randint(len(self._ladder), epsilon.shape, device=epsilon.device)
            epsilon = torch.where(epsilon < 0, self._rungs.on(epsilon.device)[rungs], epsilon)
        return epsilon, {"epsilon": epsilon}

    def _fast_policy(self, inference: Inference, thread: int) -> _native.Function:
        head = self.head
        policy = _native.EpsilonGreedy(
            inference.network(thread, "q", self._network),
            head.dueling,
            head.first_action,
            head.mask_field,
            ladder=self._ladder.tolist(),
        )
        return _native.PerPlayer(policy, self._players) if self._players else policy
