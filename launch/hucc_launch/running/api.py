"""The functions that an app calls to survive preemption and report its progress."""

import functools
import time
from collections.abc import Mapping
from pathlib import Path
from typing import SupportsFloat

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.signals import polled_stop
from hucc_launch.folders.metrics import MetricsFile


def should_stop() -> bool:
    """Returns whether the run has been told to stop, for example before its time limit.

    Call this often. Make the first call from the main thread, because that call installs the
    handlers for SIGINT, SIGTERM and SIGUSR2.

    Returns:
        True once one of those signals has arrived. The app should then save its state and return.
        When the run is resumed, the app is started again in the same folder.
    """
    return polled_stop.poll()


def log_metrics(step: int, values: Mapping[str, SupportsFloat]) -> None:
    """Adds a row to the run's metrics.jsonl.

    The first call after a start or a resume drops the rows past its step, so that a resumed run
    shows each step once. Each row also gets `time`, in seconds summed over all attempts.

    Args:
        step: The step that the values belong to. It must not decrease from one call to the next.
            Calls with the same step are merged into one row.
        values: Scalars by metric name, such as floats or one-element tensors. NaN and infinite
            values are written as null. The name "step" is ignored.

    Raises:
        LaunchError: If called outside a `@hydra.main` function, or if `step` has decreased.
    """
    from hydra.core.hydra_config import HydraConfig

    if not HydraConfig.initialized():
        raise LaunchError("log_metrics needs a run folder: call it inside a @hydra.main function.")
    _log_of(HydraConfig.get().runtime.output_dir).write(int(step), values)


class _Log:
    def __init__(self, run_dir: Path) -> None:
        self._run_dir = run_dir
        self._file: MetricsFile | None = None
        self._origin = time.monotonic()

    def write(self, step: int, values: Mapping[str, SupportsFloat]) -> None:
        if self._file is None:
            self._file = MetricsFile(self._run_dir, resume_step=step)
            self._origin -= self._file.last.get("time", 0)
        if step < (last := self._file.last.get("step", step)):
            raise LaunchError(
                f"log_metrics: step {step} comes after step {last}. Steps must not decrease."
            )
        numbers = {name: float(value) for name, value in values.items() if name != "step"}
        self._file.write(step, {"time": time.monotonic() - self._origin} | numbers)


@functools.lru_cache(maxsize=1)
def _log_of(run_dir: str) -> _Log:
    return _Log(Path(run_dir))
