"""Scores Ape-X with its default settings on small Gymnasium tasks."""

import argparse
import tempfile

import gymnasium
import numpy as np
from common import print_table
from scoring import score

import hucc
from hucc.core.spaces import Array

TASKS = [
    "Acrobot-v1",
    "FrozenLake-v1",
    "Blackjack-v1",
    "CliffWalking-v1",
    "Taxi-v4",
    "MountainCar-v0",
]
# Tasks with noisy returns are scored on more than the usual 100 episodes.
EPISODES = {"FrozenLake-v1": 1000, "Blackjack-v1": 10_000}


def random_score(task: str) -> float:
    rng, episodes = np.random.default_rng(0), EPISODES.get(task, 100)
    actions = gymnasium.spaces.flatdim(gymnasium.make(task).action_space)

    def policy(observation: Array) -> Array:
        return rng.integers(actions, size=episodes)

    return score(policy, task, episodes, seed=10_000)


def trained_score(task: str, seed: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        hucc.train(hucc.compose("agent=apex", "env=gym", f"env.id={task}", f"seed={seed}"), folder)
        return score(hucc.load_policy(folder), task, EPISODES.get(task, 100), seed=10_000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=TASKS)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    rows = []
    for task in options.tasks:
        scores = [random_score(task), *(trained_score(task, s) for s in range(options.seeds))]
        rows.append([task, *(f"{value:.3g}" for value in scores)])
    print_table(["Task", "Random", *(f"Seed {seed}" for seed in range(options.seeds))], rows)


if __name__ == "__main__":
    main()
