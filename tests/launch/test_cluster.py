"""What only a cluster does, on a real SLURM."""

import contextlib
import dataclasses
import os
import signal
import sys
import time
from pathlib import Path

import pytest
import yaml
from helpers import HUCC, background, wait_until
from hydra_plugins.hydra_submitit_launcher.config import SlurmQueueConf
from projects import HOLD, Project

from hucc_launch.options import Options

pytestmark = pytest.mark.slow

QUICK = ["hydra/sweeper=hucc", "steps=1"]


def test_edits_while_jobs_are_held_change_nothing_but_new_packages_are_reported(remote):
    packages = remote.sweep.parent / "site-packages"
    (packages / "thing-1.0.dist-info").mkdir(parents=True)
    remote.env["PYTHONPATH"] = str(packages)
    remote.launch("x=0,1", HOLD)
    assert all("JobHeld" in note for note in remote.column("note"))
    remote.edit("config.yaml", "plain", "edited")
    remote.edit("parts.py", '"first"', '"second"')
    remote.write("app.py", "raise SystemExit('edited')")
    (packages / "thing-1.0.dist-info").rename(packages / "thing-2.0.dist-info")
    remote.release()
    remote.hucc("wait")
    assert [(s["text"], s["version"]) for (s,) in remote.starts()] == [("plain", "first")] * 2
    assert remote.column("note") == ["packages changed: thing 1.0 -> 2.0"] * 2
    assert len(list(remote.sweep.glob(".hucc/code/*"))) == 1


def test_preempting_a_pack_saves_all_four_and_spends_no_retry(remote):
    remote.write("hold")
    remote.launch("x=range(4)", runs_per_job=4)
    remote.until_working()
    remote.preempt()
    for run in remote.until(lambda run: run["state"] == "preempted"):
        assert Path(run["dir"], "count.txt").read_text() == str(run["step"])
    remote.remove("hold")
    remote.hucc("wait")
    assert remote.column("attempts") == [2] * 4


def test_scancel_is_never_revived_and_the_last_task_requeues_only_itself(remote):
    remote.write("hold")
    remote.launch("x=0,1,2")
    cancelled, _, last = remote.until_working()
    remote.run("scancel", cancelled["job"])
    remote.run("scancel", "--signal=USR2", last["job"])
    wait_until(lambda: remote.column("attempts")[2] == 2, poll_s=1)
    assert remote.column("state") == ["cancelled", "running", "running"]
    remote.remove("hold")
    assert remote.hucc("wait", check=False).returncode == 1
    assert remote.column("attempts") == [1, 1, 2]


def test_35_runs_are_split_capped_and_run_once_each(remote):
    remote.launch(*QUICK, "x=range(35)", max_parallel=3)
    assert len(set(remote.queue("%F"))) == 4
    most = 0
    while states := remote.queue("%T"):
        most = max(most, states.count("RUNNING"))
        time.sleep(0.1)
    assert most == 3
    remote.hucc("wait")
    assert list(map(len, remote.starts())) == [1] * 35


@pytest.mark.parametrize("when", ["before", "after"])
def test_killing_the_submitter_halfway_and_repeating_runs_each_once(remote, when):
    healthy, calls = dict(remote.env), remote.sweep.parent / "calls"
    submit = '$real "$@"'
    die = f"echo >> {calls}; [ $(wc -l < {calls}) -lt 2 ] || {{ kill -9 $PPID; exit; }}"
    remote.shim("sbatch", f"{die}; {submit}" if when == "before" else f"{submit}; {die}")
    assert remote.launch(*QUICK, "x=range(35)", check=False).returncode == -signal.SIGKILL
    remote.env = healthy
    output = remote.launch(*QUICK, "x=range(35)").stdout
    assert f"{25 if when == 'before' else 15} to resume" in output
    remote.hucc("wait")
    assert list(map(len, remote.starts())) == [1] * 35


