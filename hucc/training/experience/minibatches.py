"""Divides a rollout into shuffled minibatches."""

import math

import numpy as np

from hucc import _native
from hucc.core.spaces import Array, Arrays
from hucc.replay.writers import Rollouts


class Minibatches:
    """The minibatches of all epochs. They depend only on the seed, so a resumed run repeats them.

    `windows` are [2, steps, envs, ...], and `items` are [steps, envs, ...].
    """

    def __init__(self, settings: Rollouts, windows: Arrays, items: Arrays, seed: int) -> None:
        steps, envs = items["valid"].shape
        count = envs if settings.sequences else steps * envs
        size, rng = count // settings.minibatches, np.random.default_rng(seed)
        orders = [rng.permutation(count) for _ in range(settings.epochs)]
        self._rows = np.concatenate(orders).reshape(-1, size)
        self._sources: list[Array] = []
        self._fields: dict[str, tuple[tuple[int, ...], np.dtype]] = {}
        for axis, fields in enumerate((items, windows)):
            for name, rows in fields.items():
                leading = rows.shape[: axis + settings.sequences]
                self._fields[name] = (*leading, size, *rows.shape[axis + 2 :]), rows.dtype
                self._sources.append(_bytes(np.ascontiguousarray(rows), math.prod(leading), count))

    def allocate(self) -> Arrays:
        """Returns arrays for the fields of a minibatch."""
        return {name: np.empty(*field) for name, field in self._fields.items()}

    def targets_in(self, arrays: Arrays) -> list[Array]:
        """Returns views of such arrays, which `gather` can fill many times."""
        pairs = zip(self._fields, self._sources, strict=True)
        return [_bytes(arrays[name], len(source), self._rows.shape[1]) for name, source in pairs]

    def gather(self, position: int, targets: list[Array]) -> Array:
        """Copies out a minibatch, and returns the indices of its steps or sequences."""
        rows: Array = self._rows[position]
        _native.gather_rows(targets, self._sources, rows)
        return rows


def _bytes(array: Array, planes: int, rows: int) -> Array:
    return array.reshape(planes, rows, -1).view(np.uint8)
