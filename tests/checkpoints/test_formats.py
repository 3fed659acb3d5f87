"""Folders that a release wrote, which every later one must open. Never regenerate them."""

import json
import logging
import os
import pickle
import pkgutil
import sys
import tarfile
from pathlib import Path

import pytest
import yaml
from helpers import HUCC, TESTS, environment, record, run
from scipy import stats

import hucc
from hucc.checkpoints.store import read_newest_intact
from hucc.cli import main
from hucc.config import parse_config
from hucc.hydra_ext.sweep_rules import RunRules
from hucc_launch.common.files import locked
from hucc_launch.folders.metrics import read_metrics
from hucc_launch.folders.record import Record
from hucc_launch.folders.run_folder import RunFolder

AGENTS = "apex", "r2d2", "sac", "skills", "hsd3", "rebel", "efficientzero", "ppo", "dqn", "td3"


@pytest.fixture
def old(tmp_path):
    """A small run of each agent, a dataset, a sweep, a search and a population.

    `unfinished` has a plain app, and its sweeps that were left half done or queued. All the sweep
    folders are without their frozen code.
    """
    for file in (TESTS / "checkpoints" / "formats").glob("*.tar.xz"):
        with tarfile.open(file) as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)  # new in 3.11.4
            archive.extractall(tmp_path)
    return tmp_path


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.slow
def test_a_run_of_format_1_scores_as_it_did_and_resumes_whole(old, agent, capsys):
    folder = old / "runs" / agent
    metric, before = record(folder)["objective"]["metric"], read_metrics(folder)
    main(["eval", str(folder), "--json"])
    assert json.loads(capsys.readouterr().out)[metric] == pytest.approx(before[-1][metric], 1e-3)
    counts = []

    class Counting(hucc.Callback):
        def on_start(self, run):
            counts.append(run.setup.learner.updates)

    config = yaml.safe_load((folder / "config.yaml").read_text()) | {"max_steps": 700}
    hucc.train(config, folder, callbacks=[Counting()])
    after, log = read_metrics(folder), (folder / "train.log").read_text()
    assert counts == [before[-1]["train/updates"]]
    assert after[: len(before)] == before
    assert after[-1]["train/updates"] > before[-1]["train/updates"]
    if agent != "ppo":
        assert after[-1]["replay/size"] >= before[-1]["replay/size"]
    assert "Resuming from step" in log
    assert "new episodes" not in log
    assert "warms up again" not in log


def test_kept_weights_of_format_1_score_as_they_did(old, capsys):
    scores = [row["eval/return"] for row in read_metrics(old / "runs/ppo") if "eval/return" in row]
    main(["eval", str(old / "runs/ppo/checkpoints/best.npz"), "--seed", "0", "--json"])
    assert json.loads(capsys.readouterr().out)["eval/return"] == max(scores)


@pytest.mark.parametrize("name", ["search", "population"])
def test_a_search_of_format_1_is_reported_as_it_was(old, name):
    before = json.loads((old / f"{name}.json").read_text())
    now = json.loads(run(HUCC, "report", old / name, "--json").stdout)
    assert [{key: row[key] for key in before[0]} for row in now] == before


@pytest.mark.slow
def test_a_search_of_format_1_goes_on_without_repeating_a_run(old):
    def attempts():
        runs = json.loads(run(HUCC, "status", old / "search", "--json").stdout)
        assert {each["state"] for each in runs} == {"done"}
        return {each["id"]: each["attempts"] for each in runs}

    before, again = attempts(), (old / "search.txt").read_text().split()
    more = "hydra.sweeper.samples=4", "hydra.sweeper.confirm=0"
    run(HUCC, "train", "-m", *again, *more, f"hydra.sweep.dir={old}/search")
    after = attempts()
    assert before.items() < after.items()
    assert len(after) == len(before) + 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["search", "population"])
def test_a_finished_search_of_format_1_is_not_run_again(old, name):
    before = {path: path.read_bytes() for path in old.glob(f"{name}/*/metrics.jsonl")}
    again = (old / f"{name}.txt").read_text().split()
    said = run(HUCC, "train", "-m", *again, f"hydra.sweep.dir={old / name}").stdout
    assert "The search has nothing more to run" in said
    assert {path: path.read_bytes() for path in old.glob(f"{name}/*/metrics.jsonl")} == before


def test_a_run_of_another_precision_is_not_pooled_with_those_of_format_1(old):
    earlier = next(old.glob("sweep/*/config.yaml"))
    config = yaml.safe_load(earlier.read_text()) | {"seed": 2, "learner": {"precision": "bfloat16"}}
    lines = [*record(earlier.parent)["overrides"], "seed=2", "learner.precision=bfloat16"]
    hucc.train(config, new := old / "sweep" / "new", labels=lines)
    with RunFolder(new).editing() as edited:
        edited.ignored = list(RunRules.ignored_keys)
    rows = json.loads(run(HUCC, "report", old / "sweep", "--json").stdout)
    found = sorted((row["config"]["learner.precision"], row["seeds"]) for row in rows)
    assert found == [("bfloat16", 1), ("float32", 2), ("float32", 2)]


