import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hucc import _native
from hucc.core.spaces import Field
from hucc.replay.batch import Batch
from hucc_launch.interface import suggest


class PrioritizedReplay:
    """The replay that training uses, for a loop of your own. Any thread may call any method.

    `fields` maps each name to the (shape, dtype) of one item. Items are drawn with probability
    proportional to priority^alpha, so alpha=0 is uniform. The oldest are evicted first.
    """

    def __init__(
        self,
        fields: Mapping[str, tuple[Sequence[int], DTypeLike]],
        capacity: int,
        alpha: float = 0.6,
        beta: float = 0.4,
        seed: int = 0,
    ) -> None:
        if not fields:
            raise ValueError("fields is empty. Give one, such as {'obs': ((4,), 'float32')}.")
        self._fields = {name: _field(name, layout) for name, layout in fields.items()}
        self._native = _native.Replay(
            self._fields, _count(capacity, "capacity"), alpha, beta, seed % 2**64
        )

    @classmethod
    def from_dataset(
        cls,
        path: str | os.PathLike[str],
        *,
        episodes: bool = False,
        capacity: int | None = None,
        alpha: float = 0.6,
        beta: float = 0.4,
        seed: int = 0,
    ) -> Self:
        """A replay that holds what `hucc collect` wrote: an item a step, or an item an episode.

        The capacity is by default just enough.
        """
        from hucc.replay import dataset

        arrays = dataset.read_dataset(Path(path))
        items = dataset.padded_episodes(arrays) if episodes else dataset.transitions(arrays)
        fields = {name: Field.of_rows(rows) for name, rows in items.items()}
        replay = cls(
            fields, len(items["reward"]) if capacity is None else capacity, alpha, beta, seed
        )
        replay.add(items)
        return replay

    def __len__(self) -> int:
        return len(self._native)

    def add(self, data: Mapping[str, ArrayLike], priorities: ArrayLike | None = None) -> None:
        """Adds a batch of items. Without priorities they get the largest seen so far."""
        arrays = {}
        for name, rows in data.items():
            if name not in self._fields:
                raise ValueError(f"{name!r} is not a field. {suggest(name, self._fields)}")
            arrays[name] = np.asarray(rows, self._fields[name].dtype, order="C")
        self._native.add(arrays, None if priorities is None else _vector(priorities, np.float32))

    def sample(self, batch_size: int) -> Batch:
        """Draws one item from each of `batch_size` strata of equal probability."""
        if (sampled := self._native.sample(_count(batch_size, "batch_size"))) is None:
            raise RuntimeError("cannot sample: the replay is empty")
        return Batch.of(sampled)

    def update_priorities(self, ids: ArrayLike, priorities: ArrayLike) -> None:
        """An item that was overwritten since it was drawn is ignored."""
        self._native.update_priorities(_vector(ids, np.int64), _vector(priorities, np.float32))


def _field(name: str, layout: tuple[Sequence[int], DTypeLike]) -> Field:
    try:
        shape, dtype = layout
        return Field(tuple(map(int, np.atleast_1d(shape))), np.dtype(dtype).name)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"the field {name!r} should be a (shape, dtype) pair such as ((4,), 'float32'), "
            f"not {layout!r}"
        ) from error


def _count(value: float, name: str) -> int:
    if not 1 <= value < 2**63 or value != int(value):
        raise ValueError(f"{name} should be a whole number of at least 1, not {value!r}")
    return int(value)


def _vector(values: ArrayLike, dtype: DTypeLike) -> np.ndarray:
    return np.asarray(values, dtype).ravel()
