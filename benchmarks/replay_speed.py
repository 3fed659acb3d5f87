"""Compares prioritized sampling and updates with cpprb, in batches of 512 from 2^20 items."""

import statistics

import cpprb
import numpy as np
from common import headline, print_table, rate
from limits import random_reads

import hucc

CAPACITY, BATCH, ROUNDS = 2**20, 512, 5
SHAPES = {"obs": 4, "next_obs": 4, "act": 1, "rew": 1, "done": 1}


def main() -> None:
    rng = np.random.default_rng(0)
    data = {name: rng.random((CAPACITY, size), np.float32) for name, size in SHAPES.items()}
    initial, changed = rng.uniform(0.1, 2, CAPACITY), rng.uniform(0.1, 2, BATCH).astype(np.float32)

    ours = hucc.PrioritizedReplay({k: ((n,), "float32") for k, n in SHAPES.items()}, CAPACITY)
    ours.add(data, initial)
    theirs = cpprb.PrioritizedReplayBuffer(CAPACITY, {k: {"shape": n} for k, n in SHAPES.items()})
    theirs.add(**data, priorities=initial)
    cycles = {
        "cpprb": lambda: theirs.update_priorities(theirs.sample(BATCH, 0.4)["indexes"], changed),
        "hucc": lambda: ours.update_priorities(ours.sample(BATCH).ids, changed),
    }

    rounds = [[BATCH * rate(cycle, 1) for cycle in cycles.values()] for _ in range(ROUNDS)]
    medians = [statistics.median(rates) for rates in zip(*rounds, strict=True)]
    print_table(
        ["Replay", "Items a second", "Times cpprb"],
        [
            (name, f"{median / 1e6:.2f}M", f"{median / medians[0]:.1f}")
            for name, median in zip(cycles, medians, strict=True)
        ],
        "sampling",
    )
    peer, own = medians
    lines = len(SHAPES) + 1  # cache lines per item: one per field, and one for the priority
    reads = random_reads(sum(each.nbytes for each in data.values()))
    headline(
        "Prioritized sampling",
        f"{own / 1e6:.1f}M items/s",
        f"cpprb: {peer / 1e6:.2f}M",
        own / peer,
        f"{own * lines / reads:.0%} of random reads",
    )


if __name__ == "__main__":
    main()
