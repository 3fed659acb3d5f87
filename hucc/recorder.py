"""Writes a run's metrics to metrics.jsonl and to TensorBoard."""

import io
import json
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from tensorboard.compat.proto.summary_pb2 import Summary
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from hucc.config import Config
from hucc_launch.metrics import MetricsFile
from hucc_launch.settings import flat_items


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


class PendingMetrics:
    """The metrics of the last few updates. They are read together, as reading a tensor waits for
    its device, and on the CPU costs as much as a layer does."""

    def __init__(self) -> None:
        self._updates: list[Mapping[str, float | Tensor]] = []

    def add(self, metrics: Mapping[str, float | Tensor]) -> None:
        self._updates.append(
            {k: v.detach() if isinstance(v, Tensor) else v for k, v in metrics.items()}
        )

    def take(self) -> list[dict[str, float]]:
        updates, self._updates = self._updates, []
        return [{name: _mean(value) for name, value in each.items()} for each in updates]


def _mean(value: float | Tensor) -> float:
    if not isinstance(value, Tensor):
        return value
    array = (value if value.dtype is torch.float32 else value.float()).numpy(force=True)
    return float(np.add.reduce(array, None, np.float64)) / array.size


class Recorder:
    """What an earlier attempt recorded past `resume_step` is dropped: it will happen again."""

    def __init__(self, run_dir: Path, resume_step: int | None) -> None:
        self._file = MetricsFile(run_dir, resume_step)
        _outlast_event_files(run_dir / "tb")
        purge_from = 0 if resume_step is None else resume_step + 1
        self._board = SummaryWriter(str(run_dir / "tb"), purge_step=purge_from, flush_secs=5)

    def write(self, step: int, values: Mapping[str, float]) -> None:
        shown = set(self._file.last) if self._file.last.get("step") == step else set()
        self._file.write(step, values)
        for name in values.keys() - shown:  # TensorBoard would show a step twice
            self._board.add_scalar(name, values[name], step)

    def describe(self, config: Config, objective: str) -> None:
        """Fills the HParams tab. In this file, as `add_hparams` would make a second run of it."""
        settings = {
            key: value if isinstance(value, bool | int | float | str) else json.dumps(value)
            for key, value in flat_items(config.to_dict())
        }
        for summary in hparams(settings, {objective: 0, "time": 0}):
            self._board._get_file_writer().add_summary(summary)

    def add_video(self, step: int, gif: bytes) -> None:
        """From any thread. As an image, since `add_video` writes nothing with today's moviepy."""
        width, height = Image.open(io.BytesIO(gif)).size
        image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=gif)
        summary = Summary(value=[Summary.Value(tag="eval/video", image=image)])
        if writer := self._board.file_writer:
            writer.add_summary(summary, step)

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
