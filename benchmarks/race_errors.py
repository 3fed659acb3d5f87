"""Counts a race's wrong drops and its runs, on made-up scores.

Each sweep goes through the strategy that workers ask, with 20 listed seeds.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from hucc_launch.folders.record import Lines, Stage, State
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.search.definition import RaceTerms, Search, SearchFolder
from hucc_launch.search.history import History, Outcome
from hucc_launch.search.racing import Race, contest_of

SEEDS = 20
EQUAL = (2, 0, 2000), (2, 1, 500), (5, 0, 500), (5, 1, 200), (10, 0, 200)  # worse ones, sweeps
UNEQUAL = (2, 300), (3, 200), (5, 100)
# Each has a standard deviation of 1.
NOISE: dict[str, Callable[[np.random.Generator], float]] = {
    "normal": lambda rng: rng.normal(),
    "skewed": lambda rng: -rng.exponential(),
    "two-peaked": lambda rng: (rng.normal(0, 0.1) - (rng.random() < 0.3)) / 0.22**0.5,
}


def race(
    means: Sequence[float], noise: str, rng: np.random.Generator, at_once: bool = False
) -> tuple[list[int], int]:
    """Returns the configs that are left at the end, and the number of runs.

    `at_once` makes all listed runs beforehand, which is quicker and gives the same decisions.
    """
    configs: list[Lines] = [(f"x={number}",) for number in range(len(means))]
    seeds: list[Lines] = [(f"seed={seed}",) for seed in range(SEEDS)]
    search = Search("race", "", "race", len(means), [], [], seeds)
    search.race = RaceTerms(Stage.TRIAL, configs)
    folder, history = SearchFolder(Sweep(Path("unused")), search.name), History()
    listed = (run for n, c in enumerate(configs) for run in search.proposals(Stage.TRIAL, n, c))
    scores = {run: means[run.trial] + NOISE[noise](rng) for run in listed}
    while len(history.runs) < len(scores) and (
        proposals := [*scores] if at_once else Race(folder, search).propose(history)
    ):
        for each in proposals:
            history.add(Outcome(str(len(history.runs)), each, State.DONE, score=scores[each]))
    contest = contest_of(folder, search, history)
    assert contest
    return sorted(map(configs.index, contest.left)), len(history.runs)


def wrong_share(equal: int, worse: int, noise: str, sweeps: int) -> float:
    """Returns how often any of the equal configs is dropped. The worse ones lie 5 below."""
    rng, means = np.random.default_rng([equal, worse]), [0.0] * equal + [-5.0] * worse
    results = (race(means, noise, rng, at_once=True)[0] for _ in range(sweeps))
    return sum(left[:equal] != list(range(equal)) for left in results) / sweeps


def gap_found(configs: int, noise: str, sweeps: int) -> tuple[float, float]:
    """Returns how often a config that leads all others by 2 wins, and the share of the runs."""
    rng = np.random.default_rng(configs)
    results = [race([2, *[0] * (configs - 1)], noise, rng) for _ in range(sweeps)]
    runs = sum(count for _, count in results) / (sweeps * configs * SEEDS)
    return sum(left == [0] for left, _ in results) / sweeps, runs


def main() -> None:
    from common import print_table

    rows = []
    for equal, worse, sweeps in EQUAL:
        shares = (f"{wrong_share(equal, worse, each, sweeps):.1%}" for each in NOISE)
        rows.append([f"{equal}" + ", and a worse one" * worse, f"{sweeps:,}", *shares])
    print_table(["Equal configs", "Sweeps", *NOISE], rows, "race-errors")
    rows = []
    for configs, sweeps in UNEQUAL:
        found = (gap_found(configs, each, sweeps) for each in NOISE)
        rows.append([f"{configs}", f"{sweeps:,}", *(f"{a:.0%}, with {b:.0%}" for a, b in found)])
    print_table(["Configs", "Sweeps", *NOISE], rows, "race-runs")


if __name__ == "__main__":
    main()