@pytest.mark.parametrize("source", ["", "checkpoints/best.npz"])
def test_ppo_of_format_1_passes_on_the_scale_of_its_returns(old, source):
    folder = old / "runs" / "ppo"
    scale = read_newest_intact(folder)["learner"]["mean_square"]
    config = yaml.safe_load((folder / "config.yaml").read_text())
    with hucc.setup_training(parse_config(config | {"init_from": folder / source})) as setup:
        assert setup.learner.inherited_state()["mean_square"] == scale > 1


def test_a_dataset_of_format_1_loads(old):
    assert len(hucc.PrioritizedReplay.from_dataset(old / "episodes.npz", episodes=True)) == 3


def test_a_run_learns_from_a_dataset_of_each_format(old):
    clipped = {
        "kind": "gym",
        "id": "CartPole-v1",
        "wrappers": [{"kind": "ClipReward", "max_reward": 0.5}],
    }
    for name, env, steps, reward in (("episodes", {}, 30, 1), ("episodes-2", clipped, 33, 0.5)):
        replay = {"dataset": str(old / f"{name}.npz"), "batch_size": steps, "alpha": 0}
        with hucc.setup_training({"env": env, "replay": replay, "agent": {"n_step": 1}}) as setup:
            items = setup.source.next_batch().data
        assert items["reward"].tolist() == [reward] * steps
        assert (items["discount"] == 0).sum() == 3


@pytest.mark.slow
def test_a_sweep_of_format_1_is_reported_as_it_was_and_goes_on(old):
    def printed(command):
        return json.loads(run(HUCC, command, old / "sweep", "--json").stdout)

    report = json.loads((old / "report.json").read_text())
    for row in report:  # that release's interval was too narrow
        ends = stats.ttest_1samp(row["scores"], 0).confidence_interval()
        row["ci_low"], row["ci_high"] = map(pytest.approx, ends)
    assert [{key: now[key] for key in report[0]} for now in printed("report")] == report
    before = {each["id"] for each in printed("status") if each["state"] == "done"}
    assert len(before) == 4
    again = (old / "overrides.txt").read_text().split()
    run(HUCC, "train", "-m", *again, "max_steps=700", f"hydra.sweep.dir={old}/sweep")
    runs = printed("status")
    assert {(each["id"], each["step"], each["attempts"]) for each in runs} == {
        (name, 700, 2) for name in before
    }
    assert all("Resuming" in Path(each["dir"], "train.log").read_text() for each in runs)


def test_a_template_of_format_1_names_a_log_handler_that_todays_code_has(old):
    (file,) = old.glob("sweep/.hucc/templates/*")
    RunRules.upgrade_template(template := pickle.loads(file.read_bytes()))
    (handler,) = template.hydra.job_logging.handlers.values()
    assert issubclass(pkgutil.resolve_name(handler["class"]), logging.Handler)


@pytest.fixture
def project(old):
    """The plain app's folder, as if its sweeps had been submitted from here."""
    folder = old / "unfinished"
    for file in (*folder.rglob("plan.json"), *folder.rglob("job.sh")):
        file.write_text(file.read_text().replace("/tmp/unfinished", str(folder)))
    return folder


def repeat(project, name, *more, **options):
    again = (project / f"{name}.txt").read_text().split()
    command = sys.executable, "app.py", "-m", *again, *more, f"hydra.sweep.dir=sweeps/{name}"
    return run(*command, cwd=project, **options)


def statuses(sweep, **options):
    return json.loads(run(HUCC, "status", sweep, "--json", **options).stdout)


def steps_taken(runs):
    """The app appends each step that it takes, so one that was done twice shows."""
    return [Path(each["dir"], "steps.txt").read_text().split() for each in runs]


ALL_STEPS = ["1", "2", "3", "4", "5", "6"]


