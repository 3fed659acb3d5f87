"""`hucc sync`, to MLflow's local stores and to W&B offline, read back with their own code."""

import json
import os
import shutil
import subprocess
import sys
from unittest import mock

import pytest
import requests
from helpers import background, environment, isolated
from made_up import add_points, add_run, edit_record

from hucc_launch.cli import sync
from hucc_launch.common.errors import LaunchError
from hucc_launch.folders.record import Proposal
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.jobs.status import RunStatus
from hucc_launch.sync.copying import Cursor, Outcome, copy_run

# These run a scenario's steps in one process, because each tracker takes seconds to import.
STEPS = """
import json, sys
from hucc_launch.cli import main

def sync():
    try:
        main(["sync", "sweep", "--to", TRACKER, "--project", "paper"])
    except SystemExit as error:
        print(error.code)

for line in sys.stdin:
    print("=" + json.dumps(eval(line)), flush=True)
"""
MLFLOW = """
import mlflow
TRACKER, client = "mlflow", mlflow.MlflowClient()

def runs():
    return client.search_runs([client.get_experiment_by_name("paper").experiment_id])

def read():
    return [
        {
            "name": run.info.run_name,
            "id": run.info.run_id,
            "state": run.data.tags["hucc.state"],
            "has_failed": run.info.status == "FAILED",
            "settings": run.data.params,
            "tags": run.data.tags,
            "metrics": run.data.metrics,
            "ended": run.info.end_time / 1000,
            "points": sorted([each.step, each.value] for each in history),
            "times": sorted(each.timestamp / 1000 for each in history),
        }
        for run in runs()
        for history in [client.get_metric_history(run.info.run_id, "eval/return")]
    ]
"""
# Like an upload with wandb up to 0.28, this keeps only the latest part with each id.
WANDB = """
import json, pathlib, struct
from wandb.proto.wandb_internal_pb2 import Record
TRACKER, uploaded = "wandb", {}

def part_in(path):
    data, at, own = path.read_bytes(), 7, {"points": [], "times": [], "settings": {}}
    while at < len(data):
        length, = struct.unpack_from("<H", data, at + 4)
        record, at = Record.FromString(data[at + 7 : at + 7 + length]), at + 7 + length
        if record.HasField("run"):
            own |= {"name": record.run.display_name, "id": record.run.run_id}
            own["made"] = record.run.start_time.ToNanoseconds()
        if record.HasField("exit"):
            own["has_failed"] = bool(record.exit.exit_code)
        own["settings"] |= {k: str(v) for k, v in items(record.config.update).items()}
        own["state"] = items(record.summary.update).get("hucc/state", own.get("state"))
        if row := items(record.history.item):
            own["points"].append([row["_step"], row["eval/return"]])
            own["times"].append(row["_timestamp"])
    return own

def items(found):
    return {each.key or each.nested_key[0]: json.loads(each.value_json) for each in found}

def read():
    parts = map(part_in, pathlib.Path("wandb").glob("offline-run-*/*.wandb"))
    latest = {part["id"]: part for part in sorted(parts, key=lambda part: part["made"])}
    return list((uploaded | latest).values())

def upload():
    uploaded.update({part["id"]: part for part in read()})
    for path in pathlib.Path("wandb").glob("offline-run-*/*.wandb"):
        path.with_suffix(".wandb.synced").touch()
"""


class Session:
    def __init__(self, process):
        self._process, self.said = process, ""

    def do(self, expression):
        print(expression, file=self._process.stdin, flush=True)
        self.said = ""
        while not (line := self._process.stdout.readline()).startswith("="):
            assert line, self.said
            self.said += line
        return json.loads(line[1:])

    def sync(self):
        self.do("sync()")
        return self.said

    def read(self, *fields):
        """Returns these fields of each copy, by its name."""
        copies = self.do("read()")
        found = {copy["name"]: [copy[field] for field in fields] for copy in copies}
        assert len(found) == len(copies)
        return found


