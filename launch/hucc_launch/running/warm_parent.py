"""Imports an app once, and forks a process for each run: `warm_parent ARRAY SOCKET`.

The supervisor starts one for each distinct slot, so the import sees the environment of its runs.
They exchange JSON messages over the socket:

    to the supervisor:    {"ready": true}
    from the supervisor:  [ID, ARRAY, TASK, RUN], with the descriptor of the run's log
    to the supervisor:    {"id", "pid"} once the run has a process, then {"id", "code"} at its end
"""

import atexit
import contextlib
import ctypes
import gc
import itertools
import json
import os
import select
import signal
import socket
import sys
import threading
import typing
import weakref
from pathlib import Path
from typing import Any, NoReturn

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.rules import Rules
from hucc_launch.common.signals import STOP_SIGNALS
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.jobs.array import JobArray
from hucc_launch.jobs.scheduler import preload_scheduler
from hucc_launch.running.app import Task, join_run_if_rank, load_app, warm_up_hydra
from hucc_launch.running.attempt import Attempt
from hucc_launch.running.processes import MESSAGE_BYTES


class WarmParent:
    def __init__(self, array: JobArray, channel: socket.socket) -> None:
        self._array, self._channel = array, channel
        self._attempt = Attempt()
        self._is_forked = False
        self._earlier_threads = set(threading.enumerate())
        self._declared_packages: set[str] = set()  # those that `Rules.warm_start` speaks for
        self._last_declared = ""  # the last of their modules to be imported

    def run(self) -> NoReturn:
        """Serves the supervisor until it has gone. Only a run's process gets past `_serve`."""
        # The parent must outlive its runs to report their ends. A handler that the app installs
        # must not run here either, or every later run would start with its stop flag set.
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        code: str | int | None = 0
        try:
            with self._attempt as attempt:
                attempt.complete(self._load)
        except SystemExit as leaving:
            code = leaving.code
        self._exit(code)

    def _load(self) -> Any:
        try:
            return load_app(self._array, self._fork_and_call)
        finally:
            if not self._is_forked:  # a cold run then meets the error itself, and records it
                os._exit(1)

    def _fork_and_call(self, task: Task) -> Any:
        self._prepare(getattr(task, "rules", Rules))
        threads = set(threading.enumerate()) - self._earlier_threads
        printed = os.pread(1, os.fstat(1).st_size, 0)

        array_path, number, run_path = self._serve()
        _reseed()
        array = self._array if array_path == str(self._array.path) else JobArray(Path(array_path))
        if not self._attempt.begin(array, int(number), RunFolder(Path(run_path))):
            # A cold run would not have imported the app, so none of the app's cleanup may run.
            self._attempt.__exit__(None, None, None)
            os._exit(0)
        os.write(1, printed)
        if threads:
            raise LaunchError(
                f"hydra.launcher.warm_start: importing the app starts the thread "
                f"{threads.pop().name}, which a forked run lacks. Start it in the task function, "
                "or retry with warm_start=false."
            )
        return self._attempt.call(task)

    def _prepare(self, rules: type[Rules]) -> None:
        """Does once what each run would otherwise repeat."""
        gc.disable()
        if self._array.plan["entry"].get("preloads", True):
            rules.preload()
        warm_up_hydra()
        preload_scheduler(self._array.options)
        gc.freeze()  # a collection would otherwise copy every page that a run shares
        gc.enable()
        if rules.warm_start:
            self._declared_packages = _imported_packages() | sys.stdlib_module_names
            self._last_declared = next(reversed(sys.modules))
            # Otherwise each run would unregister all of torch's operators when it exits.
            for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
                finalizer.atexit = False
            # And nanobind would empty typing's caches, which copies megabytes of shared pages.
            getattr(typing, "_cleanups", []).clear()
        sys.stdout.flush()
        sys.stderr.flush()

    def _serve(self) -> tuple[str, ...]:
        """Forks on each request. Returns the request's arguments in the new process."""
        reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        apps_handler = signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        children: dict[int, int] = {}  # process id -> request id
        self._send(ready=True)
        while True:
            ready = select.select([self._channel.fileno(), reader], [], [])[0]
            if reader in ready:
                os.read(reader, 1 << 16)
                for pid in list(children):
                    if (ended := os.waitpid(pid, os.WNOHANG))[0]:
                        self._send(id=children.pop(pid), code=os.waitstatus_to_exitcode(ended[1]))
            if self._channel.fileno() not in ready:
                continue
            try:
                message, logs, *_ = socket.recv_fds(self._channel, MESSAGE_BYTES, 1)
            except ConnectionError:
                message = b""
            if not message:
                os._exit(0)  # the runs notice that their parent has gone, and save
            request_id, *arguments = json.loads(message)
            self._attempt.parent = os.getpid()
            if (pid := os.fork()) == 0:
                break
            children[pid] = request_id
            os.close(logs[0])

        self._is_forked = True
        os.setpgid(0, 0)
        self._send(id=request_id, pid=os.getpid())
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, apps_handler or signal.SIG_DFL)
        for stream in (1, 2):
            os.dup2(logs[0], stream)
        for descriptor in (reader, writer, logs[0], self._channel.detach()):
            os.close(descriptor)
        return tuple(arguments)

    def _send(self, **message: object) -> None:
        try:
            self._channel.send(json.dumps(message).encode())
        except ConnectionError:
            os._exit(0)

    def _exit(self, code: str | int | None) -> NoReturn:
        """Ends a run's process, with no teardown if it succeeded and ran only declared code.

        The teardown takes longer than a short run, but it is what closes a file left open.
        """
        if code != 0 or _imported_packages(self._last_declared) - self._declared_packages:
            gc.unfreeze()
            sys.exit(code)
        # Python has no public way to do these two steps. multiprocessing does the same.
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        ctypes.CDLL(None).fflush(None)  # for the files of a compiled env
        os._exit(0)


def _reseed() -> None:
    """Gives a forked run the fresh global generators of a cold one. Python reseeds its own."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def _imported_packages(after: str = "") -> set[str]:
    """Skips the modules up to `after`, since reading their names would copy the pages of those."""
    names = list(itertools.takewhile(after.__ne__, reversed(sys.modules)))
    return {name.partition(".")[0] for name in names}


def main() -> None:
    join_run_if_rank()
    channel = socket.socket(fileno=int(sys.argv[2]))
    channel.set_inheritable(False)
    WarmParent(JobArray(Path(sys.argv[1])), channel).run()


if __name__ == "__main__":
    main()
