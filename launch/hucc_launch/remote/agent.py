"""The program that runs on the host. It reads one request, and answers it.

Each machine that submits has a private tree there, in which its projects keep their own paths. So
relative paths work as they do at home, and two projects never share a folder.
"""

import json
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

from hucc_launch.common.errors import LaunchError, exit_without_traceback, explaining_file_errors
from hucc_launch.common.files import LockedError, locked, write_text
from hucc_launch.common.text import listed
from hucc_launch.remote.copies import Copy, Versions
from hucc_launch.remote.host import MARKER, code_version, lacks, other_version

# Runs would silently use the host's version of these.
_CODE_AND_CONFIGS = (".py", ".yaml", ".yml")


class Agent:
    """Each public method is an action."""

    def __init__(self, request: dict[str, Any]) -> None:
        self._host = request["host"]
        self._tree = Copy(_expanded(request["tree"], Path.home()))
        self._notes = self._tree.own / "commands"
        self._cwd = self._mirrored(request["cwd"])
        os.environ |= {"HUCC_HOST": self._host, "HUCC_HOST_PROFILE": json.dumps(request["site"])}

    def offer(self, files: Versions, token: str) -> dict[str, Any]:
        """Says which of a project's files to send, and where."""
        self._need_rsync()
        self._tree.path.mkdir(0o700, parents=True, exist_ok=True)
        with self._tree.opened():
            foreign = self._tree.foreign(files)
            if code := [str(self._mirrored(n)) for n in foreign if n.endswith(_CODE_AND_CONFIGS)]:
                raise LaunchError(
                    f"{listed(code)}: changed on {self._host}, and not overwritten. Move or delete "
                    "it there, or leave it out with hydra.launcher.snapshot_exclude."
                )
            incoming = str(self._tree.incoming(token))
            return {"lacking": self._tree.lacking(files), "kept": foreign, "incoming": incoming}

    def rsync(self, folder: str, words: list[str]) -> None:
        self._need_rsync()
        os.chdir(folder)
        os.execvp("rsync", words)

    def take(self, files: Versions, token: str, folders: list[str]) -> None:
        """Puts the files that were sent in place, and deletes those that the project has lost."""
        with self._tree.opened():
            within = tuple(f"{folder.strip('/')}/" for folder in folders)
            self._tree.take(files, self._tree.incoming(token), lambda n: n.startswith(within))
            if lacking := self._tree.lacking(files):
                raise LaunchError(f"/{lacking[0]} did not reach {self._host}. Repeat the command.")

    def recipes(self, folder: str) -> list[Any]:
        """Returns the latest project from which each of the folder's sweeps was submitted."""
        named, found = self._folder(folder).resolve(), {}
        for note in sorted(self._notes.glob("*-*"), key=lambda each: each.lstat().st_mtime_ns):
            if (sweep := note.resolve()).is_relative_to(named) or sweep == named.parent:
                found[sweep] = note.with_name(f"{note.name.partition('-')[0]}.json").read_text()
        if not found:
            raise LaunchError(
                f"--code today: {named} was not submitted from this machine, so its project is "
                f"not known here. Run the command on {self._host}."
            )
        return list(map(json.loads, dict.fromkeys(found.values())))

    def submit(
        self,
        token: str,
        recipe: dict[str, Any],
        import_path: list[str],
        words: list[str],
        is_installed: bool,
        is_exclusive: bool,
        commit: str | None,
    ) -> None:
        """Runs the user's command, which notes its sweeps' folders under the token."""
        self._cwd.mkdir(parents=True, exist_ok=True)
        (notes := self._notes).mkdir(exist_ok=True)
        write_text(notes / f"{token}.json", json.dumps(recipe))
        paths = [*(str(self._mirrored(each)) for each in import_path), os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        os.environ |= {"HUCC_COMMAND": str(notes / token), "HUCC_COMMIT": commit or ""}
        command = [self._script(words[0]), *words[1:]] if is_installed else [sys.executable, *words]
        with ExitStack() as stack:
            if is_exclusive:
                try:
                    stack.enter_context(locked(notes / f"{token}.lock"))
                except LockedError:
                    sweep = (notes / f"{token}-0").resolve()
                    raise LaunchError(
                        f"This command is still running on {self._host}. To follow it: hucc-launch "
                        f"status {sweep}"
                    ) from None
            sys.exit(_run(command, self._cwd, outlives=True))

    def command(self, program: str, words: list[str], place: int, outlives: bool) -> None:
        """Runs one of the launcher's commands. The word at `place` is its folder."""
        words[place] = str(self._folder(words[place]))
        start = f"import sys; sys.argv[0] = {program!r}; from hucc_launch.cli import main; main()"
        cwd = self._cwd if self._cwd.is_dir() else Path.home()
        sys.exit(_run([sys.executable, "-P", "-c", start, *words], cwd, outlives))

    def results(self, folder: str, checkpoints: bool) -> dict[str, Any]:
        from hucc_launch.remote.fetching import list_results

        self._need_rsync()
        return list_results(self._folder(folder).resolve(), checkpoints)

    def _mirrored(self, path: str) -> Path:
        return self._tree.path / path.lstrip("/")

    def _folder(self, text: str) -> Path:
        """A relative path starts at the copy of the user's folder, or else at home, as for scp."""
        places = list(dict.fromkeys(_expanded(text, start) for start in (self._cwd, Path.home())))
        if found := next(filter(Path.is_dir, places), None):
            return found
        raise LaunchError(f"There is no folder {' or '.join(map(str, places))} on {self._host}.")

    def _script(self, name: str) -> str:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        if found := shutil.which(name, path=path):
            return found
        raise LaunchError(f"{self._host} has no command {name}. Install it for {sys.executable}.")

    def _need_rsync(self) -> None:
        if not shutil.which("rsync"):
            raise LaunchError(
                f"{self._host} has no rsync. Install it there, or load it in its profile's `setup`."
            )


def _expanded(text: str, start: Path) -> Path:
    path = Path(text)
    return start / (path.expanduser() if path.parts[:1] == ("~",) else path)


def _run(command: list[str], cwd: Path, outlives: bool) -> int:
    """Only a command that `outlives` the connection goes on without it, and notices nothing."""
    pipe = subprocess.PIPE
    process = subprocess.Popen(
        command, cwd=cwd, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, start_new_session=True
    )

    def end_with_connection() -> None:
        with suppress(OSError):
            os.read(0, 1)
        process.terminate()

    if not outlives:
        threading.Thread(target=end_with_connection, daemon=True).start()
    with ThreadPoolExecutor() as threads:
        threads.map(_relay, (process.stdout, process.stderr), (1, 2))
    code = process.wait()
    return 128 - code if code < 0 else min(code, 254)  # 255 is ssh's


def _relay(source: IO[bytes], target: int) -> None:
    while data := os.read(source.fileno(), 1 << 16):
        with suppress(OSError):
            while data:
                data = data[os.write(target, data) :]


def _read_request() -> dict[str, Any]:
    """Reads no further than the line's end, because rsync's own input follows it."""
    request: dict[str, Any] = json.loads(sys.stdin.buffer.raw.readline())  # type: ignore[union-attr]
    return request


def main() -> None:
    request = _read_request()
    os.write(1, MARKER)
    os.write(2, MARKER)
    with exit_without_traceback(), explaining_file_errors():
        for package, version in request["versions"].items():
            if (own := code_version(package)) != version:
                explain = other_version if own else lacks
                name = package.removesuffix("_launch")
                raise LaunchError(explain(request["host"], name, request["profile"]))
        request["tree"] = os.path.expandvars(request["tree"])
        answer = getattr(Agent(request), request["action"])(**request["arguments"])
        print(json.dumps(answer))


if __name__ == "__main__":
    main()
