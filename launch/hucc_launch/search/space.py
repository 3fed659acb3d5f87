"""The keys that a search draws, each with its interval or its choices."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hucc_launch.folders.record import Lines

UNTRIED = 0.2  # the least share of a range, at one end, that matters if no trial lies in it
_MAX_REPEATS = 2000  # draws in a row that find nothing new


class Dimension(NamedTuple):
    """One key. Its values are text, as they stand in an override."""

    element: str  # the key, with any + before it
    choices: Sequence[str] = ()  # empty for an interval
    low: float = 0  # choices have ends too if they are the numbers of a range, in order
    high: float = 0
    is_log: bool = False
    is_whole: bool = False

    @property
    def key(self) -> str:
        return self.element.lstrip("+")

    @property
    def is_categorical(self) -> bool:
        """Whether its values have no order."""
        return bool(self.choices) and self.low == self.high

    @property
    def values(self) -> Sequence[str | int]:
        """All of its values, or none for an interval of real numbers."""
        whole = range(int(self.low), int(self.high) + 1) if self.is_whole else ()
        return self.choices or whole

    def line(self, text: str) -> str:
        return f"{self.element}={text}"

    def at(self, fraction: float) -> str:
        """Returns the value that lies this far through the range, for a fraction in [0, 1)."""
        if self.choices:
            return self.choices[int(fraction * len(self.choices))]
        low, high = self.low, self.high + 1 if self.is_whole else self.high
        if self.is_log:
            return self.text_of(low * (high / low) ** fraction)
        return self.text_of(low + fraction * (high - low))

    def text_of(self, value: float) -> str:
        if self.is_whole:
            return str(math.floor(value))
        low, high = sorted((float(self.low), float(self.high)))
        return str(min(max(float(f"{value:.6g}"), low), high))

    def fraction_of(self, text: str) -> float:
        """Returns how far through an interval a value lies: 0 at one end, and 1 at the other."""
        scale = math.log if self.is_log else float
        span = scale(self.high) - scale(self.low)
        return (scale(float(text)) - scale(self.low)) / span if span else 0.5

    def matching(self, text: str) -> str | None:
        """Returns this key's own spelling of a value, or None if it does not take that value."""
        if self.choices:
            return next((each for each in self.choices if _meaning(each) == _meaning(text)), None)
        if not isinstance(value := _meaning(text), float) or not self.low <= value <= self.high:
            return None
        if self.is_whole:
            return str(int(value)) if value.is_integer() else None
        return str(value)


def draw(space: Sequence[Dimension], seed: int, index: int) -> Lines:
    """Draws one config. Seeding by key and index keeps it stable as samples or keys are added."""
    return tuple(
        each.line(each.at(random.Random(f"{seed}/{each.element}/{index}").random()))
        for each in space
    )


def distinct_draws(space: Sequence[Dimension], seed: int) -> Iterator[Lines]:
    """Yields the draws that repeat no earlier one. It ends when the space has no other config."""
    seen, repeats = set[Lines](), 0
    for index in itertools.count():
        if (config := draw(space, seed, index)) not in seen:
            seen.add(config)
            repeats = 0
            yield config
        elif (repeats := repeats + 1) == _MAX_REPEATS:
            break
    # The configs that are left are too unlikely to be drawn, as at the top of a log scale.
    every = itertools.product(*([key.line(str(v)) for v in key.values] for key in space))
    yield from (config for config in dict.fromkeys(every) if config not in seen)


def value_in(line: str) -> str:
    return line.partition("=")[2]


def _meaning(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        bare = text.translate(dict.fromkeys(map(ord, " '\"\\")))
        return bare.lower() if bare.lower() in ("true", "false", "null") else bare
