import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers as theirs
from helpers import fill, same_weights, tiny, toy_env, unbounded
from toys import Counting

import hucc
from hucc.checkpoints.store import read_checkpoint
from hucc.core.spaces import Layout
from hucc.envs.wrappers.chain import WrapperStack
from hucc.hydra_ext.sweep_rules import RunRules
from hucc.replay.batch import Batch
from hucc_launch.folders.checkpoints import newest_checkpoint

STACK = {"kind": "frame_stack", "depth": 3}


def wrapped(env, size):
    config = tiny(env=env).env
    envs = config.build(size)
    return WrapperStack(config.batch_wrappers, envs.spaces).wrap(envs, training=True)


def timed(env):
    return theirs.TimeAwareObservation(env, flatten=False)


@pytest.mark.parametrize(
    ("name", "ours", "wrap"),
    [
        ("Pendulum-v1", [STACK], lambda env: theirs.FrameStackObservation(env, 3)),
        ("Blackjack-v1", [STACK], lambda env: theirs.FrameStackObservation(env, 3)),
        ("Blackjack-v1", ["flatten"], theirs.FlattenObservation),
        ("Pendulum-v1", [{"kind": "time", "unit": 1}], timed),
        (
            "Pendulum-v1",
            [{"kind": "rescale_action", "low": 0, "high": 10}],
            lambda env: theirs.RescaleAction(env, np.float32(0), np.float32(10)),
        ),
        (
            "Pendulum-v1",
            [STACK, {"kind": "time", "unit": 1}, "flatten"],
            lambda env: theirs.FlattenObservation(timed(theirs.FrameStackObservation(env, 3))),
        ),
    ],
)
def test_wrappers_equal_gymnasiums(name, ours, wrap):
    envs = wrapped({"kind": "gym", "id": name, "max_episode_steps": 5, "wrappers": ours}, 3)
    reference = gymnasium.vector.SyncVectorEnv(
        [lambda: wrap(gymnasium.make(name, max_episode_steps=5))] * 3, autoreset_mode="SameStep"
    )
    layouts = Layout(envs.spaces.observation), Layout(reference.single_observation_space)

    def assert_same(first, second, row=slice(None)):
        pairs = zip(
            layouts[0].flatten(first).values(), layouts[1].flatten(second).values(), strict=True
        )
        for got, expected in pairs:
            np.testing.assert_allclose(got[row], expected, atol=1e-5)

    assert_same(envs.reset(seed=1), reference.reset(seed=1)[0])
    reference.action_space.seed(0)
    for _ in range(20):
        actions = reference.action_space.sample()
        step, (seen, reward, _, _, info) = envs.step(actions), reference.step(actions)
        assert_same(step.observation, seen)
        np.testing.assert_allclose(step.reward, reward, atol=1e-5)
        for row in np.flatnonzero(step.terminated | step.truncated):
            assert_same(step.final_observation, info["final_obs"][row], row)


def test_flatten_scales_pixels_that_join_other_numbers():
    seen = wrapped(toy_env("Spot") | {"wrappers": ["flatten"]}, 2).reset(seed=0)
    assert (seen.max(), seen.sum(1).tolist()) == (1, [4, 4])  # a white pixel, and a one-hot flag


def test_a_sweep_refuses_an_agent_that_does_not_fit_before_it_is_submitted():
    for env in (["env=pendulum"], ["env=gym", "env.id=Pendulum-v1"]):
        with pytest.raises(hucc.ConfigError, match="Compatible agents: agent=sac"):
            RunRules().validate(hucc.compose(*env).to_dict())


def test_normalize_uses_the_moments_of_all_that_training_saw():
    env = {"kind": "pendulum", "max_episode_steps": 7}
    plain, scaled = wrapped(env, 4), wrapped(env | {"wrappers": ["normalize"]}, 4)
    seen = [plain.reset(seed=0)]
    scaled.reset(seed=0)
    for _ in range(30):
        step, got = plain.step(np.ones((4, 1))), scaled.step(np.ones((4, 1))).observation
        seen += [step.final_observation[step.truncated], step.observation]
    everything = np.concatenate(seen)
    np.testing.assert_allclose(got, (seen[-1] - everything.mean(0)) / everything.std(0), atol=1e-4)


def test_merged_statistics_are_those_of_all_that_both_copies_saw():
    config = tiny(env={"kind": "pendulum", "wrappers": ["normalize"]}).env
    ours, theirs = (WrapperStack(config.batch_wrappers, config.build(1).spaces) for _ in "ab")
    rng = np.random.default_rng(0)
    common, left, right = (rng.normal(1e3 + n, n, (10 * n, 3)).astype("f") for n in (1, 2, 3))

    def show(stack, rows):
        stack.chain(len(rows), training=True).wrappers[0].transform(rows)

    show(ours, common)
    theirs.load(base := ours.snapshot())
    show(ours, left)
    show(theirs, right)
    ours.merge(base, theirs.snapshot())
    everything = np.concatenate([common, left, right], dtype=float)
    expected = [[60] * 3, everything.mean(0), 60 * everything.var(0)]
    np.testing.assert_allclose(ours.shared[0]["obs"], expected, rtol=1e-9)


