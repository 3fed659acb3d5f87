"""Trains SAC on FetchReach with and without hindsight, and prints how soon it succeeds."""

import argparse
import tempfile
from pathlib import Path

from common import print_table

import hucc
from hucc_launch.folders.metrics import read_metrics

SETTINGS = "experiment=fetchreach_sac learner.threads=1 eval.interval=null eval.episodes=50"


def measure(seed: int, hindsight: int) -> list[str]:
    """Returns the step at which 90% of training episodes succeed, and the final scores."""
    config = hucc.compose(*SETTINGS.split(), f"seed={seed}", f"agent.hindsight={hindsight}")
    with tempfile.TemporaryDirectory() as folder:
        result, rows = hucc.train(config, folder), read_metrics(Path(folder))
    steps = (row["step"] for row in rows if row.get("train/info/is_success", 0) >= 0.9)
    first = next((f"{round(step, -3):,}" for step in steps), "never")
    return [first, f"{result['eval/info/is_success']:.0%}", f"{result['eval/return']:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    seeds = parser.parse_args().seeds
    rows = [[copies, seed, *measure(seed, copies)] for copies in (4, 0) for seed in seeds]
    print_table(["agent.hindsight", "Seed", "Steps to 90%", "Success", "Return"], rows)


if __name__ == "__main__":
    main()
