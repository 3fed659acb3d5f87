import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from helpers import fill, needs_hardware, same_weights, tiny, toy_env, unbounded
from toys import Counting

import hucc
from hucc import _native
from hucc.agents.r2d2.losses import (
    n_step_targets,
    own_cards_loss,
    sequence_priority,
)
from hucc.agents.rescaling import inverse_rescale, rescale
from hucc.core.spaces import Spaces, team_size
from hucc.models.config import MlpConfig
from hucc.models.inference import Inference, InferenceOptions, Weights
from hucc.models.tree import RecurrentSpec, build_model
from hucc.replay.batch import Batch

SMALL = {"kind": "hanabi", "colors": 2, "hand_size": 2, "hints": 3, "lives": 3, "sad": True}


def r2d2(**more):
    return {"kind": "r2d2", "lstm_width": 12} | more


def everything(setup):
    """All the items, with their first priorities."""
    items = setup.source.replay.items.copy(0, 2**62)[1]
    first, steps = setup.source.replay.steps.copy(0, 2**62)
    data = {name: rows[items["_window"].T - first] for name, rows in steps.items()}
    return items | data, items["_mass"] ** (1 / setup.config.replay.alpha)


def test_value_rescaling_by_hand():
    x = torch.tensor([0.0, 3, -8, 1e4, 1e-3])
    assert rescale(x)[:3].tolist() == pytest.approx([0, 1.003, -2.008])
    torch.testing.assert_close(inverse_rescale(rescale(x)), x, rtol=1e-5, atol=1e-6)


def test_targets_by_hand():
    """Three sequences: one goes on, one is cut by a time limit, and one terminates."""
    reward = torch.tensor([[1.0, 2, 4, 0], [1, 2, 0, 0], [1, 2, 0, 0]]).T
    value = torch.tensor([10.0, 20, 40, 80])[:, None].expand(4, 3)
    steps, terminated = torch.tensor([3, 2, 2]), torch.tensor([False, False, True])
    targets = n_step_targets(reward, value, steps, terminated, n=2, gamma=0.5)
    assert targets[:2].T.tolist() == [[1 + 1 + 10, 2 + 2 + 20], [1 + 1 + 10, 2 + 20], [1 + 1, 2]]


def test_priorities_and_the_auxiliary_loss_by_hand():
    errors, real = torch.tensor([[1.0], [-3], [99]]), torch.tensor([[True], [True], [False]])
    assert sequence_priority(errors, real, 0.9).item() == pytest.approx(0.9 * 3 + 0.1 * 2)
    logits = torch.tensor([0.5, 0.25, 0.25]).log().expand(1, 1, 2, 2, 3)
    loss = own_cards_loss(logits, torch.tensor([[[[1, 2], [3, 0]]]]))
    assert loss.item() == pytest.approx((np.log(2 * 4) / 2 + np.log(4)) / 2)


def compiled_q(model, io, rows, precision="float32"):
    options = InferenceOptions("compiled", [], rows, torch.device("cpu"), 1, precision, envs=rows)
    return Inference(model, Weights(model).locker, options).network(0, "q", io)


@pytest.mark.parametrize(("rows", "width", "layers"), [(1, 1, 1), (600, 33, 2), (25, 128, 3)])
def test_the_compiled_lstm_equals_torchs(rows, width, layers):
    torch.manual_seed(0)
    space = Dict({"a": Box(-1, 1, (5,)), "b": Discrete(3)})
    config = MlpConfig(kind="mlp", hidden=(9,), activation="tanh", layer_norm=layers == 2)
    io = Spaces(space, Box(-1, 1, (7,)))
    model = build_model(config, {"q": RecurrentSpec(io, width, layers)})
    compiled = compiled_q(model, io, rows)
    theirs = torch.randn(rows, layers, 2, width)
    ours = theirs.numpy()
    for _ in range(20):
        a, b = 10 * torch.randn(rows, 5), torch.randint(3, (rows,))
        got = compiled({"obs.a": a.numpy(), "obs.b": b.numpy(), "hidden": ours})
        with torch.no_grad():
            output, theirs = model["q"]({"a": a, "b": b}, theirs)
        ours = got["next.hidden"]
        np.testing.assert_allclose(got["output"], output, atol=1e-5)
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize(
    ("burn_in", "length", "n", "env"),
    [
        (1, 2, 1, toy_env("Counting")),
        (2, 2, 3, toy_env("Counting")),
        (0, 1, 4, toy_env("Counting")),
        (0, 10, 2, toy_env("Counting")),
        (2, 3, 2, toy_env("CountingVector", mode="NextStep") | {"vectorized": True}),
    ],
)
def test_sequences_tile_each_episode_with_the_state_that_the_actor_had(burn_in, length, n, env):
    config = unbounded(
        env=env,
        agent=r2d2(burn_in=burn_in, length=length, n_step=n),
        actors={"threads": 2, "envs_per_thread": 3},
    )
    with hucc.setup_training(config) as setup:
        fill(setup, 300)
        (data, _), network, total = (
            everything(setup),
            setup.model["q"],
            setup.source.actors.progress.steps,
        )
    window, trained = burn_in + length + n, 0
    for i, (tag, start) in enumerate(data["obs"][burn_in].astype(int)):
        end, ends_for_good = Counting.length_of(tag), tag % 2 == 1
        steps = min(end - start, length + n - 1)
        terminated = ends_for_good and start + steps == end
        assert (start % length, data["steps"][i], data["terminated"][i]) == (0, steps, terminated)
        assert data["burns_in"][i] == (start > 0 and burn_in > 0)
        times = np.arange(window) + start - burn_in
        seen = times.clip(0, start + steps - terminated)
        assert data["obs"][:, i].tolist() == [[tag, t] for t in seen]
        assert (
            data["reward"][i].tolist()
            == ((times + 1) * (times >= 0) * (times < start + steps)).tolist()
        )
        hidden = torch.zeros(1, *network.state_shape)
        for t in range(start - burn_in):
            hidden = network(torch.tensor([[tag, t]], dtype=torch.float32), hidden)[1].detach()
        np.testing.assert_allclose(data["hidden"][i], hidden[0], atol=1e-4)
        trained += min(steps, length)
    assert total - 6 * (length + n) <= trained <= total  # every step is trained on, and once


