"""Plays the compiled Hanabi and OpenSpiel's side by side, on the same deals.

`python tests/support/openspiel_hanabi.py GAMES` plays that many of each variant.
"""

import sys
from collections import Counter

import numpy as np
import pyspiel

from hucc.config import parse_config

VARIANTS = {
    **{f"{count} players": {"players": count} for count in (2, 3, 4, 5)},
    "small": {"colors": 2, "hand_size": 2, "hints": 3, "lives": 1},
    "odd": {"players": 3, "colors": 3, "ranks": 4, "hand_size": 3, "hints": 5, "lives": 2},
}
DECK_BYTES = 50  # with which a saved game begins


def build(size, **settings):
    return parse_config({"env": {"kind": "hanabi", **settings}}).env.build(size)


def choose(observation, rng, care):
    """A random legal move for each player of each game. With the chance `care` it peeks at its
    cards and makes no mistake, or few games would reach the end of the deck."""
    legal, cards = observation["action_mask"], observation["_own_cards"]
    weights, hand = rng.random(legal.shape), cards.shape[-1]
    careful = (rng.random(len(legal)) < care)[:, None, None]
    weights[..., hand : 2 * hand] += careful * np.where(cards == 1, 0.5, -2)
    weights[..., :hand] += careful * np.where(cards == 2, 0.5, -0.5)
    return np.where(legal, weights, -9).argmax(-1)


def compare(variant, games, seed=0):
    """Raises at the first difference. Returns how the games ended."""
    config = parse_config({"env": {"kind": "hanabi", **VARIANTS[variant]}}).env
    game = pyspiel.load_game(
        "hanabi",
        {
            "players": config.players,
            "colors": config.colors,
            "ranks": config.ranks,
            "hand_size": config.hand,
            "max_information_tokens": config.hints,
            "max_life_tokens": config.lives,
        },
    )
    size, rng, endings = min(games, 50), np.random.default_rng(seed), Counter()
    envs, care = config.build(size), rng.choice([0, 0.9, 1], size)
    seen = envs.reset(seed)

    def begin(row):
        return game.new_initial_state(), iter(envs.state["env.game"][row, :DECK_BYTES].tolist())

    def check(state, observation, row):
        for player in range(config.players):
            assert observation["observation"][row, player].tolist() == state.observation_tensor(
                player
            )
            legal = state.legal_actions(player) or [game.num_distinct_actions()]
            assert np.flatnonzero(observation["action_mask"][row, player]).tolist() == legal

    tables = [begin(row) for row in range(size)]
    while endings.total() < games:
        for row, (state, deck) in enumerate(tables):
            while state.is_chance_node():
                state.apply_action(next(deck))
            check(state, seen, row)
        actions = choose(seen, rng, care)
        seen, reward, terminated, truncated, final = envs.step(actions)
        assert not truncated.any()
        for row, (state, _) in enumerate(tables):
            before = state.returns()[0]
            state.apply_action(actions[row, state.current_player()])
            assert (reward[row], terminated[row]) == (
                state.returns()[0] - before,
                state.is_terminal(),
            )
            if terminated[row]:
                check(state, final, row)
                score = state.returns()[0]
                endings[
                    "lost"
                    if score == 0
                    else "perfect"
                    if score == config.colors * config.ranks
                    else "deck"
                ] += 1
                tables[row] = begin(row)
    return endings


if __name__ == "__main__":
    for name in VARIANTS:
        print(name, dict(compare(name, int(float(sys.argv[1])))), flush=True)
