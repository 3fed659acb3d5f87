"""A population without a controller: its members write their scores to files and compare them.

At each rung, a member that is among the best so far pauses, and leaves a copy of its folder. One
that is among the worst stops, and a worker replaces it with a fork of such a copy. As with pruning,
a member trains on while it waits for others' scores, and gives up its slot once to queued ones.
"""

import fnmatch
import json
import math
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.files import read_bytes, read_tail, write_json, write_text
from hucc_launch.common.settings import digest
from hucc_launch.folders.metrics import last_row
from hucc_launch.folders.record import Lines, Proposal, State
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.search.definition import Search, SearchFolder
from hucc_launch.search.pruning import measure
from hucc_launch.search.strategy import Judge, Verdict

_SHARE = 0.25  # of a population: the members that may be forked, and those that are replaced
# The files that describe a run, and not its training state.
_OWN_FILES = (
    *("run.json", "config.yaml", "output.log", "result.pickle", "interpolations.pickle", ".hydra"),
    *(".lock", ".reserve", ".cancel", ".config.yaml", ".secrets.yaml"),
    *(".task-*", ".ranks-*", ".*.partial"),
)
# TensorBoard takes any folder with such a file for a run, so a copy keeps them under another name.
_EVENTS, _KEPT_EVENTS = "tfevents", "tf~events"


class Score(NamedTuple):
    """A member's score at a rung, where higher is better."""

    place: int
    run: str
    value: float


class Population:
    """The files of one population. Each of a search's seeds has its own."""

    def __init__(self, folder: SearchFolder, search: Search, seeds: Lines) -> None:
        self.search, self.path = search, folder.path / "populations" / digest(seeds)
        self.best_count = max(1, round(_SHARE * search.samples))

    def member(self, place: int) -> str:
        """Returns the id of the run that has this place now, or "" if none has."""
        return read_tail(self.path / "members" / str(place), 64).decode()

    def set_member(self, place: int, run_id: str) -> None:
        (self.path / "members").mkdir(parents=True, exist_ok=True)
        write_text(self.path / "members" / str(place), run_id)

    def file(self, rung: int, name: str | int, kind: str) -> Path:
        return self.path / str(rung) / f"{name}.{kind}"

    def scores(self, rung: int) -> list[Score]:
        """Returns the scores so far, best first."""
        files = (self.path / str(rung)).glob("[0-9]*.score")
        scores = (Score(*json.loads(read_bytes(file))) for file in files)
        return sorted(scores, key=lambda score: (-score.value, score.place))

    def parents(self, rung: int) -> list[Score]:
        """Returns those of the best members that have left a copy."""
        copied = [p for p in self.scores(rung) if self.file(rung, p.run, "copy").exists()]
        return copied[: self.best_count]

    def copy_state(self, source: Path, target: Path) -> None:
        """Copies a run's training state. Files that never change are linked."""
        is_kept = target.is_relative_to(self.path)
        renaming = (_EVENTS, _KEPT_EVENTS) if is_kept else (_KEPT_EVENTS, _EVENTS)

        def copy(old: str, new: str) -> None:
            new = str(Path(new).with_name(Path(new).name.replace(*renaming)))
            Path(new).unlink(missing_ok=True)
            name = os.path.relpath(old, source)
            if any(fnmatch.fnmatch(name, pattern) for pattern in self.search.immutable_files):
                with suppress(OSError):  # a file system may lack hard links
                    return os.link(old, new)
            Path(new).touch(0o600)  # it gets its source's mode only after its content
            shutil.copy2(old, new)
            return None

        def own_files(folder: str, names: list[str]) -> set[str]:
            patterns = _OWN_FILES if Path(folder) == source else ()
            return {name for pattern in patterns for name in fnmatch.filter(names, pattern)}

        try:
            shutil.copytree(
                source, target, ignore=own_files, copy_function=copy, dirs_exist_ok=True
            )
        except shutil.Error as error:
            shutil.rmtree(target, ignore_errors=True)  # a full disk needs room to record the cause
            _, _, why = error.args[0][0]
            raise OSError(f"cannot copy {source} for a fork: {why}") from error


