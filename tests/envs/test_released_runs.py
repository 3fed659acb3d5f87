"""Runs of the first release whose envs would be read differently in a new run.

released_runs.tar.xz holds three, which that release wrote from the settings in RUNS. Never
regenerate it.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import yaml
from unusual_envs import env_of

import hucc
from hucc.cli import main
from hucc_launch.folders.metrics import read_metrics

SMALL = {
    "device": "cpu",
    "max_steps": 64,
    "model": {"hidden": [4]},
    "actors": {"envs_per_thread": 2},
    "replay": {"warmup": 8, "batch_size": 6, "capacity": 60},
    "eval": {"episodes": 2, "max_episode_steps": 200},
    "checkpoint": {"keep_replay": True},
}
RUNS = {
    "team": {
        "env": env_of("Shapes", args={"shape": [3, 3], "sizes": [2, 2, 2]}),
        "agent": {"kind": "r2d2", "length": 2, "burn_in": 0, "lstm_width": 4},
    },
    "mask": {"env": {"kind": "gym", "id": "Taxi-v4"}},
    "statistics": {
        "env": {"kind": "gym", "id": "CartPole-v1", "wrappers": ["NormalizeObservation"]}
    },
}


@pytest.fixture
def old(tmp_path):
    with tarfile.open(Path(__file__).with_name("released_runs.tar.xz")) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # new in 3.11.4
        archive.extractall(tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", RUNS)
def test_it_scores_as_it_did_and_resumes_from_its_settings_or_its_folder(old, name, capsys):
    folder = old / name
    saved, before = yaml.safe_load((folder / "config.yaml").read_text()), read_metrics(folder)[-1]
    main(["eval", str(folder), "--json"])
    assert json.loads(capsys.readouterr().out)["eval/return"] == before["eval/return"]
    for settings, steps in ((SMALL | RUNS[name], 96), (SMALL | RUNS[name], 128), (saved, 160)):
        assert hucc.train(settings | {"max_steps": steps}, folder)["step"] >= steps
    assert (folder / "train.log").read_text().count("Resuming from step") == 3
    assert read_metrics(folder)[-1]["train/updates"] > before["train/updates"]


def test_a_team_that_was_inferred_is_a_team(old):
    policy = hucc.load_policy(old / "team")
    assert policy.config.env.team
    boards = np.ones((2, 3, 3), bool)
    assert policy(boards).shape == (2, 3)
    with pytest.raises(hucc.ConfigError, match=r"env\.team was True and is now False"):
        hucc.train(policy.config.with_changes({"env": {"team": False}}), old / "team")
