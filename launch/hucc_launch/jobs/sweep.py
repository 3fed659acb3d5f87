"""A sweep's folder. The launcher's own files are under `.hucc`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hucc_launch.common.errors import LaunchError, explaining_disk_errors
from hucc_launch.common.files import (
    atomic_file,
    locked,
    read_tail,
    read_versioned,
    write_json,
    write_text,
)
from hucc_launch.common.lease import leased
from hucc_launch.common.secrets import user_key
from hucc_launch.folders.run_folder import SWEEP_FORMAT, RunFolder, key_file
from hucc_launch.jobs.array import JobArray, known_array

_WAIT_S = 600  # for the sweep's lock


class Sweep:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._own = path / ".hucc"
        self.suite = self._own  # the folder of the latest suite's file
        self.code = self._own / "code"
        self.jobs = self._own / "jobs"
        self.pruning = self._own / "pruning"
        self.searches = self._own / "searches"
        self.templates = self._own / "templates"

    def run(self, run_id: str) -> RunFolder:
        return RunFolder(self.path / run_id)

    def runs(self) -> list[RunFolder]:
        folders = map(RunFolder, sorted(self.path.glob("*")))
        return [folder for folder in folders if folder.exists]

    def arrays(self) -> list[JobArray]:
        plans = (each for each in sorted(self.jobs.glob("*/plan.json")) if os.access(each, os.R_OK))
        return [known_array(self.path, plan.parent.name) for plan in plans]

    def next_array(self) -> JobArray:
        """Returns an array that does not exist yet. Call it inside `submitting()`."""
        taken = [int(path.name) for path in self.jobs.glob("[0-9]*")]
        if not taken:  # a copy may lack the arrays that its runs name
            tickets = (run.record_or_fault().job for run in self.runs())
            taken = [int(ticket.partition("/")[0]) for ticket in tickets if ticket]
        return JobArray(self.jobs / f"{max(taken, default=0) + 1:04d}")

    def key(self) -> bytes:
        """Returns the key of the digests of secrets. Only the sweep's owner may read it."""
        try:
            return key_file(self.path).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return user_key()

    def keep_key(self) -> None:
        """Saves the key, so that ids stay the same on another machine.

        Raises LaunchError if the sweep's runs had another key, which has been lost.
        """
        if (path := key_file(self.path)).exists():
            return
        labelled = [run for run in self.runs() if run.record_or_fault().hidden]
        if labelled and not any(run.secrets().has_label_by(user_key()) for run in labelled):
            raise LaunchError(
                f"{path} is missing. Without it, runs that read the environment cannot be matched "
                "with the earlier ones. Copy it from the original sweep, or choose a new "
                "hydra.sweep.dir. Nothing was submitted."
            )
        with atomic_file(path, private=True) as file:
            file.write(user_key())

    def revision(self) -> bytes:
        """Returns a value that changes whenever a command has submitted or cancelled runs."""
        return read_tail(self._own / "revision", 64)

    @contextmanager
    def submitting(self, changes_runs: bool = True) -> Iterator[None]:
        """Holds the sweep's lock, so that only one process at a time submits or cancels jobs."""
        if (self.path / "run.json").exists():
            raise LaunchError(f"{self.path} holds a single run. Choose another hydra.sweep.dir.")
        with explaining_disk_errors(self.path):
            is_new = not read_versioned(self.path / "sweep.json", SWEEP_FORMAT)
            self._own.mkdir(parents=True, exist_ok=True)
            # flock is the quicker to wait for, and all that an earlier release's jobs take.
            with locked(self._own / "lock", _WAIT_S), leased(self._own / "lease", _WAIT_S):
                if is_new:
                    write_json(self.path / "sweep.json", {"format": SWEEP_FORMAT})
                try:
                    yield
                finally:
                    if changes_runs:
                        with suppress(OSError):
                            write_text(self._own / "revision", os.urandom(8).hex(), durable=False)
