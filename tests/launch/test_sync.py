"""`hucc sync`, to an MLflow store in a folder and to W&B offline, read back with their own code."""

import json
import sys

import pytest
from helpers import HUCC, environment, isolated, run
from made_up import add_points, add_run, edit_record

from hucc_launch.folders.run_folder import RunFolder, find_runs
from hucc_launch.jobs.status import RunStatus
from hucc_launch.sync.copying import Cursor, copy_run, cursor_after

READ_MLFLOW = """
import json, mlflow
client, found = mlflow.MlflowClient(), {}
for run in client.search_runs([client.get_experiment_by_name("paper").experiment_id]):
    history = client.get_metric_history(run.info.run_id, "eval/return")
    points = sorted([each.step, each.value] for each in history)
    assert run.info.run_name not in found
    found[run.info.run_name] = [points, run.data.params["lr"], run.info.status]
print(json.dumps(found))
"""
READ_WANDB = """
import json, pathlib, struct
from wandb.proto.wandb_internal_pb2 import Record
found = {}
for path in sorted(pathlib.Path("wandb").glob("offline-run-*/*.wandb")):
    data, at = path.read_bytes(), 7
    while at < len(data):
        length, = struct.unpack_from("<H", data, at + 4)
        record, at = Record.FromString(data[at + 7 : at + 7 + length]), at + 7 + length
        if record.HasField("run"):
            own = found.setdefault(record.run.display_name, {"points": [], "ids": []})
            own["ids"] = sorted({*own["ids"], record.run.run_id})
        for item in record.config.update:
            own[item.key or item.nested_key[0]] = json.loads(item.value_json)
        row = {i.key or i.nested_key[0]: json.loads(i.value_json) for i in record.history.item}
        if row:
            own["points"] = sorted([*own["points"], [row["_step"], row["eval/return"]]])
print(json.dumps(found))
"""


@pytest.fixture
def sweep(tmp_path):
    add_run(tmp_path / "sweep", "a", {"lr": 0.1, "seed": 0}, [(10, 1.0), (20, 2.0)])
    add_run(tmp_path / "sweep", "b", {"lr": "é", "seed": 0}, [(10, 5.0)], "failed", "NaN")
    return tmp_path / "sweep"


def sync_twice_and_read(sweep, tracker, reader, **variables):
    options = {"cwd": sweep.parent, "env": environment(HOME=str(sweep.parent), **variables)}
    command = *isolated(), HUCC, "sync", sweep, "--to", tracker, "--project", "paper"
    assert "Copied 3 rows of 2 runs" in run(*command, **options).stdout
    with (sweep / "a" / "metrics.jsonl").open("a") as file:
        print(json.dumps({"step": 30, "time": 3, "time/env": 0.5, "eval/return": 3}), file=file)
    said = run(*command, **options).stdout
    assert "Copied 1 row of 1 run" in said
    assert "1 up to date" in said
    return json.loads(run(*isolated(), sys.executable, "-c", reader, **options).stdout)


@pytest.mark.slow
def test_mlflow_gets_each_row_once(sweep):
    store = {
        "MLFLOW_TRACKING_URI": f"file://{sweep.parent}/mlruns",
        "MLFLOW_ALLOW_FILE_STORE": "true",
    }
    assert sync_twice_and_read(sweep, "mlflow", READ_MLFLOW, **store) == {
        "lr=0.1 seed=0": [[[10, 1], [20, 2], [30, 3]], "0.1", "FINISHED"],
        "lr=é seed=0": [[[10, 5]], "é", "FAILED"],
    }


@pytest.mark.slow
def test_wandb_gets_each_row_once(sweep):
    found = sync_twice_and_read(sweep, "wandb", READ_WANDB, WANDB_MODE="offline")
    assert {name: (own["points"], own["lr"], len(own["ids"])) for name, own in found.items()} == {
        "lr=0.1 seed=0": ([[10, 1], [20, 2], [30, 3]], 0.1, 1),
        "lr=é seed=0": ([[10, 5]], "é", 1),
    }


class Remembering:
    location = "memory"

    def __init__(self):
        self.cursors, self.rows = {}, []

    def cursor(self, key):
        return self.cursors.get(key, Cursor())

    def send(self, run, rows, cursor):
        self.rows += (rows := list(rows))
        self.cursors[run.key] = cursor_after(rows[-1] if rows else None, run, cursor)


def test_the_last_row_waits_until_the_run_ends_and_a_moved_folder_repeats_nothing(tmp_path):
    path = add_run(tmp_path / "first", "a", {"x": 1}, [(1, 1.0), (2, 2.0)], "running")
    tracker = Remembering()
    assert copy_run(RunStatus(RunFolder(path)), tracker).rows == 1
    assert not copy_run(RunStatus(RunFolder(path)), tracker).is_changed
    edit_record(path, state="done")
    path.parent.rename(tmp_path / "second")
    assert copy_run(RunStatus(find_runs(tmp_path)[0]), tracker).rows == 1
    assert [row["step"] for row in tracker.rows] == [1, 2]


def test_a_resume_from_before_the_copied_rows_is_noticed(tmp_path):
    path, tracker = add_run(tmp_path, "a", {"x": 1}, [(1, 1.0), (2, 2.0)]), Remembering()
    assert not copy_run(RunStatus(RunFolder(path)), tracker).is_rewritten
    (path / "metrics.jsonl").unlink()
    add_points(path, [(1, 1.0), (2, 7.0), (3, 8.0)])
    assert copy_run(RunStatus(RunFolder(path)), tracker).is_rewritten
    assert [row["step"] for row in tracker.rows] == [1, 2, 3]
