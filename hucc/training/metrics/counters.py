from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Counters:
    """A run's progress. These counters are saved in checkpoints, and decide what is due."""

    updates: int = 0
    final_updates: int = 0  # updates since max_steps was reached
    earlier_final_updates: int = 0  # those made before max_steps was raised
    time_s: float = 0.0  # training time, summed over all attempts
    logged_step: int = 0
    logged_time_s: float = 0.0
    evaluated_step: int = 0
    evaluated_updates: int = -1
    scores: dict[str, float] = field(default_factory=dict)  # from the last evaluation
    weight_marks: list[list[int]] = field(default_factory=list)  # see timing.mark_weights

    @property
    def all_final_updates(self) -> int:
        return self.earlier_final_updates + self.final_updates


def logged_step(checkpoint: Mapping[str, Any]) -> int:
    """Returns the `step` of the metrics at a checkpoint, in which each final update counts."""
    step: int = checkpoint["step"]
    return step + Counters(**checkpoint["counters"]).all_final_updates


def is_due(interval: int | None, step: int, last_step: int) -> bool:
    """Whether a multiple of `interval` lies after `last_step`, and at or before `step`."""
    return bool(interval and step // interval > last_step // interval)