def test_status_makes_one_call_for_any_number_of_jobs_and_imports_no_torch(remote):
    remote.launch(*QUICK, "x=range(25)", HOLD)
    calls = remote.sweep.parent / "calls"
    for name in ("squeue", "sacct", "scontrol"):
        remote.shim(name, f'echo {name} >> {calls}; exec $real "$@"')
    assert remote.column("state") == ["pending"] * 25
    assert calls.read_text() == "squeue\n"
    for command in ("status", "cancel", "wait", "clean", "retry"):
        done = remote.run(
            sys.executable, "-X", "importtime", HUCC, command, remote.sweep, check=False
        )
        assert "hucc_launch" in done.stderr
        assert "torch" not in done.stderr


def test_a_scheduler_that_fails_changes_nothing(remote):
    remote.launch(HOLD)
    remote.shim("squeue", "echo 'squeue: error: Unable to contact slurm controller' >&2; exit 1")
    assert "Unable to contact" in remote.hucc("status").stderr
    assert remote.column("state") == ["pending"]
    assert "Unable to contact" in remote.launch(HOLD, check=False).stderr
    assert len(list(remote.sweep.glob(".hucc/jobs/*"))) == 1


def test_waiting_outlasts_a_scheduler_that_does_not_answer(remote):
    silent = remote.sweep.parent / "silent"
    refusal = "echo 'error: Socket timed out on send/recv operation' >&2; exit 1"
    remote.shim("sbatch", f'[ ! -e {silent} ] || {{ {refusal}; }}; exec $real "$@"')
    silent.touch()
    assert "sbatch got no answer from SLURM" in remote.launch(*QUICK, check=False).stderr
    with background(HUCC, "wait", remote.sweep, env=remote.env) as waiting:
        assert any("Still waiting" in line for line in waiting.stdout)
        silent.unlink()
        assert waiting.wait(60) == 0
    assert list(map(len, remote.starts())) == [1]


def test_users_text_stays_text(remote):
    text = """a b'c"d #e \\f $(touch pwned) `touch pwned`; é\ntouch pwned"""
    config = {"text": text, "hydra": {"launcher": {"name": "${text}", "comment": "${text}"}}}
    remote.edit("config.yaml", "text: plain", yaml.safe_dump(config))
    remote.launch(HOLD)
    assert remote.queue("%j") == remote.queue("%k") == [text.replace("\n", " ")]
    remote.release()
    remote.hucc("wait")
    assert remote.starts()[0][0]["text"] == text
    assert not list(remote.sweep.parent.rglob("pwned"))


def test_every_key_of_the_stock_launcher_is_taken(remote):
    stock = {field.name for field in dataclasses.fields(SlurmQueueConf)}
    assert stock <= {field.name for field in dataclasses.fields(Options)}
    keys = {"partition": "grace", "mem_gb": 2, "gpus_per_node": 1, "cpus_per_task": "${cpus}"}
    remote.launch("cpus=1,3", HOLD, timeout_min=30, submitit_folder="unused", **keys)
    assert sorted(remote.queue("%c %P %m %l %b")) == [
        f"{n} grace 2G 30:00 gres:gpu:1" for n in (1, 3)
    ]


def test_a_job_that_cannot_start_or_be_submitted_says_why(remote):
    done = remote.launch(partition="nowhere", check=False)
    assert "nvalid partition" in done.stderr
    remote.launch(python="/no/such/python", wait="true", check=False)
    assert "the job did not start" in remote.column("error")[0]
    assert "/no/such/python" in remote.column("error")[0]


def test_a_profile_sets_up_a_site_whose_container_has_no_slurm_commands(remote):
    home, scratch = Path(remote.env["XDG_CONFIG_HOME"]) / "hucc", remote.sweep.parent / "scratch"
    home.mkdir(parents=True)
    profile = {
        "partition": "grace",
        "scratch": str(scratch),
        "setup": ["export INSIDE=${SLURM_JOB_PARTITION}"],
        "python": f"env -i PATH=/nothing CUDA_VISIBLE_DEVICES=$INSIDE {sys.executable}",
    }
    (home / "profile.yaml").write_text(yaml.safe_dump(profile))
    remote.write("hold")
    remote.run(sys.executable, "app.py", "-m", "hydra/launcher=hucc_slurm")
    (remote.sweep,) = scratch.glob("multirun/*/*")
    remote.run("scancel", "--signal=USR2", remote.until_working()[0]["job"])
    remote.until(lambda run: run["state"] == "preempted")
    remote.remove("hold")
    remote.until(lambda run: run["state"] == "done")  # with no `hucc wait` to help it
    assert [start["CUDA_VISIBLE_DEVICES"] for start in remote.starts()[0]] == ["grace"] * 2


