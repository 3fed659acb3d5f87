"""The summaries that fill TensorBoard's HParams tab. Does not import torch."""

import json
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from hucc_launch.common.files import atomic_file

EVENTS = "events.out.tfevents"
FILE_VERSION = "brain.Event:2"
_COLUMNS = f"{EVENTS}.0.hucc"
_VERSION = Event(file_version=FILE_VERSION)
_BEFORE_RECORD, _AFTER_RECORD = 12, 4  # the bytes of its length and checksums
_TYPES = {
    "bool_value": api_pb2.DATA_TYPE_BOOL,
    "number_value": api_pb2.DATA_TYPE_FLOAT64,
    "string_value": api_pb2.DATA_TYPE_STRING,
}


def session_start(name: str, settings: Mapping[str, Any]) -> Summary:
    start = plugin_data_pb2.SessionStartInfo(group_name=name, start_time_secs=time.time())
    for key, value in settings.items():
        kind = _field_for(value)
        setattr(start.hparams[key], kind, value if kind != "string_value" else _text(value))
    return _summary(metadata.SESSION_START_INFO_TAG, session_start_info=start)


def session_end(has_succeeded: bool) -> Summary:
    status = api_pb2.STATUS_SUCCESS if has_succeeded else api_pb2.STATUS_FAILURE
    end = plugin_data_pb2.SessionEndInfo(status=status, end_time_secs=time.time())
    return _summary(metadata.SESSION_END_INFO_TAG, session_end_info=end)


def write_columns(folder: Path, runs: Sequence[Mapping[str, Any]], first: Sequence[str]) -> None:
    """Lists every key of a sweep's runs for the HParams tab, which opens on the keys in `first`.

    The tab shows the first few keys that are marked as differing. Without this list, it takes the
    keys of one run.
    """
    values: dict[str, dict[str, Any]] = {}
    for run in runs:
        for key, value in run.items():
            values.setdefault(key, {})[repr(value)] = value
    experiment = api_pb2.Experiment()
    for key, own in values.items():
        kinds = set(map(_field_for, own.values()))
        column = experiment.hparam_infos.add(name=key, differs=key in first)
        column.type = _TYPES[kinds.pop()] if len(kinds) == 1 else api_pb2.DATA_TYPE_UNSET
    experiment.metric_infos.extend(_read_columns(folder).metric_infos)
    _save_columns(folder, experiment)


def add_metric_columns(folder: Path, tags: Sequence[str]) -> None:
    """Adds a run's metrics to its sweep's list, if there is one. Only runs know their objective."""
    experiment = _read_columns(folder)
    known = {column.name.tag for column in experiment.metric_infos}
    if experiment.hparam_infos and (new := [tag for tag in tags if tag not in known]):
        for tag in new:
            experiment.metric_infos.add().name.tag = tag
        _save_columns(folder, experiment)


def _read_columns(folder: Path) -> Any:
    if not (path := folder / _COLUMNS).exists():
        return api_pb2.Experiment()
    # TensorBoard's reader would import TensorFlow where that is installed, so slice the record out.
    start = _BEFORE_RECORD + _VERSION.ByteSize() + _AFTER_RECORD + _BEFORE_RECORD
    event = Event.FromString(path.read_bytes()[start:-_AFTER_RECORD])
    return metadata.parse_experiment_plugin_data(
        event.summary.value[0].metadata.plugin_data.content
    )


def _save_columns(folder: Path, experiment: Any) -> None:
    summary = _summary(metadata.EXPERIMENT_TAG, experiment=experiment)
    folder.mkdir(exist_ok=True)
    with atomic_file(folder / _COLUMNS) as file:
        records = RecordWriter(file)
        for event in (_VERSION, Event(summary=summary)):
            records.write(event.SerializeToString())


def _field_for(value: Any) -> str:
    if isinstance(value, bool):
        return "bool_value"
    return "number_value" if isinstance(value, int | float) else "string_value"


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _summary(tag: str, **content: Any) -> Summary:
    about = metadata.create_summary_metadata(plugin_data_pb2.HParamsPluginData(**content))
    return Summary(value=[Summary.Value(tag=tag, metadata=about, tensor=metadata.NULL_TENSOR)])
