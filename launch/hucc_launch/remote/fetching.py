"""Copies a host's results here. Values from the environment, and the key of their labels, stay."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.files import PARTIAL_SUFFIX
from hucc_launch.common.settings import digest
from hucc_launch.common.text import listed, printable
from hucc_launch.folders.record import Cause, Event
from hucc_launch.folders.run_folder import RunFolder, find_runs
from hucc_launch.jobs.status import survey
from hucc_launch.remote import rsync
from hucc_launch.remote.copies import OWN_FOLDER, Copy, stamp
from hucc_launch.remote.host import Address, Host

_OF_A_RUN = {"run.json", "config.yaml", ".config.yaml", "metrics.jsonl", ".cancel"}
_OF_A_RUN |= {"initial.json", "output.log", "train.log"}
_NEVER = {".secrets.yaml", "interpolations.pickle", "hydra.yaml", ".lock", ".reserve"}
_ONLY_FOR_JOBS = {"key", "lock", "lease", "templates", "private-plan.json", "job.sh", "alive"}
_ONLY_FOR_JOBS |= {"master.pickle"}
_TRIES = 3  # a run may delete a file between the listing and the transfer


def local_copy(text: str) -> Path:
    """Returns the folder that a report reads for this argument, which may be NAME:DIR."""
    if not (address := Address.parse(text)):
        return Path(text)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hucc" / "fetched"
    cache.mkdir(0o700, parents=True, exist_ok=True)
    listing = (host := Host(address.host)).ask("results", folder=address.folder, checkpoints=False)
    folder = cache / f"{host.name}-{digest(listing['folder'])}" / Path(listing["folder"]).name
    _copy(host, listing, folder, checkpoints=False, is_cache=True)
    for marker in (run.elsewhere_marker for run in find_runs(folder)):
        if os.path.relpath(marker.parent, folder.resolve()) in listing["live"]:
            marker.touch()
        else:
            marker.unlink(missing_ok=True)
    return folder


def fetch(address: Address, folder: Path, checkpoints: bool) -> dict[str, Any]:
    """Returns the host's listing of what the folder now has."""
    if folder.exists() and not (folder / OWN_FOLDER).exists() and any(folder.iterdir()):
        raise LaunchError(f"{folder} holds files that were not fetched. Name another FOLDER.")
    host = Host(address.host)
    listing: dict[str, Any] = host.ask("results", folder=address.folder, checkpoints=checkpoints)
    _copy(host, listing, folder, checkpoints, is_cache=False)
    return listing


def _copy(
    host: Host, listing: dict[str, Any], folder: Path, checkpoints: bool, is_cache: bool
) -> None:
    def may_go(name: str) -> bool:
        """The launcher's markers follow the host. Results stay, even if the host deletes them."""
        parts = Path(name).parts
        return is_cache or parts[-1] == ".cancel" or (".hucc" in parts and "code" not in parts)

    copy, source = Copy(folder.absolute()), f"{host.name}:{listing['folder']}"
    with copy.opened():
        if not (origin := copy.own / "source").is_symlink():
            origin.symlink_to(source)
        if str(origin.readlink()) != source:
            raise LaunchError(f"{folder} is a copy of {origin.readlink()}. Name another FOLDER.")
        for _ in range(_TRIES):
            files, incoming = listing["files"], copy.incoming("results")
            if lacking := copy.lacking(files):
                rsync.receive(host, lacking, listing["folder"], incoming)
            for name, (error, cause) in listing["ended"].items():
                _record_ending(RunFolder(incoming / name), error, cause)
            copy.take(files, incoming, may_go)
            if not (lacking := copy.lacking(files)):
                break
            listing |= host.ask("results", folder=listing["folder"], checkpoints=checkpoints)
        else:
            raise LaunchError(f"{source}/{lacking[0]} could not be copied. Is this disk full?")
        if kept := printable(listed(copy.foreign(files))):
            print(f"note: these were changed in {folder}, and are kept: {kept}", file=sys.stderr)


def _record_ending(run: RunFolder, error: str | None, cause: str | None) -> None:
    if (run.path / "run.json").exists() and not (record := run.record()).state.is_final:
        record.apply(Event.FAIL if error else Event.CANCEL, error, Cause(cause) if cause else None)
        run.write_record(record, durable=False)


def list_results(folder: Path, checkpoints: bool) -> dict[str, Any]:
    """Runs on the host. `ended` has the runs that died with their jobs, as only it can tell."""
    runs = [run for run in find_runs(folder) if run.path.is_relative_to(folder)]
    paths: list[Path] = []
    for run in runs:
        if checkpoints:
            paths += _files(run.path, _NEVER, run.path / "checkpoints" / "replay")
        else:
            paths += (run.path / name for name in _OF_A_RUN)
    for sweep in {run.path.parent for run in runs if run.path != folder}:
        own = sweep / ".hucc"
        paths += [sweep / "sweep.json", *_files(own / "code", {"__pycache__"})]
        for path in _files(own, _NEVER | _ONLY_FOR_JOBS, own / "code"):
            # A population keeps copies of runs for its forks.
            if "populations" not in path.relative_to(own).parts or path.suffix in ("", ".json"):
                paths.append(path)
    files = {}
    for path in paths:
        with suppress(OSError):
            if os.access(path, os.R_OK) and path.is_file():
                files[str(path.relative_to(folder))] = stamp(path.resolve())
    ended = {}
    for status in (found := survey(runs)).runs:
        record = status.folder.path.relative_to(folder) / "run.json"
        if status.state.is_final and status.is_inferred and str(record) in files:
            ended[str(record.parent)] = status.error, status.cause
            files[str(record)] += status.state
    live = [str(run.folder.path.relative_to(folder)) for run in found.runs if run.live]
    return {"folder": str(folder), "files": files, "ended": ended, "runs": len(runs), "live": live}


def _files(folder: Path, left_out: set[str], skipped: Path | None = None) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [n for n in folders if n not in left_out and Path(parent, n) != skipped]
        kept = (n for n in names if n not in left_out and not n.endswith(PARTIAL_SUFFIX))
        yield from (Path(parent, name) for name in kept)
