"""Small settings for every built-in agent. As a pytest plugin, it has the fixture `settings`."""

import contextlib

import pytest
import torch
from helpers import fill, tiny, toy_env, unbounded, wait_until
from torch.utils._pytree import tree_leaves

import hucc
from hucc.training.updates.updater import Updater

SEARCH = {"kind": "efficientzero", "simulations": 2, "block": 5, "random_steps": 100}
PICTURES = toy_env("Pictures")
AGENTS = {
    "apex": {},
    "cnn": {"env": PICTURES, "model": {"kind": "cnn", "hidden": [8]}},
    "r2d2": {"agent": {"kind": "r2d2", "length": 4, "burn_in": 2}},
    "team": {
        "env": {"kind": "hanabi", "colors": 2},
        "agent": {"kind": "r2d2", "length": 4, "burn_in": 0, "aux_weight": 0.25},
    },
    "sac": {"env": {"kind": "pendulum"}, "agent": {"kind": "sac", "random_steps": 50}},
    "skills": "pointmass_pretrain",
    "hsd3": "pointmass_hsd3",
    "rebel": {
        "env": {"kind": "kuhn_poker"},
        "agent": {"kind": "rebel", "iterations": 4, "depth": 1, "policy_network": True},
    },
    "efficientzero": {"agent": SEARCH},
    "dqn": {"agent": {"kind": "dqn"}},
    "drq": {
        "env": PICTURES,
        "model": {"kind": "cnn", "convolutions": [[4, 5, 4]], "padding": "same", "hidden": [8]},
        "agent": {"kind": "dqn", "augment": {"shift": 2, "intensity": 0.05}, "target_interval": 1}
        | {"critic_head": "categorical", "atoms": 5, "dueling": True, "eval_epsilon": 0.1},
    },
    "td3": {"env": {"kind": "pendulum"}, "agent": {"kind": "td3", "random_steps": 50}},
    "xqc": {
        "env": {"kind": "pendulum"},
        "agent": {"kind": "xqc", "random_steps": 50, "atoms": 11},
        "model": {"q": {"hidden": [8]}},
    },
    "encoder": {
        "env": toy_env("Pointing"),
        "model": {"kind": "cnn", "convolutions": [[4, 3, 2]], "hidden": [16]},
        "agent": {"kind": "sac", "random_steps": 50, "encoder_width": 6, "encoder_loss": "both"},
    },
    "ppo": {"agent": {"kind": "ppo", "steps": 8, "minibatches": 1, "clip": {"values": [0.3, 0.1]}}},
    "recurrent_ppo": {
        "env": {"kind": "pendulum"},
        "agent": {"kind": "ppo", "steps": 4, "minibatches": 1, "lstm_width": 8},
    },
    "resnet": {
        "env": PICTURES,
        "model": {"kind": "resnet", "channels": 4},
        "agent": SEARCH | {"shift": 2, "intensity": 0.05, "unroll": 2},
    },
}


def from_preset(name, *overrides):
    config = hucc.compose(f"experiment={name}", *overrides).to_dict()
    return {"env": config["env"], "agent": config["agent"], "model": config["model"]}


@pytest.fixture(scope="module")
def skills(tmp_path_factory):
    folder = tmp_path_factory.mktemp("skills")
    hucc.train(tiny(max_steps=16, **from_preset(AGENTS["skills"])), folder)
    return folder


@pytest.fixture
def settings(request, agent):
    if agent == "hsd3":
        return from_preset(AGENTS[agent], f"agent.skills={request.getfixturevalue('skills')}")
    return from_preset(AGENTS[agent]) if agent == "skills" else AGENTS[agent]


@contextlib.contextmanager
def filled(settings, **changes):
    """A setup whose replay holds a few items, and a batch of them that is ready to learn from."""
    small = {"replay": {"warmup": 10**4}, "actors": {"envs_per_thread": 2}, "eval": {"envs": 1}}
    config = unbounded(deterministic=True, **settings).with_changes(small).with_changes(changes)
    with hucc.setup_training(config) as setup:
        if setup.source.stores:
            fill(setup, 40)
        yield setup, setup.prefetcher.load(first_batch(setup))


def first_batch(setup):
    """A sample of the replay, or the first minibatch of a rollout."""
    if setup.source.stores:
        return setup.source.sample()
    setup.source.resume()
    return wait_until(setup.source.next_batch, poll_s=0)


def assert_captured_updates_agree(settings, updates, **changes):
    """Makes each update twice from the same state, batch and noise: with a record, and in torch.

    Both sides go on from torch's state, because a tie in an argmax can go either way.
    """
    if hasattr(tiny(**settings).agent, "target_interval"):
        changes["agent"] = {"target_interval": 3}
    if hasattr(tiny(**settings).optim, "eps"):  # or Adam would amplify rounding errors
        changes["optim"] = {"eps": 1e-3} | changes.get("optim", {})
    with (
        filled(settings, learner={"graph": True}, **changes) as (ours, _),
        filled(settings, learner={"graph": False, "compiled": False}, **changes) as (theirs, _),
    ):
        updater, agreeing = Updater(ours), 0
        for number in range(updates):
            batch, found = theirs.prefetcher.load(first_batch(theirs)), []
            for setup, update in ((ours, updater.update), (theirs, theirs.learn)):
                torch.manual_seed(number)
                result = update(batch, number)
                means = [torch.as_tensor(x).float().mean().cpu() for x in result.metrics.values()]
                state = setup.state_dict(paused=True)
                state = [state[name] for name in ("model", "optimizers", "learner")]
                tensors = [x for x in tree_leaves(state) if isinstance(x, torch.Tensor)]
                found.append([*tensors, *means, result.priorities])
            on_host = ([None if x is None else x.detach().cpu() for x in each] for each in found)
            try:
                torch.testing.assert_close(*on_host, rtol=2e-3, atol=5e-5)
                agreeing += 1
            except AssertionError:
                if number - agreeing >= updates // 50:
                    raise
            for own, other in zip(found[0][: len(tensors)], tensors, strict=True):
                own.copy_(other)
        assert updater.captured_updates >= updates - 3