@pytest.fixture
def sweep(tmp_path):
    add_run(tmp_path / "sweep", "a", {"lr": 0.1, "seed": 0}, [(10, 1.0), (20, 2.0)])
    add_run(
        tmp_path / "sweep", "b", {"lr": "é", "seed": 0}, [(10, 5.0), (20, 6.0)], "failed", "NaN"
    )
    return tmp_path / "sweep"


@pytest.fixture
def tracker(request, tmp_path):
    kind = request.param
    uri = f"sqlite:///{tmp_path}/runs.db" if "SQL" in kind else f"file://{tmp_path}/mlruns"
    env = environment(
        HOME=str(tmp_path),
        MLFLOW_TRACKING_URI=uri,
        MLFLOW_ALLOW_FILE_STORE="true",
        MLFLOW_DISABLE_TELEMETRY="true",
        WANDB_MODE="offline",
    )
    command = *isolated(), sys.executable, "-c", (WANDB if kind == "wandb" else MLFLOW) + STEPS
    with background(*command, stdin=subprocess.PIPE, cwd=tmp_path, env=env) as process:
        yield Session(process)
        process.communicate()


def rewrite(run_dir, points, **fields):
    (run_dir / "metrics.jsonl").unlink()
    add_points(run_dir, points)
    edit_record(run_dir, **fields)


@pytest.mark.slow
@pytest.mark.parametrize("tracker", ["mlflow in SQLite", "wandb"], indirect=True)
def test_a_tracker_gets_each_row_once_and_todays_outcome(sweep, tracker):
    a, b, fields = sweep / "a", sweep / "b", ("points", "state", "has_failed")
    os.utime(a / "metrics.jsonl", (1e9, 1e9))
    assert "Copied 4 rows of 2 runs" in tracker.sync()
    assert tracker.read("times")["lr=0.1 seed=0"] == [[1e9 - 1, 1e9]]
    assert tracker.read(*fields)["lr=é seed=0"] == [[[10, 5], [20, 6]], "failed", True]

    ids = tracker.read("id")
    with (a / "metrics.jsonl").open("a") as file:
        print(json.dumps({"step": 30, "time": 3, "time/env": 0.5, "eval/return": 3}), file=file)
    said = tracker.sync()
    assert "Copied 1 row of 1 run" in said
    assert "1 up to date" in said
    assert tracker.read("id") == ids
    assert tracker.read("points")["lr=0.1 seed=0"] == [[[10, 1], [20, 2], [30, 3]]]

    # A larger budget, and a retry from a checkpoint that fails again.
    RunFolder(a).write_config({"lr": 0.1, "seed": 0, "steps": 30})
    tracker.sync()
    RunFolder(a).write_config({"lr": 0.1, "seed": 0, "steps": 40})
    add_points(a, [(40, 4.0)])
    rewrite(b, [(10, 5.0), (20, 7.0), (30, 8.0)], attempts=2)
    tracker.sync()
    assert tracker.read("settings")["lr=0.1 seed=0"][0]["steps"] == "40"
    assert tracker.read(*fields) == {
        "lr=0.1 seed=0": [[[10, 1], [20, 2], [30, 3], [40, 4]], "done", False],
        "lr=é seed=0": [[[10, 5], [20, 7], [30, 8]], "failed", True],
    }

    rewrite(b, [(10, 9.0)], attempts=3, state="done", error=None)  # a retry from the start
    tracker.sync()
    assert len(found := tracker.read(*fields)) == 2
    assert found["lr=é seed=0"] == [[[10, 9]], "done", False]
    assert "Copied 0 rows of 0 runs" in tracker.sync()


