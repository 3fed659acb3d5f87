"""Keeps the HParams tab's entries in runs' event files. Does not import torch.

TensorBoard takes only the first entry with each tag, so earlier ones have to be withdrawn. It also
lists every folder with an event file as a run, so a sweep's columns are kept in one of its runs.
"""

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from tensorboard.summary.writer.record_writer import RecordWriter

from hucc_launch.common.files import atomic_file, read_bytes, read_tail, write_text
from hucc_launch.folders import hparams
from hucc_launch.folders.run_folder import app_files

EVENTS = "events.out.tfevents"
FILE_VERSION = "brain.Event:2"
_COLUMNS = f"{EVENTS}.0.hucc"
_HOLDER = "columns"  # the file with the id of the run that holds the columns
_BEFORE_RECORD, _AFTER_RECORD = 12, 4  # the bytes of its length and checksums
_TAG, _WITHDRAWN_TAG = b"_hparams_/", b"_earlier_/"
_TAG_WITHIN = 64  # the first bytes of an event, which have its time, its step and its first tag


def as_summary(tag: str, entry: Any) -> Summary:
    about = metadata.create_summary_metadata(entry)
    return Summary(value=[Summary.Value(tag=tag, metadata=about, tensor=metadata.NULL_TENSOR)])


def withdraw_entries(run_dir: Path) -> None:
    """Renames the tags that earlier attempts or a fork's parent have written.

    The files keep their lengths, so that a TensorBoard that is reading them keeps its place.
    """
    columns = _columns_file(app_files(run_dir.parent))
    for path in {*(run_dir / "tb").glob(f"{EVENTS}.*.hucc")} - {columns}:
        with path.open("r+b") as file:
            start, size = 0, path.stat().st_size
            while True:
                head = os.pread(file.fileno(), _BEFORE_RECORD + _TAG_WITHIN, start)
                length = int.from_bytes(head[:8], "little")
                end = start + _BEFORE_RECORD + length + _AFTER_RECORD
                if end > size:  # also if a crash has cut the last record short
                    break
                if _TAG in head[: _BEFORE_RECORD + length]:
                    event = os.pread(file.fileno(), length, start + _BEFORE_RECORD)
                    file.seek(start)
                    RecordWriter(file).write(event.replace(_TAG, _WITHDRAWN_TAG, 1))
                start = end


def write_columns(folder: Path, runs: Sequence[Mapping[str, Any]], swept: Sequence[str]) -> None:
    """Lists the keys of a sweep's runs. `folder` is the sweep's folder for the app."""
    sweep, path = folder.parents[1], _columns_file(folder)
    metrics = [column.name.tag for column in _read_columns(path).metric_infos]
    if not path.exists() or path.parent == folder:
        folder.mkdir(exist_ok=True)
        write_text(folder / _HOLDER, min(sweep.glob("[!.]*/run.json")).parent.name)
        path.unlink(missing_ok=True)
        (path := _columns_file(folder)).parent.mkdir(exist_ok=True)
    _save_columns(path, hparams.columns(runs, swept, metrics)[metadata.EXPERIMENT_TAG])


def add_metric_columns(folder: Path, tags: Sequence[str]) -> None:
    """Adds a run's metrics to its sweep's list, if there is one. Only runs know their objective."""
    experiment = _read_columns(path := _columns_file(folder))
    known = {column.name.tag for column in experiment.metric_infos}
    if experiment.hparam_infos and (new := [tag for tag in tags if tag not in known]):
        for tag in new:
            experiment.metric_infos.add().name.tag = tag
        _save_columns(path, HParamsPluginData(experiment=experiment))


def _columns_file(folder: Path) -> Path:
    holder = read_tail(folder / _HOLDER, 255).decode()  # the first release had none
    return (folder.parents[1] / holder / "tb" if holder else folder) / _COLUMNS


def _read_columns(path: Path) -> Any:
    if not path.exists():
        return api_pb2.Experiment()
    # TensorBoard's reader would import TensorFlow where that is installed, so slice the record out.
    data = read_bytes(path)
    start = _BEFORE_RECORD + int.from_bytes(data[:8], "little") + _AFTER_RECORD + _BEFORE_RECORD
    event = Event.FromString(data[start:-_AFTER_RECORD])
    return metadata.parse_experiment_plugin_data(
        event.summary.value[0].metadata.plugin_data.content
    )


def _save_columns(path: Path, entry: Any) -> None:
    summary = as_summary(metadata.EXPERIMENT_TAG, entry)
    with atomic_file(path) as file:
        records = RecordWriter(file)
        for content in ({"file_version": FILE_VERSION}, {"summary": summary}):
            records.write(Event(wall_time=time.time(), **content).SerializeToString())
