"""Compares R2D2 with Ape-X, which has no memory, scored on new episodes."""

import argparse
import statistics
import tempfile

from common import print_table

import hucc
from hucc.config import Config

APEX = {
    "agent": {"kind": "apex"},
    "model": {"hidden": [64, 64]},
    "replay": {"batch_size": 256, "capacity": 100_000},
}
SEEDS = 3
GOALS = {"memory_r2d2": 1, "cartpole_r2d2": 475}  # training stops at this score


def outcome(config: Config) -> tuple[float, float]:
    """Trains, and returns the mean return of 1,000 episodes and the training steps."""
    with tempfile.TemporaryDirectory() as folder:
        steps = hucc.train(config, folder)["step"]
        policy = hucc.load_policy(folder).clone("actors.envs_per_thread=1000")
    return hucc.collect(policy, 1000)["episode.return"].mean(), steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", choices=GOALS)
    preset = parser.parse_args().preset
    rows = []
    for seed in range(SEEDS):
        config = hucc.compose(
            f"experiment={preset}", f"seed={seed}", f"stop_at_return={GOALS[preset]}"
        )
        rows.append([*outcome(config), *outcome(config.with_changes(APEX))])
    cells = [
        [seed, *(f"{x:.3g}" if i % 2 == 0 else f"{x:,}" for i, x in enumerate(row))]
        for seed, row in enumerate(rows)
    ]
    print_table(["Seed", preset, "steps", "Ape-X", "steps"], cells)
    print("Means:", *(f"{statistics.mean(row[i] for row in rows):.3g}" for i in (0, 2)))


if __name__ == "__main__":
    main()
