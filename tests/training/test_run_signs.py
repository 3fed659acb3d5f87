"""What a run itself shows: videos, TensorBoard's tabs, and where its time goes."""

import time

import numpy as np
import pytest
from helpers import same_weights, tiny, toy_env
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import (
    SESSION_START_INFO_TAG,
    parse_session_start_info_plugin_data,
)
from toys import Counting

import hucc
from hucc.agents.apex.learner import ApexLearner
from hucc.cli import main
from hucc.models.replica import Replica
from hucc.training.metrics.timing import Stages, mark_weights, policy_lag
from hucc_launch.folders.metrics import read_metrics
from hucc_launch.monitor.pages import Pages
from hucc_launch.results.sweep_view import SweepView


@pytest.mark.parametrize("env", [{}, {"kind": "gym", "id": "CartPole-v1"}], ids=["compiled", "gym"])
def test_videos_reach_the_folder_tensorboard_and_visdom_and_change_nothing(tmp_path, env):
    config = tiny(env=env, deterministic=True, eval={"episodes": 1})
    result = hucc.train(config.with_changes({"video": {"enabled": True}}), tmp_path / "a")
    hucc.train(config, tmp_path / "b")
    assert same_weights(tmp_path / "a", tmp_path / "b")
    video = tmp_path / "a" / "videos" / "000000000002000.gif"
    assert (
        Image.open(video).n_frames == result["eval/episode_length"] or result["eval/return"] > 200
    )
    board = EventAccumulator(str(tmp_path / "a" / "tb")).Reload()
    assert board.Images("eval/video")[-1].encoded_image_string == video.read_bytes()
    view = SweepView(tmp_path / "a")
    view.refresh()
    assert "data:image/gif" in str(Pages(view, "main").run(view.runs[0])["video"])

    for name, sign in (("x.gif", b"GIF8"), ("x.mp4", b"ftyp")):
        main(["eval", str(tmp_path / "b"), "--video", str(tmp_path / name)])
        assert sign in (tmp_path / name).read_bytes()[:12]


def test_an_env_that_cannot_render_costs_one_warning(tmp_path):
    hucc.train(tiny(env=toy_env("Counting"), video={"enabled": True, "interval_s": 0}), tmp_path)
    assert (tmp_path / "train.log").read_text().count("No more videos") == 1


def test_hyperparameters_are_in_the_hparams_tab(tmp_path):
    hucc.train(tiny(max_steps=300, agent={"gamma": 0.5}), tmp_path)
    content = EventAccumulator(str(tmp_path / "tb")).Reload().PluginTagToContent("hparams")
    settings = parse_session_start_info_plugin_data(content[SESSION_START_INFO_TAG]).hparams
    assert settings["agent.gamma"].number_value == 0.5
    assert settings["model.hidden"].string_value == "[64, 64]"


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize(
    ("name", "owner", "method", "delay_s", "key"),
    [
        ("env", Counting, "step", 0.003, "env.workers"),
        ("inference", Replica, "__call__", 0.05, "actors.envs_per_thread"),
        ("learner", ApexLearner, "update", 0.05, "replay.samples_per_insert"),
    ],
)
@pytest.mark.slow
def test_a_slowed_part_is_named(
    tmp_path, monkeypatch, deterministic, name, owner, method, delay_s, key
):
    real = getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *args: (time.sleep(delay_s), real(*args))[1])
    config = tiny(
        env=toy_env("Counting"), inference="torch", max_steps=750, deterministic=deterministic
    )
    hucc.train(config, tmp_path)
    verdict = next(
        x for x in (tmp_path / "train.log").read_text().splitlines() if "Bottleneck" in x
    )
    assert f"Bottleneck: {name}." in verdict
    assert key in verdict
    assert max(row.get(f"time/{name}", 0) for row in read_metrics(tmp_path)) > 0.5


@pytest.mark.parametrize(
    ("training_s", "evaluating_s", "is_named"), [(60, 270, True), (60, 59, False), (1, 4, False)]
)
def test_evaluations_are_named_if_they_take_long_and_longer_than_training(
    training_s, evaluating_s, is_named
):
    stages = Stages(tiny())
    stages.add("elapsed", training_s)
    stages.add("evaluation", evaluating_s)
    assert bool(stages.slow_evaluations()) == is_named


def test_a_run_with_slow_evaluations_says_so(tmp_path, monkeypatch):
    real = Stages.add

    def add(self, name, seconds):
        real(self, name, 500 if name == "evaluation" else seconds)

    monkeypatch.setattr(Stages, "add", add)
    hucc.train(tiny(max_steps=200, eval={"interval": None}), tmp_path)
    assert "Evaluations took 500.0 s, and training only" in (tmp_path / "train.log").read_text()


def test_the_policy_lag_by_hand_and_in_a_run(tmp_path):
    marks = []
    for inserted, updates in [(100, 4), (200, 8)]:
        mark_weights(marks, inserted, updates, capacity=1000)
    assert policy_lag(marks, np.array([99, 100, 250]), updates=10) == (10 + 6 + 2) / 3

    # An update for every 16 items, so a uniform draw from 1,000 is about 31 updates old.
    hucc.train(tiny(deterministic=True, max_steps=5000, replay={"alpha": 0}), tmp_path)
    rows = read_metrics(tmp_path)[-6:]
    assert np.mean(
        [r["replay/policy_lag"] for r in rows if "replay/policy_lag" in r]
    ) == pytest.approx(33, abs=4)
    assert rows[-1]["replay/samples_per_insert"] == pytest.approx(2, abs=0.02)
