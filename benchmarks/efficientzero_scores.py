"""Compares EfficientZero with Ape-X after the same number of steps, scored on new episodes."""

import argparse
import tempfile
import time

from common import print_table
from scoring import score

import hucc
from hucc.config import Config

# Ape-X runs with its default of 16 samples per insert, and with 32.
PEERS = {"Ape-X": [], "Ape-X, 32 samples a step": ["replay.samples_per_insert=32"]}
PERFECT = {"catch": 1, "cartpole": 500}  # training stops at this score


def outcome(config: Config) -> tuple[str, int, float]:
    """Trains, and returns the mean return, the steps and the minutes (evaluations included)."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        steps = int(hucc.train(config, folder)["step"])
        minutes, policy = (time.perf_counter() - start) / 60, hucc.load_policy(folder)
    if config.env.kind == "cartpole":
        return f"{score(policy, 'CartPole-v1', 100, seed=10**6):.1f}", steps, minutes
    episodes = hucc.collect(policy.clone("actors.envs_per_thread=1000"), 1000)
    return f"{episodes['episode.return'].mean():.3f}", steps, minutes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=PERFECT)
    parser.add_argument("seeds", type=int, nargs="*", default=[0, 1, 2])
    options = parser.parse_args()
    rows = []
    for seed in options.seeds:
        preset = f"experiment={options.task}_efficientzero"
        goal = f"stop_at_return={PERFECT[options.task]}"
        ours, steps, minutes = outcome(hucc.compose(preset, goal, f"seed={seed}"))
        shared = f"env={options.task}", f"seed={seed}", f"max_steps={steps}", "replay.warmup=500"
        peers = [outcome(hucc.compose(*shared, *own))[0] for own in PEERS.values()]
        rows.append([seed, ours, f"{steps:,}", f"{minutes:.1f}", *peers])
    print_table(["Seed", "EfficientZero", "Steps", "Minutes", *PEERS], rows)


if __name__ == "__main__":
    main()
