"""The functions that an app calls to survive preemption and report its progress."""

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
from hucc_launch.folders.metrics import MetricsFile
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

    The first call after a start or a resume drops the rows past its step, so that a resumed run
    shows each step once. Each row also gets `time`, in seconds summed over all attempts.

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

    def write(self, step: int, numbers: dict[str, float]) -> None:
        if self._file is None:
            self._file = MetricsFile(self._run_dir, resume_step=step)
            self._origin -= self._file.last.get("time", 0)
        if step < (last := getattr(self._thread, "step", step)):
            raise LaunchError(
                f"log_metrics: step {step} comes after step {last}. Steps must not decrease."
            )
        self._thread.step = step
        progress.note_logged_step(step)
        self._file.write(step, {"time": time.monotonic() - self._origin} | numbers)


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
