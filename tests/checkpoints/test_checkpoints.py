import pickle
import shutil
import zipfile

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from helpers import fill, record, same_weights, tiny, toy_env, wait_until
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toys import Counting

import hucc
from hucc.checkpoints import replay_archive as archive
from hucc.checkpoints.store import Checkpoints
from hucc.core.array_files import read_state, write_state
from hucc_launch.folders.checkpoints import newest_checkpoint
from hucc_launch.folders.metrics import read_metrics


@pytest.mark.parametrize(
    "changes",
    [
        {"actors": {"threads": 2}, "env": {"max_episode_steps": 15}},
        {"replay": {"alpha": 0}, "optim": {"kind": "rmsprop"}, "inference": "torch"},
        {"model": {"kind": "toy_agent:DropoutConfig"}},
        {"agent": {"kind": "toy_agent:ClockConfig"}},
    ],
    ids=["compiled", "uniform", "dropout", "python agent"],
)
@pytest.mark.slow
def test_a_run_in_pieces_ends_with_the_weights_of_a_whole_one(tmp_path, changes):
    config = tiny(deterministic=True, max_steps=3000).with_changes(changes)
    hucc.train(config, tmp_path / "whole")
    for steps in (20, 700, 1999, 3000):  # in the warm-up, before the replay is full, and after
        hucc.train(config.with_changes({"max_steps": steps}), tmp_path / "pieces")
    assert same_weights(tmp_path / "whole", tmp_path / "pieces")
    assert record(tmp_path / "pieces")["attempts"] == 4


@pytest.mark.parametrize(
    ("first", "then"),
    [({"env": toy_env("Counting")}, {}), ({"actors": {"threads": 3}}, {"actors": {"threads": 1}})],
)
def test_actors_that_cannot_be_restored_start_new_episodes_over_the_old_replay(
    tmp_path, first, then
):
    hucc.train(tiny(**first), tmp_path)
    updates = read_metrics(tmp_path)[-1]["train/updates"]
    hucc.train(tiny(**first).with_changes(then | {"max_steps": 2200}), tmp_path)
    assert "start new episodes" in (tmp_path / "train.log").read_text()
    assert read_metrics(tmp_path)[-1]["replay/size"] > 700
    assert read_metrics(tmp_path)[-1]["train/updates"] > updates


def test_a_deterministic_resume_of_envs_that_cannot_be_saved_differs_but_repeats(tmp_path):
    config = tiny(deterministic=True, env=toy_env("Counting"), eval={"interval": None})
    for name, budgets in {"whole": [500], "one": [300, 500], "other": [300, 500]}.items():
        for steps in budgets:
            hucc.train(config.with_changes({"max_steps": steps}), tmp_path / name)
    assert same_weights(tmp_path / "one", tmp_path / "other")
    assert not same_weights(tmp_path / "one", tmp_path / "whole")
    assert "the weights will differ" in (tmp_path / "one" / "train.log").read_text()


def test_a_finished_run_is_left_as_it_is(tmp_path):
    first = hucc.train(tiny(), tmp_path / "run")
    shutil.copytree(tmp_path / "run", tmp_path / "copy")
    assert hucc.train(tiny(), tmp_path / "run") == first
    assert same_weights(tmp_path / "run", tmp_path / "copy")
    assert read_metrics(tmp_path / "run") == read_metrics(tmp_path / "copy")


def test_steps_past_the_checkpoint_are_shown_once(tmp_path):
    for steps in (1000, 2000):
        hucc.train(tiny(max_steps=steps), tmp_path)
    newest_checkpoint(tmp_path).unlink()  # as if killed before it was written
    hucc.train(tiny(max_steps=3000), tmp_path)
    rows = read_metrics(tmp_path)
    steps = [row["step"] for row in rows]
    assert steps == sorted(set(steps))
    assert [row["time"] for row in rows] == sorted(row["time"] for row in rows)
    board = EventAccumulator(str(tmp_path / "tb")).Reload()
    assert [event.step for event in board.Scalars("train/updates")] == steps


