from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import nn

from hucc import _native
from hucc.agents.apex.acting import QHead, epsilon_ladder
from hucc.agents.apex.losses import best_action
from hucc.agents.base import Agent, Decision, Learner
from hucc.agents.r2d2.config import R2d2Config
from hucc.agents.r2d2.learner import R2d2Learner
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
from hucc.core.tensors import Tensors
from hucc.models.inference import Inference
from hucc.models.tree import RecurrentSpec, SpacesTree
from hucc.replay.writers import Sequences, Writer

_CARD_CLASSES = 3
_MIN_EPSILON = 1e-6


class R2d2(Agent):
    """A team's players share one network, and each has its own state and epsilon."""

    def __init__(self, config: R2d2Config, spaces: Spaces) -> None:
        self.side_channels = (OWN_CARDS_KEY,) if config.aux_weight else ()
        super().__init__(spaces)
        self._config, self._players = config, team_size(spaces)
        self._team = (self._players,) if self._players else ()  # the shape of the player axis
        own = Spaces(without(spaces.observation, is_hidden), spaces.action)
        seat = Spaces(*map(player_space, own)) if self._players else own
        self._seat, self._head = Layout(seat.observation), QHead.of(seat, config.dueling)
        self._network = Spaces(seat.observation, unbounded(self._head.actions + config.dueling))
        self._hidden = Field((*self._team, config.lstm_layers, 2, config.lstm_width), "float32")
        self._cards = self.layout.fields.get(f"obs.{OWN_CARDS_KEY}")
        if config.aux_weight and not self._cards:
            raise ConfigError(
                f"agent.aux_weight: needs the observation key `{OWN_CARDS_KEY}`, which this env "
                "does not have. Set agent.aux_weight=0, or use env=hanabi."
            )

    def model_spaces(self) -> SpacesTree:
        config, guesses = self._config, self._cards.shape[-1] * _CARD_CLASSES if self._cards else 0
        return {"q": RecurrentSpec(self._network, config.lstm_width, config.lstm_layers, guesses)}

    def writer(self) -> Writer:
        config = self._config
        return Sequences(
            config.burn_in,
            config.length,
            config.n_step,
            config.gamma,
            config.priority_max,
            config.rescale,
            state={"hidden": self._hidden} if config.stored_state else {},
            players=self._players,
            apart=bool(self._players) and not config.vdn,
        )

    def learner(self, model: nn.ModuleDict, optimizers: Mapping[str, Any]) -> Learner:
        return R2d2Learner(self._config, self._head, self._seat, model["q"], optimizers["q"])

    def initial_state(self, envs: int) -> Arrays:
        config = self._config
        ladder = epsilon_ladder(envs, config.epsilon, config.epsilon_spread)
        epsilon = np.full_like(ladder, -1) if config.epsilon_rungs else ladder  # -1: not yet drawn
        return {
            "epsilon": epsilon.repeat(max(self._players, 1)).reshape(envs, *self._team),
            "hidden": np.zeros((envs, *self._hidden.shape), np.float32),
        }

    def greedy(self, model: nn.ModuleDict, observation: Any, state: Tensors) -> Decision:
        flat, axes = self._seat.flatten(observation), len(self._team)
        seats = self._seat.nest({name: rows.flatten(0, axes) for name, rows in flat.items()})
        scores, hidden = model["q"](seats, state["hidden"].flatten(0, axes))
        action = best_action(self._head.q_of(scores, seats), self._head.mask(seats))
        action = action.view(-1, *self._team) + self._head.first_action
        return Decision(action, {"hidden": hidden.reshape(state["hidden"].shape)})

    def actor_policy(self, inference: Inference, thread: int) -> _native.Function:
        config, head = self._config, self._head
        ladder = epsilon_ladder(config.epsilon_rungs or 0, config.epsilon, config.epsilon_spread)
        policy = _native.EpsilonGreedy(
            inference.network(thread, "q", self._network),
            head.dueling,
            head.first_action,
            head.mask_field,
            ladder=np.where(ladder < _MIN_EPSILON, 0, ladder).tolist(),
        )
        return _native.PerPlayer(policy, self._players) if self._players else policy
