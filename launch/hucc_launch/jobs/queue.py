"""The queue from which the jobs of an array take their runs.

Where the jobs share their runs, each run is one empty file, named `ROUND-POSITION-ID`. It is in
`queue/` while the run waits, and in `taken/TASK/` once a job holds it. A rename is atomic even on a
file system without locks, so no two jobs ever hold the same run.

Otherwise each job holds a fixed pack of runs from the start, no run waits, and there are no files.
"""

import contextlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path


class RunQueue:
    def __init__(self, array: Path, packs: Sequence[Sequence[str]] = ()) -> None:
        self._waiting, self._taken = array / "queue", array / "taken"
        self._announced, self._packs = array / "announced", packs

    def create(self, run_ids: Iterable[str], workers: int) -> None:
        self._waiting.mkdir()
        for task in range(workers):
            (self._taken / str(task)).mkdir(parents=True)
        for position, run_id in enumerate(run_ids):
            (self._waiting / f"00-{position:06d}-{run_id}").touch()

    def announce(self, position: int, run_id: str) -> None:
        """Notes a run that is about to be made, so that a crash cannot keep it out of the queue."""
        self._announced.mkdir(exist_ok=True)
        (self._announced / f"00-{position:06d}-{run_id}").touch()

    def add_announced(self, sweep: Path) -> None:
        """Queues the announced runs that exist. Call it while no run is being made."""
        for entry in _entries(self._announced):
            if (sweep / _run_id(entry) / "run.json").exists():
                (self._announced / entry).rename(self._waiting / entry)
            else:
                (self._announced / entry).unlink()

    def entries(self, task: int | None = None) -> list[str]:
        """Returns the file names of the waiting runs, or of a job's runs, in order."""
        return _entries(self._waiting if task is None else self._taken / str(task))

    def waiting(self) -> list[str]:
        """Returns the ids of the runs that no job holds."""
        return [_run_id(entry) for entry in self.entries()]

    def held_by(self, task: int) -> Sequence[str]:
        """Returns the ids of a job's runs, with those that it has finished."""
        return self._packs[task] if self._packs else [_run_id(each) for each in self.entries(task)]

    def holders(self) -> dict[str, int]:
        """Returns the job that holds each run, by the run's id."""
        tasks = range(len(self._packs)) or map(int, _entries(self._taken))
        return {run_id: task for task in tasks for run_id in self.held_by(task)}

    def take(self, task: int, entry: str) -> str | None:
        """Takes one of `entries()`. Returns its run's id, or None if another job was first."""
        target = self._taken / str(task) / entry
        # NFS can report a rename as failed after doing it, so the target decides.
        with contextlib.suppress(FileNotFoundError):
            (self._waiting / entry).rename(target)
            return _run_id(entry)
        return _run_id(entry) if target.exists() else None

    def give_back(self, task: int, run_id: str, last: bool = False) -> None:
        """Returns a run to its place in the queue, or with `last`, behind the runs of its round."""
        for entry in self.entries(task):
            if _run_id(entry) == run_id:
                turn, _, rest = entry.partition("-")
                target = self._waiting / (f"{int(turn) + 1:02d}-{rest}" if last else entry)
                with contextlib.suppress(FileNotFoundError):
                    (self._taken / str(task) / entry).rename(target)


def _entries(folder: Path) -> list[str]:
    try:
        names = [name for name in os.listdir(folder) if name[0].isdigit()]  # noqa: PTH208
        return sorted(names, key=lambda name: (name.find("-"), name))  # a round may pass 99
    except FileNotFoundError:
        return []


def _run_id(entry: str) -> str:
    return entry.split("-", 2)[2]
