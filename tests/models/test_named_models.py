import pytest
import torch
from helpers import tiny
from small_agents import AGENTS, filled

import hucc
from hucc.core.spaces import unbounded
from hucc.training.updates.updater import Updater

NET = {"kind": "own_classes:Net", "hidden": 9}


@pytest.mark.parametrize(
    ("overrides", "settings"),
    [
        ("agent=ppo model.kind=own_classes:Net", {}),
        ("model.hidden=5 experiment=cartpole_dqn model.kind=own_classes:Net", {"hidden": 5}),
        (
            "model=cnn model.kind=own_classes:Scaled model.scale=2 +model.bias=false",
            {"scale": 2, "bias": False},
        ),
        ("agent=td3 env=pendulum model.kind=own_classes:NetConfig", {"hidden": 7}),
        ("model={kind:'own_classes:NetConfig',hidden:3}", {"hidden": 3}),
        ("agent=xqc env=pendulum model.kind=own_classes:NetConfig", {"hidden": 7}),
        ("experiment=mine", {"bias": False}),
        ("experiment=mine model.kind=own_classes:NetConfig", {"hidden": 7}),
        (
            "experiment=cartpole_apex model.kind=own_classes:WiderMlp model.factor=3",
            {"hidden": [64, 64], "activation": "tanh", "layer_norm": False, "factor": 3},
        ),
    ],
)
def test_a_class_gets_only_the_keys_that_are_meant_for_it(tmp_path, overrides, settings):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "mine.yaml").write_text(
        "# @package _global_\ndefaults: [cartpole_dqn, _self_]\n"
        "model: {kind: 'own_classes:Net', bias: false}"
    )
    found = hucc.compose(*overrides.split(), config_dir=tmp_path).model.to_dict()
    assert found.pop("kind").startswith("own_classes:")
    assert found == settings


def test_one_module_takes_a_class_and_the_others_keep_the_presets():
    overrides = "agent=td3", "env=pendulum", "model.q.kind=own_classes:Net", "model.q.hidden=5"
    model = hucc.compose(*overrides).model
    assert model.at("q").to_dict() == {"kind": "own_classes:Net", "hidden": 5}
    assert model.at("pi").hidden == (256, 256)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model.kind=own_classes:Net model.activation=relu", "activation: is not an argument of"),
        ("model.kind=own_classes:NetConfig model.layer_norm=true", "layer_norm: is not a setting"),
        ("model.q.kind=own_classes:Net model.q.hiden=3", "model.q.hiden: .* Did you mean hidden"),
        ("model.kind=own_classes:Net model.hidden=[3]", "model.hidden: should be a valid integer"),
        ("model.kind=own_classes:Scaled", "model.scale: own_classes:Scaled requires it"),
        ("model.kind=own_classes:Scaled model.scale=1 model.size=1", "size: is not an argument"),
        ("model.kind=own_classes:WithoutSizes", r"hucc calls .*\(inputs, outputs, KEY"),
        ("model.kind=own_classes:Signs", "subclass of ModelConfig or of nn.Module"),
        ("model.kind=own_classes:Nett", "cannot load own_classes:Nett"),
    ],
)
def test_what_the_class_cannot_take_is_refused(overrides, message):
    with pytest.raises(hucc.ConfigError, match=message):
        hucc.compose(*overrides.split())


def test_an_ensemble_has_independent_members_and_a_wrong_shape_is_refused():
    spaces, x = hucc.Spaces(unbounded(3), unbounded(2)), torch.randn(4, 3)
    ensemble = tiny(model=NET).model.build_ensemble(spaces, 5)
    outputs = ensemble(x)
    assert torch.equal(outputs, torch.stack([each.network(x) for each in ensemble]))
    assert len(outputs.unique(dim=0)) == 5
    with pytest.raises(hucc.ConfigError, match=r"Squeezed returns \[4\].* \[4, 2\]"):
        tiny(model={"kind": "own_classes:Squeezed"}).model.build(spaces)(x)


@pytest.mark.parametrize("agent", ["sac", "ppo", "r2d2", "efficientzero"])
def test_an_agent_learns_with_a_plain_module(agent):
    with filled(AGENTS[agent], model=NET) as (setup, batch):
        layers = [x for name, x in setup.model.named_parameters() if name.endswith("first.weight")]
        before, updater = [each.clone() for each in layers], Updater(setup)
        for number in range(5):
            updater.update(batch, number)
        assert updater.captured_updates or agent == "efficientzero", updater.refusal
    assert layers
    assert not any(map(torch.equal, before, layers))