class Member(Judge):
    """One run's view of its population."""

    why_pruned = "a fork of a stronger run takes its place"
    decides_at_once = True  # so that a copy is made close to its rung

    def __init__(self, run: RunFolder, proposal: Proposal, population: Population) -> None:
        search, start = population.search, max(proposal.rung, proposal.step)
        super().__init__(run, [rung for rung in search.rungs if rung > start])
        self._population, self._proposal, self._size = population, proposal, search.samples
        self.passed = {rung for rung in self.rungs if self._own(rung, "passed").exists()}
        paused = (rung for rung in self.rungs if self._own(rung, "paused").exists())
        self._saved_step = max(paused, default=proposal.step)
        self._pausing_at = 0

    def note_step(self, step: float) -> None:
        """Raises LaunchError if the app has started again in place of loading its state."""
        if 0 < step < self._saved_step / 2:
            raise LaunchError(
                f"search=pbt: this run had reached step {self._saved_step:,.0f}, and now logs step "
                f"{step:,.0f}. The app must save its state in its output folder when should_stop() "
                "is true, and load it from there when it starts."
            )

    def decide(self, step: float = math.inf) -> Verdict | None:
        scored = last_row(self.run.path, self.metric).get("step", 0) if self.metric else 0
        reached = [r for r in self.rungs if r <= min(step, scored) and r not in self.passed]
        for rung in reached:
            if self._own(rung, "replaced").exists():
                return Verdict.PRUNE
            own, scores = self._score(rung), self._population.scores(rung)
            if rung == reached[-1]:
                late = self._states_of_late_members(rung, scores)
                wants_pause = self._is_among_best(own, scores) or late - {State.RUNNING}
                if wants_pause and not self._own(rung, "paused").exists():
                    self._pausing_at = rung
                    return Verdict.PAUSE
                if State.RUNNING in late:
                    return None
            is_weak = self._is_weak(rung, own, scores)
            self._own(rung, "replaced" if is_weak else "passed").touch()
            if is_weak:
                return Verdict.PRUNE
            self.passed.add(rung)
        return None

    def after_pause(self) -> None:
        """Leaves a copy of the run, which has saved, if others may want to fork it."""
        rung, population = self._pausing_at, self._population
        copy, partial = self._own(rung, "copy"), self._own(rung, "partial")
        if self._is_among_best(self._score(rung), population.scores(rung)) and not copy.exists():
            shutil.rmtree(partial, ignore_errors=True)
            population.copy_state(self.run.path, partial)
            partial.rename(copy)
        self._own(rung, "paused").touch()

    def _own(self, rung: int, kind: str) -> Path:
        return self._population.file(rung, self.run.id, kind)

    def _score(self, rung: int) -> Score:
        path = self._population.file(rung, self._proposal.trial, "score")
        if path.exists() and (score := Score(*json.loads(read_bytes(path)))).run == self.run.id:
            return score
        since = max(rung - self._population.search.rungs[0] / 2, self._proposal.step)
        value = measure(self.run, self.run.record(), rung, since, ended=True)
        score = Score(self._proposal.trial, self.run.id, value or 0.0)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_json(path, score, durable=False)
        return score

    def _is_among_best(self, own: Score, scores: list[Score]) -> bool:
        return own in scores[: self._population.best_count]

    def _is_weak(self, rung: int, own: Score, scores: list[Score]) -> bool:
        better = sum(score.value > own.value for score in scores)
        is_last = better >= len(scores) - max(1, round(_SHARE * len(scores)))
        has_parent = any(score.value > own.value for score in self._population.parents(rung))
        return is_last and has_parent and 2 * len(scores) >= self._size

    def _states_of_late_members(self, rung: int, scores: list[Score]) -> set[State]:
        """Returns the states of the members that owe a score, or a copy."""
        population = self._population
        places = set(range(self._size)) - {score.place for score in scores}
        late = {population.member(place) for place in places}
        for score in scores[: population.best_count]:
            if not population.file(rung, score.run, "paused").exists():
                late.add(score.run)
        others = (RunFolder(self.run.path.with_name(each)) for each in late - {"", self.run.id})
        states = {run.record_or_fault().state for run in others}
        return states - {State.DONE, State.CANCELLED, State.FAILED}
