import threading

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import fill, same_weights, tiny, toy_env

import hucc
from hucc.agents.efficientzero.losses import (
    consistency_loss,
    expectation,
    policy_loss,
    support_loss,
)
from hucc.core.spaces import Layout
from hucc.models.images import augment
from hucc.replay.batch import Batch
from hucc_launch.folders.metrics import read_metrics

SMALL = {"kind": "efficientzero", "simulations": 4, "random_steps": 200, "support": 4, "block": 10}


def small(agent=(), **changes):
    config = tiny(agent=SMALL | dict(agent), model={"hidden": [16]}, max_steps=500)
    return config.with_changes({"eval": {"max_episode_steps": 20}}).with_changes(changes)


def test_losses_by_hand():
    chances = torch.tensor([[0.1, 0.1, 0.2, 0.4, 0.2]] * 3)
    assert expectation(chances.log()).tolist() == pytest.approx([0.5] * 3)
    # h(1.25) is 0.50125, and the others are cut to the support.
    losses = support_loss(chances.log(), torch.tensor([1.25, 1e4, -1e4]))
    split = -0.49875 * np.log(0.2) - 0.50125 * np.log(0.4)
    assert losses.tolist() == pytest.approx([split, -np.log(0.2), -np.log(0.1)])
    assert policy_loss(chances.log(), torch.eye(5)[:3]).tolist() == pytest.approx(
        -np.log([0.1, 0.1, 0.2])
    )

    predicted, observed = (torch.tensor([row], requires_grad=True) for row in ([3.0, 4], [2.0, 0]))
    (loss := consistency_loss(predicted, observed)).backward()
    assert (loss.item(), observed.grad) == (pytest.approx(0.4), None)


@pytest.mark.parametrize("shape", [(9, 11), (2, 9, 11), (2, 9, 11, 3)])
def test_augmentation_shifts_a_stack_as_one_and_repeats_the_edge(shape):
    torch.manual_seed(0)
    layout = Layout(
        spaces.Dict(image=spaces.Box(0, 255, shape, np.uint8), x=spaces.Box(0, 1, (3,)))
    )
    image = np.random.default_rng(0).integers(1, 256, shape, np.uint8)
    batch = {"image": torch.from_numpy(image).expand(400, *shape), "x": torch.rand(400, 3)}
    first = shape.index(9)
    padded = np.pad(
        image, [(2, 2) if axis - first in (0, 1) else (0, 0) for axis in range(len(shape))], "edge"
    )
    crops = [
        padded.take(range(y, y + 9), first).take(range(x, x + 11), first + 1)
        for y in range(5)
        for x in range(5)
    ]
    moved = augment(batch, layout, 2, 0)
    assert moved["x"] is batch["x"]
    assert {each.numpy().astype(np.uint8).tobytes() for each in moved["image"]} == {
        c.tobytes() for c in crops
    }
    ratios = (augment(batch, layout, 0, 0.05)["image"] / batch["image"]).flatten(1)
    assert ratios.std(1).max() < 1e-6
    assert (ratios.std(), ratios.max()) == pytest.approx((0.048, 1.1), abs=0.004)


def lesson_of(setup):
    fill(setup, 200)
    return setup.prefetcher.load(Batch.of(setup.source.replay.sample(32)))


def test_an_update_equals_one_worked_out_step_by_step():
    optim = {"kind": "sgd", "lr": 1, "momentum": 0, "weight_decay": 0, "max_grad_norm": None}
    config = small({"unroll": 3, "prefix_steps": 2}, optim=optim, deterministic=True)
    with hucc.setup_training(config) as setup:
        network = setup.model["network"].eval()  # so that rows don't depend on their batch
        for parameter in network.parameters():
            parameter.data.normal_(0, 0.3)
        data, *_ = lesson = lesson_of(setup)
        weights = torch.rand(32)

        state, total = network.representation(data["obs"][0]), 0
        for k in range(4):
            value, policy = network.predict(state)
            total += policy_loss(policy, data["policy"][k])
            total += 0.25 * support_loss(value, data["value"][k]) * data["has_value"][k]
            if k == 3:
                break
            state = network.dynamics(state, data["action"][k])
            state = (state + state.detach()) / 2
            if k % 2 == 0:
                memory = None
            memory = network.lstm(state, memory)
            total += (
                support_loss(network.prefix_head(memory[0]), data["prefix"][k])
                * data["has_value"][k]
            )
            real = network.projector(network.representation(data["obs"][k + 1]))
            error = consistency_loss(network.predictor(network.projector(state)), real)
            total += 2 * error * data["is_observed"][k + 1]
        gradients = torch.autograd.grad((total * weights).mean() / 3, [*network.parameters()])
        expected = [p.detach() - g for p, g in zip(network.parameters(), gradients, strict=True)]
        setup.learn(lesson._replace(weights=weights))
    assert not data["is_observed"].all()
    for parameter, wanted in zip(network.parameters(), expected, strict=True):
        torch.testing.assert_close(parameter.detach(), wanted, atol=1e-4, rtol=1e-4)