def test_a_wrapped_run_resumes_exactly_and_its_policy_takes_the_bare_envs_observations(tmp_path):
    env = {"kind": "pendulum", "max_episode_steps": 20}
    chain = [STACK, "time", "normalize", {"kind": "rescale_action", "low": 5, "high": 6}]
    config = tiny(env=env | {"wrappers": chain}, agent={"kind": "sac"}, deterministic=True)
    score = hucc.train(config, tmp_path / "whole")["eval/return"]
    for steps in (500, 2000):
        hucc.train(config.with_changes({"max_steps": steps}), tmp_path / "pieces")
    assert same_weights(tmp_path / "whole", tmp_path / "pieces")
    moments = read_checkpoint(newest_checkpoint(tmp_path / "whole"), "wrappers")["wrappers"][2]
    assert moments["obs.observation"][0].max() == 2000 + 16 * (
        1 + 2000 // 16 // 20
    )  # no evaluation's

    policy, envs = hucc.load_policy(tmp_path / "whole"), wrapped(env, 4)
    policy(envs.reset(seed=1))
    policy.reset(np.ones(4, bool))
    observation, total = envs.reset(hucc.core.seeding.derive_seed(0, "eval", 0)), 0
    for _ in range(20):
        observation, reward, *_ = envs.step(policy(observation))
        total += reward.mean()
    assert total == pytest.approx(score, rel=1e-5)


@pytest.mark.parametrize(
    ("stack", "pad"),
    [
        (STACK, "reset"),
        ({"kind": "FrameStackObservation", "stack_size": 3, "padding_type": "zero"}, "zero"),
    ],
)
def test_stacks_are_rebuilt_from_frames_stored_once_while_the_replay_turns_over(stack, pad):
    config = unbounded(
        env=toy_env("Counting") | {"wrappers": [stack, {"kind": "time", "unit": 1}]},
        agent={"n_step": 2},
        actors={"threads": 2, "envs_per_thread": 3},
        replay={"capacity": 300, "warmup": 50},
    )

    def expected(tag, t):
        return [[tag if k >= 0 or pad == "reset" else 0, max(k, 0)] for k in range(t - 2, t + 1)]

    with hucc.setup_training(config) as setup:
        for items in range(200, 2000, 200):
            fill(setup, items)
            data = Batch.of(setup.source.replay.sample(300)).data
            stacks, times = (
                data["obs.observation"].astype(int),
                data["obs.time"][..., 0].astype(int),
            )
            for (now, later), (t, t_later) in zip(stacks.swapaxes(0, 1), times.T, strict=True):
                tag = now[-1, 0]
                assert (now.tolist(), later.tolist()) == (expected(tag, t), expected(tag, t_later))
                assert t_later in (t, min(t + 2, Counting.length_of(tag)))
        episodes = setup.source.actors.progress.take_episodes()[0] + 6
        assert (
            setup.source.replay.steps.bounds()[1]
            <= setup.source.actors.progress.steps + 2 * episodes
        )


def test_evaluation_has_arguments_of_its_own(tmp_path):
    env = {"kind": "pendulum", "max_episode_steps": 10, "eval": {"max_episode_steps": 30}}
    result = hucc.train(tiny(env=env, agent={"kind": "sac"}, max_steps=400), tmp_path)
    assert result["eval/episode_length"] == 30
    assert '"train/episode_length": 10' in (tmp_path / "metrics.jsonl").read_text()


@pytest.mark.parametrize(("key", "low", "high"), [("bit", 1, 1), ("_bit", 0.3, 0.7)])
def test_a_key_that_starts_with_an_underscore_is_hidden(tmp_path, key, low, high):
    for wrappers in ([], ["flatten"]):
        env = toy_env("Secretive", key=key) | {"wrappers": wrappers}
        result = hucc.train(tiny(env=env, eval={"episodes": 100}), tmp_path / str(len(wrappers)))
        assert low <= result["eval/return"] <= high


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("env.wrappers=[normalise]", "normalise is not one of time, flatten"),
        ("env=gym env.id=Taxi-v4 env.wrappers=[normalise]", "no wrapper normalise.*normalize"),
        ("env=gym env.id=Taxi-v4 env.wrappers=[normalize]", "normalize finds no floats"),
        (
            "env=gym env.id=Taxi-v4 env.wrappers=[time,ClipReward]",
            "put Gymnasium's wrappers before",
        ),
        ("env.wrappers=[{kind:frame_stack,deep:2}]", "env.wrappers.deep: is not a setting.*depth"),
        ("env.wrappers=[rescale_action]", "rescale_action needs a bounded Box"),
        ("env.wrappers=[time,time]", "has `time` already"),
        ("+env.eval.steps=3", "env.eval.steps: is not a setting"),
        ("+env.eval.wrappers=[time]", "must be the same as in training"),
        ("env=gym env.id=Taxi-v4 +env.eval.id=Acrobot-v1", "env.eval: gives the spaces"),
        ("env=gym env.id=Pendulum-v1 agent=sac +env.eval.wrappers=[ClipAction]", "env.eval: gives"),
        ("env=pendulum", "apex needs Discrete actions.*Compatible agents: agent=sac, "),
        ("env=pointmass", "Compatible agents: agent=sac, agent=skills, agent=hsd3"),
        ("agent=sac", "sac needs continuous actions.*Compatible agents: agent=apex"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(hucc.ConfigError, match=message):
        hucc.setup_training(hucc.compose(*settings.split()))
