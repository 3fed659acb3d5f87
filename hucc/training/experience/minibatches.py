"""Divides a rollout into shuffled minibatches."""

import numpy as np

from hucc.core.spaces import Array, Arrays
from hucc.replay.writers import Rollouts


class Minibatches:
    """The minibatches of all epochs. They depend only on the seed, so a resumed run repeats them.

    `windows` are [2, steps, envs, ...], and `items` are [steps, envs, ...].
    """

    def __init__(self, settings: Rollouts, windows: Arrays, items: Arrays, seed: int) -> None:
        # Each field, with the axis along which a minibatch is taken from it.
        self._fields: dict[str, tuple[Array, int]] = {}
        for axis, fields in enumerate((items, windows)):
            for name, rows in fields.items():
                flat = rows.reshape(*rows.shape[:axis], -1, *rows.shape[axis + 2 :])
                self._fields[name] = (rows, axis + 1) if settings.sequences else (flat, axis)
        rows, axis = self._fields["valid"]
        in_order = np.tile(np.arange(rows.shape[axis]), (settings.epochs, 1))
        shuffled = np.random.default_rng(seed).permuted(in_order, axis=1)
        self._rows = shuffled.reshape(settings.epochs * settings.minibatches, -1)

    def at(self, position: int, into: Arrays | None) -> tuple[Arrays, Array]:
        """Returns a minibatch, and the indices of its steps or sequences."""
        chosen = self._rows[position]
        # The default mode would copy the result once more, in order to check the indices.
        data = {
            name: rows.take(chosen, axis, into[name] if into else None, mode="wrap")
            for name, (rows, axis) in self._fields.items()
        }
        return data, chosen
