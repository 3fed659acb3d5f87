"""Which runs of a sweep count as one experiment. The runs are planned and trained in-process."""

import json
import math
import shutil
import signal

import hydra
import pytest
from helpers import record, same_weights, tiny
from hydra.core.global_hydra import GlobalHydra

import hucc
from hucc.cli import main
from hucc.cli.train import task
from hucc.config import parse_config
from hucc.hydra_ext.composition import isolated_hydra
from hucc_launch.common.errors import LaunchError
from hucc_launch.folders.record import Event, Proposal, Stage
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.planning.planner import Planner
from hucc_launch.search.history import outcome_of
from hucc_launch.submitting.submission import number_new_runs

SMALL = "device=cpu deterministic=true model.hidden=[8] eval.episodes=2 max_steps=160"
APEX = "agent.n_step=1 replay.warmup=16 replay.samples_per_insert=32 eval.interval=64"
PPO = "agent=ppo agent.steps=10"
DROPS = "checkpoint.keep_replay=false"
VARIANT = """
import hucc
from hucc.agents.apex import ApexLearner
class Mine(ApexLearner):
    weight = hucc.Schedule(values=(1, 0))
"""


def sweep(folder, *lines):
    """Does what `hucc train -m` would with one run for each line, and returns the plan."""
    with isolated_hydra():
        master = hydra.compose("config", return_hydra_config=True)
        planner = Planner(GlobalHydra.instance().config_loader(), master, task, Sweep(folder))
        wanted = planner.runs([f"{SMALL} {line}".split() for line in lines])
    planner.check_command(wanted)
    planner.survey_folder(wanted[0].options)
    plan = planner.plan(wanted)
    number_new_runs(plan.runs, len(plan.present))
    for run in (each for each in plan.runs if each.action.gives_job):
        run.write(written := run.folder.record())
        written.apply(Event.SUBMIT)
        run.folder.write_record(written)
        hucc.train(parse_config(run.config), folder / run.id)
    return plan


def actions(folder, *lines):
    return [run.label for run in sweep(folder, *lines).runs]


def report(folder, capsys):
    capsys.readouterr()
    main(["report", str(folder), "--json"])
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("settings", "change", "reason"),
    [
        (PPO, "max_steps=320", "schedule of optim.lr_schedule"),
        (PPO, "max_steps=80", "schedule of optim.lr_schedule"),
        (f"{APEX} agent=dqn", "max_steps=320", "schedule of agent.epsilon"),
        (f"{APEX} agent.learner=annealed:Mine", "max_steps=320", "agent.learner_args.weight"),
        (f"{APEX} {DROPS}", "max_steps=320", "replay was dropped"),
        (f"{APEX} {DROPS}", "final_updates=3", "replay was dropped"),
        (f"{APEX} final_updates=3", "max_steps=320", "final_updates were made"),
        (APEX, "stop_at_return=1", "ended it at another step"),
        (f"{APEX} stop_at_return=1", "eval.interval=96", "depends on eval.interval"),
        (f"{APEX} stop_at_return=1 eval.interval=null", "max_steps=320", "another step"),
        (APEX, "max_steps=80 final_updates=3", "already past this max_steps"),
        (f"{APEX} callbacks=[hucc:Callback]", "max_steps=320", "callbacks may depend"),
    ],
)
def test_a_budget_that_makes_another_experiment_makes_another_run(
    tmp_path, monkeypatch, capsys, settings, change, reason
):
    (tmp_path / "annealed.py").write_text(VARIANT)
    monkeypatch.syspath_prepend(tmp_path)
    (first,) = sweep(tmp_path, settings).runs
    before = (tmp_path / first.id / "metrics.jsonl").read_bytes()
    plan = sweep(tmp_path, f"{settings} {change}")
    assert plan.counts() == {"new": 1}
    assert reason in plan.notes[0]
    assert (tmp_path / first.id / "metrics.jsonl").read_bytes() == before
    assert [row["seeds"] for row in report(tmp_path, capsys)] == [1, 1]
    assert actions(tmp_path, f"{settings} {change}", settings) == ["done", "done"]


@pytest.mark.parametrize(
    ("settings", "change"),
    [
        (f"{APEX} replay.beta_updates=20", "max_steps=320"),
        (f"{APEX} final_updates=3", "final_updates=6"),
        (f"{APEX} stop_at_return=1", "stop_at_return=null"),
        (f"{APEX} {DROPS} stop_at_return=999", "stop_at_return=null"),
        (f"{APEX} max_time_s=1e-9", "max_time_s=null"),
        (f"{PPO} optim.lr_schedule.at=[0,1000]", "max_steps=320"),
    ],
)
def test_a_continued_run_ends_as_a_fresh_one(tmp_path, settings, change):
    sweep(tmp_path, settings)
    (run,) = sweep(tmp_path, f"{settings} {change}").runs
    assert run.action == "continue"
    hucc.train(parse_config(run.config), tmp_path / "fresh")
    assert same_weights(tmp_path / run.id, tmp_path / "fresh")
    assert "resumed_from" not in record(tmp_path / run.id)


