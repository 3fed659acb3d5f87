"""What a race means for a comparison of configs."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hucc_launch.folders.record import Lines
from hucc_launch.results.searches import SearchView

if TYPE_CHECKING:
    from hucc_launch.search.contest import Contest


class Placing(NamedTuple):
    """A config's part in a race."""

    contest: "Contest"
    config: Lines
    runs: frozenset[Path]
    objective: tuple[str, bool]
    is_decisive: bool = False  # whether a comparison has the race's configs, runs and score

    @property
    def dropped_at(self) -> int | None:
        """How many seeds it had when it was dropped."""
        drop = self.contest.test.dropped.get(self.contest.configs.index(self.config))
        return drop.seeds if drop else None

    @property
    def p(self) -> float | None:
        return self.contest.test.p_values.get(self.contest.configs.index(self.config))


def placings(searches: Iterable[SearchView]) -> Iterator[tuple[Path, Placing]]:
    """Yields each raced run's folder."""
    for search in searches:
        if contest := search.contest:
            for config, runs in contest.runs.items():
                paths = frozenset(search.folder.sweep.path / run.id for run in runs.values())
                placing = Placing(contest, config, paths, search.objective)
                yield from ((path, placing) for path in paths)