@pytest.mark.parametrize(
    ("env", "agent", "inference"),
    [
        ({"max_episode_steps": 19}, r2d2(length=4, burn_in=3, n_step=3), "compiled"),
        (toy_env("Matching"), r2d2(dueling=False, rescale=False), "torch"),
        (SMALL, r2d2(length=4, burn_in=2, vdn=True, epsilon_rungs=5), "compiled"),
        (SMALL, r2d2(length=4, burn_in=2, vdn=False, lstm_layers=2), "torch"),
        (SMALL, r2d2(length=40, burn_in=0, stored_state=False, aux_weight=1), "compiled"),
    ],
)
def test_the_learner_finds_the_priorities_that_the_actors_gave(env, agent, inference):
    """The one unrolls whole windows in torch, and the other steps along in C++."""
    with hucc.setup_training(unbounded(env=env, agent=agent, inference=inference)) as setup:
        fill(setup, 200)
        data, priorities = everything(setup)
        update = setup.learn(
            setup.prefetcher.load(Batch(data, None, np.ones(len(priorities), np.float32)))
        )
    np.testing.assert_allclose(update.priorities, priorities, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("vdn", "shape", "batch"), [(True, (17, 2), 16), (False, (17,), 32)])
def test_vdn_keeps_a_team_together_and_iql_gives_each_player_items(vdn, shape, batch):
    with hucc.setup_training(unbounded(env=SMALL, agent=r2d2(vdn=vdn))) as setup:
        setup.source.resume()
        while not (drawn := setup.source.next_batch()):
            pass
    assert drawn.data["action"].shape == (batch, *shape)


def test_each_player_draws_a_rung_for_each_episode():
    agent = r2d2(epsilon=0.1, epsilon_spread=7, epsilon_rungs=3)
    with hucc.setup_training(
        unbounded(env=SMALL, agent=agent, actors={"envs_per_thread": 200})
    ) as setup:
        fill(setup, 100)
        (state,) = setup.source.actors.state_dict(paused=True)["actors"]
        drawn = state["state.epsilon"][state["env.steps"] > 0]
    assert np.unique(drawn).tolist() == pytest.approx([0, 0.1**4.5, 0.1])
    assert (drawn[:, 0] != drawn[:, 1]).mean() == pytest.approx(2 / 3, abs=0.15)


@pytest.mark.parametrize(
    ("env", "agent"),
    [
        ({"wrappers": ["frame_stack"]}, r2d2()),
        (SMALL | {"other_play": True}, r2d2(aux_weight=0.25, epsilon_rungs=9)),
        (SMALL, r2d2(vdn=False)),
    ],
)
@pytest.mark.slow
def test_a_run_cut_in_mid_sequence_ends_as_an_unbroken_one(tmp_path, env, agent):
    config = tiny(
        env=env,
        agent=agent,
        deterministic=True,
        actors={"threads": 2, "envs_per_thread": 4},
        replay={"warmup": 60, "capacity": 150},
    )
    hucc.train(config, tmp_path / "whole")
    for steps in (50, 1100, 2000):
        hucc.train(config.with_changes({"max_steps": steps}), tmp_path / "pieces")
    assert same_weights(tmp_path / "whole", tmp_path / "pieces")


@pytest.mark.slow
def test_a_cue_is_recalled_and_the_loaded_policy_forgets_on_reset(tmp_path):
    hucc.train(
        hucc.compose("experiment=memory_r2d2", "deterministic=true", "stop_at_return=1"), tmp_path
    )
    policy, cues = hucc.load_policy(tmp_path), np.eye(5, dtype=np.float32)[:4]

    def answers(forget):
        policy.reset()
        policy(cues)
        policy.reset(forget)
        for _ in range(19):
            policy(0 * cues)
        return policy(np.eye(5)[[4] * 4]).tolist()

    assert answers([False] * 4) == [0, 1, 2, 3]
    assert len(set(answers([True] * 4))) == 1


@pytest.mark.parametrize(("shape", "players"), [((2,), 2), ((2, 5), 2), ((3, 5), 0)])
def test_a_team_has_a_row_of_observations_for_each_action(shape, players):
    assert team_size(Spaces(Box(0, 1, shape), MultiDiscrete([3, 3]))) == players


@needs_hardware(_native.bfloat16_instruction_set(), "a CPU with quick bfloat16")
def test_the_compiled_lstm_is_near_torchs_in_bfloat16():
    torch.manual_seed(0)
    io = Spaces(Box(-9, 9, (5,)), Box(-9, 9, (3,)))
    model = build_model(hucc.compose().model, {"q": RecurrentSpec(io, 201, 2)})
    function = compiled_q(model, io, 70, "bfloat16")
    observation, hidden = torch.randn(70, 5), torch.randn(70, 2, 2, 201)
    found = function({"obs": observation.numpy(), "hidden": hidden.numpy()})["next.hidden"]
    assert 1e-5 < np.abs(found - model["q"](observation, hidden)[1].detach().numpy()).max() < 0.02
