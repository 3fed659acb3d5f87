from typing import NamedTuple

from hucc.core.spaces import Array, Arrays


class Batch(NamedTuple):
    data: Arrays  # an item's own fields are [batch, ...], and its steps' are [window, batch, ...]
    ids: Array  # int64 [batch], for update_priorities
    weights: Array  # float32 [batch]: (size * probability)^-beta, over the batch's largest

    @classmethod
    def of(cls, sampled: tuple[Arrays, Arrays]) -> "Batch":
        data, draws = sampled
        return cls(data, draws["ids"], draws["weights"])
