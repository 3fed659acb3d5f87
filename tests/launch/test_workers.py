"""Workers share out a sweep's runs, and each run is still done once."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import wait_until

from hucc_launch.common.settings import with_known_keys
from hucc_launch.jobs.queue import RunQueue

pytestmark = pytest.mark.slow


def hold_only(project, x):
    project.edit("app.py", 'Path("hold").exists()', f'(cfg.x == {x} and Path("hold").exists())')
    project.write("hold")


def test_no_two_workers_take_the_same_run(tmp_path):
    ids = [f"run{number}" for number in range(200)]
    (queue := RunQueue(tmp_path)).create(ids, workers=4)
    entries = queue.entries()
    with ThreadPoolExecutor(4) as pool:
        got = pool.map(lambda task: [queue.take(task, entry) for entry in entries], range(4))
    assert sorted(run for some in got for run in some if run) == sorted(ids)
    holders = queue.holders()
    queue.give_back(holders["run0"], "run0", last=True)
    queue.give_back(holders["run7"], "run7")
    assert queue.waiting() == ["run7", "run0"]


def test_a_slow_worker_holds_up_no_other_run(remote):
    hold_only(remote, 0)
    remote.write("fault-5", "raise")
    assert "2 workers of" in remote.launch("x=range(12)", workers=2, dry_run="true").stdout
    assert "Submitted 2 jobs" in remote.launch("x=range(12)", workers=2, max_retries=1).stdout
    expected = ["running", *["done"] * 4, "failed", *["done"] * 6]
    wait_until(lambda: remote.column("state") == expected, poll_s=0.5)
    assert "x=5 is" in remote.hucc("logs", "--job", on=remote.column("dir")[5]).stdout
    remote.remove("hold")
    remote.remove("fault-5")
    assert "Submitted 1 job" in remote.hucc("retry").stdout
    remote.hucc("wait")
    assert list(map(len, remote.starts())) == [1, 1, 1, 1, 1, 3, *[1] * 6]


def test_a_worker_that_is_stopped_hands_its_run_to_another(remote):
    remote.write("hold")
    remote.launch("x=range(3)", workers=2)
    wait_until(lambda: all(remote.column("step")[:2]), poll_s=0.5)
    first, second = remote.column("job")[:2]
    remote.run("scancel", first)
    wait_until(lambda: remote.queue() == [second], poll_s=0.5)
    remote.remove("hold")
    remote.hucc("wait")
    assert list(map(len, remote.starts())) == [2, 1, 1]
    assert f"attempt 2, job {second}" in remote.hucc("logs", on=remote.column("dir")[0]).stdout


def test_a_killed_worker_is_replaced_and_takes_only_its_own_run_with_it(remote):
    hold_only(remote, 0)
    remote.launch("x=range(3)", workers=1, warm_start="true")
    wait_until(lambda: remote.column("step")[0], poll_s=0.5)
    assert remote.column("note")[1:] == ["waiting for a free worker"] * 2
    family = [remote.starts()[0][0]["pid"]]
    for _ in ("warm parent", "supervisor"):
        family.insert(0, int(remote.run("ps", "-o", "ppid=", "-p", family[0]).stdout))
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in reversed(family):
            os.kill(pid, number)
    assert remote.hucc("wait", check=False).returncode == 1
    assert remote.column("state") == ["failed", "done", "done"]
    assert list(map(len, remote.starts())) == [1, 1, 1]


def test_cancelling_one_run_frees_its_slot_and_cancelling_all_ends_the_workers(remote):
    remote.write("hold")
    remote.launch("x=range(4)", workers=1, runs_per_job=2)
    wait_until(lambda: remote.column("state") == ["running"] * 2 + ["pending"] * 2, poll_s=0.5)
    remote.hucc("cancel", on=remote.column("dir")[0])
    wait_until(lambda: remote.column("state")[1:3] == ["running"] * 2, poll_s=0.5)
    remote.run("scancel", "--me")
    wait_until(lambda: not remote.queue(), poll_s=0.5)
    assert remote.column("state") == ["cancelled"] * 4
    remote.hucc("retry", "workers=2", "runs_per_job=1")
    remote.hucc("cancel")
    wait_until(lambda: not remote.queue(), poll_s=0.5)
    assert remote.column("state") == ["cancelled"] * 4


def test_a_worker_that_cannot_start_fails_its_runs_with_the_cause(remote):
    remote.launch("x=0,1", workers=1, python="no-such-python")
    assert remote.hucc("wait", check=False).returncode == 1
    assert all("the job did not start" in error for error in remote.column("error"))


def test_a_run_is_not_blamed_for_the_part_of_the_time_limit_that_others_used(remote):
    # The second run ignores the warning. It is held until the limit has cut it off once.
    hold_only(remote, 1)
    keys = {"timeout_min": 0.1, "max_num_timeout": 0}
    remote.launch("x=0,1", "polls=false", "steps=0", workers=1, **keys)
    wait_until(lambda: remote.column("state")[1] in ("preempted", "failed"), poll_s=0.2)
    remote.remove("hold")
    remote.hucc("wait")
    assert list(map(len, remote.starts())) == [1, 2]


def test_workers_prune(remote):
    keys = {"budget_keys": "[steps]", "metric": "score", "maximize": "false", "prune_at": "[5]"}
    remote.launch("x=0,1,2", "steps=25", workers=1, prune="true", wait="true", **keys)
    assert remote.column("state") == ["pruned", "pruned", "done"]


def test_older_frozen_code_is_given_no_key_that_it_lacks(local):
    local.write("fault-0", "raise")
    local.launch(check=False, ignored_keys="[cpus,added]")
    (plan,) = local.sweep.glob(".hucc/jobs/*/plan.json")
    assert not json.loads(plan.read_text())["options"].keys() & {"workers", "warm_start"}
    (manifest,) = local.sweep.glob(".hucc/code/*/manifest.json")
    manifest.write_text(manifest.read_text().replace("later_keys", "unknown"))
    assert "--code today" in local.hucc("retry", "workers=2", check=False).stderr

    local.edit("parts.py", "first", "second")
    local.edit("config.yaml", "cpus: 1", "cpus: 1\nadded: 0")
    said = local.launch("cpus=2", "added=1", check=False, ignored_keys="[cpus,added]").stdout
    assert "older than added" in said
    (config,) = (path.read_text() for path in local.sweep.glob("*/config.yaml"))
    assert "cpus: 2" in config
    assert "added" not in config
    local.remove("fault-0")
    recorded = json.loads(plan.read_text())  # as if another install of hucc had submitted it
    recorded["sources"]["packages"]["hucc_launch"] = [str(local.folder / "gone" / "hucc_launch")]
    plan.write_text(json.dumps(recorded))
    local.hucc("retry", "--code", "today", "workers=2")


def test_a_config_keeps_its_old_keys_at_every_depth():
    old = {"steps": 1, "learner": {"threads": 1, "dropped": 0}}
    new = {"steps": 2, "learner": {"threads": 4, "graph": "auto"}, "added": {"a": 1}}
    assert with_known_keys(new, old) == {"steps": 2, "learner": {"threads": 4, "dropped": 0}}
