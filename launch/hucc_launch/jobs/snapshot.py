"""Snapshots of the code, which a sweep's jobs import so that later edits do not affect them."""

import contextlib
import dataclasses
import filecmp
import functools
import hashlib
import itertools
import json
import os
import shutil
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.files import groups_needed_to_enter, is_public, write_text
from hucc_launch.common.secrets import keyed_digest, user_key
from hucc_launch.common.settings import digest
from hucc_launch.jobs.sources import CODE_SUFFIXES, Sources, installed_versions, list_files

BOOT = "sitecustomize.py"
_MAX_FILES = 20_000
# Files of these kinds are usually read by something other than Python.
_READ_ELSEWHERE = (".xml", ".sh", ".so")
_EVERYONE, _GROUP, _OWNER = 0o777, 0o770, 0o700


class Snapshot:
    """A frozen copy of the code, named by a hash of its content.

    Submissions to the same sweep folder share a snapshot until the code changes. A copy is for its
    owner alone, unless everyone who can enter the `sweep` may read its source.
    """

    def __init__(self, sources: Sources, max_mb: float, sweep: Path | None = None) -> None:
        self._listing = list_files(sources)
        self._listing.copies[BOOT] = Path(__file__).parents[1] / "running" / "boot.py"
        sizes = {place: path.stat().st_size for place, path in self._listing.copies.items()}
        self.bytes, self.files = sum(sizes.values()), len(sizes)
        self._check_size(sizes, max_mb)
        # Read once, so that the copy is what was hashed.
        self._content = {place: path.read_bytes() for place, path in self._listing.copies.items()}
        hashes = {k: hashlib.sha256(data).hexdigest()[:16] for k, data in self._content.items()}
        self.manifest: dict[str, Any] = {
            "sources": dataclasses.asdict(sources),
            "files": hashes,
            "versions": installed_versions(sys.path),
        }
        groups = groups_needed_to_enter(sweep) if sweep else set()
        self._allowed = {k: _allowed_mode(path, groups) for k, path in self._listing.copies.items()}
        private = sorted(place for place, mode in self._allowed.items() if mode == _OWNER)
        self.has_private_files = bool(private)
        self.name = digest(self.manifest)
        if private:  # against a plain hash, another user could test guesses at their content
            self.name = keyed_digest(user_key(), [self.manifest, private])

    @property
    def notes(self) -> list[str]:
        return [
            f"{folder} has {count:,} text files, so it is treated as data and not frozen. To hide "
            f"this note, set hydra.launcher.snapshot_exclude=[{folder.name}]."
            for folder, count in self._listing.data.items()
        ]

    def write(self, parent: Path) -> None:
        final, partial = parent / self.name, parent / f".{self.name}.partial"
        if not final.exists():
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            # Public files go first, so that a folder is private only if all that it holds is.
            for place in sorted(self._content, key=self._allowed.__getitem__, reverse=True):
                self._copy(place, partial / place)
            manifest = json.dumps(self.manifest, indent=2) + "\n"
            write_text(partial / "manifest.json", manifest, private=self.has_private_files)
            partial.rename(final)

    def _copy(self, place: str, target: Path) -> None:
        allowed = self._allowed[place]
        lacking = itertools.takewhile(lambda folder: not folder.exists(), target.parents)
        for folder in reversed([*lacking]):
            folder.mkdir(allowed)
        mode = self._listing.copies[place].stat().st_mode & allowed | 0o400
        with os.fdopen(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(self._content[place])

    def _check_size(self, sizes: dict[str, int], max_mb: float) -> None:
        copies, exclude = self._listing.copies, "with hydra.launcher.snapshot_exclude=[NAME]"
        if self.files > _MAX_FILES:
            counts = Counter(folder for path in copies.values() for folder in path.parents)
            most = (folder for folder, count in counts.items() if 2 * count > self.files)
            raise LaunchError(
                f"The code to freeze has {self.files:,} files, and the cap is {_MAX_FILES:,}. Most "
                f"are in {max(most, key=lambda each: len(each.parts))}. Exclude folders {exclude}."
            )
        if self.bytes > max_mb * 1e6:
            by_folder: Counter[Path] = Counter()
            for place, size in sizes.items():
                by_folder[copies[place].parent] += size
            largest = (f"{path} ({size / 1e6:.1f} MB)" for path, size in by_folder.most_common(3))
            raise LaunchError(
                f"The code to freeze is {self.bytes / 1e6:.1f} MB, and the cap is {max_mb:g} MB. "
                f"Most is in {', '.join(largest)}. Exclude files {exclude}, or raise "
                "hydra.launcher.snapshot_max_mb."
            )


def read_manifest(snapshot: Path) -> dict[str, Any]:
    manifest: dict[str, Any] = json.loads((snapshot / "manifest.json").read_bytes())
    return manifest


def edited_files(snapshot: Path, read_elsewhere: bool = False) -> list[str]:
    """Returns the frozen files that have since changed, or those that other programs may read."""
    manifest, frozen_at = read_manifest(snapshot), (snapshot / "manifest.json").stat().st_mtime
    sources, edited = manifest["sources"], []
    for place in manifest["files"]:
        top, _, rest = place.partition("/")
        if top == "tree":
            path = Path("/", rest)
        elif top == "packages" and not read_elsewhere:
            name = rest.partition("/")[0].partition(".")[0]
            paths = [Path(each).parent / rest for each in sources["packages"].get(name, [])]
            path = next(filter(os.path.exists, paths), snapshot / place)
        else:
            continue
        is_loaded_frozen = ".cpython-" in path.name or str(path) in sources["files"]
        if not read_elsewhere or (place.endswith(_READ_ELSEWHERE) and not is_loaded_frozen):
            with contextlib.suppress(OSError):
                is_recent = path.stat().st_ctime > frozen_at - 60  # two hosts' clocks may differ
                if is_recent and not filecmp.cmp(path, snapshot / place, shallow=False):
                    edited.append(_shown(place, manifest))
    return edited


def changed_code(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Returns the code files and package versions that differ between two manifests.

    Config files are left out, because a run's id already depends on its config.
    """

    def code(manifest: dict[str, Any]) -> set[tuple[str, str]]:
        files = manifest["files"].items()
        return {
            (_shown(place, manifest), sha) for place, sha in files if place.endswith(CODE_SUFFIXES)
        }

    files = sorted({name for name, _ in code(old) ^ code(new)})
    return files + changed_versions(old["versions"], new["versions"])


def changed_versions(old: dict[str, str], new: dict[str, str]) -> list[str]:
    """Describes the packages that were removed or changed version. New packages are ignored."""
    return [f"{k} {old[k]} -> {new.get(k, 'removed')}" for k in old if new.get(k) != old[k]]


@functools.cache
def launcher_version() -> str:
    """Returns a hash of the launcher's own code. A job array is for the version that planned it."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


def _shown(place: str, manifest: dict[str, Any]) -> str:
    tops = ["packages/", *(f"tree{root}/" for root in manifest["sources"]["roots"])]
    return min((place.removeprefix(top) for top in tops), key=len)


def _allowed_mode(source: Path, groups: set[int]) -> int:
    if is_public(source):
        return _EVERYONE
    return _GROUP if groups and is_public(source, groups) else _OWNER
