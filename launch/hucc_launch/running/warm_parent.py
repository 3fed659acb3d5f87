"""Imports an app once, and forks a process for each run: `warm_parent ARRAY SOCKET`.

The supervisor starts one for each distinct slot, so the import sees the environment of its runs.
They exchange JSON messages over the socket:

    to the supervisor:    {"ready": true}, or {"cold": REASON} and nothing more
    from the supervisor:  {"id", "array", "task", "run"}, with the descriptor of the run's log
    to the supervisor:    {"id", "pid"} once the run has a process, then {"id", "code"} at its end
"""

import atexit
import contextlib
import ctypes
import gc
import json
import os
import select
import signal
import socket
import sys
import threading
import weakref
from pathlib import Path
from typing import Any, NoReturn

from hucc_launch.common.rules import Rules
from hucc_launch.common.signals import STOP_SIGNALS
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.folders.sweep_folder import JobArray
from hucc_launch.running.app import Task, join_run_if_rank, load_app, warm_up_hydra
from hucc_launch.running.attempt import Attempt
from hucc_launch.running.fork_safety import ImportWatch
from hucc_launch.running.processes import MESSAGE_BYTES


class WarmParent:
    def __init__(self, array: JobArray, channel: socket.socket) -> None:
        self._array, self._channel = array, channel
        self._is_trusted = bool(array.plan["entry"].get("forks_safely"))
        self._attempt = Attempt()
        self._is_forked = False
        self._packages: set[str] = set()  # those that were imported before the fork

    def run(self) -> None:
        """Serves the supervisor until it has gone. This returns only in the process of a run."""
        # The parent must outlive its runs to report their ends. A handler that the app installs
        # must not run here either, or every later run would start with its stop flag set.
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        if self._is_trusted:
            gc.disable()
        self._watch = ImportWatch(self._refuse, follows_calls=not self._is_trusted)
        code = 0
        try:
            with self._attempt as attempt:
                attempt.complete(self._load)
        except SystemExit as leaving:
            if isinstance(leaving.code, str):
                print(leaving.code, file=sys.stderr)
            code = leaving.code if isinstance(leaving.code, int) else int(bool(leaving.code))
        self._exit(code)

    def _load(self) -> Any:
        try:
            return load_app(self._array, self._fork_and_call)
        except BaseException:
            if not self._is_forked:  # a cold run then meets the error itself, and records it
                self._refuse("fails")
            raise

    def _fork_and_call(self, task: Task) -> Any:
        self._watch.trust()
        if self._is_trusted:
            getattr(task, "rules", Rules).preload()
        warm_up_hydra()
        self._watch.finish()
        sys.stdout.flush()
        sys.stderr.flush()
        printed = os.pread(1, os.fstat(1).st_size, 0)
        self._packages = {*_imported_packages(), *sys.stdlib_module_names}
        gc.freeze()  # a collection would otherwise copy every page that a run shares
        if self._is_trusted:
            gc.enable()
            # Otherwise each run would unregister all of torch's operators when it exits.
            for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
                finalizer.atexit = False

        request = self._serve()
        self._watch.reseed()
        array = self._array
        if request["array"] != str(array.path):
            array = JobArray(Path(request["array"]))
        run = RunFolder(Path(request["run"]))
        if not self._attempt.begin(array, request["task"], run):
            # A cold run would not have imported the app, so none of the app's cleanup may run.
            self._attempt.__exit__(None, None, None)
            os._exit(0)
        os.write(1, printed)
        return self._attempt.call(task)

    def _serve(self) -> dict[str, Any]:
        """Forks on each request. Returns the request in the new process."""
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
            request: dict[str, Any] = json.loads(message)
            self._attempt.parent = os.getpid()
            if (pid := os.fork()) == 0:
                break
            children[pid] = request["id"]
            os.close(logs[0])

        self._is_forked = True
        os.setpgid(0, 0)
        self._send(id=request["id"], pid=os.getpid())
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, apps_handler or signal.SIG_DFL)
        for stream in (1, 2):
            os.dup2(logs[0], stream)
        for descriptor in (reader, writer, logs[0], self._channel.detach()):
            os.close(descriptor)
        return request

    def _send(self, **message: object) -> None:
        try:
            self._channel.send(json.dumps(message).encode())
        except ConnectionError:
            os._exit(0)

    def _refuse(self, reason: str) -> NoReturn:
        self._send(cold=f"importing the app {reason}")
        os._exit(0)

    def _exit(self, code: int) -> NoReturn:
        """Ends a run's process, without tearing down the interpreter if that is known to be safe.

        The teardown takes longer than a short run, but it is what closes a file left open.
        """
        if not self._is_trusted or _imported_packages() - self._packages:
            gc.unfreeze()
            sys.exit(code)
        # Python has no public way to do these two steps. multiprocessing does the same.
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        ctypes.CDLL(None).fflush(None)  # for the files of a compiled env
        os._exit(code)


def _imported_packages() -> set[str]:
    return {name.partition(".")[0] for name in list(sys.modules)}


def main() -> None:
    join_run_if_rank()
    channel = socket.socket(fileno=int(sys.argv[2]))
    channel.set_inheritable(False)
    WarmParent(JobArray(Path(sys.argv[1])), channel).run()


if __name__ == "__main__":
    main()
