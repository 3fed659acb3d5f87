"""The functions that an app calls to survive preemption and report its progress."""

import atexit
import contextlib
import functools
import os
import sys
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import SupportsFloat

from hucc_launch.common import progress
from hucc_launch.common.errors import LaunchError
from hucc_launch.common.signals import polled_stop
from hucc_launch.folders.metrics import MetricsFile, last_row
from hucc_launch.folders.run_folder import task_rank


def should_stop() -> bool:
    """Returns whether the run has been told to stop, for example before its time limit.

    Call this often. Make the first call from the main thread, because that call installs the
    handlers for SIGINT, SIGTERM, SIGHUP and SIGUSR2.

    Returns:
        True once one of those signals has arrived. The app should then save its state and return.
        When the run is resumed, the app is started again in the same folder.
    """
    return polled_stop.poll()


def log_metrics(step: int, values: Mapping[str, SupportsFloat]) -> None:
    """Adds a row to the run's metrics.jsonl.

    After a start or a resume, the first call with a step above 0 drops the rows past that step, so
    that a resumed run shows each step once. Each row also gets `time`, in seconds summed over all
    attempts.

    Any thread may call this. In a run with several ranks, only the first rank's calls are written.

    Args:
        step: The step that the values belong to. It must not decrease from one call to the next
            in the same thread. Calls with the same step are merged into one row.
        values: Scalars by metric name, such as floats or one-element tensors. NaN and infinite
            values are written as null. Any other value is skipped, with one warning for its name.
            The name "step" is ignored.

    Raises:
        LaunchError: If called outside a `@hydra.main` function, or if `step` has decreased.
    """
    from hydra.core.hydra_config import HydraConfig

    if not HydraConfig.initialized():
        raise LaunchError("log_metrics needs a run folder: call it inside a @hydra.main function.")
    if task_rank() > 0:
        _warn_once("log_metrics writes only the first rank's values, and not this rank's.")
        return
    numbers = _numbers(values)
    with _Log.lock:
        _log_of(HydraConfig.get().runtime.output_dir).write(int(step), numbers)


class _Log:
    lock = threading.RLock()  # a signal handler may log too

    def __init__(self, run_dir: Path) -> None:
        self._run_dir = run_dir
        self._file: MetricsFile | None = None
        self._origin = time.monotonic()
        self._thread = threading.local()  # holds each thread's last step
        # An app may log step 0 on each start, and only its next step shows where it has resumed.
        self._earlier_step, self._process = last_row(run_dir).get("step", 0), os.getpid()
        self._held: dict[int, dict[str, float]] = {}
        atexit.register(self._write_held)

    def write(self, step: int, numbers: dict[str, float]) -> None:
        if step < (last := getattr(self._thread, "step", step)):
            raise LaunchError(
                f"log_metrics: step {step} comes after step {last}. Steps must not decrease."
            )
        self._thread.step = step
        progress.note_logged_step(step)
        if self._file is None:
            if step <= 0 < self._earlier_step:
                self._held.setdefault(step, {"time": 0.0}).update(numbers)
                return
            self._file = MetricsFile(self._run_dir, step, self._held)
            self._origin -= self._file.last.get("time", 0)
        self._file.write(step, {"time": time.monotonic() - self._origin} | numbers)

    def _write_held(self) -> None:
        """Keeps the values of an attempt that has logged no step above 0."""
        if self._held and self._file is None and os.getpid() == self._process:
            with contextlib.suppress(OSError):
                MetricsFile(self._run_dir, last_row(self._run_dir).get("step"), self._held).close()


# Another thread may hold the lock at the moment of a fork.
os.register_at_fork(after_in_child=lambda: setattr(_Log, "lock", threading.RLock()))


@functools.lru_cache(maxsize=1)
def _log_of(run_dir: str) -> _Log:
    return _Log(Path(run_dir))


def _numbers(values: Mapping[str, SupportsFloat]) -> dict[str, float]:
    numbers = {}
    for name, value in values.items():
        try:
            if name != "step":
                numbers[str(name)] = float(value)
        except (TypeError, ValueError, RuntimeError, OverflowError):
            _warn_once(f"log_metrics skips the values of {name} that are not a single number.")
    return numbers


@functools.cache
def _warn_once(text: str) -> None:
    print(f"warning: {text}", file=sys.stderr, flush=True)
