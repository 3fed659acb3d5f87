"""Decides which files go to a host: the project's, but for those that are ignored or private."""

import dataclasses
import fnmatch
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from hucc_launch.common.errors import LaunchError, last_line
from hucc_launch.common.text import counted, listed, printable
from hucc_launch.jobs.sources import MARKERS, WHOLE_PACKAGES, Sources, is_excluded, is_installed
from hucc_launch.remote import rsync
from hucc_launch.remote.host import Host

_KEYS = ("*.pem", "*.key", "*.env", "id_rsa*", "id_ecdsa*", "id_ed25519*")


class Project:
    """The working folder or its repository, and whatever else the app imports or is configured by.

    Attributes:
        files: A hash of each file, by its absolute path without the first slash.
        packages: Those that are not copied, and whose code the host must have.
        recipe: The arguments, with which `retry --code today` finds the same project again.
        withheld: The private files, and the links that lead out of the project.
    """

    def __init__(self, sources: Sources, max_mb: float, cwd: str) -> None:
        self.recipe = {"sources": dataclasses.asdict(sources), "max_mb": max_mb, "cwd": cwd}
        places = {name: list(map(Path, each)) for name, each in sources.packages.items()}
        installed = [n for n in places if n in WHOLE_PACKAGES or is_installed(places[n][0])]
        self.packages = [name for name in installed if name in sys.modules]
        own = [place for name in places if name not in installed for place in places[name]]
        self._skipped = {place for name in installed for place in places[name]}
        homes = {place.parent for place in self._skipped}
        self._skipped.add(places["hucc_launch"][0].with_name("hydra_plugins"))
        roots = [root for root in map(Path, sources.roots) if root not in homes]
        self.import_path = list(dict.fromkeys([*roots, *(place.parent for place in own)]))
        wanted = {_project_of(Path(cwd)), *roots, *own, *map(Path, sources.config_folders)}
        if sources.script:
            wanted.add(Path(sources.script).parent)
        wanted = {each for each in wanted if each.exists() and not is_installed(each)}
        self.folders = sorted(each for each in wanted if self._is_outermost(each, wanted))

        self._exclude, self._sizes = sources.exclude, dict[Path, int]()
        self._ignored: set[Path] = set()
        self.withheld: list[Path] = []
        os.umask(umask := os.umask(0o077))
        self._usual = ~umask & 0o044  # a file without these bits was made private on purpose
        for folder in self.folders:
            if Path.home().resolve().is_relative_to(folder):
                raise LaunchError(
                    f"hydra.launcher.host: this would copy all of {folder}. Run the command in a "
                    "folder of the project's own."
                )
            if folder.is_dir():
                self._visit(folder, [])
            else:
                self._sizes[folder] = folder.stat().st_size
        self._check(sources.script, max_mb)
        self.files = {
            str(file)[1:]: f"{hashlib.sha256(file.read_bytes()).hexdigest()[:16]}"
            + "x" * os.access(file, os.X_OK)
            for file in self._sizes
        }

    def send(self, host: Host, token: str) -> None:
        """Brings the host's copy up to date. It changes only once all files have arrived."""
        offer = host.ask("offer", files=self.files, token=token)
        total = counted(len(self.files), "file")
        print(f"Copying {len(offer['lacking']):,} of the project's {total} to {host.name}")
        if self.withheld:
            print(f"note: private files and outward links stay here: {_names(self.withheld)}")
        if offer["kept"]:
            print(f"note: {host.name} keeps its own version of: {_names(offer['kept'])}")
        sys.stdout.flush()
        if offer["lacking"]:
            rsync.send(host, offer["lacking"], Path("/"), offer["incoming"])
        host.ask("take", files=self.files, token=token, folders=self.folders)

    def holds(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self.folders)) and not is_installed(path)

    def _is_outermost(self, folder: Path, among: set[Path]) -> bool:
        return among.isdisjoint(folder.parents) and self._skipped.isdisjoint(
            [folder, *folder.parents]
        )

    def _visit(self, folder: Path, above: Sequence[Path]) -> None:
        names = {entry.name for entry in folder.iterdir()}
        if (real := folder.resolve()) in above or (above and names & MARKERS):
            return
        if not above or ".git" in names:
            self._ignored |= _ignored_in(real)
        for path in (folder / name for name in sorted(names)):
            target = path.resolve()
            is_left = real / path.name in self._ignored or path in self._skipped
            if is_left or is_excluded(path, self._exclude) or not path.exists():
                continue
            if self._is_private(target) or (path.is_symlink() and not self._may_follow(target)):
                self.withheld.append(path)
            elif path.is_dir():
                self._visit(path, [*above, real])
            elif path.is_file():
                self._sizes[path] = path.stat().st_size

    def _is_private(self, path: Path) -> bool:
        is_closed = self._usual and not path.stat().st_mode & self._usual
        is_key = any(fnmatch.fnmatch(path.name, pattern) for pattern in _KEYS)
        return bool(is_closed or is_key or not os.access(path, os.R_OK))

    def _may_follow(self, target: Path) -> bool:
        """Whether a link leads to what would be copied anyway."""
        way = [p for p in (target, *target.parents) if self.holds(p) and p not in self.folders]
        return self.holds(target) and not any(
            each in self._ignored or is_excluded(each, self._exclude) or self._is_private(each)
            for each in way
        )

    def _check(self, script: str | None, max_mb: float) -> None:
        if script and Path(script) not in self._sizes and not is_installed(Path(script)):
            raise LaunchError(
                f"{script} is ignored, hidden or private, so it would stay behind. Move it, or let "
                "others read it."
            )
        if (total := sum(self._sizes.values())) > max_mb * 1e6:
            by_folder: Counter[Path] = Counter()
            for path, size in self._sizes.items():
                by_folder[path.parent] += size
            raise LaunchError(
                f"The project has {total / 1e6:.1f} MB to copy, and the cap is {max_mb:g} MB. Most "
                f"is in {by_folder.most_common(1)[0][0]}. Leave files out with .gitignore or "
                "hydra.launcher.snapshot_exclude=[NAME], or raise hydra.launcher.snapshot_max_mb."
            )


def _names(paths: Sequence[Path | str]) -> str:
    return printable(listed([os.path.relpath(Path("/", path)) for path in paths]))


def _project_of(folder: Path) -> Path:
    repository = _repository_of(folder)
    return folder if not repository or Path.home().is_relative_to(repository) else repository


def _repository_of(folder: Path) -> Path | None:
    """Returns the repository that holds the folder, unless it ignores all of it."""
    top = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)
    if top and top != folder and _git(folder, "check-ignore", str(folder)):
        return None
    return top


def _ignored_in(folder: Path) -> set[Path]:
    """Asks git, which also reads the .gitignore files of a folder that is no repository."""
    listing = "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
    if _repository_of(folder):
        names = _git(folder, *listing)
    elif any(folder.rglob(".gitignore")):
        with tempfile.TemporaryDirectory() as empty:
            _git(folder, "init", "--bare", empty)
            names = _git(folder, f"--git-dir={empty}", "--work-tree=.", *listing)
    else:
        return set()
    return {folder / name for name in names.split("\0") if name}


def _git(folder: Path, *words: str) -> str:
    if not shutil.which("git"):
        raise LaunchError(f"Only git can tell which files of {folder} are ignored. Install it.")
    done = subprocess.run(["git", *words], cwd=folder, capture_output=True)
    if done.returncode > 1:
        why = last_line(done.stderr)
        raise LaunchError(f"git cannot tell which files of {folder} are ignored: {why}")
    return os.fsdecode(done.stdout)
