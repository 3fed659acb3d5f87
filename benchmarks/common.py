"""What the benchmarks share."""

import platform
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import gymnasium
import numpy as np

from hucc import _native
from hucc.spaces import Array
from hucc_launch.running.machine import usable_cpus


def rate(work: Callable[[], object], seconds: float) -> float:
    """Calls a second, after a fifth as long spent warming up."""
    for duration in (seconds / 5, seconds):
        calls, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < duration:
            work()
            calls += 1
    return calls / elapsed


def score(policy: Callable[[Array], Array], env_id: str, episodes: int, seed: int) -> float:
    """The mean return in Gymnasium's own env, one episode an env, cut at 1,000 steps."""
    envs = gymnasium.make_vec(env_id, episodes, vectorization_mode="sync")
    observation, _ = envs.reset(seed=seed)
    playing, total = np.ones(episodes, bool), np.zeros(episodes)
    for _ in range(1000):
        observation, reward, terminated, truncated, _ = envs.step(policy(observation))
        total += reward * playing
        playing &= ~(terminated | truncated)
        if not playing.any():
            break
    return float(total.mean())


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """In Markdown, under the machine's description."""
    print(f"\n{_cpu_name()}, {usable_cpus()} cores, {_native.instruction_sets()[0]}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print()


def _cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor())
