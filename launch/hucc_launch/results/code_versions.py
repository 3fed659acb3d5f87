"""Decides which runs came from other code, as far as that can bear on their results."""

import ast
import functools
import re
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from hucc_launch.jobs.snapshot import changed_versions, read_manifest
from hucc_launch.jobs.sources import CODE_SUFFIXES
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.results.runs import Run

_SUFFIXES = (*CODE_SUFFIXES, ".xml", ".sh")  # a config file shows in the runs' settings
_IMPORTS = re.compile(r"^\s*from\s+(\w+)|\bimport\s+([\w., ]+)", re.MULTILINE)
_STRINGS = re.compile(r"""["'][./]*(\w+)[^\s"']*["']|(\w+)\.(?:py|sh|xml)\b""")
_WORD = re.compile(r"\w+")


class _Version(NamedTuple):
    snapshot: Path | None
    module: str  # that the command ran, or "" for a script
    commit: str | None

    @classmethod
    def of(cls, run: Run) -> "_Version":
        if not (name := run.record.code.get("snapshot")):
            return cls(None, "", run.record.code.get("commit"))
        entry = run.status.array.plan["entry"] if run.status.array else {}
        snapshot = Sweep(run.path.parent).code / name
        return cls(snapshot, entry.get("module") or "", run.record.code.get("commit"))


class CodeVersions:
    """Groups runs whose code is the same in all that the app can reach.

    Attributes:
        names: A short name for each run's code, if the runs have more than one.
        changes: The files and packages that tell them apart.
        other_packages: The packages whose versions differ, although the app does not import them.
    """

    def __init__(self, runs: Sequence[Run]) -> None:
        self.names: dict[Run, str] = {}
        self.changes: dict[str, None] = {}
        self.other_packages: dict[str, None] = {}
        codes = (run.record.code for run in runs)
        if len({code.get("snapshot") or code.get("commit") for code in codes}) < 2:
            return
        versions = {run: _Version.of(run) for run in runs}
        versions = {run: each for run, each in versions.items() if each.snapshot or each.commit}
        places = {version: run.path for run, version in versions.items()}
        texts = {str(value) for run in runs for value in run.settings.values() if _is_text(value)}
        self._configured = frozenset(word for text in texts for word in _WORD.findall(text))
        firsts: dict[_Version, _Version] = {}  # for each version, the first with the same code
        for version, place in places.items():
            distinct = dict.fromkeys(firsts.values())
            same = (each for each in distinct if not self._differ(each, version, place))
            firsts[version] = next(same, version)
        if len(distinct := dict.fromkeys(firsts.values())) > 1:
            names = {version: f"v{number}" for number, version in enumerate(distinct, 1)}
            self.names = {run: names[firsts[version]] for run, version in versions.items()}

    def _differ(self, old: _Version, new: _Version, place: Path) -> bool:
        changes: Sequence[str] = ()
        if old.snapshot and new.snapshot:
            entries = {each.module.partition(".")[0] for each in (old, new)}
            changes, others = _between(old.snapshot, new.snapshot, self._configured | entries)
            self.other_packages |= dict.fromkeys(others)
        elif old.commit and new.commit:
            changes = _between_commits(old.commit, new.commit, place)
        self.changes |= dict.fromkeys(changes)
        return bool(changes)


def _is_text(value: object) -> bool:
    return isinstance(value, str | list)


@functools.cache
def _between_commits(old: str, new: str, place: Path) -> list[str]:
    """Asks the repository that holds `place`. Without an answer, another commit is other code."""
    if old == new:
        return []
    if all(re.fullmatch("[0-9a-f]{40,}", commit) for commit in (old, new)):
        command = ["git", "diff-tree", "-r", "--name-only", "-z", old, new]
        try:
            names = subprocess.check_output(command, cwd=place, stderr=subprocess.DEVNULL)
        except (OSError, subprocess.CalledProcessError):
            pass
        else:
            files = names.decode(errors="replace").split("\0")
            return [name for name in files if name.endswith((*_SUFFIXES, ".cc", ".h"))]
    return [f"commit {new[:10]}{'-dirty' if new.endswith('-dirty') else ''}"]


@functools.lru_cache(maxsize=256)
def _between(old: Path, new: Path, named: frozenset[str]) -> tuple[list[str], list[str]]:
    """Returns the changes between two snapshots that count, and the other packages' changes.

    A file that only one has does not count, since whatever uses it has changed too.
    """
    if old.name == new.name:
        return [], []
    try:
        before, after = _Frozen(old), _Frozen(new)
        both = sorted(before.files.keys() & after.files.keys())
        edited = [name for name in both if before.files[name].sha != after.files[name].sha]
        packages = changed_versions(before.versions, after.versions)
        if not (edited or packages):
            return [], []
        reached = before.reach(named) | after.reach(named)
        edited = [name for name in edited if after.files[name].tops & reached]
        edited = [name for name in edited if before.meaning(name) != after.meaning(name)]
    except OSError:
        return ["their frozen code, which cannot be read here"], []
    # A distribution such as hydra_core or ale_py is imported by its name, or by the first word.
    used = [line for line in packages if reached & {line.split()[0], re.split("[ _]", line)[0]}]
    return edited + used, [line for line in packages if line not in used]


class _File(NamedTuple):
    path: Path
    sha: str
    tops: set[str]  # the names of the top-level modules, packages or folders that hold it
    is_library: bool  # whether it is from an installed package, which names no project's files


class _Frozen:
    """A snapshot's code, without the launcher's own."""

    def __init__(self, snapshot: Path) -> None:
        manifest = read_manifest(snapshot)
        sources, self.versions = manifest["sources"], manifest["versions"]
        roots = ["packages/", *(f"tree{root}/" for root in sources["roots"])]
        entries = {f"tree{file}" for file in (sources["script"], *sources.get("files", ()))}
        self.files: dict[str, _File] = {}
        self._entries: set[str] = set()
        for place, sha in manifest["files"].items():
            names = [place.removeprefix(root) for root in roots if place.startswith(root)]
            tops = {re.split("[./]", name)[0] for name in names} or {place}
            if place in entries:
                self._entries |= tops
            if place.endswith(_SUFFIXES) and "hucc_launch" not in tops:
                file = _File(snapshot / place, sha, tops, place.startswith("packages/"))
                self.files[min(names, key=len, default=place)] = file

    def reach(self, named: Iterable[str]) -> set[str]:
        """Returns the names that the app or its config imports or mentions, directly or not."""
        reached, unread = {*named, *self._entries}, list(self.files.values())
        while found := [file for file in unread if file.tops & reached]:
            unread = [file for file in unread if not file.tops & reached]
            for file in (each for each in found if each.path.suffix != ".so"):
                text = file.path.read_text(errors="replace")
                parts = _IMPORTS.findall(text) + ([] if file.is_library else _STRINGS.findall(text))
                reached.update(_WORD.findall(" ".join(map(" ".join, parts))))
        return reached

    def meaning(self, name: str) -> str:
        """Returns Python code without its comments, docstrings and layout, or else a hash."""
        file = self.files[name]
        if file.path.suffix != ".py":
            return file.sha
        try:
            return ast.dump(_WithoutDocstrings().visit(ast.parse(file.path.read_bytes())))
        except (SyntaxError, ValueError):
            return file.sha


class _WithoutDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node
