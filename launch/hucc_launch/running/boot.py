"""Makes a process read its code from a snapshot.

Modules keep their `__file__` in the working tree, so whatever they read or write beside themselves
is in its usual place. Only the contents of the frozen files come from the snapshot.

This file is copied into each snapshot as sitecustomize.py, so it imports nothing of hucc's. It also
avoids pathlib, because it runs inside `open`. Child processes import it automatically, through
PYTHONPATH. As a program, it sets up the imports and then runs a module or a script:
`python SNAPSHOT/sitecustomize.py MODULE ARGUMENTS`.
"""

import _imp
import builtins
import contextlib
import functools
import importlib.util
import io
import json
import os
import runpy
import sys
from collections.abc import Callable, Sequence
from importlib import machinery
from importlib.machinery import FileFinder, ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

SNAPSHOT = os.path.dirname(os.path.realpath(__file__))
# These are frozen whole and load from the snapshot, so that hucc can be upgraded under a sweep.
# jobs/sources.py has the same list, since neither module may import the other.
WHOLE_PACKAGES = ("hucc", "hucc_launch")

_open = builtins.open
# These map paths in the working tree to their frozen copies.
_files: dict[str, str] = {}
_folders: dict[str, str] = {}
_names: set[str] = set()  # the last parts of the paths in `_files`
_packages: dict[str, list[str]] = {}


class FrozenFirst:
    """An import hook that takes priority over those of editable installs, which find live code."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if path is None:
            spec = PathFinder.find_spec(name, [f"{SNAPSHOT}/packages"])
            return _relocated(spec, _packages[name]) if spec and name in _packages else spec
        if any(folder.startswith(SNAPSHOT) or folder in _folders for folder in path):
            return PathFinder.find_spec(name, path)
        return None


class FrozenFolder(FileFinder):
    """Finds the modules of a folder in the working tree: the frozen ones, and then the others."""

    def __init__(self, folder: str) -> None:
        if not (frozen := _lookup(_folders, folder)):
            raise ImportError(f"{folder} is not frozen")  # so Python tries its next path hook
        loaders: Any = (
            (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
            (SourceFileLoader, machinery.SOURCE_SUFFIXES),
            (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
        )
        super().__init__(frozen, *loaders)
        self._live = FileFinder(os.path.abspath(folder), *loaders)

    def find_spec(self, name: str, target: object = None) -> ModuleSpec | None:
        if not (spec := super().find_spec(name)):
            return self._live.find_spec(name)
        found = (spec.submodule_search_locations or [spec.origin or ""])[0]
        return _relocated(spec, [os.path.join(self._live.path, os.path.basename(found))])

    def invalidate_caches(self) -> None:
        self._live.invalidate_caches()


def _relocated(spec: ModuleSpec, places: list[str]) -> ModuleSpec | None:
    """Gives a frozen module the path of its file, or a package the paths of its folders."""
    if spec.submodule_search_locations is not None:
        spec.submodule_search_locations = list(places)
    if not isinstance(spec.loader, SourceFileLoader):  # a compiled module loads from the snapshot
        return spec
    folders = spec.submodule_search_locations
    files = [f"{place}/__init__.py" for place in places] if folders else places
    file = next(filter(os.path.exists, files), files[0])
    return importlib.util.spec_from_file_location(
        spec.name, file, submodule_search_locations=folders
    )


def _lookup(table: dict[str, str], path: str) -> str | None:
    return table.get(os.path.abspath(path)) or table.get(os.path.realpath(path))


def _copy_of(path: object) -> str | None:
    """Returns a file's frozen copy, unless it has none or a run has written the file."""
    if not isinstance(path, str | os.PathLike) or os.path.basename(path) not in _names:
        return None
    copy = _lookup(_files, os.fspath(path))
    return copy if copy and not os.path.exists(f"{copy}.written") else None


def _note_write(path: object) -> None:
    """A file that a run writes is data, so from then on all runs read it in the working tree."""
    if copy := _copy_of(path):
        with contextlib.suppress(OSError):
            _open(f"{copy}.written", "a").close()


def _version_to_read(path: Any) -> Any:
    """Returns the frozen copy of a file that was edited between the submission and this attempt.

    A later change may be the work of a program that the run has started.
    """
    if not (copy := _copy_of(path)):
        return path
    with contextlib.suppress(FileNotFoundError):
        is_recent = os.stat(path).st_mtime > float(os.environ.get("HUCC_STARTED", "inf"))
        if is_recent or not _differs(path, copy):
            return path
    _announce(os.path.abspath(path))
    return copy


def _differs(path: str, copy: str) -> bool:
    with _open(path, "rb") as live, _open(copy, "rb") as frozen:
        content = frozen.read()
        return live.read(len(content) + 1) != content