def test_another_experiment_cannot_take_over_a_folder(tmp_path):
    hucc.train(tiny(), tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(hucc.ConfigError, match=r"agent.gamma was 0.99 and is now 0.5"):
        hucc.train(tiny(agent={"gamma": 0.5}), tmp_path)
    assert {path: path.read_bytes() for path in before} == before


def test_a_typo_or_a_changed_env_leaves_a_finished_run_alone(tmp_path, monkeypatch):
    config = tiny(env=toy_env("Counting"), max_steps=300)
    hucc.train(config, tmp_path)
    before = record(tmp_path), (tmp_path / "config.yaml").read_text()
    with pytest.raises(hucc.ConfigError, match=r"eval\.function"):
        hucc.train(config.with_changes({"eval": {"function": "typo:f"}}), tmp_path)
    monkeypatch.setattr(Counting, "observation_space", Box(0, 1, (3,)))
    with pytest.raises(
        hucc.ConfigError, match=r"env: it had the spaces .*\(2,\).* now has .*\(3,\)"
    ):
        hucc.train(config, tmp_path)
    assert (record(tmp_path), (tmp_path / "config.yaml").read_text()) == before


def test_new_evaluation_settings_score_a_finished_run_again(tmp_path):
    hucc.train(tiny(), tmp_path)
    result = hucc.train(tiny(eval={"function": "toy_agent:count_envs", "envs": 3}), tmp_path)
    assert (result["step"], result["eval/return"]) == (2000, 3)


def test_the_replay_is_saved_in_the_background_and_old_chunks_go(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "CHUNK_BYTES", 3600)  # 100 items
    config, folder = tiny(max_steps=1e9, deterministic=True), tmp_path / "checkpoints" / "replay"
    with hucc.setup_training(config) as setup, hucc.setup_training(config) as again:
        checkpoints = Checkpoints(tmp_path, setup.source.stores)
        checkpoints.open()
        fill(setup, 950)
        wait_until(lambda: len(list(folder.glob("items-*"))) >= 9)
        early = {path: path.stat().st_mtime_ns for path in folder.glob("items-*")}
        checkpoints.save(1, {})
        assert {path: path.stat().st_mtime_ns for path in early} == early
        assert len(list(folder.glob("items-*"))) == 10  # a checkpoint adds only the tail

        for step in range(2, 12):
            fill(setup, 777 * step)
            checkpoints.save(step, {})
        checkpoints.close()
        assert len(list(tmp_path.glob("checkpoints/*.npz"))) == 2
        assert len(list(folder.glob("items-*"))) < 25

        restored = Checkpoints(tmp_path, again.source.stores)
        restored.open()
        restored.close()
        np.testing.assert_equal(again.source.replay.sample(500), setup.source.replay.sample(500))


def test_state_of_every_kind_comes_back_as_it_was(tmp_path):
    state = {
        "plain": [None, True, 2**80, -1.5, float("inf"), "é", (1, (2,))],
        "keys": {0: "int", "$array": "text"},
        "arrays": {"a/b": np.arange(3, dtype=np.uint64), "a": {"b": np.array(2.5)}},
        "tensors": [torch.arange(6.0).reshape(2, 3).T, torch.ones(2, dtype=torch.bfloat16)],
    }
    write_state(tmp_path / "state.npz", state)
    back = read_state(tmp_path / "state.npz")
    torch.testing.assert_close(back.pop("tensors"), state.pop("tensors"), rtol=0, atol=0)
    assert repr(back) == repr(state)


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_loading_a_checkpoint_runs_no_code(tmp_path, caplog):
    hucc.train(tiny(max_steps=1), tmp_path)
    path, marker = newest_checkpoint(tmp_path), tmp_path / "ran"
    with zipfile.ZipFile(path) as original:
        entries = {name: original.read(name) for name in original.namelist()}
    del entries["model/q.layers.0.bias.npy"]
    with zipfile.ZipFile(path, "w") as forged:
        for name, content in entries.items():
            forged.writestr(name, content)
        with forged.open("model/q.layers.0.bias.npy", "w") as entry:
            np.save(entry, np.array([Payload(marker)]), allow_pickle=True)
    with pytest.raises(hucc.HuccError, match="no intact checkpoint"):
        hucc.load_policy(tmp_path)
    assert "Object arrays cannot be loaded" in caplog.text
    path.write_bytes(pickle.dumps(Payload(marker)))
    with pytest.raises(hucc.HuccError, match="cannot be read"):
        hucc.train(tiny(), tmp_path)
    assert not marker.exists()