@pytest.mark.slow
@pytest.mark.parametrize("tracker", ["mlflow in a folder", "wandb"], indirect=True)
def test_one_runs_error_leaves_the_others_copied(sweep, tracker):
    (sweep / "b" / "config.yaml").write_text("a: [")
    broken = add_run(sweep, "a2", {"lr": 1}, [(1, 1.0), (10**30, 10**400)])  # fails half way
    add_run(sweep, "c", {"lr": 3}, [(1, 3.0)])
    said = tracker.sync()
    assert "of 2 runs" in said
    assert f"{broken} was not copied" in said
    assert "error: 2 runs could not be copied: a2, b." in said

    RunFolder(sweep / "b").write_config({"lr": "é"})
    rewrite(broken, [(1, 1.0), (2, 2.0)])
    assert "not copied" not in tracker.sync()
    assert tracker.read("points") == {
        "lr=0.1 seed=0": [[[10, 1], [20, 2]]],
        "lr=1": [[[1, 1], [2, 2]]],
        "lr=é seed=0": [[[10, 5], [20, 6]]],
        "lr=3": [[[1, 3]]],
    }


@pytest.mark.slow
@pytest.mark.parametrize("tracker", ["mlflow in a folder"], indirect=True)
def test_mlflows_limits_and_its_deleted_runs(tmp_path, tracker):
    metrics = {"loss": 1, "loss/a": 2, "gain/a": 3, "gain": 4, "m" * 300: 5, "é" * 200: 6, "": 7}
    metrics |= {f"wide{n}": 0 for n in range(1100)}
    for seed in (0, 1):  # their names differ only in the middle
        config = {"k" * 300: "v" * 9000, "seed": seed, "last": "w" * 300}
        path = add_run(tmp_path / "sweep", str(seed), config, [(1, 1.0)], "failed", "e" * 9000)
        os.utime(path / "metrics.jsonl", (1e9, 1e9))
    with (path / "metrics.jsonl").open("a") as file:
        print(json.dumps({"step": 2, "time": 1} | metrics), file=file)
    assert "Copied 3 rows of 2 runs" in tracker.sync()
    copies = sorted(tracker.do("read()"), key=lambda copy: copy["settings"]["seed"])
    assert len({copy["name"] for copy in copies}) == 2
    assert all(len(copy["name"]) <= 250 for copy in copies)  # as SQL stores demand
    assert sorted(filter(None, copies[1]["metrics"].values())) == [1, 1, 1, 2, 3, 4, 5, 6, 7]

    tracker.do(f"client.set_tag({copies[0]['id']!r}, 'note', 'mine')")
    tracker.do(f"client.delete_run({copies[1]['id']!r})")
    add_points(path, [(3, 1.0)])
    edit_record(path.with_name("0"), state="cancelled")
    assert "1 deleted in the tracker" in tracker.sync()
    assert list(tracker.read("id", "ended").values()) == [
        [copies[0]["id"], pytest.approx(1e9, abs=1)]
    ]
    rewrite(path.with_name("0"), [(1, 2.0)], attempts=2)
    tracker.sync()
    (copy,) = tracker.do("read()")
    assert (copy["points"], copy["tags"]["note"]) == ([[1, 2]], "mine")


@pytest.mark.slow
@pytest.mark.parametrize("tracker", ["wandb"], indirect=True)
def test_wandb_gets_a_new_id_for_a_retry_and_a_deleted_id_is_left_alone(sweep, tracker):
    tracker.sync()
    tracker.do("upload()")
    (old,) = tracker.read("id")["lr=é seed=0"]
    rewrite(sweep / "b", [(10, 5.0), (20, 7.0)], attempts=2, state="done")
    tracker.sync()
    found = tracker.read("state", "id")
    assert found["(replaced) lr=é seed=0"] == ["replaced", old]
    assert found["lr=é seed=0"][0] == "done"

    # The server's answer, which an offline run never gets.
    answer = "wandb.errors.CommError('run x was previously created and deleted; try a new run id')"
    patch = f"mock.patch('wandb.init', side_effect={answer}).start()"
    tracker.do(f"exec({f'import wandb; from unittest import mock; init = {patch}'!r})")
    for step in (30, 40):
        add_points(sweep / "a", [(step, 1.0)])
        assert tracker.sync().endswith("1 up to date; 1 deleted in the tracker.\n")
    assert tracker.do("init.call_count") == 1


