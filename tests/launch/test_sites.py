"""Clusters as sites configure them: limits, several clusters, cgroups and users' shells."""

import contextlib
import shlex
from pathlib import Path

import pytest
from helpers import HUCC, background, wait_until
from projects import HOLD, Project

from hucc_launch.jobs.scheduler import NoAnswerError, SchedulerError
from hucc_launch.slurm import commands
from hucc_launch.slurm.flags import applied_variables, overridden_variables

QUICK = ["hydra/sweeper=hucc", "steps=1"]
POLICY = (
    "sbatch: error: Batch job submission failed: Job violates accounting/QOS policy "
    "(job submit limit, user's size and/or time limits)"
)


@pytest.mark.slow
def test_a_qos_limit_that_waiting_cannot_clear_fails_at_once(tmp_path, own_cluster):
    project = Project(tmp_path, "slurm", own_cluster("AccountingStorageEnforce=limits,qos"))
    limit = "sacctmgr", "-i", "modify", "qos", "normal", "set"
    project.run(*limit, "MaxWall=30", "Flags=DenyOnLimit")
    done = project.launch(*QUICK, "cpus=10,90", timeout_min="${cpus}", check=False)
    assert done.returncode == 1
    assert "QOSMaxWallDurationPerJobLimit" in done.stderr
    assert (
        "90 min. Waiting will not help. Change that with "
        f"`hucc retry {shlex.quote(str(project.sweep))} timeout_min=" in done.stderr
    )
    project.until(lambda run: run["state"] == "done" or "refused by SLURM" in (run["note"] or ""))
    waited = project.hucc("wait", check=False)
    assert (waited.returncode, project.column("state")) == (1, ["done", "pending"])
    assert "QOSMaxWallDurationPerJobLimit" in waited.stderr

    # Without DenyOnLimit, SLURM takes such a job, and never starts it.
    project.run(*limit, "Flags=-1")
    wait_until(lambda: project.hucc("retry", check=False).returncode == 0, poll_s=1)
    project.until(lambda run: run["state"] == "done" or "so it cannot start" in (run["note"] or ""))
    with background(HUCC, "wait", project.sweep, env=project.env) as waiting:
        assert any("QOSMaxWallDurationPerJobLimit, so it cannot" in x for x in waiting.stdout)
    project.hucc("cancel")
    project.hucc("retry", "timeout_min=30", "wait=true")
    assert list(map(len, project.starts())) == [1, 1]

    # A limit on the number of jobs does clear up.
    project.run(*limit, "MaxSubmitJobsPerUser=2")
    probe = "sbatch", "--test-only", "--array=0-2", "--wrap", "true"
    wait_until(
        lambda: not project.queue() and project.run(*probe, check=False).returncode, poll_s=0.5
    )
    assert "no room for 3 more jobs" in project.launch("x=range(1,6)", HOLD, timeout_min=5).stdout
    assert "MaxSubmitJob" in project.column("note")[-1]


@pytest.mark.parametrize(
    ("reason", "clears_up"),
    [
        ("QOSMaxSubmitJobPerUserLimit", True),
        ("QOSGrpSubmitJobsLimit", True),
        ("AssocMaxSubmitJobLimit", True),
        ("AssocGrpSubmitJobsLimit", True),
        ("MaxSubmitJobsPerAccount", True),
        ("QOSMaxWallDurationPerJobLimit", False),
        ("QOSMaxGRESPerUser", False),
        ("QOSMinGRES", False),
        ("AssocMaxCpuPerJobLimit", False),
        ("AssocGrpBillingMinutes", False),
    ],
)
def test_only_a_limit_on_submitted_jobs_is_waited_for(local, monkeypatch, reason, clears_up):
    local.shim("sbatch", f'echo "sbatch: error: {reason}\n{POLICY}" >&2; exit 1')
    monkeypatch.setenv("PATH", local.env["PATH"])
    with pytest.raises(SchedulerError, match=reason) as refusal:
        commands.submit(local.folder / "app.py", [0], 1, "", [""])
    assert isinstance(refusal.value, commands.NoRoomError) == clears_up


@pytest.mark.slow
def test_jobs_on_another_cluster_are_followed_cancelled_and_not_submitted_twice(
    tmp_path, own_cluster
):
    there = own_cluster(login=True)
    here = there | {"SLURM_CONF": str(Path(there["SLURM_CONF"]).with_name("login.conf"))}
    with contextlib.closing(Project(tmp_path, "slurm", here)) as project:

        def queued():
            return (
                project.run("squeue", "-M", "mini", "-hr", "-o%T").stdout.split().count("PENDING")
            )

        # The node of a real second cluster has that cluster's configuration.
        setup = f"['export SLURM_CONF={there['SLURM_CONF']}']"
        command = *QUICK, "x=range(12)", "+hydra.launcher.additional_parameters.clusters=mini"
        assert "on mini" in project.launch(*command, HOLD, setup=setup, max_parallel=2).stdout
        assert (project.queue(), queued()) == ([], 12)
        assert set(project.column("state")) == {"pending"}
        assert "12 already queued" in project.launch(*command, setup=setup).stdout
        assert "Cancelled 12 runs" in project.hucc("cancel").stdout
        assert queued() == 0

        # The variable is set only for the submission, and the jobs are found without it.
        project.env["SBATCH_CLUSTERS"] = "mini"
        project.write("hold")
        project.launch(*QUICK, "x=0", setup=setup)
        del project.env["SBATCH_CLUSTERS"]
        wait_until(lambda: project.column("step")[0], poll_s=0.5)
        project.run("scancel", "-M", "mini", "--signal=USR2", project.column("job")[0])
        wait_until(lambda: project.column("attempts")[0] == 2, poll_s=0.5)
        project.remove("hold")
        project.hucc("wait", on=project.column("dir")[0])


