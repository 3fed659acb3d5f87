import numpy as np
import pytest
import torch
from helpers import same_weights, tiny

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
