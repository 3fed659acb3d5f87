"""Scores are the env's own under any Gymnasium wrapper, or the wrapper is refused by name."""

import contextlib
import functools

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from helpers import fill, tiny, unbounded
from unusual_envs import Corridor, env_of

import hucc
from hucc.hydra_ext.sweep_rules import RunRules
from hucc_launch.folders.metrics import read_metrics


class Tenth(gymnasium.Wrapper):
    def step(self, action):
        seen, reward, *rest = self.env.step(action)
        return seen, reward / 10, *rest


class Impatient(gymnasium.Wrapper):
    def step(self, action):
        seen, reward, terminated, *rest = self.env.step(action)
        return seen, reward / 10, terminated or self.unwrapped.t == 2, *rest


class Task(Impatient):
    part_of_env = True


class Centred(gymnasium.ObservationWrapper):
    total = count = 0

    def observation(self, observation):
        self.total, self.count = self.total + observation, self.count + 1
        return observation - self.total / self.count


class CentredInEpisode(Centred):
    def reset(self, **keywords):
        self.total = self.count = 0
        return super().reset(**keywords)


class Noisy(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return observation + np.random.default_rng().random()


class SeededNoise(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.generator = np.random.default_rng(0)

    def observation(self, observation):
        self.noise = self.generator.random()
        return observation + self.noise


class Counting(gymnasium.Wrapper):
    steps = 0

    def step(self, action):
        self.steps += 1
        return self.env.step(action)


class CountingTenth(Tenth):
    steps = 0

    def step(self, action):
        self.steps += 1
        return super().step(action)


class DeclaredTenth(CountingTenth):
    stateless = True


class Fading(gymnasium.RewardWrapper):
    stateless = True  # which is not so
    bonus = 1.0

    def reward(self, reward):
        self.bonus *= 0.99
        return reward + self.bonus


class LateShift(gymnasium.ObservationWrapper):
    count = 0

    def observation(self, observation):
        self.count += 1
        return observation + (self.count > 1000)


class Tiring(gymnasium.ActionWrapper):
    count = 0

    def action(self, action):
        self.count += 1
        return action if self.count < 40 else 0


def centred_by_a_closure(env):
    seen = []

    def centre(observation):
        seen.append(observation)
        return observation - np.mean(seen, 0)

    return wrappers.TransformObservation(env, centre, None)


class WarmingUp(Corridor):
    """Steps in its reset, as LunarLander does."""

    def reset(self, **keywords):
        super().reset(**keywords)
        self.step(0)
        return super().reset(**keywords)


class TwoGoals(Corridor):
    def step(self, action):
        seen, _, *rest = super().step(action)
        return seen, np.array([2, 3]), *rest


def clipped(env):
    return wrappers.ClipReward(env, max_reward=0.5)


def listed(*classes, **settings):
    names = [each if isinstance(each, str) else f"{__name__}:{each.__name__}" for each in classes]
    return env_of("Corridor", wrappers=names, **settings)


def registered(name, make):
    gymnasium.register(f"{name}-v0", make)
    return {"kind": "gym", "id": f"{name}-v0"}


def batched(name, single, wrap=lambda envs: envs, mode="SameStep", cls=SyncVectorEnv):
    def make(num_envs):
        return wrap(cls([single] * num_envs, autoreset_mode=mode))

    gymnasium.register(f"{name}-v0", vector_entry_point=make)
    return {"kind": "gym", "id": f"{name}-v0", "vectorized": True}


def small(env):
    return tiny(env=env, max_steps=48, actors={"envs_per_thread": 2}, eval={"episodes": 2})


CLIP_BATCH = functools.partial(wrappers.vector.ClipReward, max_reward=0.5)
PAYING_LESS = [
    listed(clipped),
    env_of("Corridor", wrappers=[{"kind": "ClipReward", "max_reward": 0.5}], workers=1),
    listed(Tenth, clipped, "time"),
    registered("Clipped", lambda: clipped(WarmingUp())),
    registered("Summed", lambda: clipped(wrappers.TransformReward(TwoGoals(), sum))),
    batched("Inside", lambda: Tenth(WarmingUp())),
    batched("Outside", Corridor, CLIP_BATCH, "NextStep"),
    batched("Both", lambda: Tenth(Corridor()), CLIP_BATCH, "Disabled"),
]


@pytest.mark.parametrize("env", PAYING_LESS)
def test_the_learner_gets_the_wrappers_reward_and_the_log_the_envs(env, tmp_path):
    hucc.train(small(env).with_changes({"replay": {"warmup": 16}}), tmp_path)
    last = read_metrics(tmp_path)[-1]
    assert (last["train/episode_return"], last["eval/return"]) == (20, 20)
    with hucc.setup_training(unbounded(env=env, agent={"n_step": 1})) as setup:
        fill(setup, 20)
        assert set(setup.source.replay.items.copy(0, 20)[1]["reward"]) == {0.5}


@pytest.mark.parametrize("env", [listed(Impatient), batched("Cut", lambda: Impatient(Corridor()))])
def test_a_wrapper_ends_episodes_early_only_if_the_config_says_so(env, tmp_path):
    with pytest.raises(hucc.HuccError, match=r"Impatient moved the end.*wrappers_end_episodes"):
        hucc.train(small(env), tmp_path / "refused")
    config = small(env | {"wrappers_end_episodes": True}).with_changes({"replay": {"warmup": 16}})
    result = hucc.train(config, tmp_path / "allowed")
    assert (result["eval/episode_length"], result["eval/return"]) == (2, 10)


def test_a_wrapper_can_define_the_task(tmp_path):
    env = listed(Task)
    env["wrappers"].append({"kind": "ClipReward", "max_reward": 0.1})
    config = small(env).with_changes({"replay": {"warmup": 16}})
    assert hucc.train(config, tmp_path)["eval/return"] == 1


def test_a_reward_wrapper_that_cannot_be_looked_under_is_refused():
    env = batched("Remote", lambda: clipped(Corridor()), cls=AsyncVectorEnv)
    with pytest.raises(hucc.ConfigError, match="ClipReward runs inside an AsyncVectorEnv"):
        hucc.setup_training(small(env))


def test_a_wrappers_reward_does_not_reach_the_goals_of_skills():
    def rewards(*names):
        config = hucc.compose(
            "experiment=walker_pretrain", "actors.envs_per_thread=1"
        ).with_changes(
            {"env": {"wrappers": names}, "actors": {"threads": 1}, "replay": {"capacity": 10**4}}
        )
        with hucc.setup_training(config.with_changes({"eval": {"envs": 1}})) as setup:
            (envs,) = setup.envs
            envs.reset(0)
            return (
                envs.step(np.zeros_like(envs.buffers.action)).reward
                + envs.buffers.outcome["shaping"]
            )

    assert rewards({"kind": "ClipReward", "min_reward": 7}) == rewards()


def test_envpool_clips_rewards_and_counts_lives_for_the_learner_only():
    def play(**args):
        config = tiny(env={"kind": "envpool", "id": "SpaceInvaders-v5", "args": args}).env
        with contextlib.closing(config.build(1)) as envs:
            envs.reset(0)
            outcomes = []
            while not envs.buffers.outcome["terminated"][0]:
                envs.step([1])
                outcomes.append({name: rows[0] for name, rows in envs.buffers.outcome.items()})
        return {name: np.array([each[name] for each in outcomes]) for name in outcomes[0]}

    plain, eased = play(), play(reward_clip=True, episodic_life=True)
    assert plain["reward"].max() > 1
    assert eased["reward"].tolist() == plain["reward"].tolist()
    assert (eased["reward"] + eased["shaping"]).tolist() == np.sign(plain["reward"]).tolist()
    assert (plain["life_lost"].sum(), eased["life_lost"].sum()) == (0, 2)  # the third ends the game


@pytest.mark.parametrize(
    ("env", "fault"),
    [
        (listed("NormalizeObservation"), r"NormalizeObservation .*wrappers=\[normalize\]"),
        (listed("NormalizeReward", workers=1), r"NormalizeReward .*agent\.normalize_returns"),
        (listed(eval={"wrappers": ["NormalizeReward"]}), "NormalizeReward keeps state"),
        (registered("Scaled", lambda: wrappers.NormalizeObservation(Corridor())), "NormalizeObs"),
        (batched("Scaled1", Corridor, wrappers.vector.NormalizeReward, "NextStep"), "NormalizeRew"),
        (batched("Scaled2", lambda: wrappers.NormalizeObservation(Corridor())), "NormalizeObs"),
        (listed(Tenth, Centred, Noisy), r"wrapper Centred keeps state.*wrappers=\[normalize\]"),
        (batched("Scaled3", lambda: Centred(Corridor())), "wrapper Centred keeps state"),
        (listed(Fading, Counting), r"wrapper Fading keeps state.*state_count_bonus"),
        (listed(Tiring, Counting), "wrapper Tiring keeps state"),
        (listed(LateShift), "wrapper LateShift keeps state.*attribute count"),
        (listed(CountingTenth), "attribute steps.*`stateless = True`"),
        (listed(centred_by_a_closure), "wrapper TransformObservation keeps state"),
    ],
)
def test_a_wrapper_with_statistics_of_its_own_is_refused(env, fault):
    with pytest.raises(hucc.ConfigError, match=fault):
        hucc.setup_training(small(env))


def test_a_sweep_is_refused_before_it_is_submitted():
    with pytest.raises(hucc.ConfigError, match="NormalizeObservation keeps state"):
        RunRules().validate(small(listed("NormalizeObservation")).to_dict())


@pytest.mark.parametrize("wrapper", [CentredInEpisode, Noisy, SeededNoise, Counting, DeclaredTenth])
def test_a_wrapper_may_remember_its_episode_or_be_random_or_keep_a_count(wrapper):
    with hucc.setup_training(small(listed(wrapper))) as setup:
        assert setup.eval_envs.reset(0).shape == (2, 1)
