"""What R2D2 learns beside agents that lack its memory or SAD's signal, scored on new episodes."""

import argparse
import statistics
import sys
import tempfile

from common import print_table

import hucc
from hucc.config import Config

APEX = {
    "agent": {"kind": "apex"},
    "model": {"hidden": [64, 64]},
    "replay": {"batch_size": 256, "capacity": 100_000},
}
# Presets, with their seeds and what each is compared with.
TASKS = {
    "memory_r2d2": (3, "Ape-X", APEX),
    "cartpole_r2d2": (3, "Ape-X", APEX),
    "tiny_hanabi": (10, "without SAD", {"env": {"sad": False}, "max_steps": 100_000}),
}


def outcome(config: Config) -> tuple[float, float]:
    """The mean return of 1,000 episodes, and the steps that training took."""
    with tempfile.TemporaryDirectory() as folder:
        steps = hucc.train(config, folder)["step"]
        policy = hucc.load_policy(folder).clone("actors.envs_per_thread=1000")
    return hucc.collect(policy, 1000)["episode.return"].mean(), steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", choices=TASKS)
    preset = parser.parse_args().preset
    seeds, rival, changes = TASKS[preset]
    rows = []
    for seed in range(seeds):
        config = hucc.compose(f"experiment={preset}", f"seed={seed}")
        rows.append([*outcome(config), *outcome(config.with_changes(changes))])
        print(f"seed {seed}: {rows[-1]}", file=sys.stderr)
    cells = [
        [seed, *(f"{x:.3g}" if i % 2 == 0 else f"{x:,}" for i, x in enumerate(row))]
        for seed, row in enumerate(rows)
    ]
    print_table(["Seed", preset, "steps", rival, "steps"], cells)
    print("Means:", *(f"{statistics.mean(row[i] for row in rows):.3g}" for i in (0, 2)))


if __name__ == "__main__":
    main()
