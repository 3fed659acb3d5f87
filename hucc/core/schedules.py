"""Numbers that change over a run, such as a learning rate or epsilon."""

import bisect
import contextlib
import math
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_serializer, model_validator

from hucc.core.schema import NotNegative, Number, Section


class Schedule(Section):
    """A number that depends on the run's environment steps. A plain number is a constant one.

    Use it as the type of a config field. It has no state, so a resumed run continues it.

    Attributes:
        kind: How it moves from one value to the next: "linear", "cosine", or "steps" for a jump.
        values: The values at the points. It is constant before the first and after the last.
        at: The points, in order. They are shares of `max_steps` if none is above 1, and otherwise
            steps. By default they are spread evenly over the run.
    """

    kind: Literal["linear", "cosine", "steps"] = "linear"
    values: Annotated[tuple[Number, ...], Field(min_length=1)]
    at: tuple[NotNegative, ...] | None = None

    def now(self) -> Any:
        """Returns the present value, in an agent's `act` or in a learner.

        In a learner or a recorded `act` it is a scalar tensor, so that the record follows it.
        Outside training, it is the last value.
        """
        clock = _clock.get()
        return clock.value_of(self) if clock and not self.is_constant else self.values[-1]

    @property
    def is_constant(self) -> bool:
        return len(self.values) == 1

    @property
    def follows_budget(self) -> bool:
        """Whether its points are shares of `max_steps`."""
        return not self.is_constant and max(self.at or (1,)) <= 1

    def points(self, max_steps: float) -> list[float]:
        """Returns the step at which it has each value."""
        gaps = len(self.values) if self.kind == "steps" else max(1, len(self.values) - 1)
        at = self.at or [index / gaps for index in range(len(self.values))]
        return [each * max_steps for each in at] if self.follows_budget else list(at)

    def value_at(self, step: float, max_steps: float) -> float:
        points, values = self.points(max_steps), self.values
        later = bisect.bisect_right(points, step)
        if later in (0, len(points)) or self.kind == "steps":
            return values[max(later - 1, 0)]
        share = (step - points[later - 1]) / (points[later] - points[later - 1])
        if self.kind == "cosine":
            share = (1 - math.cos(math.pi * share)) / 2
        return values[later - 1] + share * (values[later] - values[later - 1])

    def to_dict(self) -> Any:
        return self.model_dump(mode="json")

    @model_serializer(mode="wrap")
    def _as_written(self, as_dict: Any) -> Any:
        return self.values[0] if self.is_constant else as_dict(self)

    @model_validator(mode="before")
    @classmethod
    def _from_number(cls, given: Any) -> Any:
        return given if isinstance(given, Mapping | Schedule) else {"values": [given]}

    @model_validator(mode="after")
    def _has_points(self) -> Self:
        if self.at is not None and (
            len(self.at) != len(self.values) or [*self.at] != sorted(self.at)
        ):
            raise ValueError("should have one point in `at` for each of its `values`, in order")
        return self


def within(least: float, most: float = math.inf) -> Any:
    """Returns a validator for a Schedule field, which bounds all its values."""

    def check(schedule: Schedule) -> Schedule:
        if not all(least <= value <= most for value in schedule.values):
            bounds = f"at least {least}" if most == math.inf else f"from {least} to {most}"
            raise ValueError(f"should be {bounds}")
        return schedule

    return AfterValidator(check)


FractionSchedule = Annotated[Schedule, within(0, 1)]
NotNegativeSchedule = Annotated[Schedule, within(0)]


def schedules_in(settings: Section, prefix: str = "") -> Iterator[tuple[str, Schedule]]:
    """Yields each schedule of a config, with its key."""
    for name, value in (*settings, *getattr(settings, "modules", {}).items()):
        if isinstance(value, Schedule):
            yield prefix + name, value
        elif isinstance(value, Section):
            yield from schedules_in(value, f"{prefix}{name}.")


@dataclass
class Clock:
    """How far a run has come.

    Attributes:
        steps: The steps so far of one of `ranks` ranks, which all take about as many.
    """

    max_steps: int
    steps: int = 0
    ranks: int = 1

    def value_of(self, schedule: Schedule) -> Any:
        return schedule.value_at(self.steps * self.ranks, self.max_steps)

    def steps_so_far(self) -> Any:
        return self.steps

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Makes schedules follow this clock, on this thread."""
        token = _clock.set(self)
        try:
            yield
        finally:
            _clock.reset(token)


_clock: ContextVar[Clock | None] = ContextVar("clock", default=None)


def steps_so_far() -> Any:
    """Returns this rank's steps, in an agent's `act`. Outside training it is infinite.

    While `act` is recorded, it is a scalar tensor.
    """
    return clock.steps_so_far() if (clock := _clock.get()) else math.inf