def test_reanalysis_renews_the_oldest_by_a_network_that_is_one_refresh_behind():
    with hucc.setup_training(
        small({"reanalyse": 0.75, "target_interval": 3, "random_steps": 1e9}, deterministic=True)
    ) as setup:
        lesson, learner, history = lesson_of(setup), setup.learner, []
        for updates in range(8):
            history.append(setup.model["network"].prefix_head.bias.tolist())
            setup.learn(lesson, updates)
        assert learner.state_dict()["target"]["prefix_head.bias"].tolist() == history[3]
        learner.config = learner._targets._reanalysis._config = setup.config.agent.model_copy(
            update={"simulations": 5}
        )
        data, _, ids = setup.prefetcher.load(Batch.of(setup.source.replay.sample(32)))
    # Stored policies are uniform, and five visits cannot be.
    assert (data["policy"][0, ids.argsort(), 0] != 0.5).tolist() == [True] * 24 + [False] * 8


def test_reanalysis_overlaps_with_learning_unless_in_lockstep(tmp_path):
    with hucc.setup_training(small()) as setup:
        prepare, update, both = (
            setup.prefetcher._prepare,
            setup.learner.update,
            threading.Barrier(2),
        )
        calls = {"prepare": 0, "update": 0}

        def meeting(name, call, number):
            def wrapped(*arguments):
                calls[name] += 1
                if calls[name] == number:
                    both.wait(timeout=60)
                return call(*arguments)

            return wrapped

        fill(setup, 300)
        setup.prefetcher._prepare, setup.learner.update = (
            meeting("prepare", prepare, 2),
            meeting("update", update, 1),
        )
        assert setup.prefetcher.exchange(Batch.of(setup.source.replay.sample(32))) is None
        setup.learn(setup.prefetcher.exchange(Batch.of(setup.source.replay.sample(32))))
    assert calls == {"prepare": 2, "update": 1}
    with hucc.setup_training(small(deterministic=True)) as setup:
        fill(setup, 200)
        assert setup.prefetcher.exchange(Batch.of(setup.source.replay.sample(32))) is not None


def learnt_catch(folder, settings):
    small = "env.rows=4 env.columns=3 agent.unroll=3 agent.simulations=8 eval.interval=200"
    overrides = (
        f"experiment=catch_efficientzero deterministic=true max_steps=3e4 {small} {settings}"
    )
    assert (
        hucc.train(hucc.compose(*overrides.split(), "stop_at_return=1"), folder)["eval/return"] == 1
    )
    return hucc.load_policy(folder)


@pytest.mark.slow
def test_it_learns_a_small_catch_and_the_loaded_policy_searches(tmp_path):
    policy = learnt_catch(tmp_path, "")
    assert hucc.collect(policy, 200)["episode.return"].mean() == 1
    # With no prior to go by, only search can choose the move that catches the ball. Chance is -1/3.
    last = policy.model["network"].prediction.layers[-1]
    last.weight.data[-3:] = last.bias.data[-3:] = 0
    assert hucc.collect(policy.clone("agent.simulations=30"), 200)["episode.return"].mean() > 0.2


def test_gumbel_search_learns_it_too(tmp_path):
    learnt_catch(tmp_path, "agent.search=gumbel agent.simulations=4 agent.value_prefix=false")


def test_a_resumed_run_equals_an_unbroken_one(tmp_path):
    replay, optim = {"beta_updates": 30}, {"kind": "sgd", "lr_ramp": 20}
    agent = {"target_interval": 4, "pool": 3, "temperature_drops": [300]}
    config = small(agent, deterministic=True, replay=replay, optim=optim, max_steps=800)
    hucc.train(config, tmp_path / "unbroken")
    hucc.train(config.with_changes({"max_steps": 550}), tmp_path / "resumed")
    hucc.train(config, tmp_path / "resumed")
    assert same_weights(tmp_path / "unbroken", tmp_path / "resumed")


