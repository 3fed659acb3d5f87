"""Trains for half an hour with free-running threads, and checks for stalls and memory growth.

The threads pause for every evaluation and checkpoint.
"""

import argparse
import logging
import operator
import statistics
import tempfile
import threading
import time
from pathlib import Path

from common import print_table
from heap import allocated_bytes

import hucc
from hucc_launch.common.machine import resident_bytes
from hucc_launch.folders.metrics import read_metrics

SETTINGS = (
    "device=cpu max_steps=1e12 actors.threads=4 actors.envs_per_thread=32 optim.lr=1e-3 "
    "eval.interval=5e4 eval.episodes=4 log.interval=1e4 checkpoint.interval_s=3"
)
AGENTS = {"apex": "replay.capacity=2e5 replay.samples_per_insert=2", "ppo": "agent=ppo"}
ROWS, POLL_S, STALL_S, GROWTH = 6, 0.25, 10, 1.05


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--agent", choices=AGENTS, default="apex")
    options = parser.parse_args()
    seconds = 60 * options.minutes
    logging.disable(logging.INFO)
    config = hucc.compose(*f"{SETTINGS} {AGENTS[options.agent]}".split(), f"max_time_s={seconds}")
    rows: list[list[float]] = []
    ended, saved = threading.Event(), set[Path]()

    with tempfile.TemporaryDirectory() as name, hucc.setup_training(config) as setup:
        folder = Path(name)

        def watch() -> None:
            start = moved = time.monotonic()
            counts: tuple[int, ...] = (0, 0)
            gap_s, allocated = 0.0, []
            while not ended.wait(POLL_S):
                # PPO has no replay, and takes no further step until it has made its updates.
                sampled = (replay.sampled for replay in setup.source.stores.values())
                now, latest = time.monotonic(), (setup.source.steps, *sampled)
                gap_s = max(gap_s, now - moved)
                if all(map(operator.gt, latest, counts)):
                    counts, moved = latest, now
                allocated.append(allocated_bytes())
                saved.update(folder.glob("checkpoints/*.npz"))
                if now - start >= seconds * (len(rows) + 1) / ROWS - 2 * POLL_S:
                    memory = statistics.median(allocated) / 1e6, resident_bytes() / 1e6
                    rows.append([(now - start) / 60, counts[0], len(saved), *memory, gap_s])
                    gap_s, allocated = 0, []

        threading.Thread(target=watch, daemon=True).start()
        hucc.train(setup, folder)
        ended.set()
        evaluations = sum("eval/return" in row for row in read_metrics(folder))
    header = ["Minute", "Steps", "Checkpoints", "Allocated MB", "Resident MB", "Longest wait, s"]
    cells = [[*(f"{each:,.0f}" for each in row[:-1]), f"{row[-1]:.1f}"] for row in rows[:ROWS]]
    print_table(header, cells, f"soak-{options.agent}")
    print(f"{evaluations:,} evaluations.")
    if max(row[-1] for row in rows) > STALL_S or rows[-1][4] > GROWTH * rows[0][4]:
        raise SystemExit("The run stalled or its memory grew. See the table above.")


if __name__ == "__main__":
    main()
