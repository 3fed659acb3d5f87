"""Runs of the first release whose envs would be read differently in a new run.

The archives released_*.tar.xz hold them, as that release wrote them from the settings in RUNS.
Never regenerate those.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import yaml
from made_up import edit_record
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
    "early_end": {"env": env_of("Corridor", wrappers=["unusual_envs:EndsEarly"])},
    "autoreset": {"env": env_of("Silent", vectorized=True)},
}


@pytest.fixture
def old(tmp_path):
    for path in Path(__file__).parent.glob("released_*.tar.xz"):
        with tarfile.open(path) as archive:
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


@pytest.mark.parametrize(
    ("name", "declared", "conditions"),
    [
        ("team", {}, "not a team"),
        ("mask", {}, "mask obeyed"),
        ("early_end", {"wrappers_end_episodes": True}, "unwrapped scores"),
        ("team", {"team": True}, None),
        ("mask", {"mask_from_info": False}, None),
        ("autoreset", {"autoreset_mode": "next_step"}, None),
    ],
)
def test_a_new_seed_is_pooled_with_it_only_if_the_env_is_read_alike(
    old, name, declared, conditions, capsys
):
    (both := old / "both").mkdir()
    edit_record((old / name).rename(both / "old"), overrides=["seed=0"])
    settings = SMALL | RUNS[name] | {"seed": 1, "env": RUNS[name]["env"] | declared}
    labels = ["seed=1", "env.team=true"] if "team" in declared else ["seed=1"]
    hucc.train(settings, both / "new", labels=labels)
    main(["report", str(both), "--json"])
    rows = json.loads(capsys.readouterr().out)
    found = {row["config"].get("conditions"): row["seeds"] for row in rows}
    assert found == ({"none": 1, conditions: 1} if conditions else {None: 2})
