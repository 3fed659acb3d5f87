from dataclasses import dataclass, field


@dataclass
class Counters:
    """A run's progress. These counters are saved in checkpoints, and decide what is due."""

    updates: int = 0
    final_updates: int = 0  # updates since max_steps was reached
    time_s: float = 0.0  # training time, summed over all attempts
    logged_step: int = 0
    logged_time_s: float = 0.0
    evaluated_step: int = 0
    evaluated_updates: int = -1
    scores: dict[str, float] = field(default_factory=dict)  # from the last evaluation
    weight_marks: list[list[int]] = field(default_factory=list)  # see timing.mark_weights


def is_due(interval: int | None, step: int, last_step: int) -> bool:
    """Whether a multiple of `interval` lies after `last_step`, and at or before `step`."""
    return bool(interval and step // interval > last_step // interval)
