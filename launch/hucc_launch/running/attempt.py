"""One start of a run. As a program, it is a run's cold process: `attempt ARRAY TASK RUN`."""

import contextlib
import functools
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

import cloudpickle
from hydra.errors import CompactHydraException

from hucc_launch.common import progress
from hucc_launch.common.errors import LaunchError, explaining_disk_errors, one_line
from hucc_launch.common.files import LockedError, atomic_file, write_text
from hucc_launch.common.signals import STOP_SIGNALS, SignalLog, is_interruption, polled_stop
from hucc_launch.common.text import listed
from hucc_launch.folders.metrics import RESULT, log_result
from hucc_launch.folders.run_folder import RunFolder, task_rank
from hucc_launch.jobs.array import JobArray, Work
from hucc_launch.jobs.scheduler import scheduler_of
from hucc_launch.jobs.snapshot import changed_versions, edited_files, read_manifest
from hucc_launch.jobs.sources import installed_versions
from hucc_launch.running import lightning
from hucc_launch.running.app import Task, call_task, join_run_if_rank, load_app
from hucc_launch.running.starts import launched_attempt


class Attempt:
    """A context manager around one start of a run, which records and reports how it ends.

    A cold run calls `begin` before it loads the app. A forked run calls it once the app is loaded,
    from inside `complete`.
    """

    def __init__(self) -> None:
        self.parent = os.getppid()  # the run stops if this process dies
        self.job = ""
        self._has_timed_out = False
        self._has_saved: bool | None = None
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> bool:
        return bool(self._stack.__exit__(*exception))

    def begin(self, array: JobArray, task: int, run: RunFolder) -> bool:
        """Takes the run's lock and records the start. Returns False if the run should not start."""
        self._array, self._run = array, run
        self.job = scheduler_of(array.options).start_run(array, task, run.record_or_fault().number)
        self._signals, self._pid = SignalLog(), os.getpid()
        os.environ["HUCC_STARTED"] = str(time.time())  # for boot.py
        self._stack.enter_context(_reporting_errors(run))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)  # a warm parent blocks them
        threading.Thread(target=_stop_with_parent, args=(self.parent,), daemon=True).start()
        if task_rank() == 0:  # only the first task of a job writes the record
            self._stack.enter_context(explaining_disk_errors(run.path))
            if not self._record_start(Work(array, task, run)):
                return False
        apps_handler = signal.getsignal(signal.SIGUSR2)
        polled_stop.catch([signal.SIGUSR2])  # USR2 must not kill an app that does not handle it
        if callable(apps_handler):
            signal.signal(signal.SIGUSR2, apps_handler)
        return True

    def complete(self, app: Callable[[], Any]) -> None:
        """Calls the app and saves its result. Raises KeyboardInterrupt if it was told to stop."""
        result, leaving = None, None
        try:
            result = app()
        except SystemExit as error:
            leaving = error
        if polled_stop.seen or self._signals.told_the_app_to_stop():
            raise KeyboardInterrupt
        if leaving and leaving.code:
            raise leaving
        if task_rank() == 0 and os.getpid() == self._pid:  # a forked child may return here too
            _save_result(self._run, result)
            if (objective := self._run.record().objective) and objective.metric == RESULT:
                log_result(self._run.path, result)
            lightning.delete_checkpoints(self._run.path)

    def call(self, task: Task) -> Any:
        return call_task(self._watching_writes(task), self._array, self._run, self.job)

    def _watching_writes(self, task: Task) -> Task:
        """Returns the task, changed so that an attempt which saves nothing is noticed."""
        if not self._has_timed_out or hasattr(task, "rules"):
            return task

        @functools.wraps(task)
        def watched(config: Any) -> Any:
            writes = progress.WriteWatch(self._run.path)
            try:
                return task(config)
            finally:
                self._has_saved = writes.has_saved()

        return watched

    def _record_start(self, work: Work) -> bool:
        snapshot, installed = work.array.snapshot, installed_versions(sys.path)
        changed = changed_versions(read_manifest(snapshot)["versions"], installed)
        attempt = launched_attempt(work, changed, lambda: progress.evidence(self._has_saved))
        if not (record := self._stack.enter_context(attempt)):
            return False
        self._has_timed_out = record.timeouts > 0
        gpus = os.environ.get("CUDA_VISIBLE_DEVICES")
        where = os.uname().nodename + (f", with CUDA_VISIBLE_DEVICES={gpus}" if gpus else "")
        print(f"--- attempt {record.attempts}, job {self.job}, on {where}")
        if record.losses:
            print("The previous attempt vanished: its node was lost, or it was killed.")
        if changed:
            print(f"warning: packages have changed since submission: {', '.join(changed)}")
        if edited := edited_files(snapshot, read_elsewhere=True):
            print(
                f"warning: {listed(edited)} changed since submission. Python reads the frozen "
                "copies, but other programs and native libraries get today's."
            )
        sys.stdout.flush()
        return True


def main() -> None:
    join_run_if_rank()
    array, task, run = JobArray(Path(sys.argv[1])), int(sys.argv[2]), RunFolder(Path(sys.argv[3]))
    with Attempt() as attempt:
        if attempt.begin(array, task, run):
            attempt.complete(lambda: load_app(array, attempt.call))


@contextlib.contextmanager
def _reporting_errors(run: RunFolder) -> Iterator[None]:
    try:
        yield
    except LockedError as error:
        print(error, file=sys.stderr)
    except (CompactHydraException, LaunchError) as error:
        if isinstance(error.__cause__, OSError):  # it may be the app's error, on another disk
            traceback.print_exception(error.__cause__)
        _tell_supervisor(run, str(error))
        sys.exit(str(error))
    except BaseException as error:
        if not is_interruption(error):
            traceback.print_exc()
            _tell_supervisor(run, one_line(error))
            sys.exit(1)


def _tell_supervisor(run: RunFolder, error: str) -> None:
    if task_rank() > 0:  # the first task writes its error in the record
        with contextlib.suppress(OSError):
            write_text(run.task_error(task_rank()), run.secrets().redacted(error))


def _save_result(run: RunFolder, result: Any) -> None:
    try:
        pickled = cloudpickle.dumps(result)
    except (TypeError, pickle.PicklingError) as error:
        print(f"warning: the app's return value cannot be saved: {error}", flush=True)
        pickled = pickle.dumps(None)
    with atomic_file(run.result, private=run.has_secrets) as file:
        file.write(pickled)


def _stop_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    main()
