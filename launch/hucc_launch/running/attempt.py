"""The process of one run: `attempt ARRAY TASK RUN`."""

import contextlib
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Any

import cloudpickle
from hydra.errors import CompactHydraException

from hucc_launch.common.errors import LaunchError, explaining_disk_errors, one_line
from hucc_launch.common.files import LockedError, atomic_file, write_text
from hucc_launch.common.signals import SignalLog, is_interruption, polled_stop
from hucc_launch.folders.run_folder import RunFolder, failure
from hucc_launch.folders.snapshot import changed_versions, read_manifest
from hucc_launch.folders.sources import installed_versions
from hucc_launch.folders.sweep_folder import JobArray, is_due, job_name, task_rank
from hucc_launch.running.app import run_app
from hucc_launch.running.pruning_monitor import PruningMonitor

# An earlier attempt may still be saving.
_LOCK_WAIT_S = 60
# A run fails if more than this many attempts in a row are killed or lose their node.
_MAX_LOSSES = 5


def main() -> None:
    array, task, run = JobArray(Path(sys.argv[1])), int(sys.argv[2]), RunFolder(Path(sys.argv[3]))
    threading.Thread(target=_stop_with_supervisor, args=(os.getppid(),), daemon=True).start()
    try:
        if task_rank() > 0:  # only the first task of a job writes the record
            _work(array, run, task)
            return
        with explaining_disk_errors(run.path), run.owned(_LOCK_WAIT_S):
            if is_due(run, array.ticket(task)):
                _attempt(array, run, task)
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
            write_text(run.task_error(task_rank()), error)


def _attempt(array: JobArray, run: RunFolder, task: int) -> None:
    record = run.record()
    losses = record.get("losses", 0) + 1 if record["state"] == "running" else 0
    if losses > _MAX_LOSSES:
        run.update(**failure(f"lost its node, or was killed, {losses} times in a row"))
        return
    monitor = PruningMonitor(run)
    if monitor.stops_before_start():
        return
    job = job_name(array, task)
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES")
    where = os.uname().nodename + (f", with CUDA_VISIBLE_DEVICES={gpus}" if gpus else "")
    print(f"--- attempt {record['attempts'] + 1}, job {job}, on {where}", flush=True)
    if losses:
        print("The previous attempt vanished: its node was lost, or it was killed.", flush=True)
    changed = changed_versions(
        read_manifest(array.snapshot)["versions"], installed_versions(sys.path)
    )
    if changed:
        print(f"warning: packages have changed since submission: {', '.join(changed)}", flush=True)

    will_retry = record["retries"] < array.options.max_retries
    code = record["code"] | {"changed_packages": changed}
    try:
        with run.attempt(will_retry, losses=losses, code=code, yielded=False), monitor:
            _save_result(run, _work(array, run, task))
    finally:
        if run.record().get("state") == "preempted":
            monitor.record()


def _work(array: JobArray, run: RunFolder, task: int) -> Any:
    polled_stop.catch([signal.SIGUSR2])  # USR2 must not kill an app that does not handle it
    signals, result, leaving = SignalLog(), None, None
    try:
        result = run_app(array, run, job_name(array, task))
    except SystemExit as error:
        leaving = error
    if polled_stop.seen or signals.told_the_app_to_stop():
        raise KeyboardInterrupt
    if leaving and leaving.code:
        raise leaving
    return result


def _save_result(run: RunFolder, result: Any) -> None:
    try:
        pickled = cloudpickle.dumps(result)
    except (TypeError, pickle.PicklingError) as error:
        print(f"warning: the app's return value cannot be saved: {error}", flush=True)
        pickled = pickle.dumps(None)
    with atomic_file(run.result) as file:
        file.write(pickled)


def _stop_with_supervisor(supervisor: int) -> None:
    while os.getppid() == supervisor:
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    main()