@pytest.mark.parametrize(
    "agent",
    [
        {"consistency": False},
        {"value_prefix": False},
        {"offpolicy_correction": False, "search_bootstrap": True},
        {"search": "gumbel", "first_priority": "error"},
    ],
    ids=lambda agent: next(iter(agent)),
)
def test_variants_train_on_nested_observations_and_keep_to_the_mask(tmp_path, agent):
    hucc.train(
        small(agent, env=toy_env("Matching")), tmp_path
    )  # which asserts that actions are legal
    last, network = read_metrics(tmp_path)[-1], hucc.load_policy(tmp_path).model["network"]
    assert last["train/updates"] > 10
    assert hasattr(network, "projector") == ("consistency" not in agent)
    assert (network.lstm is None) == ("value_prefix" in agent)


@pytest.mark.slow
def test_the_atari_preset_trains_evaluates_and_resumes(tmp_path):
    smaller = (
        "device=cpu agent.simulations=2 agent.block=8 agent.random_steps=60 replay.warmup=16 "
        "replay.batch_size=2 replay.samples_per_insert=0.1 eval.episodes=1 "
        "eval.max_episode_steps=3 final_updates=1 checkpoint.keep_replay=true"
    )
    config = hucc.compose("experiment=breakout_efficientzero", *smaller.split(), "max_steps=80")
    with hucc.setup_training(config) as setup:
        assert setup.model["network"].shape == (64, 6, 6)
        assert setup.source.replay.steps.row_bytes == 96 * 96 * 3 + 3 * 8
        hucc.train(setup, tmp_path)
    hucc.train(config.with_changes({"max_steps": 100}), tmp_path)
    before, after = (row for row in read_metrics(tmp_path) if "eval/return" in row)
    assert 0 < before["train/updates"] < after["train/updates"]
    assert after["replay/size"] >= 76


@pytest.mark.parametrize(("agent", "model"), [("efficientzero", "cnn"), ("apex", "resnet")])
def test_image_models_serve_both_agents(tmp_path, agent, model):
    env = {"kind": "atari", "threads": 1, "args": {"img_height": 36, "img_width": 36}}
    sizes = {"hidden": [8]} | ({"channels": 4} if model == "resnet" else {})
    config = small(
        env=env,
        model={"kind": model} | sizes,
        max_steps=100,
        actors={"envs_per_thread": 2},
        eval={"episodes": 1},
    )
    changes = {"agent": {"kind": agent}, "replay": {"warmup": 20, "batch_size": 8}}
    hucc.train(config.with_changes(changes), tmp_path)
    assert read_metrics(tmp_path)[-1]["train/updates"] > 3


def test_catch_by_hand():
    envs = hucc.compose("env=catch").env.build(500)
    board = envs.reset(0)
    balls = board[:, 0].argmax(1)
    assert np.bincount(balls).min() > 70
    for step in range(9):
        assert (board.sum((1, 2)) == 2).all()
        assert board[range(500), step, balls].all()
        assert board[:, 9, min(2 + step, 4) if step < 8 else 4].all()
        board, reward, terminated, *_ = envs.step(np.full(500, 2))
        assert terminated.all() if step == 8 else not (terminated.any() or reward.any())
    assert reward.tolist() == np.where(balls == 4, 1, -1).tolist()
    assert envs.render().shape == (360, 180, 3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"env": {"kind": "pendulum"}}, "efficientzero needs Discrete actions"),
        ({"model": {"kind": "resnet"}}, "model: resnet takes one image"),
        ({"replay": {"batch_size": 1}}, "replay.batch_size: batch normalisation"),
        ({"agent": {"search": "mcts"}}, "agent.search: should be 'puct' or 'gumbel'"),
        (
            {"agent": {"simulations": 1e4, "unroll": 1000, "state_width": 1e4}},
            "this run needs about",
        ),
    ],
)
def test_bad_settings_are_named(changes, message):
    with pytest.raises(hucc.ConfigError, match=message):
        hucc.setup_training(small(**changes))


def test_final_updates_see_the_blocks_that_were_waiting_and_can_be_raised(tmp_path):
    config = small({"pool": 1000, "random_steps": 1e9}, max_steps=320)
    hucc.train(config, tmp_path)
    assert "made no updates: the replay got 0 items" in (tmp_path / "train.log").read_text()
    hucc.train(config.with_changes({"final_updates": 3}), tmp_path)
    last = read_metrics(tmp_path)[-1]
    assert last["train/updates"] == 3
    assert last["replay/size"] >= 320 - 16
