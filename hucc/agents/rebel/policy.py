from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from hucc import _native
from hucc.agents.base import Decision
from hucc.agents.parts.policy import ActorContext, PolicyPart
from hucc.agents.rebel.config import RebelConfig
from hucc.agents.rebel.search import Search
from hucc.core.spaces import Arrays
from hucc.core.tensors import Tensors
from hucc.envs.compiled.zero_sum import HISTORY_KEY, hand_key
from hucc.replay.writers import MAIN


class SubgameSolving(PolicyPart):
    """Plays by solving subgames. Its actor explores inside the solver, and steps no env."""

    prefers_torch = "it searches"

    def __init__(self, config: RebelConfig, game: _native.Game, search: Search) -> None:
        self.config, self._game, self._search = config, game, search
        self._hands = {tuple(pieces): hand for hand, pieces in enumerate(game.pieces())}
        self.rows_per_env = search.most_leaves

    def actor(self, context: ActorContext, replays: Mapping[str, _native.Replay]) -> _native.Actor:
        size, iterations = len(context.envs), self.config.iterations
        return _native.SelfPlay(
            self._search.subgames(context.inference, context.thread, size, iterations),
            self.config.exploration,
            replays[MAIN],
            replays.get("policy"),
            context.inference.progress,
        )

    def initial_state(self, envs: int) -> Arrays:
        """Returns the id of the recursive policy sample that each player follows, or 0 if unset."""
        return {"sample": np.zeros((envs, 2), np.int64)}

    def greedy(self, model: nn.ModuleDict, observation: Any, state: Tensors) -> Decision:
        """Samples actions from the search's policy, because an equilibrium is a mixed strategy.

        Each player follows one sample of the recursive policy for a whole game.
        """
        histories = [[a for a in row if a >= 0] for row in observation[HISTORY_KEY].tolist()]
        samples, turns = state["sample"].cpu().clone(), []
        for own, history, pieces in zip(
            samples, histories, observation[hand_key(self._game)].tolist(), strict=True
        ):
            if (hand := self._hands.get(tuple(sorted(pieces)))) is None:
                raise ValueError(f"{pieces} is not a valid hand in this game")
            seat = len(history) % 2
            if len(history) < 2 or not own[seat]:
                own[seat] = torch.randint(1, 2**62, ())
            turns.append(_native.Turn(history, hand, int(own[seat])))
        chances = self._search.eval_subgames(model, len(turns)).chances(turns)
        action = torch.multinomial(torch.from_numpy(chances), 1).squeeze(1)
        device = state["sample"].device
        return Decision(action.to(device), {"sample": samples.to(device)})
