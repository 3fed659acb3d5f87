"""Resident memory of `breakout_efficientzero` through evaluations and a resume.

The networks, the frames and the search are the paper's. The batch, the replay and the pace are cut
down, so that a CPU fills the replay several times over.
"""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from common import print_table

from hucc_launch.metrics import read_metrics

BUDGETS = 3500, 4500  # of two attempts
SETTINGS = (
    "experiment=breakout_efficientzero device=cpu agent.random_steps=100 agent.block=50 "
    "agent.target_interval=10 actors.sync_interval=5 replay.capacity=300 replay.warmup=100 "
    "replay.batch_size=4 replay.samples_per_insert=0.2 final_updates=0 eval.interval=500 "
    "eval.episodes=2 eval.max_episode_steps=20 log.interval=500 checkpoint.keep_replay=true"
)


def attempt(run: Path, number: int) -> Iterator[list[object]]:
    """A row for each line of metrics, with the most memory that was seen since the one before."""
    command = ["hucc", "train", *SETTINGS.split(), f"max_steps={BUDGETS[number - 1]}"]
    shown, most = len(read_metrics(run)), 0
    with subprocess.Popen([sys.executable, "-m", *command, f"hydra.run.dir={run}"]) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            most = max([most, *map(int, re.findall(r"VmRSS:\s+(\d+)", status))])
            for row in read_metrics(run)[shown:]:
                yield [number, row["step"], row["train/updates"], row["replay/size"], most // 1000]
                shown, most = shown + 1, 0
            time.sleep(0.2)
    if process.returncode:
        raise SystemExit(process.returncode)


def main() -> None:
    with tempfile.TemporaryDirectory() as run:
        rows = [*attempt(Path(run), 1), *attempt(Path(run), 2)]
    print_table(["Attempt", "Step", "Updates", "Items", "Resident MB"], rows)


if __name__ == "__main__":
    main()
