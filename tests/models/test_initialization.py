"""`reset_parameters` gives each layer the weights that it was built with."""

import copy
import math

import pytest
import torch
from helpers import tiny
from small_agents import AGENTS

from hucc.config.compatibility import build_agent
from hucc.models.tree import build_model


def built(settings):
    config = tiny(**settings)
    envs = config.env.build(1)
    agent, _ = build_agent(config, envs.spaces)
    envs.close()
    torch.manual_seed(0)
    return build_model(config.model, agent.model_spaces())


def reset(model):
    """Spoils every parameter first, so that one that is not reset stands out."""
    for parameter in model.parameters():
        parameter.detach().fill_(torch.nan)
    for module in model.modules():
        getattr(module, "reset_parameters", lambda: None)()
    return model


@pytest.mark.parametrize("agent", [name for name, each in AGENTS.items() if isinstance(each, dict)])
def test_a_reset_copy_has_weights_of_the_same_scale_and_leaves_the_original(agent):
    model = built(AGENTS[agent])
    before = copy.deepcopy(model.state_dict())
    for name, after in reset(copy.deepcopy(model)).named_parameters():
        assert after.isfinite().all(), name
        if after.numel() >= 32 or not before[name].any():
            scale = before[name].square().mean().sqrt().item()
            assert after.square().mean().sqrt().item() == pytest.approx(scale, rel=0.4), name
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_ppo_is_reset_to_orthogonal_weights_and_its_first_deviation():
    agent = {"kind": "ppo", "initial_log_std": -0.5, "shared": True}
    networks = reset(built({"env": {"kind": "pendulum"}, "agent": agent}))["actor_critic"]
    _, hidden, last = networks["pi"].layers
    torch.testing.assert_close(hidden.weight @ hidden.weight.T, 2 * torch.eye(64))
    assert last.weight.norm(dim=1).tolist() == pytest.approx([0.01, 1])  # the mean, and the value
    assert networks["log_std"].values.tolist() == [-0.5]


def test_an_lstm_is_reset_to_its_time_constants():
    input_gate, forget_gate, *_ = reset(built(AGENTS["r2d2"]))["q"].lstm.bias_hh_l0.chunk(4)
    assert torch.equal(input_gate, -forget_gate)
    assert 0 <= forget_gate.min() < 2 < forget_gate.max() <= math.log(20)


def test_a_seeds_orthogonal_weights_do_not_depend_on_the_number_of_threads():
    weights = []
    for threads in (2, 1):
        torch.set_num_threads(threads)
        weights.append(built(AGENTS["ppo"]).state_dict())
    torch.testing.assert_close(*weights, rtol=0, atol=0)
