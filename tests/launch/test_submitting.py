"""How jobs reach a queue that is small, full or silent, on the simulated cluster."""

import pytest
from projects import HOLD

from hucc_launch.jobs.scheduler import NoAnswerError


class KilledError(BaseException):
    pass


def test_35_runs_are_split_capped_and_run_once_each(simulated):
    cluster, running = simulated.cluster, set()
    cluster.max_array_size, cluster.each_second = 10, lambda: running.add(len(cluster.running))
    simulated.launch("x=range(35)", max_parallel=3)
    assert len({job.number for job in cluster.jobs}) == 4
    simulated.hucc("wait")
    assert max(running) == 3
    assert simulated.starts() == [1] * 35


@pytest.mark.parametrize("is_taken", [False, True])
def test_killing_the_submitter_halfway_and_repeating_runs_each_once(simulated, is_taken):
    """It dies in its second call of sbatch, before or after SLURM has taken the jobs."""
    cluster, sbatch = simulated.cluster, simulated.cluster._sbatch

    def sbatch_or_die(*arguments):
        if cluster.calls["sbatch"] != 2:
            return sbatch(*arguments)
        if is_taken:
            sbatch(*arguments)
        raise KilledError

    cluster.max_array_size, cluster._sbatch = 10, sbatch_or_die
    with pytest.raises(KilledError):
        simulated.launch("x=range(35)")
    assert f"{15 if is_taken else 25} to resume" in simulated.launch("x=range(35)").output
    simulated.hucc("wait")
    assert simulated.starts() == [1] * 35


def test_a_scheduler_that_fails_changes_nothing(simulated):
    simulated.launch(HOLD)
    simulated.cluster.is_silent = True
    assert "no answer" in simulated.hucc("status").output
    assert simulated.column("state") == ["pending"]
    assert "no answer" in simulated.launch(HOLD, check=False).output
    assert len(list(simulated.sweep.glob(".hucc/jobs/*"))) == 1


@pytest.mark.parametrize("is_taken", [False, True])
def test_waiting_outlasts_a_scheduler_that_does_not_answer(simulated, is_taken):
    cluster, sbatch = simulated.cluster, simulated.cluster._sbatch

    def sbatch_without_answer(*arguments):
        if cluster.now > 100:
            return sbatch(*arguments)
        if is_taken:
            sbatch(*arguments)
            cluster.is_silent = True
        raise NoAnswerError("sbatch got no answer from SLURM.")

    def recover():
        cluster.is_silent &= cluster.now <= 100

    cluster._sbatch, cluster.each_second = sbatch_without_answer, recover
    assert "sbatch got no answer from SLURM" in simulated.launch("steps=200", check=False).output
    assert "Still waiting" in simulated.hucc("wait").output
    assert (simulated.starts(), len(cluster.jobs)) == ([1], 1)


def test_wait_feeds_in_what_a_submit_limit_refused(simulated):
    simulated.cluster.max_submit = 4
    assert "no room for 7 more jobs" in simulated.launch("x=range(11)").output
    assert "MaxSubmitJob" in simulated.column("note")[-1]
    simulated.hucc("wait")
    assert simulated.starts() == [1] * 11


@pytest.mark.parametrize("sweeper", ["basic", "hucc"])
def test_too_many_runs_are_refused_before_any_is_composed(simulated, sweeper):
    done = simulated.launch(f"hydra/sweeper={sweeper}", "x=range(400)", "y=range(400)", check=False)
    assert "more than 100,000 runs" in done.output
    assert not simulated.sweep.exists()


def test_the_sweeper_zips_and_draws(simulated):
    shape = "hydra.sweeper.zip=[x,y]", "hydra.sweeper.samples=1"
    simulated.launch(*shape, "x=1,2", "y=-3,-4", "steps=choice(2,2)", metric="score", wait="true")
    assert simulated.column("overrides") == [["steps=2", "x=1", "y=-3"], ["steps=2", "x=2", "y=-4"]]
    header, *rows = simulated.hucc("status").output.splitlines()
    assert header.split()[:4] == ["id", "x", "y", "state"]  # only the keys that vary
    assert rows[0].split()[1:5] == ["1", "-3", "done", "2"]
