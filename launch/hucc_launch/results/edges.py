"""Says when a search's best value is the most extreme that it could try, or that it has tried."""

from collections.abc import Sequence

from hucc_launch.common.text import as_override
from hucc_launch.folders.record import Lines
from hucc_launch.search.definition import Search, SearchFolder
from hucc_launch.search.space import UNTRIED, Dimension, value_in

_EDGE = 0.05  # a value this close to an end, as a share of the distance between the ends
_MORE_TRIALS = 10  # or half as many again, if that is more


def edge_lines(
    folder: SearchFolder, search: Search, best: Lines, tried: Sequence[Lines]
) -> list[str]:
    """Returns a line for each such key, and then what lets the search go on."""
    is_over, lines = folder.ending() is not None, []
    for index, key in enumerate(search.space):
        values = [value_in(config[index]) for config in tried]
        if not key.is_categorical and (line := _edge(key, value_in(best[index]), values, is_over)):
            lines.append(line)
    if not lines:
        return []
    samples = max(search.samples, len(tried) + max(_MORE_TRIALS, len(tried) // 2))
    caps = [key for key in ("max_hours", "max_cpu_hours", "max_gpu_hours") if getattr(search, key)]
    keys = f"hydra.sweeper.samples={samples} {as_override('hydra.sweep.dir', folder.sweep.path)}"
    higher = "".join(f" a higher hydra.sweeper.{key} and" for key in caps)
    return [*lines, f"To try further values, repeat the command with{higher}: {keys}"]


def _edge(key: Dimension, best: str, tried: Sequence[str], is_over: bool) -> str | None:
    place, span = key.fraction_of(best), f"{key.low:g} to {key.high:g}"
    lowest, highest = min(tried, key=float), max(tried, key=float)
    spread = key.fraction_of(highest) - key.fraction_of(lowest)
    for side, last, end in (("above", highest, 1), ("below", lowest, 0)):
        is_last = abs(key.fraction_of(last) - place) <= _EDGE * spread
        if is_over and is_last and abs(end - key.fraction_of(last)) >= UNTRIED:
            return (
                f"The best {key.key}, {best}, lies at the edge of the trials. Values {side} "
                f"{last} are untried, although its range is {span}."
            )
    if _EDGE < place < 1 - _EDGE:
        return None
    side = "upper" if place > 0.5 else "lower"
    return f"The best {key.key}, {best}, lies at the {side} edge of its range, {span}. Widen it."
