"""Workers share out a sweep's runs, and each run is still done once."""

from concurrent.futures import ThreadPoolExecutor

from hucc_launch.jobs.queue import RunQueue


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


def test_a_slow_worker_holds_up_no_other_run(simulated):
    cluster = simulated.cluster
    cluster.held, cluster.bad = {0}, {5}
    assert "2 workers of" in simulated.launch("x=range(12)", workers=2, dry_run="true").output
    assert "Submitted 2 jobs" in simulated.launch("x=range(12)", workers=2, max_retries=1).output
    cluster.sleep(60)
    assert simulated.column("state") == ["running", *["done"] * 4, "failed", *["done"] * 6]
    assert "x=5 is" in simulated.hucc("logs", "--job", on=simulated.column("dir")[5]).output
    cluster.held = cluster.bad = set()
    assert "Submitted 1 job" in simulated.hucc("retry").output
    simulated.hucc("wait")
    assert simulated.starts() == [1, 1, 1, 1, 1, 3, *[1] * 6]


def test_a_worker_that_is_stopped_hands_its_run_to_another(simulated):
    cluster = simulated.cluster
    simulated.launch("x=range(3)", "steps=20", workers=2)
    simulated.until_running(2)
    first, second = cluster.running
    cluster.stop(first, "CANCELLED")
    cluster.run_until(lambda: cluster.starts.total() == 3)
    assert (cluster.live, simulated.column("job")[0]) == ([second], second.name)
    simulated.hucc("wait")
    assert simulated.starts() == [2, 1, 1]


def test_a_killed_worker_is_replaced_and_takes_only_its_own_run_with_it(simulated):
    simulated.launch("x=range(3)", "steps=9", workers=1)
    simulated.until_running(1)
    assert simulated.column("note")[1:] == ["waiting for a free worker"] * 2
    simulated.cluster.kill_supervisor(simulated.cluster.running[0])
    assert simulated.hucc("wait", check=False).returncode == 1
    assert simulated.column("state") == ["failed", "done", "done"]
    assert simulated.starts() == [1, 1, 1]


def test_cancelling_one_run_frees_its_slot_and_cancelling_all_ends_the_workers(simulated):
    cluster = simulated.cluster
    simulated.launch("x=range(4)", "steps=999", workers=1, runs_per_job=2)
    simulated.until_running(2)
    assert simulated.column("state") == ["running"] * 2 + ["pending"] * 2
    simulated.hucc("cancel", on=simulated.column("dir")[0])
    simulated.until_running(2)
    assert simulated.column("state") == ["cancelled", "running", "running", "pending"]
    cluster.stop(cluster.running[0], "CANCELLED")
    cluster.run_until_idle()
    assert simulated.column("state") == ["cancelled"] * 4
    simulated.hucc("retry", "workers=2", "runs_per_job=1")
    assert len(cluster.live) == 2
    simulated.hucc("cancel")
    assert (simulated.column("state"), cluster.live) == (["cancelled"] * 4, [])


def test_a_worker_that_cannot_start_fails_its_runs_with_the_cause(simulated):
    simulated.cluster.start_error = "python: not found"
    simulated.launch("x=0,1", workers=1)
    assert simulated.hucc("wait", check=False).returncode == 1
    assert simulated.column("error") == ["the job did not start: python: not found"] * 2
    assert simulated.column("cause") == ["cluster"] * 2


def test_a_run_is_not_blamed_for_the_part_of_the_time_limit_that_others_used(simulated):
    """Each run needs two thirds of the limit, and ignores the warning."""
    keys = {"timeout_min": 0.5, "max_num_timeout": 0}
    simulated.launch("x=0,1", "polls=false", "steps=20", workers=1, wait="true", **keys)
    assert simulated.starts() == [1, 2]
