"""Compares acting on Atari, including the replay, with the emulator alone.

Both sides run 16 games of Pong, using every core. hucc's policy is trivial, but takes the same path
as a real one: batched through torch, with epsilon-greedy actions, priorities and three-step items.
"""

import statistics
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from ale_py.vector_env import AtariVectorEnv
from common import headline, print_table, rate
from gymnasium.spaces import flatdim
from torch import Tensor, nn

import hucc
from hucc.tools.bench import measure_act_rate
from hucc_launch.common.machine import usable_cpus

GAMES, ROUNDS, WINDOW_S = 16, 3, 1.0


class TrivialConfig(hucc.ModelConfig):
    def build(self, spaces: hucc.Spaces) -> nn.Module:
        return OnePixel(1, flatdim(spaces.action))


class OnePixel(nn.Linear):
    def forward(self, input: Any) -> Tensor:
        return super().forward(input[:, -1, 42, 42:43] / 255)


def bare_rate(pools: int) -> float:
    """Returns the emulator's steps per second with `pools` vector envs, one thread for each."""
    size, threads = GAMES // pools, max(1, usable_cpus() // pools)
    envs = [AtariVectorEnv("pong", size, num_threads=threads) for _ in range(pools)]
    for games in envs:
        games.reset(seed=0)

    def play(games: Any) -> float:
        rng = np.random.default_rng(0)
        return size * rate(lambda: games.step(rng.integers(6, size=size)), 3 * WINDOW_S)

    with ThreadPoolExecutor(pools) as executor:
        return sum(executor.map(play, envs))


def our_rate(actors: int) -> float:
    config = hucc.compose("experiment=pong_apex", "device=cpu", "replay.warmup=1", "eval.envs=1")
    changes = {
        "model": {"kind": "atari_rate:TrivialConfig"},
        "env": {"threads": max(1, usable_cpus() // actors)},
        "actors": {"threads": actors, "envs_per_thread": GAMES // actors},
    }
    return measure_act_rate(config.with_changes(changes), WINDOW_S)["act_rate"]


def main() -> None:
    rounds = [(bare_rate(1), bare_rate(2), our_rate(1), our_rate(2)) for _ in range(ROUNDS)]
    names = [
        "ale-py alone, one vector env",
        "ale-py alone, two",
        "hucc, one actor thread",
        "hucc, two actor threads",
    ]
    rates = list(map(statistics.median, zip(*rounds, strict=True)))
    print_table(
        ["Pipeline", "Steps a second", "Share of the emulator's best"],
        [
            (name, f"{found:,.0f}", f"{found / max(rates[:2]):.0%}")
            for name, found in zip(names, rates, strict=True)
        ],
        "atari",
    )
    bare, ours = max(rates[:2]), rates[3]
    cells = f"{ours:,.0f} steps/s", f"ale-py with no agent: {bare:,.0f}"
    headline("Acting in Pong", *cells, ours / bare, f"{ours / bare:.0%} of the emulator")


if __name__ == "__main__":
    main()
