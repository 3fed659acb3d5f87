"""The rows and columns of TensorBoard's HParams tab. Unlike the rest, this needs tensorboard."""

import json
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from tensorboard.plugins.hparams import api_pb2, metadata
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

from hucc_launch.folders.record import State

Entries = dict[str, Any]  # the plugin's messages, by tag

_STATUSES = {
    State.RUNNING: api_pb2.STATUS_RUNNING,
    State.DONE: api_pb2.STATUS_SUCCESS,
    State.FAILED: api_pb2.STATUS_FAILURE,
}
_TYPES = {
    "bool_value": api_pb2.DATA_TYPE_BOOL,
    "number_value": api_pb2.DATA_TYPE_FLOAT64,
    "string_value": api_pb2.DATA_TYPE_STRING,
}


def mark(state: State | None) -> str:
    """Returns the mark of a run that has ended early, because no page shows a run's status."""
    return f"({state})" if state and state.is_final and state is not State.DONE else ""


def row(name: str, settings: Mapping[str, Any], state: State | None = None) -> Entries:
    """Returns a run's row. Its name must be unique, since rows with one name are averaged."""
    name = f"{mark(state)} {name}".strip()  # the table cuts off a name's end
    start = HParamsPluginData(session_start_info={"group_name": name})
    for key, value in settings.items():
        field = _field_for(value)
        if field == "string_value" and not isinstance(value, str):
            value = json.dumps(value)
        setattr(start.session_start_info.hparams[key], field, value)
    entries = {metadata.SESSION_START_INFO_TAG: start}
    if state in _STATUSES:
        end = HParamsPluginData(session_end_info={"status": _STATUSES[state]})
        entries[metadata.SESSION_END_INFO_TAG] = end
    return entries


def columns(
    runs: Iterable[Mapping[str, Any]], swept: Collection[str], metrics: Iterable[str]
) -> Entries:
    """Lists every key of the runs' settings. The tab opens on the swept ones.

    The list that TensorBoard would make itself takes a key with both numbers and text for text, and
    its filter then hides the runs that have a number.
    """
    fields: dict[str, set[str]] = {}
    for settings in runs:
        for key, value in settings.items():
            fields.setdefault(key, set()).add(_field_for(value))
    experiment = api_pb2.Experiment(metric_infos=[{"name": {"tag": tag}} for tag in metrics])
    for key, own in fields.items():
        column = experiment.hparam_infos.add(name=key, differs=key in swept)
        column.type = _TYPES[own.pop()] if len(own) == 1 else api_pb2.DATA_TYPE_UNSET
    return {metadata.EXPERIMENT_TAG: HParamsPluginData(experiment=experiment)}


def _field_for(value: Any) -> str:
    if isinstance(value, bool):
        return "bool_value"
    return "number_value" if isinstance(value, int | float) else "string_value"
