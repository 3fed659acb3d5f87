"""Derives independent seeds from a run's seed, and saves and restores the global generators."""

import contextlib
import random
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from hucc.core.devices import gpu_module
from hucc.core.rank_info import rank_info


def derive_seed(seed: int, purpose: str, *indices: int) -> int:
    """Returns a 63-bit seed that is independent for each `purpose` and `indices`."""
    sequence = np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), *indices))
    return int(sequence.generate_state(1, np.uint64)[0]) >> 1


def rank_seed(seed: int) -> int:
    """Returns this rank's seed. The first rank uses the run's seed unchanged."""
    return derive_seed(seed, "rank", rank) if (rank := rank_info().rank) else seed


def seed_globals(seed: int) -> None:
    random.seed(derive_seed(seed, "python"))
    np.random.seed(derive_seed(seed, "numpy") % 2**32)
    # torch.manual_seed keeps a formatted stack trace for each kind of GPU, which is slow.
    has_gpu = gpu_module().device_count() or torch.backends.mps.is_built()
    (torch if has_gpu else torch.default_generator).manual_seed(derive_seed(seed, "torch"))


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds the global generators within the block. Afterwards they go on as before it."""
    state = random_state()
    seed_globals(seed)
    try:
        yield
    finally:
        restore_random_state(state)


def random_state() -> dict[str, Any]:
    return {
        "python": random.getstate(),
        "numpy": np.random.get_state(legacy=False),
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else [],
    }


def restore_random_state(state: dict[str, Any]) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    torch.cuda.set_rng_state_all(state["cuda"][: torch.cuda.device_count()])
