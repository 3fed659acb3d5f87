import shutil

import numpy as np
import pytest
import torch
from helpers import same_weights, tiny
from made_up import edit_record

import hucc
from hucc_launch.folders.checkpoints import newest_checkpoint

NORMALIZED = {"wrappers": ["normalize"]}


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    folder = tmp_path_factory.mktemp("première course")
    hucc.train(tiny(max_steps=600, seed=7, env=NORMALIZED), folder)
    return folder


@pytest.mark.parametrize("form", ["run", "checkpoint", "pt", "npz"])
def test_the_model_its_target_and_the_actors_start_from_earlier_weights(earlier, tmp_path, form):
    weights = hucc.load_policy(earlier).model.state_dict()
    source = {"run": earlier, "checkpoint": newest_checkpoint(earlier)}.get(
        form, tmp_path / f"w.{form}"
    )
    torch.save(weights, tmp_path / "w.pt")
    np.savez(tmp_path / "w.npz", **weights)
    with hucc.setup_training(tiny(init_from=source, env=NORMALIZED)) as setup:
        torch.testing.assert_close(setup.model.state_dict(), weights)
        torch.testing.assert_close(
            setup.learner.state_dict()["target"]["layers.0.bias"], weights["q.layers.0.bias"]
        )
        np.testing.assert_array_equal(
            setup.source.actors.weights.locker.latest()[1]["q.layers.0.bias"],
            weights["q.layers.0.bias"],
        )
        assert (setup.wrapping.shared[0]["obs"][0, 0] > 600) == (form in ("run", "checkpoint"))


def test_a_resumed_run_goes_on_from_its_own_weights(earlier, tmp_path):
    torch.save(hucc.load_policy(earlier).model.state_dict(), source := tmp_path / "w.pt")
    config = tiny(init_from=source, deterministic=True, max_steps=800)
    hucc.train(config, tmp_path / "whole")
    hucc.train(config.with_changes({"max_steps": 400}), tmp_path / "pieces")
    source.unlink()
    hucc.train(config, tmp_path / "pieces")
    assert same_weights(tmp_path / "whole", tmp_path / "pieces")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"model": {"hidden": [64, 32]}},
            r"q.layers.1.weight is \[64, 64\] there and \[32, 64\] here",
        ),
        ({"agent": {"kind": "r2d2"}}, "q.torso.layers.0.weight is missing there"),
        ({"model": {"q": {"activation": "tanh"}}}, "Set model.q.activation=relu"),
        ({}, "other env.wrappers"),
        ({"init_from": "nowhere"}, "there are no weights at .*nowhere"),
        ({"init_from": __file__}, "does not contain a state dict"),
    ],
)
def test_weights_that_do_not_fit_are_refused(earlier, changes, message):
    with pytest.raises(hucc.ConfigError, match=f"init_from: .*{message}"):
        hucc.setup_training(tiny(init_from=earlier).with_changes(changes))


def test_a_pickled_model_is_not_run(tmp_path):
    torch.save(torch.nn.Linear(1, 1), tmp_path / "module.pt")
    with pytest.raises(hucc.ConfigError, match="does not contain a state dict"):
        hucc.setup_training(tiny(init_from=tmp_path / "module.pt"))


KEPT = {"checkpoint": {"keep_best": True, "keep_evaluated": True}, "max_steps": 640}
PPO = {"agent": {"kind": "ppo", "steps": 20}}
SAC = {"env": {"kind": "pendulum"}, "agent": {"kind": "sac", "random_steps": 50}}


@pytest.mark.parametrize("source", ["", "checkpoints/best.npz", "checkpoints/eval-640.npz"])
def test_ppo_values_states_as_the_earlier_run_did(tmp_path, source):
    def values(setup):
        seen = []
        setup.learner.advantages = lambda _, value, __: seen.append(value) or value
        flag = torch.zeros(1, 1, dtype=torch.bool)
        rollout = {"obs": torch.zeros(2, 1, 1, 4), "reward": torch.ones(1, 1), "valid": ~flag}
        with torch.no_grad():
            setup.learner.rollout_targets(rollout | {"truncated": flag})
        return seen[0].item()

    with hucc.setup_training(tiny(**PPO, **KEPT)) as setup:
        hucc.train(setup, tmp_path)
        before = values(setup)
    with hucc.setup_training(tiny(**PPO, init_from=tmp_path / source)) as setup:
        assert values(setup) == before != 0


def test_sac_keeps_its_temperature_unless_the_config_sets_one(tmp_path):
    def first(**agent):
        config = tiny(**SAC, init_from=tmp_path / "checkpoints" / "best.npz")
        with hucc.setup_training(config.with_changes({"agent": agent})) as setup:
            return setup.learner.temperature.item()

    with hucc.setup_training(tiny(**SAC, **KEPT)) as setup:
        hucc.train(setup, tmp_path)
        assert first() == setup.learner.temperature.item() != pytest.approx(0.1)
    assert first(temperature=0.5) == pytest.approx(0.5)
    assert first(temperature_lr=0) == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"state": "failed", "error": "crashed"}, r"has failed \(crashed\)"),
        ({"state": "running"}, "it was killed"),
        ({"state": "running", "job": "0001/0"}, "has not ended"),
        ({"state": "preempted", "job": "0001/0"}, "has not ended"),
        ({"state": "preempted"}, None),
        ({"state": "cancelled", "job": "0001/0"}, None),
    ],
)
def test_a_folder_stands_for_its_weights_once_its_run_has_ended_well(
    earlier, tmp_path, state, message
):
    edit_record(folder := shutil.copytree(earlier, tmp_path / "run"), **state)
    checkpoint = newest_checkpoint(folder)
    assert tiny(init_from=checkpoint).init_from == str(checkpoint)
    if message:
        with pytest.raises(hucc.ConfigError, match=f"^init_from: .*{message}.*={checkpoint}"):
            tiny(init_from=folder)
    else:
        assert tiny(init_from=folder).init_from == str(checkpoint)


def test_the_skills_of_a_failed_run_are_refused(skills, tmp_path):
    edit_record(folder := shutil.copytree(skills, tmp_path / "run"), state="failed")
    with pytest.raises(hucc.ConfigError, match=r"^agent\.skills: .* has failed"):
        hucc.compose("experiment=pointmass_hsd3", f"agent.skills={folder}")
