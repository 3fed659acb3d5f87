"""Finds the user's source files, which go into a snapshot."""

import fnmatch
import importlib.metadata
import importlib.util
import json
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

CODE_SUFFIXES = (".py", ".so")
# A compiled module may need a versioned library beside it.
_CODE = re.compile(r"\.(py|so(\.\d+)*)$")
# These are copied only if they are small, which includes simulator models but not dumps of results.
_TEXT_SUFFIXES = (".yaml", ".yml", ".toml", ".cfg", ".ini", ".xml", ".sh")
_LARGEST_TEXT = 1 << 20
# A folder that contains one of these holds outputs or a Python environment.
MARKERS = {"run.json", "sweep.json", "multirun.yaml", ".hydra", "pyvenv.cfg", "conda-meta"}
MARKERS |= {"CMakeCache.txt", ".hucc-copy"}
_NEVER_SOURCE = {"__pycache__", "node_modules", "site-packages", "outputs", "multirun", "wandb"}
# Outside a package, a folder with more entries than this and no code is treated as data. So are
# this many text files in a folder and the folders without code below it.
_MAX_ENTRIES = 500
# A folder more than this many levels below the nearest code is also treated as data.
_DEEPEST = 3
# These packages load from the snapshot itself, so all their files are copied.
WHOLE_PACKAGES = ("hucc", "hucc_launch")


@dataclass
class Sources:
    """The code to snapshot. For other installed packages, only the version is recorded."""

    roots: list[str]  # folders on the import path
    packages: dict[str, list[str]]  # each package's folders, or its single file, by name
    script: str | None
    exclude: list[str]
    files: list[str] = field(default_factory=list)  # code files that the configs name
    config_folders: list[str] = field(default_factory=list)  # Hydra's search path

    @classmethod
    def of(
        cls,
        entry: dict[str, Any],
        exclude: Sequence[str],
        files: Sequence[str] = (),
        modules: Sequence[str] = (),
    ) -> "Sources":
        on_path = dict.fromkeys(Path(each).resolve() for each in sys.path)
        roots = [str(path) for path in on_path if path.is_dir() and not is_installed(path)]
        # Include the launcher and the app even if they are installed, so that an upgrade does not
        # affect queued jobs.
        packages_of = [module.partition(".")[0] for module in (entry.get("module", ""), *modules)]
        names = ["hucc_launch", *packages_of, *_editable_names()]
        found = {name: _locations(name) for name in names if name.isidentifier()}
        packages = {name: places for name, places in found.items() if places}
        return cls(roots, packages, entry.get("script"), list(exclude), list(files))

    def in_this_install(self) -> "Sources":
        """Returns these sources with this environment's packages, if another one recorded them."""
        before, now = self.packages["hucc_launch"], _locations("hucc_launch")
        if before == now:
            return self
        packages = {name: _locations(name) or places for name, places in self.packages.items()}
        # The folder that holds the launcher also holds its Hydra plugins, which must match it.
        old, new = Path(before[0]).parent, Path(now[0]).parent
        roots = [root for root in self.roots if root != str(old)]
        if not is_installed(new):
            roots.append(str(new))
        return replace(self, roots=roots, packages=packages)


@dataclass
class Listing:
    """The files to copy, by their paths in the snapshot, whose `tree` mirrors the file system."""

    copies: dict[str, Path] = field(default_factory=dict)
    data: dict[Path, int] = field(default_factory=dict)  # folders with too many text files to copy


def list_files(sources: Sources) -> Listing:
    listing, skipped = Listing(), {Path(p) for places in sources.packages.values() for p in places}
    for name, places in sources.packages.items():
        for place in map(Path, places):
            if place.is_file():
                listing.copies[f"packages/{place.name}"] = place
            else:
                walk = _Walk(listing, sources.exclude, set(), name in WHOLE_PACKAGES)
                walk.visit(place, f"packages/{name}")
    for root in map(Path, dict.fromkeys([*sources.roots, *sources.config_folders])):
        if str(root) in sources.roots or not any(map(root.is_relative_to, skipped)):
            _Walk(listing, sources.exclude, skipped).visit(root, f"tree{root}")
    for file in map(Path, filter(None, [sources.script, *sources.files])):
        listing.copies[f"tree{file}"] = file
    return listing


