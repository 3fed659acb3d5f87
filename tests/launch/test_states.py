"""How runs fail, stop and start again, on the simulated cluster."""

import errno
import os
import signal
from pathlib import Path

import pytest
from projects import HOLD

from hucc_launch.folders.metrics import read_metrics
from hucc_launch.jobs.array import known_array

LOGGED = {"metric": "score"}


def saved_steps(project):
    return [project.cluster.saved[Path(folder)] for folder in project.column("dir")]


def test_a_repeat_runs_only_what_is_new_and_a_larger_budget_continues(simulated):
    keys = {"wait": "true", **LOGGED}
    simulated.launch("x=0,1", "steps=2", **keys)
    assert "3 runs" in (output := simulated.launch("x=0,1,2", "steps=2", **keys).output)
    assert "2 already done, 1 new" in output
    assert simulated.column("attempts") == [1, 1, 1]
    assert simulated.column("overrides") == [[f"x={x}", "steps=2"] for x in range(3)]
    simulated.launch("x=1,2", "steps=5", **keys)
    assert simulated.column("step") == [2, 5, 5]
    assert "2 already done" in simulated.launch("x=1,2", "steps=3", **keys).output


def test_a_new_or_changed_key_makes_new_runs_unless_it_is_ignored(simulated):
    simulated.launch("x=0,1", wait="true")
    simulated.configure(added=1)
    assert "2 already done" in simulated.launch("x=0,1", ignored_keys="[added]").output
    said = simulated.launch("x=0,1", wait="true").output
    assert ("2 new" in said, "because added changed" in said) == (True, True)
    assert {row["config"]["added"] for row in simulated.report()} == {None, 1}
    simulated.configure(added=1, y=1)
    assert "2 new" in simulated.launch("x=0,1", dry_run="true").output


def test_of_eight_packed_runs_one_crashes_and_only_that_one_is_retried(simulated):
    cluster, command = simulated.cluster, ("x=range(8)", "steps=9")
    simulated.launch(*command, runs_per_job=4)
    simulated.until_running(8)
    cluster.executing[Path(simulated.column("dir")[5])].die(signal.SIGSEGV)
    assert simulated.hucc("wait", check=False).returncode == 1
    assert simulated.column("state") == ["done"] * 5 + ["failed"] + ["done"] * 2
    assert simulated.column("error")[5] == "killed by SIGSEGV"
    cluster.run_until_idle()
    assert [job.state for job in cluster.jobs] == ["COMPLETED", "FAILED"]

    assert "1 failed" in simulated.launch(*command, runs_per_job=4).output
    assert (simulated.column("attempts"), cluster.live) == ([1] * 8, [])
    simulated.hucc("retry", "mem_gb=2", "timeout_min=7")
    simulated.hucc("wait")
    assert simulated.column("attempts") == [1] * 5 + [2] + [1] * 2
    assert {"#SBATCH --mem=2048M", "#SBATCH --time=7"} <= {
        *cluster.jobs[-1].script.read_text().splitlines()
    }


@pytest.mark.parametrize(
    ("raised", "error", "cause"),
    [
        (ValueError("no good"), "ValueError: no good", "config"),
        (MemoryError(), "out of memory: MemoryError", "config"),
        (OSError(errno.ENOSPC, "No space"), "OSError: [Errno 28] No space", "cluster"),
    ],
)
def test_a_run_that_raises_is_retried_a_bounded_number_of_times(simulated, raised, error, cause):
    simulated.cluster.bad, simulated.cluster.error = {1}, raised
    assert simulated.launch("x=0,1", max_retries=2, wait="true", check=False).returncode == 1
    shown = [(run["attempts"], run["error"], run["cause"]) for run in simulated.status()]
    assert shown == [(1, None, None), (3, error, cause)]
    assert error in simulated.hucc("status").output


def test_a_cancel_saves_and_leaves_the_rest_of_a_pack_alone(simulated):
    command = "x=0,1", "steps=999"
    simulated.launch(*command, runs_per_job=2, **LOGGED)
    simulated.until_running(2)
    assert "already running" in simulated.launch(*command, runs_per_job=2, **LOGGED).output
    simulated.hucc("cancel", on=simulated.column("dir")[0])
    assert simulated.column("state") == ["cancelled", "running"]
    simulated.hucc("cancel")
    assert simulated.hucc("wait", check=False).returncode == 1
    assert (simulated.column("state"), simulated.column("attempts")) == (["cancelled"] * 2, [1, 1])
    assert saved_steps(simulated) == simulated.column("step")
    simulated.cluster.sleep(2)
    assert not simulated.cluster.live


