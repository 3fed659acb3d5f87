"""Moves new rows from a worker's replay to the learner's replay, and translates their ids."""

import threading
from typing import NamedTuple

import numpy as np

from hucc import _native
from hucc.core.spaces import Array, Arrays
from hucc.envs.info import Sums

_END, _EVICTED = 2**62, -1


class Rows(NamedTuple):
    first_step: int  # the id of the first step in the worker's replay
    steps: Arrays
    items: Arrays


class Sender:
    """Takes the new rows from a worker's replay.

    Taken items count as sampled, so the rate limiter blocks the worker's actors while the learner
    is not taking any.
    """

    def __init__(self, replay: _native.Replay) -> None:
        self._replay, self._next_item, self._next_step = replay, 0, 0

    @property
    def waiting(self) -> int:
        return self._replay.inserted - self._next_item

    def take(self) -> Rows:
        # Copy the items first, so that every step that they refer to is among the copied steps.
        first_item, items = self._replay.items.copy(self._next_item, _END)
        first_step, steps = self._replay.steps.copy(self._next_step, _END)
        if first_step > self._next_step:
            raise RuntimeError("a worker's steps were overwritten before they were sent")
        end = first_item + _count(items)
        self._replay.count(0, end - self._next_item)
        self._next_item, self._next_step = end, first_step + _count(steps)
        return Rows(first_step, steps, items)


class Receiver:
    """Adds one worker's rows to the learner's replay. A replacement worker needs a new receiver.

    All receivers of a replay share the lock, and nothing else writes to that replay.
    """

    def __init__(self, replay: _native.Replay, lock: threading.Lock) -> None:
        self._replay, self._lock = replay, lock
        # For each transfer of steps: its first id on the worker, and the offset from the worker's
        # ids to the learner's.
        self._firsts, self._shifts = np.zeros(0, np.int64), np.zeros(0, np.int64)

    def put(self, rows: Rows) -> None:
        first_step, steps, items = rows
        with self._lock:
            if _count(steps):
                oldest, end = self._replay.steps.bounds()
                shift = end - first_step
                # A slow thread may still refer to any step that the replay has not evicted.
                kept = max(0, np.searchsorted(self._firsts + self._shifts, oldest) - 1)
                self._firsts = np.append(self._firsts[kept:], first_step)
                self._shifts = np.append(self._shifts[kept:], shift)
                self._replay.steps.append(self._renumbered(steps, "_earlier"))
            if count := _count(items):
                self._replay.items.append(self._renumbered(items, "_window"))
                self._replay.count(count, 0)

    def _renumbered(self, rows: Arrays, field: str) -> Arrays:
        ids: Array | None = rows.get(field)
        if ids is None or not ids.size:
            return rows
        transfer = np.searchsorted(self._firsts, ids, "right") - 1
        return rows | {field: np.where(transfer < 0, _EVICTED, ids + self._shifts[transfer])}


def _count(rows: Arrays) -> int:
    return len(next(iter(rows.values()), ()))


class TransferRequest(NamedTuple):
    """The learner's request to a worker for new experience."""

    steps: int  # the environment steps of the whole run
    largest_mass: float  # the largest sampling mass in the learner's replay, for new items
    wrappers: list[Arrays]  # the wrappers' statistics of the whole run


class Transfer(NamedTuple):
    """Everything that a worker has produced since its last transfer."""

    rows: dict[str, Rows]  # by replay
    steps: int
    episodes: tuple[int, float, int]
    seconds: tuple[float, float, float]
    info: tuple[Sums, int]
    info_names: list[str]
    wrappers: list[Arrays]  # those of the request, and all that the worker has seen besides
