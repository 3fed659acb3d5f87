"""Finds the user's source files, which go into a snapshot."""

import fnmatch
import importlib.metadata
import importlib.util
import json
import os
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

CODE_SUFFIXES = (".py", ".so", ".dylib")
# These are copied only if they are small, which includes simulator models but not dumps of results.
_TEXT_SUFFIXES = (".yaml", ".yml", ".toml", ".cfg", ".ini", ".xml", ".sh")
_LARGEST_TEXT = 1 << 20
# A folder that contains one of these holds outputs or a Python environment.
_MARKERS = {"run.json", "sweep.json", "multirun.yaml", ".hydra", "pyvenv.cfg", "conda-meta"}
_MARKERS |= {"CMakeCache.txt"}
_NEVER_SOURCE = {"__pycache__", "node_modules", "site-packages", "outputs", "multirun", "wandb"}
# Outside a package, a folder with more entries than this and no code is treated as data.
_MAX_ENTRIES = 500
# A folder more than this many levels below the nearest code is also treated as data.
_DEEPEST = 3
# The siblings of a root are linked this many levels up, so that paths such as
# `Path(__file__).parents[1]` work.
_LEVELS_ABOVE = 2


@dataclass
class Sources:
    """The code to snapshot. For other installed packages, only the version is recorded."""

    roots: list[str]  # folders on the import path
    packages: dict[str, list[str]]  # each package's folders, or its single file, by name
    script: str | None
    exclude: list[str]
    files: list[str] = field(default_factory=list)  # code files that the configs name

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
        return replace(self, roots=roots + [str(new)] * (not is_installed(new)), packages=packages)


@dataclass
class Listing:
    """The files to copy and to link, keyed by their paths in the snapshot.

    Whatever is not copied is linked, so that paths relative to `__file__` work.
    """

    copies: dict[str, Path] = field(default_factory=dict)
    links: dict[str, Path] = field(default_factory=dict)


def list_files(sources: Sources) -> Listing:
    listing, skipped = Listing(), {Path(p) for places in sources.packages.values() for p in places}
    for name, places in sources.packages.items():
        for place in map(Path, places):
            if place.is_file():
                listing.copies[f"packages/{place.name}"] = place
            else:
                _Walk(listing, sources.exclude, set()).visit(place, f"packages/{name}", top=True)
    for root in map(Path, sources.roots):
        _Walk(listing, sources.exclude, skipped).visit(root, _place(root), top=True)
        for above in root.parents[: min(_LEVELS_ABOVE, len(root.parents) - 1)]:
            siblings = _entries(above, top=True) or []
            if len(siblings) <= _MAX_ENTRIES:
                listing.links |= {_place(Path(each.path)): Path(each.path) for each in siblings}
    for file in map(Path, filter(None, [sources.script, *sources.files])):
        listing.copies[_place(file)] = file
        # A link to one of the file's parent folders would lead back to the working tree. It is
        # dropped below, so link that folder's entries instead.
        for above in file.parents:
            if _place(above) in listing.links:
                for folder in file.parents[: file.parents.index(above) + 1]:
                    beside = (Path(each.path) for each in _entries(folder, top=True) or ())
                    listing.links |= {_place(each): each for each in beside}
    # Roots may be nested, so a path that one root links may have been copied for another.
    every = (*listing.copies, *listing.links)
    taken = {*listing.copies, *(str(each) for place in every for each in Path(place).parents)}
    listing.links = {place: path for place, path in listing.links.items() if place not in taken}
    return listing


def _place(path: Path) -> str:
    """Returns a file's path in the snapshot, whose `tree` folder mirrors the file system."""
    return f"tree{path}"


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
    def __init__(self, listing: Listing, exclude: Sequence[str], skipped: set[Path]) -> None:
        self._listing, self._exclude, self._skipped = listing, exclude, skipped
        self._above: list[Path] = []

    def visit(self, folder: Path, place: str, depth: int = 0, top: bool = False) -> bool:
        """Adds a folder to the listing. Returns whether it has any source files, at any depth."""
        entries = None if (real := folder.resolve()) in self._above else _entries(folder, top)
        if entries is None or depth > _DEEPEST:
            return False
        has_code = any(entry.name.endswith(CODE_SUFFIXES) for entry in entries)
        links, found = {}, False
        self._above.append(real)
        for entry in entries:
            path, inner = Path(entry.path), f"{place}/{entry.name}"
            if entry.name == "__pycache__" or path in self._skipped:
                continue
            if self._is_excluded(path):
                links[inner] = path
            elif entry.is_dir() and self.visit(path, inner, 0 if has_code else depth + 1):
                found = True
            elif entry.is_file() and _is_source(entry):
                self._listing.copies.setdefault(inner, path)
                found = True
            else:
                links[inner] = path
        self._above.pop()
        if found or top:
            self._listing.links |= links
        return found

    def _is_excluded(self, path: Path) -> bool:
        if path.name.startswith(".") or path.name in _NEVER_SOURCE:
            return True
        return any(fnmatch.fnmatch(str(path), f"*/{each.strip('/')}") for each in self._exclude)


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
                if not is_package and (too_many or entry.name in _MARKERS):
                    return None
    except OSError:
        return None
    return sorted(entries, key=lambda entry: entry.name)


def _is_source(entry: os.DirEntry[str]) -> bool:
    if entry.name.endswith(_TEXT_SUFFIXES):
        return entry.stat().st_size <= _LARGEST_TEXT
    return entry.name.endswith(CODE_SUFFIXES)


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
