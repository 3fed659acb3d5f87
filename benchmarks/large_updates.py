"""Measures what bfloat16 and a second core add to SAC's captured updates, on whole runs.

With --scores STEPS, it trains five seeds of `mujoco_sac` in each precision instead.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from common import print_table
from processes import hucc_command, timed

from hucc_launch.folders.metrics import read_metrics

SAC = "experiment=mujoco_sac device=cpu eval.interval=null"
SHORT = "replay.warmup=256 agent.random_steps=256 eval.episodes=1"
PRESET = f"{SHORT} max_steps=2000 log.interval=500"
LARGE = f"{SHORT} max_steps=500 log.interval=100 model.hidden=[512,512,512,512]"
BFLOAT16 = "learner.precision=bfloat16"
# For each network, the settings and the cores of each side.
SIDES = {
    "2x256": {"float32": (PRESET, 1), "bfloat16": (f"{PRESET} {BFLOAT16}", 1)},
    "4x512": {"one core": (LARGE, 1), "two cores": (LARGE, 2)},
}


def train(settings: str, cores: int) -> list[dict[str, float]]:
    with tempfile.TemporaryDirectory() as folder:
        line = f"train {SAC} {settings} learner.threads={cores} hydra.run.dir={folder}"
        timed(hucc_command(*line.split()), range(cores))
        return read_metrics(Path(folder))


def updates_a_second(settings: str, cores: int) -> float:
    """Leaves out the recording, at the start, and the last check."""
    first, *_, last, _ = (each for each in train(settings, cores) if each.get("train/updates"))
    return (last["train/updates"] - first["train/updates"]) / (last["time"] - first["time"])


def print_rates(rounds: int) -> None:
    rows = []
    for network, sides in SIDES.items():
        # The sides take turns, so that drift in the machine's speed affects them equally.
        found = [[updates_a_second(*side) for side in sides.values()] for _ in range(rounds)]
        rates = [statistics.median(each) for each in zip(*found, strict=True)]
        for name, rate in zip(sides, rates, strict=True):
            rows.append([network, name, f"{rate:.1f}", f"{rate / rates[0]:.2f}"])
    print_table(["Networks", "Setting", "Updates a second", "Ratio"], rows, "large updates")


def print_scores(steps: int, overrides: list[str]) -> None:
    rows = []
    for precision in ("float32", "bfloat16"):
        settings = " ".join([f"max_steps={steps} learner.precision={precision}", *overrides])
        scores = [train(f"{settings} seed={seed}", 1)[-1]["eval/return"] for seed in range(5)]
        each = " ".join(f"{score:.0f}" for score in scores)
        rows.append([precision, f"{statistics.mean(scores):.0f}", each])
    print_table(["Precision", f"Mean return at {steps:,} steps", "Each seed"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--scores", type=int, metavar="STEPS")
    parser.add_argument("overrides", nargs="*", help="for the runs of --scores")
    options = parser.parse_args()
    if options.scores:
        print_scores(options.scores, options.overrides)
    else:
        print_rates(options.rounds)


if __name__ == "__main__":
    main()
