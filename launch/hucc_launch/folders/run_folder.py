"""A run's folder: its config, its state, and who owns it. Only the owner writes run.json."""

import os
import resource
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import yaml

from hucc_launch.common.errors import LaunchError, one_line
from hucc_launch.common.files import (
    AGAIN,
    DamagedJsonError,
    is_locked,
    locked,
    read_versioned,
    write_json,
    write_text,
)
from hucc_launch.common.settings import dump_yaml, load_yaml
from hucc_launch.common.signals import is_interruption

FORMAT, SWEEP_FORMAT = 1, 1
FINAL_STATES = ("done", "failed", "cancelled", "pruned")
_MEMORY_INTERVAL_S = 5.0
_KEPT_CONFIG = ".config.yaml"
# Set aside during an attempt, so that one which fills the disk can still say so.
_RESERVE, _RESERVE_BYTES = ".reserve", 32 << 10

_attempts_here: dict[Path, int] = {}  # folder -> the thread of this process that is running it
_record_lock = threading.Lock()


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def output(self) -> Path:
        """All that a launched run's process printed."""
        return self.path / "output.log"

    @property
    def result(self) -> Path:
        """What a launched app returned, pickled."""
        return self.path / "result.pickle"

    @property
    def cancel_marker(self) -> Path:
        """How someone who doesn't own the run asks for its end."""
        return self.path / ".cancel"

    @property
    def task_failure(self) -> Path:
        """How a job's other tasks tell the first that they have failed."""
        return self.path / ".task-failure"

    def task_error(self, rank: int) -> Path:
        """What a task raised, for its supervisor: the last line of `output` may be any task's."""
        return self.path / f".task-{rank}-error"

    def record(self) -> dict[str, Any]:
        """run.json, or nothing if there is no run here."""
        return read_versioned(self.path / "run.json", FORMAT)

    def record_or_fault(self) -> dict[str, Any]:
        """For those who read many runs, and must not stop at one that is damaged or gone."""
        try:
            return self.record() or failure(f"its run.json was deleted or moved: {AGAIN}")
        except DamagedJsonError as error:
            return failure(str(error))

    def update(self, durable: bool = True, **fields: Any) -> None:
        with _record_lock:
            write_json(self.path / "run.json", {"format": FORMAT} | self.record() | fields, durable)

    def config(self) -> dict[str, Any]:
        """The resolved config, or nothing if there is no run here."""
        kept = self.path / _KEPT_CONFIG
        file = kept if kept.exists() else self.path / "config.yaml"
        try:
            return dict(load_yaml(file.read_bytes()))
        except FileNotFoundError:
            return {}
        except (yaml.YAMLError, TypeError, ValueError) as error:
            why = f" ({one_line(error)})" if isinstance(error, yaml.YAMLError) else ""
            raise LaunchError(f"{file} is not a config{why}. Delete it, and {AGAIN}.") from error

    def write_config(self, config: Mapping[str, Any], durable: bool = True) -> None:
        write_text(self.path / "config.yaml", dump_yaml(config), durable)
        (self.path / _KEPT_CONFIG).unlink(missing_ok=True)

    def keep_config(self) -> None:
        """Sets a copy aside, for an app that may write a config.yaml of its own here."""
        write_text(self.path / _KEPT_CONFIG, dump_yaml(self.config()))

    @property
    def is_owned(self) -> bool:
        return is_locked(self.path / ".lock")

    @property
    def in_attempt(self) -> bool:
        """Whether this thread is inside `attempt`, as an app that the launcher started is."""
        return _attempts_here.get(self.path.resolve()) == threading.get_ident()

    @contextmanager
    def owned(self, wait_s: float = 1) -> Iterator[None]:
        """Keeps other processes out. The least wait outlasts someone's look at `is_owned`."""
        self.path.mkdir(parents=True, exist_ok=True)
        with locked(self.path / ".lock", wait_s):
            yield

    @contextmanager
    def attempt(self, will_retry: bool = False, **fields: Any) -> Iterator[None]:
        """Records a start, the peak memory as it grows, and how it ended. For the owner."""
        record, ended = self.record(), threading.Event()
        (self.path / _RESERVE).write_bytes(os.urandom(_RESERVE_BYTES))
        self.update(state="running", attempts=record.get("attempts", 0) + 1, error=None, **fields)
        meter = threading.Thread(target=self._meter, args=(ended,), daemon=True)
        meter.start()
        _attempts_here[self.path.resolve()] = threading.get_ident()
        outcome: dict[str, Any] = {"state": "done"}
        try:
            yield
        except BaseException as error:
            stopped = is_interruption(error)
            outcome = {"state": "preempted"} if stopped else failure(_cause(error))
            # Never "failed" for a moment, which a watcher would believe.
            if will_retry and not stopped:
                outcome["state"] = "pending"
            raise
        finally:
            del _attempts_here[self.path.resolve()]
            ended.set()
            meter.join()
            peak = max(_peak_memory_mb(), record.get("peak_memory_mb", 0))
            # The disk's fault must not hide the one that ended the attempt.
            with nullcontext() if outcome["state"] == "done" else suppress(OSError):
                (self.path / _RESERVE).unlink(missing_ok=True)
                self.update(peak_memory_mb=peak, **outcome)

    def _meter(self, ended: threading.Event) -> None:
        recorded = self.record().get("peak_memory_mb", 0)
        while not ended.wait(_MEMORY_INTERVAL_S):
            if (peak := _peak_memory_mb()) > 1.05 * recorded:
                with suppress(OSError):
                    self.update(peak_memory_mb=(recorded := peak))


def failure(cause: str) -> dict[str, Any]:
    return {"state": "failed", "error": cause}


def find_runs(folder: Path) -> list[RunFolder]:
    """The run that is this folder, or else all the runs below it."""
    if not folder.is_dir():
        raise LaunchError(f"There is no folder {folder}.")
    if runs := [RunFolder(Path(path)) for path in sorted(_run_paths(str(folder.resolve()), 6))]:
        for parent in {run.path.parent for run in runs}:
            read_versioned(parent / "sweep.json", SWEEP_FORMAT)  # refuses a newer one
        return runs
    raise LaunchError(f"{folder} holds no runs. Name a sweep's folder, or a run's.")


def _run_paths(folder: str, depth: int) -> Iterator[str]:
    def holds(name: str) -> bool:
        return os.access(f"{folder}/{name}", os.F_OK)

    if holds("run.json") or (holds(".lock") and holds("metrics.jsonl")):  # it has lost its record
        yield folder
    elif depth > 0:
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if not entry.name.startswith(".") and entry.is_dir():
                    yield from _run_paths(entry.path, depth - 1)


def _cause(error: BaseException) -> str:
    # Hydra's wrapper, with which an app asks for no traceback, says nothing of its own.
    if type(error).__name__ == "CompactHydraException" and error.__cause__:
        error = error.__cause__
    lacks_memory = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
    return ("out of memory: " if lacks_memory else "") + one_line(error)


def _peak_memory_mb() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit >> 20
