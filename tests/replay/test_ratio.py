import pytest
from helpers import tiny

import hucc
from hucc.config import parse_config
from hucc.core.rank_info import rank_info
from hucc.core.spaces import Field
from hucc.replay import writers
from hucc_launch.folders.metrics import last_row


def ratios(config):
    return config.replay.samples_per_insert, config.replay.updates_per_step


@pytest.mark.parametrize(
    ("agent", "delay", "batch_size", "ratio"),
    [("apex", 1, 8, 0.25), ("apex", 1, 24, 0.25), ("td3", 2, 8, 3)],
)
def test_a_run_makes_that_many_gradient_steps(tmp_path, agent, delay, batch_size, ratio):
    config = tiny(
        agent={"kind": agent, "n_step": 1},
        env={"kind": "pendulum" if agent == "td3" else "cartpole"},
        replay={"updates_per_step": ratio, "batch_size": batch_size, "warmup": 40},
        actors={"envs_per_thread": 1},
        eval={"episodes": 1, "envs": 1},
        max_steps=240,
        deterministic=True,
    )
    hucc.train(config, tmp_path)
    row = last_row(tmp_path, "train/updates")
    assert row["train/updates"] * delay == pytest.approx(200 * ratio, abs=max(1, ratio) * delay)
    assert row["replay/updates_per_step"] == pytest.approx(ratio, rel=0.03)
    assert f"updates per step {ratio}" in (tmp_path / "train.log").read_text()


def test_the_later_key_replaces_the_earlier_one(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "mine.yaml").write_text(
        "# @package _global_\ndefaults: [pendulum_sac, _self_]\nreplay: {updates_per_step: 2}"
    )

    def composed(*overrides):
        return ratios(hucc.compose(*overrides, config_dir=tmp_path))

    assert composed("experiment=pendulum_sac", "replay.updates_per_step=0.5") == (None, 0.5)
    assert composed("experiment=mine") == (None, 2)
    assert composed("experiment=mine", "replay.samples_per_insert=16") == (16, None)
    assert composed("experiment=mine", "replay.samples_per_insert=null") == (None, None)
    config = parse_config({"agent": {"kind": "td3"}, "replay": {"updates_per_step": 4}})
    assert ratios(config) == ratios(parse_config(config.to_dict())) == (None, 4)
    assert ratios(config.with_overrides(["replay.samples_per_insert=3"])) == (3, None)
    assert "updates_per_step" not in tiny().to_dict()["replay"]


@pytest.mark.parametrize(
    ("override", "message"),
    [("replay.samples_per_insert=16", "same ratio"), ("agent=r2d2", "sequences")],
)
def test_a_ratio_that_cannot_be_held_is_refused(override, message):
    with pytest.raises(hucc.ConfigError, match=f"replay.updates_per_step: .*{message}"):
        hucc.compose("replay.updates_per_step=1", override)


@pytest.mark.parametrize(
    ("apart", "ranks", "samples"), [(False, 1, 8), (True, 1, 8), (False, 3, 24)]
)
def test_teams_and_ranks_keep_the_ratio(monkeypatch, apart, ranks, samples):
    """A step of two players is one item in batches of 16, or two items in batches of 32."""
    info = rank_info()._replace(world_size=ranks)
    monkeypatch.setattr(writers, "rank_info", lambda: info)
    replay, fields = tiny(replay={"updates_per_step": 0.5}).replay, {"x": Field((2,), "int64")}
    layout = writers.Sequences(1, 0.9, players=2, apart=apart).layout(fields, fields)
    assert layout.settings(replay).samples_per_insert == samples
    with pytest.raises(hucc.ConfigError, match="sequences of up to 5 steps"):
        writers.Sequences(5, 0.9).layout(fields, fields).settings(replay)
