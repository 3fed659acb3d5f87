"""Writes a run's metrics to metrics.jsonl and to TensorBoard."""

import time
from collections.abc import Mapping
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from hucc_launch.metrics import MetricsFile


class Averages:
    """Means of what has been added since they were last taken."""

    def __init__(self, sums: Mapping[str, list[float]] | None = None) -> None:
        self.sums = dict(sums or {})  # name -> [total, count]

    def add(self, name: str, total: float, count: int = 1) -> None:
        entry = self.sums.setdefault(name, [0.0, 0])
        entry[0] += total
        entry[1] += count

    def take(self) -> dict[str, float]:
        sums, self.sums = self.sums, {}
        return {name: total / count for name, (total, count) in sums.items() if count}


class Recorder:
    """What an earlier attempt recorded past `resume_step` is dropped: it will happen again."""

    def __init__(self, run_dir: Path, resume_step: int | None) -> None:
        self._file = MetricsFile(run_dir, resume_step)
        _outlast_event_files(run_dir / "tb")
        purge_from = 0 if resume_step is None else resume_step + 1
        self._board = SummaryWriter(str(run_dir / "tb"), purge_step=purge_from, flush_secs=5)

    def write(self, step: int, values: Mapping[str, float]) -> None:
        self._file.write(step, values)
        for name, value in values.items():
            self._board.add_scalar(name, value, step)

    def sync(self) -> None:
        self._file.sync()
        self._board.flush()

    def close(self) -> None:
        self._file.close()
        self._board.close()


def _outlast_event_files(folder: Path) -> None:
    """TensorBoard reads files in the order of their names, which hold the time to the second."""
    if any(folder.glob(f"events.out.tfevents.{int(time.time())}.*")):
        time.sleep(1 - time.time() % 1)
