"""A run's record: how its state may change, and what is kept of its file."""

import errno
import json

import pytest

from hucc_launch.common.errors import LaunchError
from hucc_launch.folders.attempts import recording_attempt
from hucc_launch.folders.record import Cause, Event, Record, Restarts, State
from hucc_launch.folders.run_folder import RunFolder


@pytest.mark.parametrize("state", ["done", "failed", "cancelled", "pruned"])
def test_only_a_user_starts_a_run_that_has_ended(state):
    for event in (Event.START, Event.RETRY, Event.STOP, Event.FINISH):
        with pytest.raises(RuntimeError, match=f"A run is {state}"):
            Record(State(state)).apply(event)
    record = Record(State(state), "no good", Cause.CONFIG, attempts=3, retries=2, timeouts=1)
    record.apply(Event.SUBMIT)
    assert record == Record(attempts=3)


def test_the_clusters_failures_use_their_own_restarts_first():
    record, states = Record(), []
    for cause in (Cause.CLUSTER, Cause.CONFIG, Cause.CLUSTER, Cause.CLUSTER):
        record.apply(Event.START)
        record.fail("it ended", cause, Restarts(retries=1, kills=2))
        states.append(record.state)
    assert states == ["pending", "pending", "pending", "failed"]
    assert (record.attempts, record.retries, record.kills, record.cause) == (4, 1, 2, "cluster")


@pytest.mark.parametrize(
    ("raised", "cause"),
    [
        (ValueError("No space left on device, says this config"), "config"),
        (FileNotFoundError(errno.ENOENT, "no such dataset"), "config"),
        (MemoryError(), "config"),
        (OSError(errno.EDQUOT, "over quota"), "cluster"),
    ],
)
def test_an_attempt_finds_the_cause_behind_the_apps_own_error(tmp_path, raised, cause):
    run = RunFolder(tmp_path)
    with pytest.raises(LaunchError), recording_attempt(run, Record(hidden={})):
        raise LaunchError("cannot go on") from raised
    assert (run.record().state, run.record().cause) == ("failed", cause)


def test_keys_of_a_later_release_survive_a_change(tmp_path):
    (file := tmp_path / "run.json").write_text('{"format": 1, "state": "running", "new": [1]}')
    with RunFolder(tmp_path).editing() as record:
        record.apply(Event.CANCEL)
    written = json.loads(file.read_text())
    assert (written["state"], written["new"]) == ("cancelled", [1])


@pytest.mark.parametrize("fields", [{"state": "asleep"}, {"search": {"name": 1}}, {"objective": 3}])
def test_a_record_with_a_wrong_value_is_shown_as_damaged(tmp_path, fields):
    (tmp_path / "run.json").write_text(json.dumps({"format": 1} | fields))
    record = RunFolder(tmp_path).record_or_fault()
    assert record.state == "failed"
    assert "run.json is damaged" in record.error
