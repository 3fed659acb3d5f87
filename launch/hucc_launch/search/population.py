"""Population-based training without a controller: members post their scores and compare them.

At each rung, a member that is among the best so far pauses, and leaves a copy of its folder. One
that is among the worst stops, and a worker replaces it with a fork of such a copy. As with pruning,
a member trains on while it waits for others' scores, and yields its slot once to queued ones.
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
from hucc_launch.common.files import read_tail, write_json, write_text
from hucc_launch.common.settings import digest
from hucc_launch.folders.metrics import last_row
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.folders.sweep_folder import Sweep
from hucc_launch.search.definition import Definition, Role, SearchFolder
from hucc_launch.search.space import Lines
from hucc_launch.search.successive_halving import PRUNE, YIELD, measure

_SHARE = 0.25  # of a population: the members that may be forked, and those that are replaced
# The files that describe a run, and not its training state.
_OWN_FILES = (
    *("run.json", "config.yaml", "output.log", "result.pickle", "interpolations.pickle"),
    *(
        ".lock",
        ".reserve",
        ".cancel",
        ".config.yaml",
        ".secrets.yaml",
        ".hydra",
        ".task-*",
        ".ranks-*",
        ".*.partial",
    ),
)


class Post(NamedTuple):
    """A member's score at a rung, where higher is better."""

    place: int
    run: str
    score: float


class Population:
    """The files of one population. Each of a search's seeds has its own."""

    def __init__(self, folder: SearchFolder, search: Definition, seeds: Lines) -> None:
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

    def posts(self, rung: int) -> list[Post]:
        """Returns the scores so far, best first."""
        files = (self.path / str(rung)).glob("[0-9]*.score")
        posts = (Post(*json.loads(file.read_bytes())) for file in files)
        return sorted(posts, key=lambda post: (-post.score, post.place))

    def parents(self, rung: int) -> list[Post]:
        """Returns those of the best members that have left a copy."""
        copied = [p for p in self.posts(rung) if self.file(rung, p.run, "copy").exists()]
        return copied[: self.best_count]

    def copy_state(self, source: Path, target: Path) -> None:
        """Copies a run's training state. Files that never change are linked."""

        def copy(old: str, new: str) -> None:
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

        shutil.copytree(source, target, ignore=own_files, copy_function=copy, dirs_exist_ok=True)


class Member:
    """One run's view of its population. It has the interface of `SuccessiveHalving`."""

    decides_at_once = True  # so that a copy is made close to its rung

    def __init__(self, run: RunFolder, role: Role) -> None:
        folder = SearchFolder(Sweep(run.path.parent), role.name)
        self._population = Population(folder, search := folder.definition(), role.seeds)
        self._run, self._id, self._role, self._size = run, run.path.name, role, search.samples
        self._interval = search.rungs[0]
        self.rungs = [rung for rung in search.rungs if rung > max(role.rung, role.step)]
        self._passed = {rung for rung in self.rungs if self._own(rung, "passed").exists()}
        paused = (rung for rung in self.rungs if self._own(rung, "paused").exists())
        self._saved_step = max(paused, default=role.step)
        self._pausing_at = 0
        self._metric: str | None = None

    @property
    def metric(self) -> str | None:
        self._metric = self._metric or self._run.record().get("objective", {}).get("metric")
        return self._metric

    @property
    def next_rung(self) -> float:
        return min(set(self.rungs) - self._passed, default=math.inf)

    def note_step(self, step: float) -> None:
        """Raises LaunchError if the app has started again in place of loading its state."""
        if 0 < step < self._saved_step / 2:
            raise LaunchError(
                f"search=pbt: this run had reached step {self._saved_step:,.0f}, and now logs step "
                f"{step:,.0f}. The app must save its state in its output folder when should_stop() "
                "is true, and load it from there when it starts."
            )

    def decide(self, step: float = math.inf) -> str | None:
        """Returns PRUNE if a fork should replace the run, YIELD, or None to continue."""
        scored = last_row(self._run.path, self.metric).get("step", 0) if self.metric else 0
        reached = [r for r in self.rungs if r <= min(step, scored) and r not in self._passed]
        for rung in reached:
            if self._own(rung, "replaced").exists():
                return PRUNE
            own, posts = self._post(rung), self._population.posts(rung)
            if rung == reached[-1]:
                late = self._states_of_late_members(rung, posts)
                wants_pause = self._is_among_best(own, posts) or late - {"running"}
                if wants_pause and not self._own(rung, "paused").exists():
                    self._pausing_at = rung
                    return YIELD
                if "running" in late:
                    return None
            is_weak = self._is_weak(rung, own, posts)
            self._own(rung, "replaced" if is_weak else "passed").touch()
            if is_weak:
                return PRUNE
            self._passed.add(rung)
        return None

    def after_yield(self) -> None:
        """Leaves a copy of the run, which has saved, if others may want to fork it."""
        rung, population = self._pausing_at, self._population
        copy, partial = self._own(rung, "copy"), self._own(rung, "partial")
        if self._is_among_best(self._post(rung), population.posts(rung)) and not copy.exists():
            shutil.rmtree(partial, ignore_errors=True)
            population.copy_state(self._run.path, partial)
            partial.rename(copy)
        self._own(rung, "paused").touch()

    def _own(self, rung: int, kind: str) -> Path:
        return self._population.file(rung, self._id, kind)

    def _post(self, rung: int) -> Post:
        path = self._population.file(rung, self._role.trial, "score")
        if path.exists() and (post := Post(*json.loads(path.read_bytes()))).run == self._id:
            return post
        since = max(rung - self._interval / 2, self._role.step)
        score = measure(self._run, self._run.record(), rung, since, ended=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_json(path, post := Post(self._role.trial, self._id, score or 0.0), durable=False)
        return post

    def _is_among_best(self, own: Post, posts: list[Post]) -> bool:
        return own in posts[: self._population.best_count]

    def _is_weak(self, rung: int, own: Post, posts: list[Post]) -> bool:
        better = sum(post.score > own.score for post in posts)
        is_last = better >= len(posts) - max(1, round(_SHARE * len(posts)))
        has_parent = any(post.score > own.score for post in self._population.parents(rung))
        return is_last and has_parent and 2 * len(posts) >= self._size

    def _states_of_late_members(self, rung: int, posts: list[Post]) -> set[str]:
        """Returns the states of the members that owe a score, or a copy."""
        population = self._population
        places = set(range(self._size)) - {post.place for post in posts}
        late = {population.member(place) for place in places}
        for post in posts[: population.best_count]:
            if not population.file(rung, post.run, "paused").exists():
                late.add(post.run)
        records = (
            RunFolder(self._run.path.with_name(run_id)).record_or_fault()
            for run_id in late - {"", self._id}
        )
        return {record["state"] for record in records} - {"done", "cancelled", "failed"}
