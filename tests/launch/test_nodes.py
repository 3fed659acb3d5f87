"""One run on two nodes."""

import contextlib
import re
from pathlib import Path

import pytest
import torch
from helpers import wait_until, without_flock
from projects import Project

from hucc.checkpoints.store import read_checkpoint
from hucc_launch.folders.checkpoints import newest_checkpoint

pytestmark = pytest.mark.slow

TASKS = {
    "cartpole": ("experiment=cartpole_apex", lambda score: score >= 475),
    "dice": (
        "experiment=liars_dice_rebel env.faces=3 agent.iterations=128 agent.eval_iterations=128 "
        "actors.threads=1 model.hidden=[32,32] replay.batch_size=128 replay.samples_per_insert=8 "
        "optim.lr=0.01 eval.episodes=128 eval.interval=4000 max_steps=2e5",
        lambda score: score <= 0.02,  # an untrained network's is above 0.15
    ),
}


@pytest.mark.timeout(600)
def test_two_ranks_survive_preemption_keep_one_model_and_learn(two_nodes, tmp_path):
    """Both runs at once. Each idles in its first evaluation until it has been preempted.

    Their nodes have no flock."""
    gate = """
import pathlib, time
from hucc.core.cancellation import check_cancelled
from hucc.evaluation.scoring import play_episodes
def evaluate(policy, envs, config):
    pathlib.Path(f"waiting-{config.agent.kind}").touch()
    while not pathlib.Path("open").exists():
        check_cancelled()
        time.sleep(0.1)
    return (policy._agent.evaluate or play_episodes)(policy, envs, config)
"""
    with contextlib.closing(Project(tmp_path, "slurm", two_nodes)) as project:
        project.write("gate.py", gate)
        no_flock = without_flock(tmp_path)
        for (settings, _), goal in zip(TASKS.values(), (475, 0.02), strict=True):
            project.train(
                *settings.split(),
                f"stop_at_return={goal}",
                "device=cpu",
                "eval.function=gate:evaluate",
                "hydra.launcher.nodes=2",
                f"hydra.launcher.setup=['export LD_PRELOAD={no_flock}']",
            )
        wait_until(lambda: len([*project.folder.glob("waiting-*")]) == 2, timeout_s=200, poll_s=0.5)
        assert project.queue("%D %T") == ["2 RUNNING"] * 2
        project.preempt()
        wait_until(lambda: "running" not in project.column("state"), poll_s=0.5)
        project.write("open")
        project.hucc("wait")
        runs = project.status()

    for run, (_, is_good) in zip(runs, TASKS.values(), strict=True):
        folder = Path(run["dir"])
        assert (run["state"], run["attempts"]) == ("done", 2)
        assert is_good(run["score"])
        ours, theirs = (
            read_checkpoint(newest_checkpoint(own))["model"] for own in (folder, folder / "ranks/1")
        )
        assert all(torch.equal(ours[name], theirs[name]) for name in ours)
        for log in (folder / "train.log", folder / "ranks/1/train.log"):
            saved = re.findall(r"Interrupted and saved at ([\d,]+)", text := log.read_text())
            assert re.findall(r"Resuming from step ([\d,]+)\.", text) == saved != []
            assert "averaging gradients with gloo: not every rank is on a GPU" in text