def test_the_failures_of_format_1_get_their_causes(project):
    found = {
        r["overrides"][0]: (r["state"], r["cause"]) for r in statuses(project / "sweeps/sweep")
    }
    assert found == {
        "fault=none": ("done", None),
        "fault=raises": ("failed", "config"),
        "fault=full": ("failed", "cluster"),
        "fault=SIGKILL": ("failed", "cluster"),
        "fault=SIGABRT": ("failed", "config"),
        "fault=stopped": ("preempted", None),
        "fault=waiting": ("pending", None),
    }


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ("lost its node, or was killed, 6 times in a row", "cluster"),
        ("its node was lost, and SLURM did not requeue it", "cluster"),
        ("killed, together with its job's supervisor", "cluster"),
        ("its workers ended without taking it", "cluster"),
        ("task 1 ended with code -9: see output.log", "cluster"),
        ("the job did not start: python: command not found", "cluster"),
        ("HuccError: cannot write in /runs/a: Disk quota exceeded. Free some space", "cluster"),
        ("out of memory: killed by the kernel. Retry with a larger mem_gb.", "config"),
        ("time limit: reached 3 times, and max_num_timeout is 2", "config"),
        ("killed by SIGSEGV", "config"),
        ("task 1 ended with code 1: ValueError: a bad value", "config"),
        ("its config is invalid: optim.lr: should be more than 0", "config"),
        ("RuntimeError: a worker was killed by SIGKILL", "config"),
    ],
)
def test_an_error_of_format_1_tells_its_cause(error, cause):
    assert Record.from_json({"format": 1, "state": "failed", "error": error}).cause == cause


def test_a_record_of_format_1_loses_nothing_when_it_is_written_again(old):
    """A job of that release may still be running, and reads what today's commands write."""
    files = list(old.rglob("run.json"))
    assert len(files) > 40
    for file in files:
        before = json.loads(file.read_bytes())
        after = json.loads(json.dumps(Record.from_json(before).to_json()))
        always_read = {"state", "error", "attempts", "code", "job", "retries", "timeouts", "number"}
        for key, value in before.items():
            if value or key in always_read:
                assert after[key] == value, (file, key)


def test_frozen_code_of_format_1_is_refused_and_todays_code_finishes_its_runs(project):
    sweep = project / "sweeps/sweep"
    before = statuses(sweep)
    for command in (("retry", sweep), ("debug", before[1]["dir"])):
        refused = run(HUCC, *command, check=False, cwd=project)
        assert refused.returncode == 1
        assert "another version of the launcher. Add `--code today`" in refused.stderr
    assert statuses(sweep) == before
    run(HUCC, "retry", sweep, "--code", "today", cwd=project)
    after = statuses(sweep)
    assert [each["attempts"] for each in after] == [1, 2, 2, 2, 2, 2, 1]
    assert steps_taken(after) == [ALL_STEPS] * 7


def test_a_half_done_search_of_format_1_is_finished_and_confirmed(project):
    before = statuses(project / "sweeps/search")
    assert [each["state"] for each in before] == ["done", "preempted"]
    assert "The search is over: its 3 trials have ended" in repeat(project, "search").stdout
    after = statuses(project / "sweeps/search")
    assert [each["id"] for each in after[:2]] == [each["id"] for each in before]
    assert [each["attempts"] for each in after] == [1, 2, *[1] * 7]
    assert steps_taken(after) == [ALL_STEPS] * (3 + 3 * 2)


def test_todays_command_does_not_leave_further_trials_to_workers_of_format_1(project):
    with locked(project / "sweeps/search/.hucc/jobs/0001/alive"):  # as by a live worker
        said = repeat(project, "search", "hydra.launcher.dry_run=true").stdout
    assert "1 already done, 1 already requeued, 1 new" in said


def test_a_half_done_population_of_format_1_is_finished(project):
    before = statuses(project / "sweeps/population")
    assert [each["state"] for each in before] == ["pruned", *["preempted"] * 3]
    repeat(project, "population")
    after = statuses(project / "sweeps/population")
    assert after[0] == before[0]
    assert [each["id"] for each in after[:4]] == [each["id"] for each in before]
    assert steps_taken(each for each in after if each["state"] == "done") == [ALL_STEPS] * 3


def test_queued_workers_of_format_1_are_followed_and_cancelled(project):
    sweep, commands = project / "sweeps/queued", project / "bin"
    queue = "".join(f"26|{task}|PENDING|Priority|job.sh\n" for task in (0, 1))
    commands.mkdir()
    for name, text in {"squeue": f"printf '{queue}'", "scancel": 'echo "$@" > "$0.called"'}.items():
        (commands / name).write_text(f"#!/bin/sh\n{text}\n")
        (commands / name).chmod(0o755)
    slurm = {"env": environment(PATH=f"{commands}:{os.environ['PATH']}")}
    found = [(each["state"], each["note"]) for each in statuses(sweep, **slurm)]
    assert found == [("pending", "queued: Priority")] * 3
    assert "3 already queued" in repeat(project, "queued", **slurm).stdout
    run(HUCC, "cancel", sweep, **slurm)
    assert (commands / "scancel.called").read_text().split()[-1] == "26_[0-1]"
    assert [each["state"] for each in statuses(sweep, **slurm)] == ["cancelled"] * 3
