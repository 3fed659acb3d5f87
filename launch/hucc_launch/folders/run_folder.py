"""A run's folder: its config, its state and its lock.

The process that holds the lock is the run's owner. Only the owner writes run.json, which is called
the run's record.
"""

import functools
import os
import resource
import sys
import threading
import time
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
from hucc_launch.common.secrets import Secret, Secrets, user_key
from hucc_launch.common.settings import dump_yaml, flat_items, load_yaml, plain, without_escapes
from hucc_launch.common.signals import is_interruption
from hucc_launch.folders.released_secrets import released_secrets

FORMAT, SWEEP_FORMAT = 1, 1
FINAL_STATES = ("done", "failed", "cancelled", "pruned")
_MEMORY_INTERVAL_S = 5.0
_KEPT_CONFIG = ".config.yaml"
# Disk space reserved during an attempt, so that a failure can be recorded even on a full disk.
_RESERVE, _RESERVE_BYTES = ".reserve", 32 << 10

_attempts_here: dict[Path, int] = {}  # folder -> the thread of this process that is running it
_record_lock = threading.Lock()


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def output(self) -> Path:
        """The log of everything that a launched run's process printed."""
        return self.path / "output.log"

    @property
    def result(self) -> Path:
        """The pickled return value of a launched app."""
        return self.path / "result.pickle"

    @property
    def interpolations(self) -> Path:
        """The unresolved values of a launched app's config, if it has any."""
        return self.path / "interpolations.pickle"

    @property
    def secrets_file(self) -> Path:
        """The values that the config read from the environment. Only their owner may read it."""
        return self.path / ".secrets.yaml"

    @property
    def has_secrets(self) -> bool:
        """Whether the config reads the environment, so that what the run prints is private."""
        return os.access(self.secrets_file, os.F_OK)

    @property
    def cancel_marker(self) -> Path:
        """The file that another process creates to cancel the run."""
        return self.path / ".cancel"

    @property
    def task_failure(self) -> Path:
        """The file in which a job's other tasks report a failure to the first task."""
        return self.path / ".task-failure"

    def task_error(self, rank: int) -> Path:
        """Returns the file in which a task leaves its error for its supervisor.

        `output` cannot be used for this, because all tasks write to it.
        """
        return self.path / f".task-{rank}-error"

    def record(self) -> dict[str, Any]:
        """Returns the contents of run.json, or {} if there is no run here."""
        return read_versioned(self.path / "run.json", FORMAT)

    def record_or_fault(self) -> dict[str, Any]:
        """Like `record`, but returns a failed record if run.json is damaged, missing or unreadable.

        This lets a caller that reads many runs continue past a bad one.
        """
        try:
            return self.record() or failure(f"its run.json was deleted or moved: {AGAIN}")
        except DamagedJsonError as error:
            return failure(str(error))
        except OSError as error:
            return failure(f"its run.json cannot be read ({error.strerror})") | {"unreadable": True}

    def update(self, durable: bool = True, **fields: Any) -> None:
        if fields.get("error"):
            fields["error"] = self.secrets().redacted(fields["error"])
        with _record_lock:
            write_json(self.path / "run.json", {"format": FORMAT} | self.record() | fields, durable)

    @property
    def config_file(self) -> Path:
        kept = self.path / _KEPT_CONFIG
        return kept if os.access(kept, os.F_OK) else self.path / "config.yaml"

    def config(self) -> dict[str, Any]:
        """Returns the resolved config, or {} if there is no run here.

        It has the values from the environment, if this user may read them. So never show it.
        """
        config = self._written_config()
        if not self.has_secrets:
            return config
        secrets = self.secrets()
        if "job" in self.record_or_fault():  # each of its jobs reads SLURM's variables anew
            secrets.entries = {p: s for p, s in secrets.entries.items() if "SLURM_" not in s.names}
        return secrets.with_values(config)

    def shown_settings(self) -> dict[str, Any]:
        """Returns the config by dotted key, with labels for the values from the environment."""
        return self.labelled(dict(flat_items(self._written_config())), self.record_or_fault())

    def labelled(self, settings: dict[str, Any], record: Mapping[str, Any]) -> dict[str, Any]:
        """Returns config.yaml's settings, given by dotted key, as reports show them."""
        if secrets := self.released_secrets(record):
            return dict(flat_items(secrets.with_labels(self._written_config())))
        return settings | {k: v for k, v in record.get("hidden", {}).items() if k in settings}

    def secrets(self) -> Secrets:
        """Returns what the config read from the environment, if this user may read that."""
        try:
            saved = load_yaml(self.secrets_file.read_bytes())
            entries = {tuple(each.pop("path")): Secret(**each) for each in saved["secrets"]}
            return Secrets(entries, saved["variables"])
        except (OSError, yaml.YAMLError, TypeError, KeyError, AttributeError):
            return self.released_secrets(self.record_or_fault())

    def released_secrets(self, record: Mapping[str, Any]) -> Secrets:
        """Returns the secrets that an earlier release has written openly in this folder."""
        if "hidden" in record:
            return Secrets()
        templates = self.path.parent / ".hucc" / "templates"
        found = released_secrets(record, templates, self.interpolations, self._written_config)
        key = key_file(self.path.parent)
        return found.labelled(lambda: key.read_bytes() if os.access(key, os.R_OK) else user_key())

    def write_secrets(self, secrets: Secrets, durable: bool = True) -> None:
        if not secrets:
            self.secrets_file.unlink(missing_ok=True)
            return
        entries = [{"path": list(path), **each._asdict()} for path, each in secrets.entries.items()]
        for entry in entries:  # it goes back into a config, which must not resolve a `${` in it
            entry["value"] = plain(without_escapes(entry["value"]), escape=True)
        text = dump_yaml(plain({"secrets": entries, "variables": secrets.variables}))
        write_text(self.secrets_file, text, durable, private=True)

    def _written_config(self) -> dict[str, Any]:
        file = self.config_file
        try:
            return dict(load_yaml(file.read_bytes()))
        except FileNotFoundError:
            return {}
        except (yaml.YAMLError, TypeError, ValueError) as error:
            why = f" ({one_line(error)})" if isinstance(error, yaml.YAMLError) else ""
            raise LaunchError(f"{file} is not a config{why}. Delete it, and {AGAIN}.") from error

    def write_config(
        self, config: Mapping[str, Any], durable: bool = True, secrets: Secrets | None = None
    ) -> None:
        """Writes the config. The caller must then put `secrets.shown` in the record as `hidden`."""
        if secrets is not None:
            self.write_secrets(secrets, durable)
            config = secrets.with_texts(dict(config))
        write_text(self.path / "config.yaml", dump_yaml(config), durable)
        (self.path / _KEPT_CONFIG).unlink(missing_ok=True)

    def keep_config(self) -> None:
        """Saves a copy of the config, because an app may overwrite config.yaml with its own."""
        write_text(self.path / _KEPT_CONFIG, dump_yaml(self._written_config()))

    @property
    def is_owned(self) -> bool:
        return is_locked(self.path / ".lock")

    @property
    def in_attempt(self) -> bool:
        """Whether this thread is inside `attempt`, which is true of a launched app."""
        return _attempts_here.get(self.path.resolve()) == threading.get_ident()

    @contextmanager
    def owned(self, wait_s: float = 1) -> Iterator[None]:
        """Holds the run's lock. The default wait outlasts the brief lock that `is_owned` takes."""
        self.path.mkdir(parents=True, exist_ok=True)
        with locked(self.path / ".lock", wait_s):
            yield

    @contextmanager
    def attempt(self, will_retry: bool = False, **fields: Any) -> Iterator[None]:
        """Records an attempt's start, cost and outcome. The caller must hold the lock."""
        record, ended, pid = self.record(), threading.Event(), os.getpid()
        start = time.monotonic()
        (self.path / _RESERVE).write_bytes(os.urandom(_RESERVE_BYTES))
        self.update(state="running", attempts=record.get("attempts", 0) + 1, error=None, **fields)
        meter = threading.Thread(target=self._track_peak_memory, args=(ended,), daemon=True)
        meter.start()
        _attempts_here[self.path.resolve()] = threading.get_ident()
        outcome: dict[str, Any] = {"state": "done"}
        try:
            yield
        except BaseException as error:
            stopped = is_interruption(error)
            outcome = {"state": "preempted"} if stopped else failure(_cause(error))
            # Do not record "failed" even briefly, because a watcher would treat it as final.
            if will_retry and not stopped:
                outcome["state"] = "pending"
            raise
        finally:
            del _attempts_here[self.path.resolve()]
            ended.set()
            meter.join()
            peak = max(_peak_memory_mb(), record.get("peak_memory_mb", 0))
            outcome["seconds"] = round(record.get("seconds", 0) + time.monotonic() - start, 3)
            # A disk error here must not hide the error that ended the attempt.
            with nullcontext() if outcome["state"] == "done" else suppress(OSError):
                if os.getpid() == pid:  # a forked child that exits passes through here too
                    (self.path / _RESERVE).unlink(missing_ok=True)
                    self.update(peak_memory_mb=peak, **outcome)

    def _track_peak_memory(self, ended: threading.Event) -> None:
        recorded = self.record().get("peak_memory_mb", 0)
        while not ended.wait(_MEMORY_INTERVAL_S):
            if (peak := _peak_memory_mb()) > 1.05 * recorded:
                with suppress(OSError):
                    self.update(peak_memory_mb=(recorded := peak))


