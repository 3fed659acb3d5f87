"""From episodes, through trajectory blocks and the replay, to EfficientZero's targets."""

import numpy as np
import pytest
import torch
from helpers import fill, tiny, toy_env, unbounded
from toys import Counting

import hucc
from hucc.agents.efficientzero.reanalysis import Reanalysis
from hucc.agents.rescaling import rescale
from hucc.checkpoints.store import Checkpoints
from hucc.core.tensors import upload
from hucc.replay.batch import Batch

GAMMA, SUPPORT = 0.9, 40


def value_at(tag, t):
    return tag % 13 + 3.0 * t


class Oracle:
    """Stands in for a target network, and values Counting's observations by `value_at`."""

    actions = 2

    def representation(self, observation):
        return observation.reshape(len(observation), -1)[:, -2:]

    def predict(self, states):
        atoms = torch.arange(-SUPPORT, SUPPORT + 1)
        return (1 - (rescale(value_at(*states.T))[:, None] - atoms).abs()).clamp(min=0).log(), None


def blocks(env="Counting", envs=3, wrappers=(), **agent):
    agent = {"kind": "efficientzero", "gamma": GAMMA, "reanalyse": 0, "random_steps": 1e9} | agent
    return unbounded(
        env=toy_env(env) | {"wrappers": list(wrappers)},
        agent=agent,
        deterministic=True,
        actors={"envs_per_thread": envs},
        replay={"alpha": 0, "warmup": 10**5},
    )