@pytest.mark.slow
def test_launcher_keys_come_before_the_shells_variables_and_both_are_announced(remote):
    remote.env |= {
        "SBATCH_PARTITION": "high",
        "SBATCH_TIMELIMIT": "5",
        "SBATCH_MEM_PER_CPU": "100",
        "SBATCH_GPUS": "2",
        "SBATCH_OUTPUT": "/dev/null",
        "SBATCH_WAIT": "1",
        "SBATCH_ACCOUNT": "root",
        "SBATCH_EXPORT": "NONE",
        "SCANCEL_PARTITION": "high",
    }
    keys = {"partition": "grace", "mem_gb": 2, "gres": "gpu:1"}
    done = remote.launch(*QUICK, HOLD, **keys)
    assert remote.queue("%P %l %m %b %a") == ["grace 1:00:00 2G gres:gpu:1 root"]
    assert "SBATCH_PARTITION=high in your shell is ignored" in done.stderr
    assert "ask for: SBATCH_ACCOUNT=root, SBATCH_EXPORT=NONE\n" in done.stderr
    remote.hucc("cancel")
    assert remote.queue() == []
    del remote.env["SBATCH_GPUS"]
    remote.edit("parts.py", '"first"', 'os.environ.get("FROM_SETUP")')
    remote.launch(*QUICK, wait="true", setup="['export FROM_SETUP=yes']")
    assert remote.starts()[0][0]["version"] == "yes"  # in spite of --export=NONE


@pytest.mark.parametrize(
    ("flags", "variable", "applies"),
    [
        ({"gpus-per-node": 1}, "SBATCH_GRES=gpu:2", False),
        ({"gpus-per-node": 1}, "SBATCH_GRES=scratch:10", True),
        ({"gres": "gpu:1"}, "SBATCH_GRES=scratch:10", False),
        ({"requeue": True}, "SBATCH_NO_REQUEUE=1", False),
        ({"cpus-per-task": 2}, "SBATCH_CPUS_PER_GPU=8", False),
        ({"mem": "1G"}, "SBATCH_RESERVATION=mine", True),
        ({}, "SBATCH_ERROR=elsewhere", False),
    ],
)
def test_a_variable_applies_unless_it_contradicts_the_script(monkeypatch, flags, variable, applies):
    name, value = variable.split("=")
    monkeypatch.setenv(name, value)
    assert (name in applied_variables(flags), name in overridden_variables(flags)) == (
        applies,
        not applies,
    )


@pytest.mark.parametrize(
    "said",
    [
        "Unable to contact slurm controller",
        "Socket timed out on send/recv operation",
        "Unable to establish control machine address",
        "Slurm backup controller in standby mode",
    ],
)
def test_a_controller_that_is_down_or_busy_is_no_refusal(local, monkeypatch, said):
    local.shim("sbatch", f"echo 'sbatch: error: {said}' >&2; exit 1")
    monkeypatch.setenv("PATH", local.env["PATH"])
    with pytest.raises(NoAnswerError, match=f"sbatch got no answer from SLURM: {said}"):
        commands.submit(local.folder / "app.py", [0], 1, "", [""])


def test_a_command_that_hangs_is_ended_with_its_children_and_quoted(local, monkeypatch):
    child = local.folder / "child"
    script = f'echo "sbatch: checking quota" >&2; sleep 100 & echo $! >"{child}"; wait'
    local.shim("sbatch", script)
    monkeypatch.setenv("PATH", local.env["PATH"])
    monkeypatch.setattr(commands, "_TIMEOUT_S", 1)
    with pytest.raises(NoAnswerError, match=r"did not answer in 1 s \(sbatch: checking quota\)"):
        commands.submit(local.folder / "app.py", [0], 1, "", [""])
    program = Path("/proc", child.read_text().strip(), "exe")
    wait_until(lambda: not program.exists())


@pytest.mark.slow
def test_an_array_is_split_when_the_whole_cluster_has_too_many_jobs(tmp_path, own_cluster):
    project = Project(tmp_path, "slurm", own_cluster("MaxJobCount=6", accounting=False))
    assert "no room for" in project.launch(*QUICK, "x=range(9)", HOLD).stdout
    queued = [note for note in project.column("note") if note.startswith("queued")]
    assert 4 <= len(queued) == len(project.queue()) <= 6
    assert "not submitted (hucc wait submits it)" in project.column("note")[-1]


@pytest.mark.parametrize(
    ("reason", "remedy"),
    [
        ("JobHeldAdmin", "Ask the site's administrators to release job 1."),
        ("ReservationDeleted", "without that reservation"),
        ("JobHoldMaxRequeue", "`scontrol release 1`"),
        ("launch failed requeued held", "`scontrol release 1`"),
        ("user_env_retrieval_failed_requeued_held", "`scontrol release 1`"),
        ("job requeued in held state", "`scontrol release 1`"),
        ("Priority", None),
    ],
)
def test_wait_says_once_what_holds_the_jobs(simulated, reason, remedy):
    simulated.launch("x=1,2")
    cluster = simulated.cluster
    for job in cluster.live:
        job.reason = reason
    cluster.each_second = lambda: cluster.now > 60 and cluster.release()
    notes = [line for line in simulated.hucc("wait").output.splitlines() if reason in line]
    assert [remedy in note for note in notes] == ([True] if remedy else [])