def key_file(sweep: Path) -> Path:
    """Returns the file with the key of a sweep's labels and ids."""
    return sweep / ".hucc" / "key"


def failure(cause: str) -> dict[str, Any]:
    return {"state": "failed", "error": cause}


def find_runs(folder: Path) -> list[RunFolder]:
    """Returns the run in `folder`, or all the runs below it if it is not a run folder."""
    if not folder.is_dir():
        raise LaunchError(f"There is no folder {folder}.")
    if runs := [RunFolder(Path(path)) for path in sorted({*_run_paths(str(folder.resolve()), 6)})]:
        for parent in {run.path.parent for run in runs}:
            read_versioned(parent / "sweep.json", SWEEP_FORMAT)  # raises on a newer format
        return runs
    raise LaunchError(f"{folder} holds no runs. Pass a sweep folder or a run folder.")


def _run_paths(folder: str, depth: int) -> Iterator[str]:
    def holds(name: str) -> bool:
        return os.access(f"{folder}/{name}", os.F_OK)

    if holds("run.json") or (holds(".lock") and holds("metrics.jsonl")):  # or lost its run.json
        yield folder
    elif depth > 0:
        try:
            with os.scandir(folder) as found:
                entries = [each for each in found if not each.name.startswith(".")]
        except OSError as error:
            if os.access(Path(folder).with_name("sweep.json"), os.F_OK):
                yield folder
            else:
                _warn_of_unreadable(folder, error.strerror)
            return
        for entry in (each for each in entries if each.is_dir()):
            path = entry.path
            # A link stands for its target, unless it is how a sweep reaches a run on another disk.
            if entry.is_symlink():
                target = Path(path).resolve()
                path = path if holds("sweep.json") and str(target.parent) != folder else str(target)
            yield from _run_paths(path, depth - 1)


@functools.cache
def _warn_of_unreadable(folder: str, why: str) -> None:
    print(f"warning: {folder} cannot be read ({why}). Its runs are left out.", file=sys.stderr)


def _cause(error: BaseException) -> str:
    # An app raises this wrapper only to suppress the traceback. Report the underlying error.
    if type(error).__name__ == "CompactHydraException" and error.__cause__:
        error = error.__cause__
    lacks_memory = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
    return ("out of memory: " if lacks_memory else "") + one_line(error)


def _peak_memory_mb() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit >> 20
