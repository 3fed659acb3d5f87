"""The hook `augment` and its keys, in every learner that has them."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import tiny
from small_agents import filled

import hucc
from hucc.agents.dqn import DqnLearner
from hucc.agents.ppo import PpoLearner
from hucc.training.updates.updater import Updater

SIDE = 5
# Each pixel holds its own row and column, in two channels.
GRID = np.indices((SIDE, SIDE)).transpose(1, 2, 0).astype(np.uint8)
MODEL = {"kind": "cnn", "convolutions": [[4, 2, 2]], "padding": "same", "hidden": [8]}


class Still(gymnasium.Env):
    observation_space = spaces.Dict(
        picture=spaces.Box(0, 255, GRID.shape, np.uint8), x=spaces.Box(0, 9, (1,))
    )

    def __init__(self, continuous=False):
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return {"picture": GRID, "x": np.float32([3])}, {}

    def step(self, action):
        return self.reset()[0], 1.0, False, False, {}


gymnasium.register("Still-v0", Still, max_episode_steps=20)


def settings_of(kind, **agent):
    args = {"continuous": kind in ("sac", "td3", "xqc")}
    env = {"kind": "gym", "id": f"{__name__}:Still-v0", "args": args}
    return {"env": env, "model": MODEL, "agent": {"kind": kind, **agent}}


def seen_by_update(setup, batch):
    seen, update = [], setup.learner.update
    setup.learner.update = lambda data, weights: seen.append(data) or update(data, weights)
    setup.learn(batch)
    return seen[0]


def variant(monkeypatch, base, **members):
    monkeypatch.setitem(globals(), "Mine", type("Mine", (base,), members))
    return f"{__name__}:Mine"


@pytest.mark.parametrize("kind", ["dqn", "apex", "r2d2", "sac", "td3"])
def test_each_observation_or_sequence_is_shifted_on_its_own(kind):
    with filled(settings_of(kind, augment={"shift": 1})) as (setup, batch):
        batch.data["obs.picture"][:] = torch.from_numpy(GRID)  # also a sequence's padding
        data = seen_by_update(setup, batch)
    moves = data["obs.picture"][:, :, 2, 2] - 2  # [window, batch, axis]
    expected = (torch.from_numpy(GRID) + moves[:, :, None, None]).clamp(0, SIDE - 1)
    assert torch.equal(data["obs.picture"], expected)
    assert set(moves.flatten().tolist()) == {-1, 0, 1}
    assert (moves == moves[0]).all() == (kind == "r2d2")
    assert torch.equal(data["obs.x"], batch.data["obs.x"])


@pytest.mark.parametrize("kind", ["dqn", "r2d2", "sac"])
def test_the_core_repeats_an_augmented_update_by_itself(kind, caplog):
    settings = settings_of(kind, augment={"shift": 2, "intensity": 0.05})
    settings["agent"] |= {"target_interval": 1} if kind == "dqn" else {}
    with filled(settings, learner={"graph": True}) as (setup, batch), caplog.at_level("INFO"):
        updater = Updater(setup)
        for number in range(5):
            updater.update(batch, number)
    assert updater.captured_updates >= 2
    assert "run by the compiled core" in caplog.text
    assert "calls torch" not in caplog.text


def test_an_override_is_applied_once_before_the_steps(monkeypatch):
    seen = []
    mine = variant(
        monkeypatch,
        DqnLearner,
        augment=lambda _, observation: observation | {"x": 2 * observation["x"]},
        td_loss=lambda self, q, target: seen.append(self.batch["obs.x"]) or q - target,
    )
    with filled(settings_of("dqn", learner=mine)) as (setup, batch):
        setup.learn(batch)
    assert seen[0].unique().tolist() == [6]


@pytest.mark.parametrize(
    ("base", "members", "message"),
    [
        (PpoLearner, {}, "augment, which nothing calls. Only the learners of"),
        (DqnLearner, {"td_target": lambda self, data: self.augment(data)}, "already applied"),
        (DqnLearner, {"augment": lambda _, seen: seen["x"]}, "all parts of the observation"),
        (DqnLearner, {"augment": lambda _, seen: seen | {"x": seen["x"][1:]}}, r"\[64, 1\], not"),
    ],
)
def test_an_override_that_cannot_work_is_refused(monkeypatch, base, members, message):
    mine = variant(monkeypatch, base, **{"augment": lambda _, seen: seen} | members)
    settings = settings_of("ppo" if base is PpoLearner else "dqn", learner=mine)
    with pytest.raises(hucc.ConfigError, match=message), filled(settings) as (setup, batch):
        setup.learn(batch)


def test_the_keys_are_refused_without_an_image():
    with pytest.raises(hucc.ConfigError, match=r"agent\.augment: there is no image"):
        hucc.setup_training(tiny(agent={"augment": {"intensity": 0.1}}))
