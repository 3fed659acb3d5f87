from typing import NamedTuple

from hucc.core.spaces import Array, Arrays


class Batch(NamedTuple):
    """A batch of items sampled from a replay, as numpy arrays.

    Attributes:
        data: An array for each field. Item fields are [batch, ...]. In training, the fields of the
            steps that an item covers, such as observations, are [window, batch, ...].
        ids: The items' ids, int64 [batch], for `update_priorities`.
        weights: The importance weights, float32 [batch]. Each is (size * probability)^-beta,
            divided by the largest weight in the batch.
    """

    data: Arrays
    ids: Array
    weights: Array

    @classmethod
    def of(cls, sampled: tuple[Arrays, Arrays]) -> "Batch":
        data, draws = sampled
        return cls(data, draws["ids"], draws["weights"])
