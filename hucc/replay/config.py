from typing import Annotated, Self

from pydantic import Field, model_validator

from hucc.core.schema import Count, NotNegative, Positive, Section, Whole


class ReplayConfig(Section):
    capacity: Annotated[Count, Field(le=2**36)]
    batch_size: Count
    warmup: Whole
    samples_per_insert: Positive | None
    alpha: NotNegative
    beta: NotNegative
    beta_updates: Count | None
    prefetch: Annotated[Whole, Field(le=1024)]

    def for_items_of(self, players: int) -> Self:
        """Returns the config for items that each hold the data of this many players.

        The configured sizes count per-player items. They are divided by `players`, so that the
        amount of data is the same with joint items as with per-player items.
        """
        sizes = {
            key: -(-getattr(self, key) // players) for key in ("capacity", "batch_size", "warmup")
        }
        return self.model_copy(update=sizes)

    def beta_after(self, updates: int) -> float:
        risen = min(1, updates / self.beta_updates) if self.beta_updates else 0
        return self.beta + risen * (1 - self.beta)

    @model_validator(mode="after")
    def _fits(self) -> Self:
        for key, size in (("batch_size", self.batch_size), ("warmup", self.warmup)):
            if size > self.capacity:
                raise ValueError(
                    f"replay.{key}: {size:,} is more than replay.capacity, {self.capacity:,}. "
                    f"Lower replay.{key} or raise replay.capacity."
                )
        return self
