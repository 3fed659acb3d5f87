from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from hucc.core.errors import ConfigError
from hucc.core.run_weights import EARLIER_FOLDER, path_of
from hucc.core.schema import Count, Fraction, NotNegative, Positive, Section, Whole

MINARI = "minari:"


def _dataset_name(name: str | Path) -> str:
    text = str(name)
    return text if text.startswith(MINARI) or EARLIER_FOLDER in text else str(path_of(text))


_RATIO_KEYS = ("samples_per_insert", "updates_per_step")


def with_one_ratio(changes: Mapping[str, Any]) -> Mapping[str, Any]:
    """Returns changes to a config that, if they name one of the two ratios, unset the other."""
    replay = changes.get("replay")
    if isinstance(replay, Mapping) and replay.keys() & _RATIO_KEYS:
        return {**changes, "replay": {**dict.fromkeys(_RATIO_KEYS), **replay}}
    return changes


class ReplayConfig(Section):
    capacity: Annotated[Count, Field(le=2**36)]
    batch_size: Count
    warmup: Whole
    samples_per_insert: Positive | None
    updates_per_step: Positive | None = None
    alpha: NotNegative
    beta: NotNegative
    beta_updates: Count | None
    prefetch: Annotated[Whole, Field(le=1024)]
    dataset: Annotated[str | Path, AfterValidator(_dataset_name)] | None
    dataset_share: Fraction

    @property
    def dataset_rows(self) -> int:
        """How many of a batch's items come from the dataset."""
        return round(self.dataset_share * self.batch_size) if self.dataset else 0

    @property
    def is_offline(self) -> bool:
        """Whether all of them do. Then there are no actors, and a step is an update."""
        return self.dataset_rows == self.batch_size

    def beside_dataset(self) -> Self:
        """Returns the config for the rest of each batch. A step still gets as many updates."""
        rows, ratio = self.batch_size - self.dataset_rows, self.samples_per_insert
        ratio = ratio and ratio * (rows / self.batch_size)
        return self.model_copy(update={"batch_size": rows, "samples_per_insert": ratio})

    @property
    def ratio(self) -> float | None:
        """The samples per insert, by either key, for one rank whose steps each make one item."""
        if self.updates_per_step:
            return self.updates_per_step * self.batch_size
        return self.samples_per_insert

    def to_dict(self) -> dict[str, Any]:
        """A run's id does not depend on the ratio that it leaves unset."""
        settings = super().to_dict()
        if self.updates_per_step is None:
            del settings["updates_per_step"]
        return settings

    def check_item_length(self, steps: int) -> None:
        """Raises ConfigError if the ratio cannot be held with items of up to this many steps."""
        if self.updates_per_step and steps > 1:
            raise ConfigError(
                f"replay.updates_per_step: this agent stores sequences of up to {steps:,} steps, "
                "whose number depends on where episodes end. Set replay.samples_per_insert "
                "instead, which counts sequences."
            )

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
    def _has_one_ratio(self) -> Self:
        if self.updates_per_step and self.samples_per_insert:
            raise ValueError(
                "replay.updates_per_step: sets the same ratio as replay.samples_per_insert. "
                "Remove one of the two, or set it to null."
            )
        return self

    @model_validator(mode="after")
    def _fits(self) -> Self:
        for key, size in (("batch_size", self.batch_size), ("warmup", self.warmup)):
            if size > self.capacity and not self.is_offline:
                raise ValueError(
                    f"replay.{key}: {size:,} is more than replay.capacity, {self.capacity:,}. "
                    f"Lower replay.{key} or raise replay.capacity."
                )
        is_mixed = self.dataset and 0 < self.dataset_share < 1
        if is_mixed and not 0 < self.dataset_rows < self.batch_size:
            raise ValueError(
                f"replay.dataset_share: {self.dataset_share:g} of a batch of {self.batch_size} "
                "leaves one of its two parts empty. Change it, or raise replay.batch_size."
            )
        return self