@functools.cache
def _announce(path: str) -> None:
    print(f"note: {path} has changed since submission. Reading its frozen copy.", file=sys.stderr)


class _Replacement:
    """Stands for a built-in function. A plain function would bind as a class's attribute."""

    def __init__(self, module: ModuleType, name: str, call: Callable[..., Any]) -> None:
        self._original, self._name, self._call = getattr(module, name), name, call
        functools.update_wrapper(self, self._original)
        self.__module__ = module.__name__

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self._call(self._original, *arguments, **named)

    def __reduce__(self) -> str:
        return self._name  # it is pickled by name, as the original is


def _open_frozen(
    original: Callable[..., Any], file: Any, mode: str = "r", *more: Any, **named: Any
) -> Any:
    if set(mode) & set("wax+"):
        _note_write(file)
        return original(file, mode, *more, **named)
    return original(_version_to_read(file), mode, *more, **named)


def _open_frozen_code(original: Callable[..., Any], path: str) -> Any:
    return original(_copy_of(path) or path)


def _rename(original: Callable[..., Any], src: Any, dst: Any, **named: Any) -> None:
    original(src, dst, **named)
    _note_write(src)
    _note_write(dst)


def _redirect_reads() -> None:
    get_code = SourceFileLoader.get_code

    def get_frozen_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        if not (copy := _copy_of(loader.path)):
            return get_code(loader, name)
        code = get_code(SourceFileLoader(name, copy), name)
        _imp._fix_co_filename(code, loader.path)  # type: ignore[attr-defined]
        return code

    replacements = [
        (SourceFileLoader, "get_code", get_frozen_code),
        (builtins, "open", opener := _Replacement(io, "open", _open_frozen)),
        (io, "open", opener),
        (io, "open_code", _Replacement(io, "open_code", _open_frozen_code)),
        (os, "rename", _Replacement(os, "rename", _rename)),
        (os, "replace", _Replacement(os, "replace", _rename)),
    ]
    if tokenize := sys.modules.get("tokenize"):  # tracebacks and `inspect` read source through it
        replacements.append((tokenize, "_builtin_open", opener))
    for replacement in replacements:
        setattr(*replacement)


def _map_files(manifest: dict[str, Any]) -> None:
    packages = manifest["sources"]["packages"]
    _packages.update({k: places for k, places in packages.items() if k not in WHOLE_PACKAGES})
    for place in manifest["files"]:
        top, _, rest = place.partition("/")
        if top == "tree":
            paths = [f"/{rest}"]
        else:
            name, slash, inner = rest.partition("/")
            paths = [each + slash + inner for each in _packages.get(name.partition(".")[0], [])]
        for path in paths:
            _files[path] = copy = f"{SNAPSHOT}/{place}"
            _names.add(os.path.basename(path))
            for _ in range(place.count("/") - 1):
                path, copy = os.path.dirname(path), os.path.dirname(copy)
                _folders[path] = copy


def use_snapshot() -> None:
    with _open(f"{SNAPSHOT}/manifest.json", "rb") as file:
        manifest = json.load(file)
    _map_files(manifest)
    _redirect_reads()
    others = (each for each in sys.path if os.path.realpath(each) != SNAPSHOT)
    sys.path[:] = dict.fromkeys([*manifest["sources"]["roots"], *others])
    sys.meta_path.insert(0, FrozenFirst)
    sys.path_hooks.insert(0, FrozenFolder)
    sys.path_importer_cache.clear()
    os.environ["HUCC_TREE"] = f"{SNAPSHOT}/tree"
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    if inherited[0] != SNAPSHOT:
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [SNAPSHOT, *inherited]))


def _restart_if_script_was_edited() -> None:
    """Python reads a child process's script without any hook, so this file must run it instead."""
    if (copy := _copy_of(sys.argv[0])) and (
        not os.path.exists(sys.argv[0]) or _differs(sys.argv[0], copy)
    ):
        options = sys.orig_argv[1 : -len(sys.argv)]
        os.execv(sys.executable, [sys.executable, *options, __file__, *sys.argv])


def _run_hidden_sitecustomize() -> None:
    if (spec := PathFinder.find_spec("sitecustomize")) and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize":
    if os.path.basename(sys.argv[0]) != "sitecustomize.py":  # that may be another snapshot's
        use_snapshot()
        _restart_if_script_was_edited()
        _run_hidden_sitecustomize()
elif __name__ == "__main__":
    use_snapshot()
    del sys.argv[0]
    if sys.argv[0].endswith(".py"):
        sys.path.insert(0, os.path.dirname(os.path.abspath(sys.argv[0])))
        runpy.run_path(sys.argv[0], run_name="__main__")
    else:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=False)
