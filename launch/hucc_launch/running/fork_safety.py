"""Finds out whether runs that are forked after an app's import would differ from cold ones."""

import ast
import contextlib
import functools
import linecache
import os
import random
import signal
import sys
import threading
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, NamedTuple, NoReturn

from hucc_launch.folders.sources import is_installed

_CLOCKS = ("datetime.now", "datetime.utcnow", "datetime.today", "date.today")
# Functions whose result differs between two cold starts, by their qualified names.
_PER_PROCESS = {
    "urandom": "draws random numbers",
    "getrandom": "draws random numbers",
    "Generator.seed": "draws random numbers",
    "getpid": "reads its process id",
    "register_at_fork": "registers a fork handler",
}
# A statement that only calls one of these writes its arguments out, and does not keep them.
_OUTPUT = {"print", "write", "write_text", "touch", "debug", "info", "warning"}
_PYTHONS_GENERATOR = getattr(random.random, "__self__")  # noqa: B009
_STATELESS_FILES = ("/dev/null", "/dev/urandom", "/dev/random")


class _Generator(NamedTuple):
    """A random generator that the operating system has seeded."""

    name: str
    state: Callable[[], object]
    reseed: Callable[[], object]


class ImportWatch:
    """Watches the import of an app, from its construction until `finish`.

    It calls `refuse` with a clause such as "leaves a thread running" as soon as it finds that
    forking is unsafe. If `follows_calls` is true, it also follows every call that the app's own
    modules make while they are imported. Installed libraries are judged only by what they leave.
    """

    def __init__(self, refuse: Callable[[str], NoReturn], follows_calls: bool) -> None:
        self._refuse, self._profile = refuse, self._on_call if follows_calls else None
        self._files, self._shared = _open_files(), _shared_memory()
        self._generators: list[tuple[_Generator, object]] = []
        # Libraries draw ids from Python's generator, which is harmless, so only seeding counts.
        # Seeding drops the spare value that `gauss` keeps. `_on_call` finds the app's own draws.
        random.gauss()
        self._track(_Generator("Python's", lambda: random.getstate()[2], random.seed))
        for name in ("numpy.random", "torch"):  # a site's own start-up code may have imported them
            if module := sys.modules.get(name):
                self._track_library(module)
        self._patches = contextlib.ExitStack()
        execute, seed = SourceFileLoader.exec_module, random.Random.seed

        def exec_module(loader: SourceFileLoader, module: ModuleType) -> None:
            outer = sys.getprofile()
            sys.setprofile(self._profile if self._profile and _is_own(loader.path) else None)
            try:
                execute(loader, module)
                self._track_library(module)
            finally:
                sys.setprofile(outer)

        def seed_privately(generator: random.Random, a: Any = None, version: int = 2) -> None:
            seed(generator, a, version)
            if a is None:
                if sys.getprofile():
                    self._found("draws random numbers", sys._getframe(1))
                self._unseeded.append((generator, generator.getstate()))

        self._unseeded: list[tuple[random.Random, object]] = []
        self._patch(SourceFileLoader, "exec_module", exec_module)
        self._patch(random.Random, "seed", seed_privately)
        sys.setprofile(self._profile)

    def trust(self) -> None:
        """Stops following calls, for imports that the app declares to be safe."""
        self._profile = None
        sys.setprofile(None)

    def finish(self) -> None:
        """Ends the watch, and checks what the import has left in this process."""
        self.trust()
        self._patches.close()
        for generator, state in self._generators:
            if generator.state() != state:
                self._refuse(f"seeds or draws from {generator.name} random generator")
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            self._refuse("initialises CUDA")
        for _, name in sorted(_open_files() - self._files):
            if name.startswith("/dev/nvidia"):
                self._refuse("initialises CUDA")
            if name not in _STATELESS_FILES:
                self._refuse(f"leaves {name} open")
        if _shared_memory() - self._shared:
            self._refuse("creates shared memory")
        timers = signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF
        if any(signal.getitimer(timer)[0] for timer in timers):
            self._refuse("sets a timer")
        with contextlib.suppress(ChildProcessError):
            os.waitpid(-1, os.WNOHANG)
            self._refuse("starts a process")
        if threading.active_count() > 1 or _has_lasting_threads():
            self._refuse("leaves a thread running")

    def reseed(self) -> None:
        """Gives a forked run the fresh random state that a cold one has."""
        for generator, _ in self._generators:
            generator.reseed()
        for private, state in self._unseeded:
            if private.getstate() == state:  # otherwise its library may have seeded it since
                private.seed()

    def _patch(self, owner: type, name: str, value: object) -> None:
        self._patches.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    def _track(self, generator: _Generator) -> None:
        self._generators.append((generator, generator.state()))

    def _track_library(self, module: ModuleType) -> None:
        name = getattr(module, "__name__", None)
        if name == "numpy.random":

            def state() -> object:
                _, key, *rest = module.get_state()
                return key.tobytes(), rest

            self._track(_Generator("NumPy's", state, module.seed))
        elif name == "torch":
            default = module.default_generator
            self._track(_Generator("torch's", lambda: default.get_state().tolist(), default.seed))

    def _on_call(self, frame: FrameType, event: str, function: Any) -> None:
        if event != "c_call":
            return
        name = getattr(function, "__qualname__", "")
        is_clock = name in _CLOCKS or (
            getattr(function, "__module__", "") == "time" and name != "sleep"
        )
        if name in _PER_PROCESS:
            self._found(_PER_PROCESS[name], frame)
        elif getattr(function, "__self__", None) is _PYTHONS_GENERATOR:
            self._found("seeds or draws from Python's random generator", frame)
        elif is_clock and _is_own(frame.f_code.co_filename):  # libraries only time themselves
            self._found("reads the clock", frame)

    def _found(self, what: str, frame: FrameType | None) -> None:
        while frame and not _is_own(frame.f_code.co_filename):
            frame = frame.f_back
        if frame and not _only_writes(file := frame.f_code.co_filename, frame.f_lineno):
            self._refuse(f"{what} ({Path(file).name}, line {frame.f_lineno})")


@functools.cache
def _is_own(file: str) -> bool:
    """Whether a source file is the app's, and neither a library's nor the launcher's."""
    path = Path(file)
    return not (file.startswith("<") or "hucc_launch" in path.parts or is_installed(path.resolve()))


@functools.cache
def _only_writes(file: str, line: int) -> bool:
    """Whether the statement on this line only prints, logs or writes to a file."""
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:
        return False
    here = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.stmt)
        and not hasattr(node, "body")
        and node.lineno <= line <= (node.end_lineno or 0)
    ]
    match here:
        case [ast.Expr(ast.Call(ast.Name(name) | ast.Attribute(attr=name)))]:
            return name in _OUTPUT
    return False


def _open_files() -> set[tuple[str, str]]:
    found = set()
    for link in list(Path("/proc/self/fd").iterdir()):
        with contextlib.suppress(FileNotFoundError):  # the listing's own descriptor
            found.add((link.name, str(link.readlink())))
    return found


def _shared_memory() -> set[bytes]:
    """Returns the mappings through which forked runs would see each other's writes."""
    lines = Path("/proc/self/maps").read_bytes().splitlines()
    return {line for line in lines if line.split()[1] in (b"rw-s", b"rwxs")}


def _has_lasting_threads() -> bool:
    """Whether a native thread outlasts a fork. OpenBLAS ends its pool, and restarts it later."""

    def count() -> int:
        return len(list(Path("/proc/self/task").iterdir()))

    if count() > 1:
        if (child := os.fork()) == 0:
            os._exit(0)
        os.waitpid(child, 0)
    return count() > 1
