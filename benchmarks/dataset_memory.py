"""Measures the peak memory and the time that a run takes to read a dataset."""

import multiprocessing
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from common import print_table
from gymnasium.spaces import Box, Discrete

import hucc
from hucc_launch.common.text import size

# The spaces, the number and the length of the episodes, the agent and the wrappers.
CASES: dict[str, tuple[Any, ...]] = {
    "17 floats, `normalize`": (Box(0, 255, (17,)), Box(0, 1, (6,)), 1000, 1000, "td3", "normalize"),
    "84x84 pixels, `frame_stack`": (
        *(Box(0, 255, (84, 84), np.uint8), Discrete(4), 100, 500, "dqn", "frame_stack"),
    ),
}


class Spaces(gymnasium.Env[Any, Any]):
    def __init__(self, case: str) -> None:
        self.observation_space, self.action_space = CASES[case][:2]


gymnasium.register("Spaces-v0", lambda **arguments: Spaces(**arguments))


def write(path: Path, case: str, episodes: int) -> None:
    observation, action, _, length, *_ = CASES[case]
    steps = episodes * length
    seen = np.random.default_rng(0).integers(0, 256, (steps, *observation.shape), np.uint8)
    arrays: Any = {
        "obs": seen.astype(observation.dtype, copy=False),
        "action": np.zeros((steps, *action.shape), action.dtype),
        "reward": np.zeros(steps, np.float32),
        "episode.length": np.full(episodes, length),
        "episode.terminated": np.zeros(episodes, bool),
        "episode.final.obs": seen[:episodes].astype(observation.dtype),
    }
    np.savez(path, format=2, **arrays)


def read(path: Path, case: str) -> tuple[int, float]:
    """Returns the peak memory of this process, and the seconds that the setup takes."""
    agent, wrapper = CASES[case][4:]
    env = {"kind": "gym", "id": "Spaces-v0", "args": {"case": case}, "wrappers": [wrapper]}
    config = {"env": env, "agent": {"kind": agent}, "replay": {"dataset": str(path)}}
    setup, start = hucc.setup_training, time.process_time()
    with setup(config | {"device": "cpu"}):
        peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
        return 1024 * int(peak), time.process_time() - start


def main() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for case, (_, _, episodes, length, *_) in CASES.items():
            results = []
            for count in (1, episodes):  # the first is the baseline
                write(path := Path(folder, "data.npz"), case, count)
                with multiprocessing.get_context("spawn").Pool(1) as process:
                    results.append(process.apply(read, (path, case)))
            peak, seconds = np.subtract(results[1], results[0])
            sizes = size(path.stat().st_size), size(int(peak))
            rows.append([case, f"{episodes * length:,}", *sizes, f"{seconds:.1f}"])
    print_table(
        ["Observation", "Steps", "File", "Peak memory", "CPU seconds"], rows, "dataset_memory"
    )


if __name__ == "__main__":
    main()
