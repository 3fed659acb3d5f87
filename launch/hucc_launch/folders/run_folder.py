"""A run's folder: its config, its record and its lock.

The process that holds the lock is the run's owner. Only the owner writes the record.
"""

import functools
import os
import re
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from hucc_launch.common.errors import LaunchError, one_line
from hucc_launch.common.files import (
    AGAIN,
    DamagedJsonError,
    is_locked,
    locked,
    read_bytes,
    read_versioned,
    retrying,
    write_json,
    write_text,
)
from hucc_launch.common.secrets import Secret, Secrets, user_key
from hucc_launch.common.settings import dump_yaml, flat_items, load_yaml, plain, without_escapes
from hucc_launch.folders.record import FORMAT, Cause, Record, State
from hucc_launch.folders.released_secrets import released_secrets

SWEEP_FORMAT = 1
_KEPT_CONFIG = ".config.yaml"
_TOP_LEVEL_KEY = re.compile(rb"(?m)^(?=[A-Za-z_])")

_record_lock = threading.RLock()


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def id(self) -> str:
        return self.path.name

    @property
    def exists(self) -> bool:
        try:
            return retrying((self.path / "run.json").exists)
        except PermissionError:
            return False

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

    def record(self) -> Record:
        """Returns the record, which is empty if there is no run here."""
        return self._read_record() or Record()

    def record_or_fault(self) -> Record:
        """Like `record`, but returns a failed record if run.json is damaged, missing or unreadable.

        This lets a caller that reads many runs continue past a bad one.
        """
        fault = Record(State.FAILED, cause=Cause.CLUSTER)
        try:
            if record := self._read_record():
                return record
            fault.error = f"its run.json was deleted or moved: {AGAIN}"
        except DamagedJsonError as error:
            fault.error = str(error)
        except OSError as error:
            fault.error, fault.unreadable = f"its run.json cannot be read ({error.strerror})", True
        return fault

    def _read_record(self) -> Record | None:
        fields = read_versioned(file := self.path / "run.json", FORMAT)
        try:
            return Record.from_json(fields) if fields else None
        except (TypeError, ValueError) as error:
            raise DamagedJsonError(f"{file} is damaged. Delete it, and {AGAIN}.") from error

    def write_record(self, record: Record, durable: bool = True) -> None:
        if record.error:
            record.error = self.secrets().redacted(record.error)
        write_json(self.path / "run.json", record.to_json(), durable)

    @contextmanager
    def editing(self, durable: bool = True) -> Iterator[Record]:
        """Yields the record, and then writes it. The caller must hold the run's lock."""
        retrying((self.path / "run.json").stat)  # raises if it was deleted, so that none is made
        with _record_lock:
            yield (record := self.record())
            self.write_record(record, durable)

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
        if self.record_or_fault().job:  # each of its jobs reads SLURM's variables anew
            secrets.entries = {p: s for p, s in secrets.entries.items() if "SLURM_" not in s.names}
        return secrets.with_values(config)

    def shown_settings(self, record: Record | None = None) -> dict[str, Any]:
        """Returns the config by dotted key, with labels for the values from the environment."""
        record = record or self.record_or_fault()
        if secrets := self.released_secrets(record):
            return dict(flat_items(secrets.with_labels(self._written_config())))
        settings: dict[str, Any] = {}
        try:  # A sweep's configs share most of their sections, so each is parsed only once.
            for section in _TOP_LEVEL_KEY.split(read_bytes(self.config_file)):
                settings |= _parsed_section(section)
        except (FileNotFoundError, yaml.YAMLError, AttributeError):  # such as an alias between two
            settings = dict(flat_items(self._written_config()))
        return settings | {k: v for k, v in (record.hidden or {}).items() if k in settings}

    def secrets(self) -> Secrets:
        """Returns what the config read from the environment, if this user may read that."""
        try:
            saved = load_yaml(read_bytes(self.secrets_file))
            entries = {tuple(each.pop("path")): Secret(**each) for each in saved["secrets"]}
            return Secrets(entries, saved["variables"])
        except (OSError, yaml.YAMLError, TypeError, KeyError, AttributeError):
            return self.released_secrets(self.record_or_fault())

    def released_secrets(self, record: Record) -> Secrets:
        """Returns the secrets that an earlier release has written openly in this folder."""
        if record.hidden is not None:
            return Secrets()
        templates = self.path.parent / ".hucc" / "templates"
        found = released_secrets(record, templates, self.interpolations, self._written_config)
        if not found:
            return found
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
            return dict(load_yaml(read_bytes(file)))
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

    def start_afresh(self) -> None:
        """Moves what its attempts have made into `.discarded`. The caller must hold its lock."""
        target = self.path / ".discarded" / str(self.record().attempts)
        target.mkdir(parents=True, exist_ok=True)
        kept = {self.path / name for name in ("run.json", "config.yaml", _KEPT_CONFIG, ".lock")}
        kept |= {self.output, self.secrets_file, self.interpolations, target.parent}
        for path in set(self.path.iterdir()) - kept:
            path.replace(target / path.name)
        for events in list(target.rglob("*tfevents*")):  # TensorBoard would take them for a run
            events.rename(events.with_name(events.name.replace("tfevents", "tf~events")))

    @property
    def is_owned(self) -> bool:
        return is_locked(self.path / ".lock") or os.access(self.elsewhere_marker, os.F_OK)

    @property
    def elsewhere_marker(self) -> Path:
        """In a copy that was fetched for a report, it says that the run is live on its host."""
        return self.path / ".elsewhere"

    @contextmanager
    def owned(self, wait_s: float = 1) -> Iterator[None]:
        """Holds the run's lock. The default wait outlasts the brief lock that `is_owned` takes."""
        self.path.mkdir(parents=True, exist_ok=True)
        with locked(self.path / ".lock", wait_s):
            yield


@functools.lru_cache(maxsize=4096)
def _parsed_section(text: bytes) -> dict[str, Any]:
    return dict(flat_items(load_yaml(text) or {}))


def task_rank() -> int:
    """Returns this process's place among the tasks of its run. Only the first writes the record."""
    return int(os.environ.get("HUCC_TASK_RANK", 0))


def app_files(sweep: Path) -> Path:
    """Returns the folder for the app's own files about a sweep."""
    return sweep / ".hucc" / "app"


def key_file(sweep: Path) -> Path:
    """Returns the file with the key of a sweep's labels and ids."""
    return sweep / ".hucc" / "key"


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
