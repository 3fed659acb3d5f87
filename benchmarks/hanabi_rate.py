"""Measures Hanabi on one thread: the env against OpenSpiel's, and acting with an LSTM.

Both envs are driven from Python with random legal moves, and return both players' observations and
the legal moves at every step.
"""

import random
import statistics

import numpy as np
import pyspiel
from common import headline, print_table, rate

import hucc
from hucc.tools.bench import measure_act_rate

GAMES, ROUNDS = 512, 3
MODES = "inference=torch", "inference=compiled", "actors.precision=bfloat16"


def peer_rate() -> float:
    game = pyspiel.load_game("hanabi")
    state = game.new_initial_state()

    def step() -> None:
        nonlocal state
        if state.is_terminal():
            state = game.new_initial_state()
        while state.is_chance_node():
            cards, chances = zip(*state.chance_outcomes(), strict=True)
            state.apply_action(random.choices(cards, chances)[0])
        state.observation_tensor(0)
        state.observation_tensor(1)
        state.apply_action(random.choice(state.legal_actions()))

    return rate(step, 2)


def our_rate() -> float:
    envs, rng = hucc.compose("env=hanabi").env.build(GAMES), np.random.default_rng(0)
    legal = envs.buffers.observation["obs.action_mask"]
    envs.reset(seed=0)

    def step() -> None:
        draws = rng.bit_generator.random_raw(legal.size // 4).view(np.uint16).reshape(legal.shape)
        envs.buffers.action[...] = ((draws | 1) * legal.view(np.uint8)).argmax(2)
        envs.native.step()

    return GAMES * rate(step, 2)


def act_rate(preset: str, mode: str) -> float:
    settings = "device=cpu actors.threads=1 learner.threads=1 replay.warmup=1 replay.capacity=4096"
    config = hucc.compose(f"experiment={preset}", mode, *settings.split())
    return measure_act_rate(config, window_s=0.2)["act_rate"]


def main() -> None:
    rounds = [(peer_rate(), our_rate()) for _ in range(ROUNDS)]
    peer, ours = map(statistics.median, zip(*rounds, strict=True))
    headline(
        "Stepping Hanabi", f"{ours / 1e6:.1f}M steps/s", f"OpenSpiel: {peer:,.0f}", ours / peer
    )
    rows = []
    for preset in ("hanabi_small", "hanabi_sad"):
        rates = [[act_rate(preset, mode) for mode in MODES] for _ in range(ROUNDS)]
        medians = map(statistics.median, zip(*rates, strict=True))
        rows.append([f"`{preset}`", *(f"{each:,.0f}" for each in medians)])
    print_table(["Network", "torch", "Compiled", "Compiled, in bfloat16"], rows, "hanabi")


if __name__ == "__main__":
    main()
