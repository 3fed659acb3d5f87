"""An MLflow experiment as a tracker. A run's cursor is one of its tags."""

import json
import re
from collections.abc import Iterable
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag, ViewType

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.text import printable
from hucc_launch.folders.record import State
from hucc_launch.sync.copying import REPLACED, Cursor, Run, numbers_of, seconds_of, shortened

_KEY, _CURSOR, _STATE = "hucc.key", "hucc.cursor", "hucc.state"
_RENAMED = {"time": "time/seconds"}  # a store in a folder cannot hold both it and `time/env`
_MAX_METRICS = 900  # of the 1,000 entries that MLflow takes in one call
_MAX_NAME, _MAX_VALUE = 250, 6000  # of a run or a key; of a parameter, and less than a tag's
_STATUSES = {
    State.RUNNING: "RUNNING",
    State.DONE: "FINISHED",
    State.FAILED: "FAILED",
    State.PRUNED: "KILLED",
    State.CANCELLED: "KILLED",
}


class Mlflow:
    def __init__(self, project: str) -> None:
        self._client = client = MlflowClient()
        experiment = client.get_experiment_by_name(project)
        if experiment and experiment.lifecycle_stage != "active":
            raise LaunchError(f"--project: {project} is deleted in MLflow. Choose another name.")
        self._id = experiment.experiment_id if experiment else client.create_experiment(project)
        address = re.sub(r"//[^/]*@", "//", str(client.tracking_uri))  # without a password
        self.location = f"the MLflow experiment {project}, at {address}"
        self.cursors: dict[str, Cursor] = {}
        self.deleted: set[str] = set()
        self._run_ids: dict[str, str] = {}
        token = None
        while True:
            page = client.search_runs([self._id], run_view_type=ViewType.ALL, page_token=token)
            for copy in page:
                self._note(copy)
            if not (token := page.token):
                break

    def check(self) -> None:
        self._client.get_experiment(self._id)

    def send(self, run: Run, replaced: str | None) -> int:
        params = {_name(key): _text(value) for key, value in run.settings.items()}
        run_id = self._run_ids.get(replaced or run.key)
        copy = self._note(self._client.get_run(run_id)) if run_id else None
        if run.key in self.deleted:
            return 0
        # Parameters cannot change, so a new budget needs a new copy too.
        stored = copy.data.params if copy else {}
        if not copy or replaced or any(stored.get(k, text) != text for k, text in params.items()):
            tags = (self._withdraw(copy) if copy else {}) | {_KEY: run.key}
            name = shortened(printable(run.name), _MAX_NAME)
            copy = self._note(
                self._client.create_run(self._id, int(1000 * run.started), tags, name)
            )
        facts = {"group": run.group, "folder": run.folder, "state": run.state, "error": run.error}
        self._client.log_batch(
            copy.info.run_id,
            params=[Param(k, text) for k, text in params.items() if k not in copy.data.params],
            tags=[RunTag(f"hucc.{key}", _text(str(fact or ""))) for key, fact in facts.items()],
            synchronous=True,
        )
        return self._send_rows(run, copy)

    def _send_rows(self, run: Run, copy: Any) -> int:
        client, run_id, started = self._client, copy.info.run_id, copy.info.start_time
        cursor, names = self.cursors.get(run.key, Cursor()), _MetricNames(copy.data.metrics)

        def flush(is_last: bool) -> None:
            sent = run.cursor_after(last, cursor, is_last)
            client.log_batch(
                run_id, metrics, tags=[RunTag(_CURSOR, sent.to_text())], synchronous=True
            )
            self.cursors[run.key] = sent
            metrics.clear()

        metrics: list[Metric] = []
        last, count = None, 0
        for row in run.rows(after=cursor.step):
            values, moment = numbers_of(row), started + int(1000 * seconds_of(row))
            if metrics and len(metrics) + len(values) > _MAX_METRICS:
                flush(is_last=False)
            last, count, step = row, count + 1, int(row["step"])
            metrics += [Metric(names[k], float(v), moment, step) for k, v in values.items()]
        flush(is_last=False)
        status = _STATUSES.get(run.state, "SCHEDULED")
        if run.state.is_final:
            client.set_terminated(run_id, status, started + int(1000 * run.seconds))
        else:
            client.update_run(run_id, status)
        flush(is_last=True)
        return count

    def _note(self, copy: Any) -> Any:
        tags = copy.data.tags
        if (key := tags.get(_KEY)) and tags.get(_STATE) != REPLACED:
            self._run_ids[key] = copy.info.run_id
            if _CURSOR in tags:
                self.cursors[key] = Cursor.from_text(tags[_CURSOR])
            if copy.info.lifecycle_stage != "active":
                self.deleted.add(key)
        return copy

    def _withdraw(self, copy: Any) -> dict[str, str]:
        """Moves a copy to MLflow's deleted runs. Returns the tags and notes that users gave it."""
        key = copy.data.tags[_KEY]
        if key not in self.deleted:
            self._client.set_tag(copy.info.run_id, _STATE, REPLACED, synchronous=True)
            self._client.delete_run(copy.info.run_id)
        del self._run_ids[key]
        self.cursors.pop(key, None)
        own = "hucc.", "mlflow.runName"
        return {tag: text for tag, text in copy.data.tags.items() if not tag.startswith(own)}


class _MetricNames(dict[str, str]):
    """A store in a folder makes a path of each name, so of `a` and `a/b` the later is renamed."""

    def __init__(self, stored: Iterable[str]) -> None:
        self._taken = set(stored)

    def __missing__(self, key: str) -> str:
        name = _name(_RENAMED.get(key, key))
        if name not in self._taken:
            if any(name.startswith(f"{other}/") for other in self._taken):
                name = _name(name.replace("/", "_2f_"))
            elif any(other.startswith(f"{name}/") for other in self._taken):
                name = _name(f"{name}_")
        self._taken.add(name)
        self[key] = name
        return name


def _name(key: str) -> str:
    """Replaces each character that MLflow refuses in a name with _, its code in hex and _."""
    name = re.sub(r"[^\w\-. /]|^[./]|/$|(?<=/)[./]", lambda found: f"_{ord(found[0]):x}_", key)
    # As a file's name, it is limited in bytes, of which a character may have four.
    if len(name.encode()) > _MAX_NAME:
        return shortened(name.replace("/", "_"), _MAX_NAME // (1 if name.isascii() else 4))
    return name or "_"


def _text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    return shortened(text.replace("\0", " "), _MAX_VALUE)  # PostgreSQL refuses that character
