"""Writes a run's metrics to metrics.jsonl and to TensorBoard."""

import io
import math
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary

from hucc import _native
from hucc.config import Config
from hucc.core.tensorboard import (
    EVENTS,
    FILE_VERSION,
    add_metric_columns,
    as_summary,
    withdraw_entries,
)
from hucc_launch.common.settings import flat_items, is_under, key_of
from hucc_launch.common.text import unescaped
from hucc_launch.folders import hparams
from hucc_launch.folders.metrics import MetricsFile
from hucc_launch.folders.record import Record, Stage, State
from hucc_launch.folders.run_folder import RunFolder, app_files


class MetricsWriter:
    """Writes metrics, after dropping those that an earlier attempt recorded past `resume_step`.

    It writes TensorBoard events directly. A SummaryWriter would name its file by this node's clock,
    and would hit a full disk on a background thread, where the run cannot handle the error.
    """

    def __init__(self, run_dir: Path, resume_step: int | None) -> None:
        self._file = MetricsFile(run_dir, resume_step)
        self._run_dir = run_dir
        self._name = f"{run_dir.name} {_name_of(RunFolder(run_dir).record())}"
        self._settings: dict[str, Any] = {}
        self._board = _next_event_file(run_dir / "tb").open("wb")
        self._lock = threading.Lock()
        self._write_event(0, file_version=FILE_VERSION)
        self._forget_from(0 if resume_step is None else resume_step + 1)

    def write(self, step: int, values: Mapping[str, float]) -> None:
        # This step's line is amended, so replace its events.
        if self._file.last.get("step") == step:
            self._forget_from(step)
        self._file.write(step, values)
        event = Event(wall_time=time.time(), step=step)
        add = event.summary.value.add
        for name, value in self._file.last.items():
            if name != "step":
                add(tag=name, simple_value=math.nan if value is None else value)
        self._append(event)

    def describe(self, config: Config, objective: str) -> None:
        """Adds the run to the HParams tab."""
        add_metric_columns(app_files(self._run_dir.parent), [objective, "time"])
        self._settings = dict(flat_items(config.secrets.with_labels(config.to_dict())))
        self._replace_row(None)

    def conclude(self, has_succeeded: bool) -> None:
        """Gives the run its outcome in the HParams tab. An interrupted run has none."""
        self._replace_row(State.DONE if has_succeeded else State.FAILED)

    def add_video(self, step: int, gif: bytes) -> None:
        """Adds a GIF as an image, which TensorBoard plays. Any thread may call this."""
        width, height = Image.open(io.BytesIO(gif)).size
        image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=gif)
        self._write_event(
            step, summary=Summary(value=[Summary.Value(tag="eval/video", image=image)])
        )

    def sync(self) -> None:
        self._file.sync()

    def close(self) -> None:
        self._file.close()
        with self._lock:
            self._board.close()

    def _replace_row(self, state: State | None) -> None:
        withdraw_entries(self._run_dir)
        for tag, entry in hparams.row(self._name, self._settings, state).items():
            self._write_event(self._file.last.get("step", 0), summary=as_summary(tag, entry))

    def _forget_from(self, step: int) -> None:
        self._write_event(step, session_log=SessionLog(status=SessionLog.START))

    def _write_event(self, step: int, **content: Any) -> None:
        self._append(Event(wall_time=time.time(), step=step, **content))

    def _append(self, event: Event) -> None:
        data = event.SerializeToString()
        with self._lock:
            if not self._board.closed:
                self._board.write(_checked(len(data).to_bytes(8, "little")) + _checked(data))
                self._board.flush()


def _checked(data: bytes) -> bytes:
    """Appends TensorBoard's masked checksum. Its own writer computes that slowly, in Python."""
    crc = _native.crc32c(data)
    return data + (((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32).to_bytes(4, "little")


def _name_of(record: Record) -> str:
    """Returns the overrides that identify a run, and for a member of a population, its place."""
    inert = [*record.budget, *record.ignored]
    lines = (line for line in record.overrides if not is_under(key_of(line), inert))
    parts = [f"{key_of(line)}={unescaped(line.partition('=')[2])}" for line in lines]
    if record.search and record.search.stage is Stage.POPULATION:
        parts.append(f"member={record.search.trial}")
    return ",".join(parts)


def _next_event_file(folder: Path) -> Path:
    """Returns a path that sorts after every existing event file.

    TensorBoard reads files in name order, and an earlier attempt may have run on a node whose clock
    was ahead of this node's.
    """
    folder.mkdir(exist_ok=True)
    earlier = (int(path.name.split(".")[3]) for path in folder.glob(f"{EVENTS}.[0-9]*"))
    return folder / f"{EVENTS}.{max(int(time.time()), max(earlier, default=0) + 1):010d}.hucc"
