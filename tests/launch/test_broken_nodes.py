"""A broken or lost node costs a sweep no run, and is never confused with bad configs."""

import shlex

import pytest

from hucc_launch.jobs.scheduler import SchedulerError

SEARCH = "x=interval(-5,5)", "hydra.sweeper.samples=12", "hydra.sweeper.max_hours=9"
POPULATION = "x=interval(-5,5)", "hydra.sweeper.samples=6", "hydra.sweeper.search=pbt"
KEYS = {"maximize": "true", "metric": "score"}
FAULT = RuntimeError("libfoo.so: cannot open shared object file")


@pytest.fixture
def cluster(simulated):
    """Each worker has a node of its own."""
    simulated.cluster.node_of = lambda job: f"n{job.task}"
    return simulated.cluster


@pytest.mark.parametrize(
    ("sweep", "keys", "count"),
    [
        (["x=range(12)"], {"workers": 2}, 12),
        (["seed=range(4)"], {"workers": 3}, 4),
        (["x=range(16)"], {"workers": 2, "runs_per_job": 4, "max_retries": 1}, 16),
        (SEARCH, {"workers": 2}, 12),
        ([*SEARCH, "hydra.sweeper.confirm=2"], {"workers": 3, "runs_per_job": 2}, 18),
    ],
)
def test_a_broken_node_is_named_and_its_runs_are_done_elsewhere(
    simulated, cluster, sweep, keys, count
):
    cluster.broken["n1"] = FAULT
    simulated.launch(*sweep, "steps=20", **keys, **KEYS)
    cluster.run_until_idle()
    assert simulated.column("state") == ["done"] * count
    for text in (simulated.hucc("status").output, simulated.hucc("wait").output):
        assert "A worker on n1" in text
        assert str(FAULT) in text


def test_a_population_loses_no_member_to_a_broken_node(simulated, cluster):
    cluster.broken["n1"] = FAULT
    simulated.launch(*POPULATION, "steps=60", "hydra.sweeper.pbt_interval=20", workers=2, **KEYS)
    cluster.run_until_idle()
    assert set(states := simulated.column("state")) == {"done", "pruned"}
    assert states.count("done") == 6


def test_a_node_that_breaks_late_stops_all_of_its_workers(simulated, cluster):
    cluster.node_of = lambda job: "good" if job.task == 0 else "bad"
    simulated.launch("x=range(40)", "steps=20", workers=4)
    cluster.run_until(lambda: cluster.finished.total() >= 8)
    cluster.broken["bad"] = FAULT
    said = simulated.hucc("wait").output
    assert "hydra.launcher.exclude=bad" in said
    assert "on good" not in said


def test_a_broken_node_leaves_its_runs_to_workers_that_are_queued(simulated, cluster):
    cluster.size, cluster.broken["n0"] = 1, FAULT
    said = simulated.launch("x=range(9)", "steps=5", workers=2, wait="true").output
    assert "A worker on n0" in said


def test_a_retry_blames_no_config_on_a_node_that_is_known_to_be_broken(simulated, cluster):
    cluster.broken["n1"], cluster.bad = FAULT, {8}
    simulated.launch("x=range(9)", "steps=9", workers=2, wait="true", check=False)
    cluster.node_of = lambda job: "n1"
    said = simulated.hucc("retry", "exclude=n7", check=False).output
    assert simulated.column("cause") == [None] * 8 + ["cluster"]
    simulated.hucc("retry", shlex.split(said.rpartition("again: ")[2])[-1], check=False)
    assert "--exclude=n7,n1\n" in cluster.jobs[-1].script.read_text()


def test_a_search_whose_workers_cannot_start_has_no_trial_under_way(simulated, cluster):
    cluster.start_error = "python: not found"
    simulated.launch(*SEARCH, workers=2, **KEYS)
    cluster.run_until_idle()
    assert "(2 lost to the cluster)" in simulated.hucc("status").output


@pytest.mark.parametrize("nodes", [1, 3])
def test_a_row_of_bad_configs_costs_no_worker(simulated, cluster, nodes):
    cluster.node_of, cluster.bad = lambda job: f"n{job.task % nodes}", range(2, 12)
    simulated.launch("x=range(60)", "steps=20", workers=3)
    cluster.run_until(lambda: cluster.finished.total() >= 20)
    simulated.until_running(3)
    said = simulated.hucc("wait", check=False).output
    assert simulated.column("cause") == [None] * 2 + ["config"] * 10 + [None] * 48
    assert "A worker" not in simulated.hucc("status").output
    assert "has stopped" not in said
    assert sum(simulated.starts()) <= 60 + 3 * 3


@pytest.mark.parametrize(("nodes", "room"), [(1, 4), (4, 4), (1, 1), (4, 1)])
def test_an_app_that_fails_everywhere_fails_soon(simulated, cluster, nodes, room):
    cluster.node_of, cluster.size = lambda job: f"n{job.task % nodes}", room
    cluster.bad = range(20)
    simulated.launch("x=range(20)", workers=4)
    cluster.run_until_idle()
    assert simulated.column("cause") == ["config"] * 20
    assert cluster.now < 120
    assert "A worker" not in simulated.hucc("status").output


def test_workers_do_not_keep_passing_on_runs_whose_error_differs_by_node(simulated, cluster):
    cluster.node_of = lambda job: "ab"[job.task]
    cluster.broken = {node: RuntimeError(f"no data on {node}") for node in "ab"}
    simulated.launch("x=range(12)", workers=2)
    cluster.run_until_idle()
    assert simulated.column("state") == ["failed"] * 12
    assert max(simulated.starts()) <= 3


@pytest.mark.parametrize("can_submit", [True, False])
@pytest.mark.parametrize("sweep", [[*SEARCH, "hydra.sweeper.confirm=2"], POPULATION])
def test_a_search_outlives_a_lost_node_with_nobody_waiting(
    simulated, cluster, monkeypatch, sweep, can_submit
):
    def refuse(*arguments):
        raise SchedulerError("sbatch failed: Access/permission denied")

    simulated.launch(*sweep, "steps=20", workers=2, **KEYS)
    simulated.until_running(2)
    if not can_submit:
        monkeypatch.setattr(cluster, "_sbatch", refuse)
    cluster.lose_node(cluster.running[1], requeue=False)
    cluster.run_until_idle()
    assert set(states := simulated.column("state")) <= {"done", "pruned"}
    assert states.count("done") == (6 if sweep is POPULATION else 12 + 3 * 2)
    assert "It is over" in simulated.hucc("status").output


def test_a_search_ends_although_slurm_has_killed_a_worker_for_its_memory(simulated, cluster):
    simulated.launch(*SEARCH, "steps=20", workers=2, **KEYS)
    simulated.until_running(2)
    cluster.end(cluster.running[1], "OUT_OF_MEMORY")
    cluster.run_until_idle()
    assert [cause for cause in simulated.column("cause") if cause] == ["config"]
    assert "It is over" in simulated.hucc("status").output


def test_only_the_run_that_was_under_way_is_blamed_for_its_jobs_memory(simulated, cluster):
    simulated.launch("x=0,1,2", "steps=20", workers=1)
    simulated.until_running(1)
    cluster.end(cluster.running[0], "OUT_OF_MEMORY")
    simulated.hucc("wait", check=False)
    assert simulated.column("cause") == ["config", None, None]
