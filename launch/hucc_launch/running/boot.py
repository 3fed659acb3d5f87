"""Makes a process import its code from a snapshot.

This file is copied into each snapshot as sitecustomize.py. As a program, it sets up the imports and
then runs a module: `python SNAPSHOT/sitecustomize.py MODULE ARGUMENTS`. Child processes import it
automatically, through PYTHONPATH.
"""

import importlib.util
import json
import os
import runpy
import shutil
import sys
import tempfile
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

SNAPSHOT = Path(__file__).resolve().parent
FROZEN: dict[str, str] = {}  # each root of the import path -> its frozen copy


class FrozenFirst:
    """An import hook that takes priority over those of editable installs, which find live code."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if path is None:
            # Redo this on each import, because a program may add the working tree to the path.
            sys.path[:] = map(frozen_folder, sys.path)
            return PathFinder.find_spec(name, [str(SNAPSHOT / "packages")])
        if any(folder.startswith((str(SNAPSHOT), *FROZEN.values())) for folder in path):
            return PathFinder.find_spec(name, path)
        return None


def frozen_folder(folder: str) -> str:
    return FROZEN.get(os.path.abspath(folder), folder)  # noqa: PTH100


def lay_out_tree(snapshot: Path, folder: Path) -> None:
    """Copies the user's frozen code to `folder/tree`, and links the data that was next to it."""

    def copy(source: str, target: str) -> None:
        if source.endswith((".so", ".dylib")):  # a temporary folder may be mounted noexec
            Path(target).symlink_to(source)
        else:
            shutil.copy(source, target)

    if (snapshot / "tree").exists():
        shutil.copytree(snapshot / "tree", folder / "tree", copy_function=copy)
    for place, target in json.loads((snapshot / "links.json").read_bytes()).items():
        if not os.path.lexists(folder / place):
            (folder / place).parent.mkdir(parents=True, exist_ok=True)
            (folder / place).symlink_to(target)


def use_snapshot() -> None:
    tree = os.environ.get("HUCC_TREE") or SNAPSHOT / "tree"
    roots = json.loads((SNAPSHOT / "manifest.json").read_bytes())["sources"]["roots"]
    FROZEN.update({root: f"{tree}{root}" for root in roots})
    others = (each for each in sys.path if os.path.realpath(each) not in (*FROZEN, str(SNAPSHOT)))
    sys.path[:] = dict.fromkeys([*FROZEN.values(), *others])
    sys.meta_path.insert(0, FrozenFirst)
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    if inherited[0] != str(SNAPSHOT):
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(SNAPSHOT), *inherited]))


def run_hidden_sitecustomize() -> None:
    if (spec := PathFinder.find_spec("sitecustomize")) and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize":
    use_snapshot()
    run_hidden_sitecustomize()
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="hucc-code-", ignore_cleanup_errors=True) as scratch:
        lay_out_tree(SNAPSHOT, Path(scratch))
        os.environ["HUCC_TREE"] = str(Path(scratch, "tree").resolve())
        use_snapshot()
        del sys.argv[0]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=False)