def test_a_finished_run_is_left_by_a_smaller_budget_and_by_other_resources(tmp_path):
    sweep(tmp_path, APEX)
    assert actions(tmp_path, f"{APEX} max_steps=80 eval.interval=9 learner.graph=false") == ["done"]
    assert actions(tmp_path, f"{APEX} learner.precision=bfloat16") == ["new"]


def test_each_listed_budget_is_a_run_which_is_found_after_the_others_are_deleted(tmp_path):
    short, long = sweep(tmp_path, APEX, f"{APEX} max_steps=320").runs
    (tmp_path / short.id / "run.json").unlink()
    (again,) = sweep(tmp_path, f"{APEX} max_steps=320").runs
    assert (again.id, again.label) == (long.id, "done")


@pytest.mark.parametrize(
    ("change", "noted"),
    [({"max_steps": 320}, "max_steps 160"), ({"actors": {"threads": 2}}, "other actors.threads")],
)
def test_a_run_that_is_resumed_into_another_experiment_is_kept_apart(
    tmp_path, capsys, change, noted
):
    (run,) = sweep(tmp_path, PPO).runs
    config = parse_config(run.config).with_changes(change)
    hucc.train(config, tmp_path / run.id)
    same = f"{PPO} max_steps={config.max_steps} actors.threads={config.actors.threads}"
    assert actions(tmp_path, same, f"{same} seed=1") == ["new", "new"]
    rows = report(tmp_path, capsys)
    assert {row["config"]["resumed_from"]: row["seeds"] for row in rows} == {None: 2, noted: 1}


def test_a_run_that_goes_on_after_losing_its_replay_is_kept_apart(tmp_path):
    class Interrupt(hucc.Callback):
        def on_evaluation(self, run, scores):
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        hucc.train(tiny(), tmp_path, callbacks=[Interrupt()])
    shutil.rmtree(tmp_path / "checkpoints" / "replay")
    hucc.train(tiny(), tmp_path)
    assert record(tmp_path)["resumed_from"] == ["a lost replay"]


def test_precisions_are_not_pooled_where_the_record_ignores_the_whole_learner(tmp_path, capsys):
    """The first release wrote such records."""
    other = f"{PPO} seed=1 learner.precision=bfloat16"
    for run in sweep(tmp_path, PPO, other, f"{PPO} seed=2 learner.threads=1").runs:
        with run.folder.editing() as released:
            released.ignored = ["device", "learner"]
    found = [(*row["config"].items(), row["seeds"]) for row in report(tmp_path, capsys)]
    key = "learner.precision"
    assert sorted(found) == [((key, "bfloat16"), 1), ((key, "float32"), 2)]


def test_a_run_is_made_once_whatever_its_unused_keys_are(tmp_path, capsys):
    agents = PPO, "agent=dqn"
    lines = [f"{a} replay.warmup=32 replay.batch_size={n}" for a in agents for n in (4, 8)]
    ppo, *others = sweep(tmp_path, *lines).runs
    assert len(others) == 2
    assert hucc.compose(*record(tmp_path / ppo.id)["overrides"]).agent.kind == "ppo"
    found = {
        (row["config"]["agent"], row["config"]["replay.batch_size"])
        for row in report(tmp_path, capsys)
    }
    assert found == {("ppo", None), ("dqn", 4), ("dqn", 8)}
    assert actions(tmp_path, PPO) == ["done"]
    with pytest.raises(LaunchError, match=r"replay\.batch_size: has no effect"):
        sweep(tmp_path, *lines[:2])


def test_a_run_that_made_no_update_has_no_score(tmp_path, capsys):
    with pytest.raises(LaunchError, match=r"replay\.warmup: every run"):
        sweep(tmp_path, "seed=0", "seed=1")
    _, idle = sweep(tmp_path, APEX, f"{APEX} replay.warmup=500").runs
    learnt, unranked = report(tmp_path, capsys)
    assert learnt["mean"] > 0
    assert (unranked["mean"], unranked["left_out"]) == (None, ["seed 0 made no update"])
    outcome = outcome_of(
        idle.folder, Proposal("", "", Stage.TRIAL, 0, (), ()), idle.folder.record()
    )
    assert (outcome.state, outcome.error) == ("failed", "it made no update")
    assert math.isnan(hucc.train(tiny(max_steps=100), tmp_path / "single")["eval/return"])


@pytest.mark.slow
def test_a_search_with_a_budget_that_its_trials_cannot_get_counts_only_fresh_ones(local):
    search = "optim.lr=interval(0.001,0.01) hydra.sweeper.search=tpe hydra.sweeper.samples=2"
    command = [*f"{SMALL} {PPO} {search}".split(), "hydra.launcher.max_parallel=1"]
    for _ in range(2):
        for steps in (160, 320):
            local.train(*command, f"max_steps={steps}")
    ended = sorted((run["step"], run["attempts"]) for run in local.status())
    assert ended == [(160, 1), (160, 1), (320, 1), (320, 1)]
