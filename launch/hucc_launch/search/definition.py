"""A search's files, under `.hucc/searches/NAME`."""

import json
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from hucc_launch.common.files import read_tail, read_versioned, write_json
from hucc_launch.folders.record import Lines, Proposal, Stage
from hucc_launch.folders.run_folder import SWEEP_FORMAT
from hucc_launch.jobs.array import JobArray
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.search.space import Dimension
from hucc_launch.search.suite import Suite

FINALISTS = 3  # the number of configs that are confirmed


class RaceTerms(NamedTuple):
    stage: Stage  # whose seeds are raced
    configs: Sequence[Lines] = ()  # a confirmation's are its finalists instead
    names: Sequence[str] = ()  # of those, if they are other sweeps' winners


@dataclass
class Search:
    """What the latest command has asked of a search."""

    name: str
    token: str
    method: str
    samples: int
    fixed: list[str]  # the overrides that all runs have
    space: list[Dimension]  # empty for a grid, whose trials the command makes all at once
    seeds: list[Lines]  # for each run of a trial: its seed's overrides, and then its task's
    fresh_seeds: list[Lines] = field(default_factory=list)  # for each run of a confirmation
    seed: int = 0  # the sampler's
    slots: int = 1  # how many runs execute at once
    cpus: float = 1  # each run's share
    gpus: float = 0
    max_hours: float | None = None
    max_cpu_hours: float | None = None
    max_gpu_hours: float | None = None
    rungs: list[int] = field(default_factory=list)  # where a population's members are compared
    immutable_files: list[str] = field(default_factory=list)
    program: list[str] = field(default_factory=list)  # the command for one run, without overrides
    snapshot: str = ""  # only workers with this code propose runs
    pruning: str | None = None  # the trials' cohort
    # The runs that the command has found or made, by id. Later runs have its token.
    earlier: dict[str, Proposal] = field(default_factory=dict)
    suite: Suite | None = None  # which has a file of its own
    race: RaceTerms | None = None  # likewise

    @property
    def most_runs(self) -> int:
        """An upper bound on the runs that could execute at once."""
        return max(self.samples * len(self.seeds), FINALISTS * len(self.fresh_seeds))

    def proposals(self, stage: Stage, trial: int, config: Lines) -> list[Proposal]:
        """Returns a config's runs, one for each seed of that stage on each task."""
        every = self.fresh_seeds if stage is Stage.CONFIRMATION else self.seeds
        return [Proposal(self.name, self.token, stage, trial, config, seeds) for seeds in every]

    def overrides(self, proposal: Proposal) -> list[str]:
        return [*self.fixed, *proposal.config, *proposal.seeds]


class SearchEnding(NamedTuple):
    reason: str  # a clause, such as "all 20 trials are done"
    is_complete: bool = True


class SearchFolder:
    """Whoever writes here must hold the sweep's lock."""

    def __init__(self, sweep: Sweep, name: str) -> None:
        self.sweep, self.name, self.path = sweep, name, sweep.searches / name
        self.master = self.path / "master.pickle"  # Hydra's config of the command
        self._ending, self._clock = self.path / "ended.json", self.path / "clock.json"
        self._race = self.path / "race.json"

    @classmethod
    def of(cls, array: JobArray) -> "SearchFolder":
        return cls(Sweep(array.sweep_dir), str(array.search))

    def read(self) -> Search:
        fields = read_versioned(self.path / "search.json", SWEEP_FORMAT)
        fields.pop("format", None)
        search = Search(**fields, suite=Suite.read(self.path))
        search.space = [Dimension(*each) for each in search.space]
        search.seeds = [tuple(each) for each in search.seeds]
        search.fresh_seeds = [tuple(each) for each in search.fresh_seeds]
        search.earlier = {k: Proposal.from_json(v) for k, v in fields["earlier"].items()}
        if terms := json.loads(read_tail(self._race, 1 << 24) or "{}"):
            configs = [tuple(each) for each in terms["configs"]]
            search.race = RaceTerms(Stage(terms["stage"]), configs, terms["names"])
        return search

    def write(self, search: Search) -> None:
        """Writes the definition, and lets a search that had ended continue."""
        self.path.mkdir(parents=True, exist_ok=True)
        earlier = {run_id: proposal._asdict() for run_id, proposal in search.earlier.items()}
        fields = {"format": SWEEP_FORMAT, **vars(search), "earlier": earlier}
        if suite := fields.pop("suite"):
            suite.write(self.path)
        else:
            Suite.remove(self.path)
        if race := fields.pop("race"):
            write_json(self._race, race._asdict())
        else:
            self._race.unlink(missing_ok=True)
        write_json(self.path / "search.json", fields)
        self._ending.unlink(missing_ok=True)

    def ending(self) -> SearchEnding | None:
        text = read_tail(self._ending, 1 << 16)
        return SearchEnding(**json.loads(text)) if text else None

    def end(self, ending: SearchEnding) -> None:
        write_json(self._ending, ending._asdict())

    def arrays(self) -> list[JobArray]:
        """Returns the arrays of its workers, the newest last."""
        return [array for array in self.sweep.arrays() if array.search == self.name]

    def elapsed_s(self, token: str | None = None) -> float:
        """Returns how long its workers have been at work. A worker passes the command's token.

        The time before a command's first worker starts does not count.
        """
        clock = json.loads(read_tail(self._clock, 4096) or "{}")
        seconds: float = clock.get("seconds", 0.0)
        if token:
            if clock.get("token") == token:
                seconds += max(0, time.time() - clock["at"])
            now = {"seconds": seconds, "at": time.time(), "token": token}
            write_json(self._clock, now, durable=False)
        return seconds


def searches_in(sweeps: Iterable[Path]) -> list[SearchFolder]:
    found = (Sweep(path) for path in dict.fromkeys(sweeps))
    return [
        SearchFolder(sweep, file.parent.name)
        for sweep in found
        for file in sorted(sweep.searches.glob("*/search.json"))
    ]