class Remembering:
    location = "memory"

    def __init__(self):
        self.cursors, self.deleted, self.steps = {}, set(), {}

    def send(self, run, replaced):
        self.cursors.pop(replaced, None)
        self.steps.pop(replaced, None)
        cursor = self.cursors.get(run.key, Cursor())
        rows = list(run.rows(after=cursor.step))
        self.steps.setdefault(run.key, []).extend(row["step"] for row in rows)
        self.cursors[run.key] = run.cursor_after(rows[-1] if rows else None, cursor)
        return len(rows)

    def copy(self, path):
        return copy_run(RunStatus(RunFolder(path)), self)


def test_the_last_row_waits_until_the_run_ends_and_a_moved_folder_repeats_nothing(tmp_path):
    path = add_run(tmp_path / "first", "a", {"x": 1}, [(1, 1.0), (2, 2.0)], "running")
    tracker = Remembering()
    assert tracker.copy(path).rows == 1
    assert tracker.copy(path).outcome is Outcome.UP_TO_DATE
    edit_record(path, state="done")
    moved = path.parent.rename(tmp_path / "second") / "a"
    assert tracker.copy(moved).rows == 1
    assert tracker.copy(moved.parent.rename(tmp_path / "third") / "a").outcome is Outcome.UP_TO_DATE
    assert list(tracker.steps.values()) == [[1, 2]]


@pytest.mark.parametrize(("state", "attempts"), [("running", 1), ("failed", 2)])
def test_an_older_copy_of_the_folder_replaces_nothing(tmp_path, state, attempts):
    path = add_run(tmp_path / "sweep", "a", {"x": 1}, [(1, 1.0), (2, 2.0)], state)
    older, tracker = shutil.copytree(path, tmp_path / "older" / "a"), Remembering()
    add_points(path, [(3, 3.0)])
    edit_record(path, state="done", attempts=attempts)
    tracker.copy(path)
    assert tracker.copy(older).outcome is Outcome.UP_TO_DATE
    assert list(tracker.steps.values()) == [[1, 2, 3]]


def test_a_folder_that_is_deleted_and_used_again_replaces_nothing(tmp_path):
    tracker = Remembering()
    for step in (1, 2):
        tracker.copy(path := add_run(tmp_path, "a", {"x": 1}, [(step, 1.0)]))
        shutil.rmtree(path)
    assert list(tracker.steps.values()) == [[1], [2]]


def test_seeds_share_a_group_whatever_their_key_and_members_of_a_population_do_not(tmp_path):
    tracker, member = mock.Mock(cursors={}, deleted=set()), ["s", "t", "population", 0, [], []]
    for number in range(4):
        path = add_run(tmp_path, str(number), {"x": 1, "rng": number % 2}, [(1, 1.0)])
        search = dict(zip(Proposal._fields, member, strict=False)) if number > 1 else None
        edit_record(path, seed_keys=["rng"], search=search)
        copy_run(RunStatus(RunFolder(path)), tracker)
    assert [call.args[0].group for call in tracker.send.mock_calls] == [
        "x=1",
        "x=1",
        "x=1 2",
        "x=1 3",
    ]


def test_a_tracker_that_is_down_is_not_asked_about_every_run(sweep, monkeypatch):
    tracker, down = Remembering(), requests.ConnectionError("refused")
    tracker.send, tracker.check = mock.Mock(side_effect=down), mock.Mock(side_effect=down)
    monkeypatch.setattr(sync, "_open", lambda *_: tracker)
    with pytest.raises(LaunchError, match="--to mlflow: ConnectionError: refused"):
        sync.main([str(sweep), "--to", "mlflow"])
    assert tracker.send.call_count == 1
