"""hucc's runs that start from the runs of an earlier sweep."""

import json
import re

import pytest
import torch
from helpers import HUCC, record, run, tiny, wait_until
from made_up import edit_record
from projects import wanted

import hucc
from hucc_launch.common.errors import LaunchError
from hucc_launch.common.settings import flat_items
from hucc_launch.folders.metrics import last_row
from hucc_launch.folders.record import Record
from hucc_launch.folders.run_folder import RunFolder

SMALL = [
    *("device=cpu", "deterministic=true", "max_steps=1000", "replay.warmup=200", "log.interval=10"),
    *("replay.batch_size=16", "replay.samples_per_insert=1", "actors.envs_per_thread=2"),
    *("eval.interval=10", "eval.max_episode_steps=5", "eval.episodes=2", "eval.envs=2"),
]
# Keeps a run's first attempt going for minutes, and leaves the weights alone.
DAWDLE = """
import json, time, hucc
class Dawdle(hucc.Callback):
    def on_evaluation(self, run, scores):
        if json.loads((run.folder / "run.json").read_text())["attempts"] == 1:
            time.sleep(2)
"""
SAC = "agent=sac env=pendulum"


def by_seed(sweep):
    folders = (each.parent for each in sweep.glob("*/run.json"))
    return {RunFolder(each).config()["seed"]: each for each in folders}


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_both_stages_of_hsd3_are_submitted_at_once_and_survive_preemption(remote):
    remote.write("dawdle.py", DAWDLE)
    shared = [*SMALL, "seed=0,1,2", "callbacks=[dawdle:Dawdle]", "hydra.launcher.wait=false"]
    first, second = remote.sweep, remote.sweep.with_name("task")
    remote.train("experiment=pointmass_pretrain", *shared)
    remote.sweep = second
    remote.train("experiment=pointmass_hsd3", f"agent.skills={first}", *shared)
    assert len(remote.queue()) == 3

    def until(condition, sweep):
        """Reads only files, because a command of hucc's might start the runs that wait."""
        wait_until(lambda: all(map(condition, by_seed(sweep).values())), 240, poll_s=0.5)

    for sweep in (first, second):
        until(lambda folder: last_row(folder).get("step"), sweep)
        remote.preempt()
        until(lambda folder: record(folder)["state"] == "done", sweep)

    for seed in range(3):
        earlier, folder = by_seed(first)[seed], by_seed(second)[seed]
        skill = hucc.load_policy(folder).model["lo"]["pi"].state_dict()
        torch.testing.assert_close(skill, hucc.load_policy(earlier).model["pi"].state_dict())
        for each in (earlier, folder):
            assert re.search(r"Resuming from step [1-9]", (each / "train.log").read_text())
    (row,) = json.loads(remote.hucc("report", "--json").stdout)
    assert row["seeds"] == 3
    again = remote.train("experiment=pointmass_hsd3", f"agent.skills={first}", *shared)
    assert "3 already done" in again.stdout


def queued(sweep, *batch):
    """Makes a sweep whose runs have their configs, and nothing else yet."""
    for index, line in enumerate(batch):
        (folder := sweep / str(index)).mkdir(parents=True)
        RunFolder(folder).write_config(hucc.compose(*line.split()).to_dict())
        RunFolder(folder).write_record(Record(overrides=line.split(), job=f"0001/{index}"))
    (sweep / "sweep.json").write_text("{}")
    return sweep


@pytest.mark.parametrize(
    ("later", "message"),
    [
        (f"{SAC} init_from=FIRST model.hidden=[9]", r"pi.layers.0.weight is \[64, 3\] there"),
        (f"{SAC} init_from=FIRST init_parts=[actor]", "has no actor. It has pi, "),
        (f"{SAC} init_from=FIRST model.activation=tanh", "Set model.activation=relu"),
        (f"{SAC} init_from=FIRST env.wrappers=[normalize]", "other env.wrappers"),
        ("agent=sac env=pointmass init_from=FIRST", "doesn't fit this run's model"),
        ("experiment=pointmass_hsd3 agent.skills=FIRST", "holds no pre-trained skills"),
    ],
)
def test_stages_that_do_not_fit_are_refused_before_the_first_has_run(tmp_path, later, message):
    with pytest.raises(LaunchError, match=message):
        wanted(later.replace("FIRST", str(queued(tmp_path, SAC))))


def test_a_later_stage_has_no_random_steps_unless_its_command_asks_for_them(tmp_path):
    later = f"experiment=pointmass_pretrain init_from={tmp_path}"
    queued(tmp_path, "experiment=pointmass_pretrain")
    runs = wanted(later, f"{later} agent.random_steps=1000", f"{later} init_parts=[q]")
    assert [each.config["agent"]["random_steps"] for each in runs] == [0, 1000, 1000]


def test_each_run_takes_the_network_of_the_skills_that_it_follows(tmp_path):
    first = "experiment=pointmass_pretrain"
    queued(tmp_path, *(f"{first} agent.gamma=0.{n} model.hidden=[{n}]" for n in (5, 7)))
    later = f"experiment=pointmass_hsd3 agent.skills={tmp_path}"
    runs = wanted(f"{later} agent.gamma=0.5", f"{later} agent.gamma=0.7")
    assert [each.config["model"]["lo"]["hidden"] for each in runs] == [[5], [7]]


def test_a_single_run_takes_the_finished_run_with_its_seed(tmp_path):
    (sweep := tmp_path / "sweep").mkdir()
    (sweep / "sweep.json").write_text("{}")
    for seed in (0, 1):
        hucc.train(tiny(seed=seed, max_steps=16), sweep / str(seed), labels=[f"seed={seed}"])
        edit_record(sweep / str(seed), job=f"0001/{seed}")
    with hucc.setup_training(tiny(seed=1, init_from=sweep)) as setup:
        expected = hucc.load_policy(sweep / "1").model.state_dict()
        torch.testing.assert_close(setup.model.state_dict(), expected)
    with pytest.raises(hucc.ConfigError, match=r"no run with seed=2\. Its seeds are 0"):
        hucc.setup_training(tiny(seed=2, init_from=sweep))
    edit_record(sweep / "0", state="cancelled")
    with pytest.raises(hucc.ConfigError, match=r"its state is cancelled.*init_from=.*\.npz"):
        hucc.setup_training(tiny(init_from=sweep))
    edit_record(sweep / "0", state="running")
    failed = run(HUCC, "train", f"init_from={sweep}", cwd=tmp_path, check=False)
    assert "has not ended. Wait for it, or add -m" in failed.stderr


@pytest.mark.parametrize(
    ("preset", "key"), [("pointmass_pretrain", "init_from"), ("pointmass_hsd3", "agent.skills")]
)
def test_a_checkpoint_of_the_earlier_run_is_left_for_the_job_to_find(tmp_path, preset, key):
    queued(tmp_path, "experiment=pointmass_pretrain")
    best = "${after:}/checkpoints/best.npz"
    (later,) = wanted(f"experiment={preset} {key}={best} hydra.launcher.after={tmp_path}")
    assert dict(flat_items(later.config))[key] == best
