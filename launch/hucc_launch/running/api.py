"""All that an app needs to call in order to survive preemption and show its progress."""

import functools
import time
from collections.abc import Mapping
from pathlib import Path
from typing import SupportsFloat

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.signals import polled_stop
from hucc_launch.folders.metrics import MetricsFile


def should_stop() -> bool:
    """Whether the run has been told to stop. If so, save and return: it will be started again in
    the same folder. Call it often, and first from the main thread."""
    return polled_stop.poll()


def log_metrics(step: int, values: Mapping[str, SupportsFloat]) -> None:
    """Adds a line to the run's metrics.jsonl. Steps must not fall within one attempt.

    The first call of an attempt drops the lines past its step, so a resumed run shows each step
    once. `time` is added, in seconds over all attempts.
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
            raise LaunchError(f"log_metrics: step {step} comes after step {last}. Steps must rise.")
        numbers = {name: float(value) for name, value in values.items() if name != "step"}
        self._file.write(step, {"time": time.monotonic() - self._origin} | numbers)


@functools.lru_cache(maxsize=1)
def _log_of(run_dir: str) -> _Log:
    return _Log(Path(run_dir))