def installed_versions(path: Iterable[str]) -> dict[str, str]:
    """Returns the versions of the installed packages, from the names of their metadata folders.

    Reading the metadata itself would take seconds on a network disk.
    """
    versions: dict[str, str] = {}
    for info in _metadata_folders(path):
        name, _, version = info.stem.partition("-")
        versions.setdefault(name.lower(), version)
    return dict(sorted(versions.items()))


class _Walk:
    def __init__(
        self, listing: Listing, exclude: Sequence[str], skipped: set[Path], takes_all: bool = False
    ) -> None:
        self._listing, self._exclude, self._skipped = listing, exclude, skipped
        self._takes_all = takes_all
        self._above: list[Path] = []

    def visit(self, folder: Path, place: str, depth: int = 0) -> dict[str, Path]:
        """Adds a folder's code to the listing.

        A folder without code returns its text files and those below it, and the nearest folder with
        code decides whether they are too many.
        """
        top = not self._above
        entries = None if (real := folder.resolve()) in self._above else _entries(folder, top)
        if entries is None or depth > _DEEPEST:
            return {}
        has_code = any(entry.name.endswith(CODE_SUFFIXES) for entry in entries)
        texts: dict[Path, dict[str, Path]] = {folder: {}}
        self._above.append(real)
        for entry in entries:
            path, inner = Path(entry.path), f"{place}/{entry.name}"
            if entry.is_dir():
                if path not in self._skipped and not is_excluded(path, self._exclude):
                    texts[path] = self.visit(path, inner, 0 if has_code else depth + 1)
            elif self._takes_all or _CODE.search(entry.name):
                if entry.is_file() and not is_excluded(path, self._exclude):
                    self._listing.copies.setdefault(inner, path)
            elif entry.name.endswith(_TEXT_SUFFIXES) and not is_excluded(path, self._exclude):
                texts[folder][inner] = path
        self._above.pop()
        if not (has_code or top):
            return {inner: path for some in texts.values() for inner, path in some.items()}
        for holder, some in texts.items():
            if len(some) > _MAX_ENTRIES:
                self._listing.data[holder] = len(some)
                continue
            for inner, path in some.items():
                if path.is_file() and path.stat().st_size <= _LARGEST_TEXT:
                    self._listing.copies.setdefault(inner, path)
        return {}


def is_excluded(path: Path, patterns: Sequence[str]) -> bool:
    if path.name.startswith(".") or path.name in _NEVER_SOURCE:
        return True
    return any(fnmatch.fnmatch(str(path), f"*/{each.strip('/')}") for each in patterns)


def _entries(folder: Path, top: bool) -> list[os.DirEntry[str]] | None:
    """Returns the folder's sorted entries, or None if it is unreadable or holds data or outputs."""
    is_package = top or os.access(folder / "__init__.py", os.F_OK)
    entries, has_code = [], False
    try:
        with os.scandir(folder) as found:
            for entry in found:
                entries.append(entry)
                has_code |= entry.name.endswith(CODE_SUFFIXES)
                too_many = len(entries) > _MAX_ENTRIES and not has_code
                if not is_package and (too_many or entry.name in MARKERS):
                    return None
    except OSError:
        return None
    return sorted(entries, key=lambda entry: entry.name)


def is_installed(path: Path) -> bool:
    homes = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "scripts")]
    homes += [*site.getsitepackages(), site.getusersitepackages()]
    if {"site-packages", "dist-packages"} & set(path.parts):
        return True
    return any(path.is_relative_to(Path(home).resolve()) for home in homes)


def _metadata_folders(path: Iterable[str]) -> Iterator[Path]:
    for folder in path:
        yield from Path(folder).glob("*.dist-info")


def _editable_names() -> Iterator[str]:
    """Yields the names of editable installs, which an import hook may find off the import path."""
    for info in _metadata_folders(sys.path):
        origin = info / "direct_url.json"
        if origin.exists() and json.loads(origin.read_bytes()).get("dir_info", {}).get("editable"):
            listed = importlib.metadata.Distribution.at(info).read_text("top_level.txt")
            yield from (listed or info.stem.partition("-")[0]).split()


def _locations(name: str) -> list[str]:
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:  # namespace packages are found through the import path
        return []
    return [str(Path(each).resolve()) for each in spec.submodule_search_locations or [spec.origin]]