@pytest.mark.parametrize("requeue", [True, False])
def test_a_preemption_spends_neither_a_retry_nor_a_timeout(simulated, requeue):
    cluster = simulated.cluster
    simulated.launch("x=range(4)", "steps=30", runs_per_job=4, max_num_timeout=0, **LOGGED)
    simulated.until_running(4)
    cluster.size = 0
    cluster.preempt(cluster.running[0], requeue)
    cluster.run_until(lambda: not cluster.running)
    assert simulated.column("state") == ["preempted"] * 4
    assert saved_steps(simulated) == simulated.column("step")
    cluster.size = 1
    simulated.hucc("wait")
    assert simulated.column("attempts") == [2] * 4


def test_time_limits_restart_a_run_a_bounded_number_of_times(simulated):
    keys = {"timeout_min": 0.2, "signal_delay_s": 4, "max_num_timeout": 1, **LOGGED}
    simulated.launch("steps=999", wait="true", check=False, **keys)
    (run,) = simulated.status()
    assert (run["state"], run["attempts"], run["cause"]) == ("failed", 2, "config")
    assert run["error"] == "time limit: reached 2 times, and max_num_timeout is 1"
    assert [row["step"] for row in read_metrics(Path(run["dir"]))] == [*range(1, run["step"] + 1)]


def test_an_app_that_never_asks_fails_at_its_time_limit(simulated):
    simulated.launch("steps=999", "polls=false", timeout_min=0.5, wait="true", check=False)
    assert simulated.column("attempts") == [1]
    assert "time limit: it neither finished nor saved" in simulated.column("error")[0]


def test_progress_or_a_retry_clears_the_count_of_stalls(simulated):
    """The second attempt is in vain, the third begins further on, and the next two are in vain."""
    cluster = simulated.cluster
    cluster.each_second = lambda: setattr(cluster, "saves", cluster.starts.total() == 2)
    simulated.launch("steps=999", timeout_min=0.2, wait="true", check=False)
    assert simulated.column("attempts") == [5]
    assert simulated.column("error")[0].startswith("no progress")
    simulated.hucc("retry", check=False)
    assert simulated.column("attempts") == [5 + 3]


def test_a_run_that_keeps_losing_its_node_fails_in_the_end(simulated):
    cluster = simulated.cluster
    simulated.launch("steps=999")
    for _ in range(6):
        simulated.until_running(1)
        cluster.lose_node(cluster.running[0])
        assert simulated.column("state") == ["preempted"]
    assert simulated.hucc("wait", check=False).returncode == 1
    (run,) = simulated.status()
    assert (run["error"], run["cause"]) == (
        "lost its node, or was killed, 6 times in a row",
        "cluster",
    )


@pytest.mark.parametrize("source", ["squeue", "sacct", "log"])
def test_every_ending_is_recognised_from_what_is_left_of_its_job(simulated, source):
    cluster = simulated.cluster
    cluster.forgets_after_s = 300 if source == "squeue" else 0
    cluster.has_accounting = source == "sacct"
    simulated.launch("x=range(6)", "steps=20")
    simulated.until_running(6)
    hungry, killed, cancelled, lost, requeued, _ = cluster.running
    hungry.say("slurmstepd: error: StepId=1.0 exceeded memory limit (420 > 307), being killed")
    cluster.end(hungry, "FAILED")
    cluster.kill_supervisor(killed)
    cluster.stop(cancelled, "CANCELLED")
    cluster.lose_node(lost, requeue=False)
    cluster.lose_node(requeued)
    assert simulated.hucc("wait", check=False).returncode == 1
    shown = [(run["state"], (run["error"] or "")[:13], run["cause"]) for run in simulated.status()]
    assert shown == [
        ("failed", "out of memory", "config"),
        ("failed", "killed, toget", "cluster"),
        ("cancelled", "", None),
        ("failed", "its node was ", "cluster"),
        ("done", "", None),
        ("done", "", None),
    ]


