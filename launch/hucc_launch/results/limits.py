"""Keeps a few huge scores from flattening an axis."""

from collections.abc import Sequence

# A run is off the scale if it is this many times as large as all smaller ones.
_HUGE = 100


def ordinary(extents: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """Returns the lowest and highest value of all runs but the huge ones.

    `extents` has each run's lowest and highest value. A fifth of the runs may be huge, or one of
    three. If the others are all equal, there is nothing to flatten.
    """
    ordered = sorted(extents, key=_size)
    count = len(ordered)
    for kept in range(max(2, count - max(1, count // 5)), count):
        if _size(ordered[kept]) / _HUGE > _size(ordered[kept - 1]):
            low, high = _extent(ordered[:kept])
            if low < high:
                return low, high
    return _extent(ordered)


def _size(extent: tuple[float, float]) -> float:
    return max(map(abs, extent))


def _extent(extents: Sequence[tuple[float, float]]) -> tuple[float, float]:
    return min(low for low, _ in extents), max(high for _, high in extents)


def around(values: Sequence[float], is_log: bool = False) -> tuple[float, float]:
    """Returns limits that leave a margin around the values."""
    low, high = min(values), max(values)
    if is_log:
        return low / (high / low) ** 0.04, high * (high / low) ** 0.04
    margin = 0.04 * (high - low or abs(high) or 1)
    return low - margin, high + margin
