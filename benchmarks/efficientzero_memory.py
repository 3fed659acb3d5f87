"""Measures the memory of `breakout_efficientzero` across evaluations and a resume.

The networks, the frames and the search are the paper's. The batch size, the replay capacity and the
samples per insert are reduced, so that a CPU fills the replay many times. Memory is read at each
evaluation. This script needs glibc.
"""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from common import print_table
from heap import allocated_bytes

import hucc
from hucc.evaluation.scoring import Metrics, play_episodes
from hucc_launch.common.machine import resident_bytes

BUDGETS = 3500, 4500  # max_steps of the first attempt and of the resumed one
SETTINGS = (
    "experiment=breakout_efficientzero device=cpu agent.random_steps=100 agent.block=50 "
    "agent.target_interval=10 actors.sync_interval=5 replay.capacity=300 replay.warmup=100 "
    "replay.batch_size=4 replay.samples_per_insert=0.2 final_updates=0 eval.interval=500 "
    "eval.episodes=2 eval.max_episode_steps=20 checkpoint.keep_replay=true"
)


def attempt(run: str, max_steps: int) -> list[list[int]]:
    rows: list[list[int]] = []
    with hucc.setup_training(hucc.compose(*SETTINGS.split(), f"max_steps={max_steps}")) as setup:

        def evaluate(*arguments: Any) -> Metrics:
            scores = play_episodes(*arguments)
            counts = setup.source.steps, setup.learner.state_dict()["updates"]
            rows.append([*counts, allocated_bytes() // 10**6, resident_bytes() // 10**6])
            return scores

        setup.evaluate = evaluate
        hucc.train(setup, run)
    return rows


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as run,
        ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh,
    ):
        rows = [row for steps in BUDGETS for row in fresh.submit(attempt, run, steps).result()]
    print_table(["Step", "Updates", "Allocated MB", "Resident MB"], rows)


if __name__ == "__main__":
    main()