def test_wait_feeds_in_what_a_submit_limit_refused(tmp_path, own_cluster):
    project = Project(tmp_path, "slurm", own_cluster("AccountingStorageEnforce=limits"))
    project.run("sacctmgr", "-i", "modify", "user", "root", "set", "MaxSubmitJobs=4")
    output = project.launch(*QUICK, "x=range(11)", HOLD).stdout
    assert "no room for 7 more jobs" in output
    assert "MaxSubmitJob" in project.column("note")[-1]
    with background(HUCC, "wait", project.sweep, env=project.env) as waiting:
        while waiting.poll() is None:
            with contextlib.suppress(AssertionError):  # the queue may be empty just now
                project.release()
            time.sleep(0.5)
    assert waiting.returncode == 0
    assert list(map(len, project.starts())) == [1] * 11


def test_without_sacct_every_ending_is_still_recognised(tmp_path, own_cluster):
    watched = "JobAcctGatherType=jobacct_gather/linux\nJobAcctGatherFrequency=1\n"
    env = own_cluster(f"{watched}JobAcctGatherParams=OverMemoryKill\nMinJobAge=2", accounting=False)
    project = Project(tmp_path, "slurm", env)
    project.write("hold")
    project.write("fault-0", "grow")
    project.launch("x=range(4)", mem_gb=0.3)
    wait_until(lambda: all(project.column("step")[1:]), poll_s=0.5)
    pid = project.starts()[1][0]["pid"]
    supervisor = int(project.run("ps", "-o", "ppid=", "-p", pid).stdout)
    for each in (supervisor, pid):
        os.kill(each, signal.SIGKILL)
    project.run("scancel", project.column("job")[2])
    wait_until(lambda: len(project.queue()) == 1, poll_s=0.5)

    project.run("scontrol", "update", "nodename=node1", "state=down", "reason=test")
    wait_until(lambda: project.queue("%T") == ["PENDING"], poll_s=0.5)
    project.revive_node()
    project.remove("hold")
    assert project.hucc("wait", check=False).returncode == 1
    project.shim("squeue", "true")  # as when SLURM has forgotten the jobs
    assert project.column("state") == ["failed", "failed", "cancelled", "done"]
    assert [error.split()[0] for error in project.column("error")[:2]] == ["out", "killed,"]


def test_a_run_whose_node_vanishes_is_shown_as_such_and_goes_on(remote):
    remote.write("hold")
    remote.launch()
    (run,) = remote.until_working()
    pid = remote.starts()[0][0]["pid"]
    supervisor = int(remote.run("ps", "-o", "ppid=", "-p", pid).stdout)
    # With srun stopped, the job doesn't learn that its run is gone, as on a dead node.
    for srun in remote.run("pgrep", "-f", f"^srun .*{remote.sweep}").stdout.split():
        os.kill(int(srun), signal.SIGSTOP)
    for each in (supervisor, pid):
        os.kill(each, signal.SIGKILL)
    remote.run("scontrol", "update", "nodename=node1", "state=down", "reason=test")
    wait_until(lambda: remote.queue("%T") == ["PENDING"], poll_s=0.5)
    (run,) = remote.status()
    remote.revive_node()
    assert (run["state"], run["note"][:13]) == ("preempted", "lost its node")
    remote.remove("hold")
    remote.hucc("wait")
    assert "The previous attempt vanished" in remote.hucc("logs", on=run["dir"]).stdout
