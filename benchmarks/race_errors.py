"""Counts a race's wrong drops and its runs, on made-up scores: `race_errors.py [SWEEPS]`.

Each sweep goes through the strategy that workers ask, with 20 listed seeds.
"""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from hucc_launch.folders.record import Stage, State
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.search.definition import RaceTerms, Search, SearchFolder
from hucc_launch.search.history import History, Outcome
from hucc_launch.search.racing import Race, contest_of

SEEDS = 20
# Each has a standard deviation of 1.
NOISE: dict[str, Callable[[np.random.Generator], float]] = {
    "normal": lambda rng: rng.normal(),
    "skewed": lambda rng: -rng.exponential(),
    "two-peaked": lambda rng: (rng.normal(0, 0.1) - (rng.random() < 0.3)) / 0.22**0.5,
}


def race(means: Sequence[float], noise: str, rng: np.random.Generator) -> tuple[list[int], int]:
    """Returns the configs that are left at the end, and the number of runs."""
    configs = [(f"x={number}",) for number in range(len(means))]
    seeds = [(f"seed={seed}",) for seed in range(SEEDS)]
    search = Search("race", "", "race", len(means), [], [], seeds)
    search.race = RaceTerms(Stage.TRIAL, configs)
    folder, history = SearchFolder(Sweep(Path("unused")), search.name), History()
    while proposals := Race(folder, search).propose(history):
        for each in proposals:
            score = means[each.trial] + NOISE[noise](rng)
            history.add(Outcome(str(len(history.runs)), each, State.DONE, score=score))
    contest = contest_of(folder, search, history)
    assert contest
    return sorted(map(configs.index, contest.left)), len(history.runs)


def wrong_share(equal: int, worse: int, noise: str, sweeps: int) -> float:
    """Returns how often any of the equal configs is dropped. The worse ones lie 5 below."""
    rng, means = np.random.default_rng([equal, worse, len(noise), ord(noise[0])]), [0.0] * equal
    results = (race([*means, *[-5] * worse], noise, rng)[0] for _ in range(sweeps))
    return sum(left[:equal] != list(range(equal)) for left in results) / sweeps


def gap_found(configs: int, noise: str, sweeps: int) -> tuple[float, float]:
    """Returns how often a config that leads all others by 2 wins, and the share of the runs."""
    rng = np.random.default_rng(configs)
    results = [race([2, *[0] * (configs - 1)], noise, rng) for _ in range(sweeps)]
    runs = sum(count for _, count in results) / (sweeps * configs * SEEDS)
    return sum(left == [0] for left, _ in results) / sweeps, runs


def main() -> None:
    sweeps = int(sys.argv[1]) if sys.argv[1:] else 2000
    print("| Configs |", " | ".join(NOISE), "|")
    # Larger races take longer, and lie further below the bound.
    for equal, worse, count in [(2, 0, 2), (2, 1, 0.5), (5, 0, 0.5), (5, 1, 0.25), (10, 0, 0.1)]:
        shares = (wrong_share(equal, worse, each, int(sweeps * count)) for each in NOISE)
        name = f"{equal} equal, {worse} worse, {sweeps * count:,.0f} sweeps"
        print(f"| {name} |", " | ".join(f"{each:.1%}" for each in shares), "|", flush=True)
    for configs, count in [(2, 0.5), (3, 0.25), (5, 0.1), (10, 0.025)]:
        found = (gap_found(configs, each, int(sweeps * count)) for each in NOISE)
        name = f"1 of {configs} leads, {sweeps * count:,.0f} sweeps"
        print(f"| {name} |", " | ".join(f"{a:.0%} with {b:.0%}" for a, b in found), "|", flush=True)


if __name__ == "__main__":
    main()