@pytest.mark.parametrize(
    ("line", "state", "error"),
    [
        (
            "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2025-02-13T15:47:35 ***",
            "cancelled",
            "",
        ),
        (
            "[2026-01-05T10:00:00.123] error: *** JOB 7 ON n1 CANCELLED AT 2026-01-05T10:00:00 "
            "DUE to SIGNAL Terminated ***",
            "cancelled",
            "",
        ),
        (
            "error: *** JOB 7 ON n1 CANCELLED AT 2026-01-05T10:00:00 DUE TO TIME LIMIT ***",
            "failed",
            "time limit",
        ),
    ],
)
def test_a_job_that_slurm_has_forgotten_is_explained_by_its_log(simulated, line, state, error):
    cluster = simulated.cluster
    cluster.has_accounting, cluster.forgets_after_s = False, 0
    simulated.launch("steps=999")
    simulated.until_running(1)
    (job := cluster.running[0]).say(line)
    cluster.end(job, "FAILED")
    (run,) = simulated.status()
    assert run["state"] == state
    assert error in (run["error"] or "")


def test_one_damaged_record_spares_the_rest_of_its_job_and_of_the_status(simulated):
    simulated.launch("x=0,1,2", "steps=5", workers=1)
    simulated.until_running(1)
    Path(simulated.column("dir")[1], "run.json").write_text("")
    assert "run.json is damaged" in simulated.hucc("wait", check=False).output
    assert sorted(simulated.column("state")) == ["done", "done", "failed"]


def test_a_stale_read_of_each_file_marks_no_run_failed_and_stalls_no_search(simulated, monkeypatch):
    real_open, stale = Path.open, set()

    def open_file(path, mode="r", *others, **more):
        # A command and a job are on different nodes, and so each has its own stale view.
        view = path, simulated.cluster.is_busy
        is_read = mode in ("r", "rb") and path.is_relative_to(simulated.sweep) and path.exists()
        if is_read and view not in stale and "lock" not in path.name:  # nothing replaces a lock
            stale.add(view)
            raise OSError(errno.ESTALE, os.strerror(errno.ESTALE), str(path))
        return real_open(path, mode, *others, **more)

    search = "x=interval(-5,5)", "hydra.sweeper.samples=6", "hydra.sweeper.max_hours=9"
    simulated.launch(*search, "hydra.sweeper.confirm=2", workers=2)
    monkeypatch.setattr(Path, "open", open_file)
    assert "failed" not in simulated.hucc("wait").output
    assert {"run.json", "metrics.jsonl", "search.json"} <= {path.name for path, _ in stale}
    stale.clear()
    assert (simulated.column("state"), simulated.starts()) == (["done"] * 12, [1] * 12)


def as_another_version(project):
    """Makes the sweep's jobs look as if another version of the launcher had submitted them."""
    for plan in project.sweep.glob(".hucc/jobs/*/plan.json"):
        plan.write_text(plan.read_text().replace('"launcher": "', '"launcher": "other'))
    known_array.cache_clear()


def test_frozen_code_of_another_version_is_not_started_anew(simulated, monkeypatch):
    simulated.cluster.bad = {0}
    simulated.launch(wait="true", check=False)
    simulated.cluster.bad = set()
    as_another_version(simulated)
    monkeypatch.setattr(os, "execv", lambda *command: print("debugging"))
    (before,) = simulated.status()
    for command in ("retry", "debug"):
        refused = simulated.hucc(command, on=before["dir"], check=False)
        assert refused.returncode == 1
        assert "another version of the launcher. Add `--code today`" in refused.output
    assert (simulated.status(), len(simulated.cluster.jobs)) == ([before], 1)
    assert "debugging" in simulated.hucc("debug", "--code", "today", on=before["dir"]).output
    simulated.hucc("retry", "--code", "today")
    assert simulated.column("state") == ["done"]


@pytest.mark.parametrize(("is_other", "arrays"), [(False, 1), (True, 2)])
def test_a_queued_run_gets_a_larger_budget_only_with_this_versions_code(
    simulated, is_other, arrays
):
    simulated.launch("x=0,1", "steps=2", HOLD, **LOGGED)
    if is_other:
        as_another_version(simulated)
    simulated.launch("x=1", "steps=5", HOLD, **LOGGED)
    assert [job.split("_")[0] for job in simulated.column("job")] == ["1", str(arrays)]
    simulated.cluster.release()
    simulated.hucc("wait")
    simulated.cluster.run_until_idle()
    assert (simulated.column("step"), simulated.starts()) == ([2, 5], [1, 1])