def everything(replay):
    return Batch.of(replay.sample(len(replay)))


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
def test_targets_from_blocks_equal_those_from_whole_episodes(monkeypatch, seed):
    rng, episodes = np.random.default_rng(seed), {}
    block, unroll, td_steps, pool, horizon = (int(n) for n in rng.integers(1, [9, 5, 5, 4, 4]))
    monkeypatch.setattr(Counting, "length_of", staticmethod(lambda tag: 1 + tag % 29))
    reset, step = Counting.reset, Counting.step

    def reset_with_a_new_tag(self, **arguments):
        reset(self, **arguments)
        self.tag = len(episodes) + 1
        episodes[self.tag] = []
        return np.array([self.tag, 0.0]), {}

    def noted_step(self, action):
        episodes[self.tag].append(int(action))
        return step(self, action)

    monkeypatch.setattr(Counting, "reset", reset_with_a_new_tag)
    monkeypatch.setattr(Counting, "step", noted_step)
    config = blocks(
        wrappers=[{"kind": "frame_stack", "depth": 3}] * (seed % 2),
        block=block,
        unroll=unroll,
        td_steps=td_steps,
        pool=pool,
        prefix_steps=horizon,
        offpolicy_steps=300,
        offpolicy_correction=seed % 3 > 0,
    )
    with hucc.setup_training(config) as setup:
        fill(setup, 900)
        batch, steps = everything(setup.source.replay), setup.source.actors.progress.steps
        # Each frame once, but for a time limit's last and the padding of a stack.
        assert (
            steps <= setup.source.replay.steps.bounds()[1] <= steps + len(episodes) * (1 + seed % 2)
        )
        ages = setup.source.replay.inserted - batch.ids
        reanalysis = Reanalysis(config.agent, setup.agent.layout, 0)
        found = reanalysis(
            Oracle(), upload(batch.data, torch.device("cpu")), torch.from_numpy(ages), 0
        )

    found = {name: values.numpy() for name, values in found.items()}
    observed = found["obs"].reshape(unroll + 1, len(ages), -1)[..., -2:].astype(int)
    starts = list(map(tuple, observed[0].tolist()))
    assert len(set(starts)) == len(starts) >= steps - 3 * (block + unroll + td_steps) - pool * block
    for row, (tag, start) in enumerate(starts):
        length, terminates = Counting.length_of(tag), tag % 2 == 1
        rewards = [*range(1, length + 1), *[0] * 20]
        n = max(1, td_steps - ages[row] // 300) if seed % 3 else td_steps
        assert start < length
        for k, t in enumerate(range(start, start + unroll + 1)):
            at = k, row
            assert found["has_value"][at] == (t < length or terminates)
            assert found["is_observed"][at] == (t < length + (not terminates))
            assert found["policy"][at].tolist() == [0.5 * (t < length)] * 2
            if found["is_observed"][at]:
                assert observed[at].tolist() == [tag, t]
            if found["has_value"][at]:
                end = max(t, min(t + n, length))
                value = sum(GAMMA ** (i - t) * rewards[i] for i in range(t, end))
                value += (
                    0 if terminates and end >= length else GAMMA ** (end - t) * value_at(tag, end)
                )
                assert found["value"][at] == pytest.approx(value, rel=1e-4, abs=1e-3)
            if k < unroll:
                assert found["prefix"][at] == sum(rewards[t - k % horizon : t + 1])
                assert t >= length or found["action"][at] == episodes[tag][t]


def test_a_block_waits_for_its_padding_and_the_pool_for_its_blocks(monkeypatch):
    monkeypatch.setattr(Counting, "length_of", staticmethod(lambda tag: 1000))
    with hucc.setup_training(blocks(envs=1, block=7, unroll=2, td_steps=3, pool=2)) as setup:
        sizes = []
        for _ in range(40):
            setup.source.next_batch()
            sizes.append(len(setup.source.replay))
    # The observation that ends the second block's padding is that of step 2 * 7 + 5 + 1.
    assert sizes == [0] * 19 + [14] * 14 + [28] * 7


def test_envs_that_cannot_be_saved_lose_only_their_last_step_on_a_resume(monkeypatch, tmp_path):
    monkeypatch.setattr(Counting, "length_of", staticmethod(lambda tag: 1000))
    config = blocks(block=400)
    with hucc.setup_training(config) as setup:
        for _ in range(30):
            setup.source.next_batch()
        assert len(setup.source.replay) == 0
        (tmp_path / "checkpoints").mkdir()
        Checkpoints(tmp_path, setup.source.stores).save(90, setup.state_dict(paused=True))
    with hucc.setup_training(config) as setup:
        checkpoints = Checkpoints(tmp_path, setup.source.stores)
        setup.load_state_dict(checkpoints.open())
        checkpoints.close()
        setup.source.next_batch()
        data = everything(setup.source.replay).data
    times = data["obs"][..., 1]
    assert sorted(times[0]) == sorted([*range(29)] * 3)
    assert not data["terminated"].any()
    assert (times[-1] == times[0] + data["steps"]).all()
    assert (data["steps"] == np.minimum(10, 29 - times[0])).all()


def test_a_full_replay_keeps_the_frames_of_all_its_items():
    agent = {"kind": "efficientzero", "random_steps": 1e9, "block": 50, "pool": 3}
    env = {"wrappers": ["frame_stack"], "max_episode_steps": 15}
    idle = {"samples_per_insert": 1e-9}
    config = tiny(agent=agent, env=env, max_steps=1e9, deterministic=True, replay=idle)
    with hucc.setup_training(config) as setup:
        fill(setup, 5000)
        assert len(setup.source.replay) == 1000


def test_first_priorities_can_be_the_errors_of_the_predicted_values():
    masses = {}
    for first in ("max", "error"):
        agent = {"kind": "efficientzero", "random_steps": 0, "first_priority": first}
        with hucc.setup_training(tiny(agent=agent, deterministic=True)) as setup:
            for parameter in setup.model.parameters():
                parameter.data.normal_(0, 0.3)
            setup.source.actors.weights.publish()
            fill(setup, 100)
            masses[first] = setup.source.replay.save_index()["masses"]
    assert set(masses["max"]) == {1}
    assert len(set(masses["error"])) > 90
