import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hucc import _native
from hucc.core.spaces import Field
from hucc.replay.batch import Batch
from hucc_launch.common.errors import suggest


class PrioritizedReplay:
    """The replay buffer that hucc trains with, for use in your own training loop.

    Items are sampled with probability proportional to priority^alpha. When the buffer is full, the
    oldest items are evicted first. All methods are thread-safe.

    Args:
        fields: The (shape, dtype) of each field of one item, by name, such as `{"obs": ((4,),
            "float32")}`.
        capacity: The maximum number of items.
        alpha: The priority exponent. With 0, sampling is uniform.
        beta: The exponent of the importance weights.
        seed: The seed for sampling.

    Raises:
        ValueError: If `fields` is empty or malformed, `capacity` is not a positive integer, or
            `alpha` or `beta` is negative.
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
            raise ValueError(
                "fields is empty. Give at least one, such as {'obs': ((4,), 'float32')}."
            )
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
        """Creates a replay that holds a dataset written by `hucc collect`.

        Args:
            path: The dataset's .npz file.
            episodes: If false, each item is one step. Its fields are the observation, the next
                observation (prefixed with "next."), "action", "reward", "terminated" and
                "truncated". If true, each item is one episode, padded with zeros to the length T of
                the longest. Its fields are the observations [T + 1, ...], "action" [T, ...],
                "reward" [T], "length" and "terminated".
            capacity: The maximum number of items. By default it is the number in the dataset.
            alpha: The priority exponent.
            beta: The exponent of the importance weights.
            seed: The seed for sampling.

        Raises:
            HuccError: If the file is not a dataset, or its format is too new for this hucc.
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
        """Returns the number of items that can be sampled."""
        return len(self._native)

    def add(self, data: Mapping[str, ArrayLike], priorities: ArrayLike | None = None) -> None:
        """Adds a batch of items.

        Args:
            data: An array of shape [batch, ...] for every field. It is cast to the field's dtype.
            priorities: The items' priorities, [batch]. By default they get the largest priority
                seen so far.

        Raises:
            ValueError: If a field is unknown, missing or has the wrong shape, or if a priority is
                negative, NaN or infinite.
        """
        arrays = {}
        for name, rows in data.items():
            if name not in self._fields:
                raise ValueError(f"{name!r} is not a field. {suggest(name, self._fields)}")
            arrays[name] = np.asarray(rows, self._fields[name].dtype, order="C")
        self._native.add(arrays, None if priorities is None else _vector(priorities, np.float32))

    def sample(self, batch_size: int) -> Batch:
        """Samples a batch, with one item from each of `batch_size` strata of equal probability.

        Args:
            batch_size: The number of items. An item may be sampled more than once.

        Returns:
            A `Batch` with each field as [batch_size, ...], and the items' ids and importance
            weights.

        Raises:
            ValueError: If `batch_size` is not a positive integer.
            RuntimeError: If the replay is empty, or every priority is zero.
        """
        if (sampled := self._native.sample(_count(batch_size, "batch_size"))) is None:
            raise RuntimeError("cannot sample: the replay is empty")
        return Batch.of(sampled)

    def update_priorities(self, ids: ArrayLike, priorities: ArrayLike) -> None:
        """Sets the priorities of sampled items, skipping any that have since been evicted.

        Args:
            ids: The items' ids, [batch], from `Batch.ids`.
            priorities: The new priorities, [batch].

        Raises:
            ValueError: If the lengths differ, or a priority is negative, NaN or infinite.
        """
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
