"""Atari, EnvPool, MuJoCo and bipedal-skills."""

import logging
import sys
from contextlib import closing
from ctypes.util import find_library

import gymnasium
import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv
from helpers import fill, stored, tiny, unbounded
from PIL import Image

import hucc
from hucc.envs.bisk import bisk_maker
from hucc.replay.batch import Batch

LINEAR = {"hidden": []}
COUNTED = [{"kind": "time", "unit": 1}]


def atari(**more):
    small = {"img_height": 42, "img_width": 42}
    return (
        {"kind": "atari", "id": "space_invaders", "threads": 1}
        | more
        | {"args": small | more.get("args", {})}
    )


def test_atari_items_equal_what_an_emulator_of_our_own_shows():
    """Replays the stored actions, and rebuilds every item: frames, clipped rewards, lost lives,
    time limits and the logged scores."""
    limit = {"max_num_frames_per_episode": 1500}
    config = unbounded(
        env=atari(args=limit),
        model=LINEAR,
        agent={"n_step": 1, "gamma": 0.5, "epsilon": 1},
        actors={"envs_per_thread": 1},
        replay={"alpha": 0, "warmup": 10**4},
        eval={"envs": 1},
    )
    with hucc.setup_training(config) as setup:
        seeds = []
        backend = setup.envs[0].close.peek()[1].__self__
        backend.seed_of = lambda seed: seeds.append(seed % 1000) or seeds[-1]
        fill(setup, 800)
        size = len(setup.source.replay)
        batch = Batch.of(setup.source.replay.sample(size))
        frames, frame_bytes = (
            setup.source.replay.steps.bounds()[1],
            setup.source.replay.steps.row_bytes,
        )
        episodes, logged_score, _ = setup.source.actors.progress.take_episodes()
    assert batch.ids.tolist() == list(range(size))
    assert frame_bytes == 42 * 42 + 3 * 8
    assert frames <= size + 2 + 3 * episodes  # besides its own, an episode has padding and an end

    game = AtariVectorEnv("space_invaders", 1, reward_clipping=False, **config.env.args)
    seen, info = game.reset(seed=seeds[0])
    scores, lives_lost, time_limits = [0], 0, 0
    for i in range(size):
        (now, later), action = batch.data["obs"][:, i], batch.data["action"][i : i + 1]
        np.testing.assert_array_equal(now, seen[0])
        lives = info["lives"][0]
        seen, (reward,), (terminated,), (truncated,), info = game.step(action)
        lost = info["lives"][0] < lives and not truncated
        assert batch.data["reward"][i] == np.sign(reward)
        assert batch.data["discount"][i] == (0 if terminated or lost else 0.5)
        np.testing.assert_array_equal(later, now if terminated or lost else seen[0])
        scores[-1] += reward
        lives_lost, time_limits = lives_lost + lost, time_limits + truncated
        if terminated or truncated:
            scores.append(0)
            seen, *_, info = game.step(action)  # this one resets in the next step
    assert min(lives_lost, time_limits) > 0
    assert (episodes, logged_score) == (len(scores) - 1, sum(scores[:-1]))
    assert logged_score > 5 * episodes


def test_an_atari_evaluation_plays_whole_games_unclipped():
    envs = tiny(env=atari()).env.build(1)
    envs.reset(seed=0)
    steps = []
    while not (steps and steps[-1][0].terminated[0]):
        steps.append((envs.step([1]), envs.buffers.outcome["life_lost"][0]))
    assert sum(lost for _, lost in steps) == 2  # the third life ends the game
    assert max(step.reward[0] for step, _ in steps) > 5


@pytest.mark.slow
def test_pong_apex_trains_resumes_and_films_in_colour(tmp_path):
    small = "actors.threads=2 actors.envs_per_thread=2 replay.warmup=100 replay.batch_size=16"
    rest = "eval.episodes=1 eval.max_episode_steps=20 checkpoint.keep_replay=true device=cpu"
    for steps, film in ((130, False), (160, True)):
        settings = f"experiment=pong_apex {small} {rest} max_steps={steps} video.enabled={film}"
        assert hucc.train(hucc.compose(*settings.split()), tmp_path)["step"] >= steps
    assert "q: compiled" in (tmp_path / "train.log").read_text()
    picture = np.array(Image.open(next(tmp_path.glob("videos/*.gif"))).convert("RGB"), int)
    assert np.abs(picture[..., 0] - picture[..., 2]).mean() > 50
    assert hucc.load_policy(tmp_path)(np.zeros((3, 4, 84, 84), np.uint8)).shape == (3,)


def test_a_million_atari_transitions_take_about_7_gb():
    config = hucc.compose("experiment=pong_apex")
    envs = config.env.build(1)
    layout = config.agent.build(envs.spaces).item_layouts(envs.stacks)["main"]
    assert 7.0e3 < layout.stored_bytes < 7.2e3


@pytest.mark.parametrize(
    "env",
    [
        {"kind": "envpool", "id": "CartPole-v1", "args": {"max_episode_steps": 14}},
        {"kind": "gym", "id": "CartPole-v1", "vectorized": True, "max_episode_steps": 14},
        {"kind": "cartpole", "max_episode_steps": 14},
    ],
)
@pytest.mark.slow
def test_items_follow_the_physics_and_time_limits_bootstrap(env):
    agent = {"n_step": 1, "gamma": 0.5, "epsilon": 1}
    with hucc.setup_training(unbounded(env=env | {"wrappers": COUNTED}, agent=agent)) as setup:
        fill(setup, 1000)
        items, now, later = stored(setup.source.replay, "obs.observation")
        _, t, t_later = stored(setup.source.replay, "obs.time")
    reference = gymnasium.make("CartPole-v1").unwrapped
    for i, action in enumerate(items["action"]):
        reference.reset()
        reference.state = now[i].astype(float)
        seen, _, fell, _, _ = reference.step(action)
        assert items["reward"][i] == 1
        if env["kind"] == "envpool" and fell and t[i] == 13:
            continue  # it calls a fall at the limit a time-out
        assert items["discount"][i] == (0 if fell else 0.5)
        if not fell:
            np.testing.assert_allclose(later[i], seen, atol=1e-5)
            assert t_later[i] == t[i] + 1
    assert (t.max(), t_later.max()) == (13, 14)
    assert (items["discount"] == 0).sum() > 5


@pytest.mark.parametrize(
    ("name", "args", "stacks"),
    [
        ("D1Basic-v1", {}, ("obs",)),  # ViZDoom
        ("D1Basic-v1", {"stack_num": 1}, ()),
        ("Pong-v5", {}, ("obs",)),
        ("Pong-v5", {"gray_scale": False}, ()),
    ],
)
@pytest.mark.slow
def test_envpools_stacks_of_frames_are_recognised(name, args, stacks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # ViZDoom writes its settings in the working folder
    with closing(tiny(env={"kind": "envpool", "id": name, "args": args}).env.build(1)) as envs:
        before = envs.reset(seed=0)
        after = envs.step([0]).observation
    assert envs.stacks == stacks
    if stacks:
        np.testing.assert_array_equal(before[0, 1:], after[0, :-1])


def test_an_envpool_repeats_a_seed_and_no_other():
    envs = tiny(env={"kind": "envpool", "id": "Pendulum-v1"}).env.build(3)
    first, second, again = (envs.reset(seed) for seed in (2**62, 7, 2**62))
    np.testing.assert_array_equal(first, again)
    assert (first != second).all()


def test_mujoco_trains_and_a_machine_that_cannot_render_warns_once(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    monkeypatch.chdir(tmp_path)
    settings = (
        "experiment=halfcheetah_sac max_steps=60 replay.warmup=50 eval.interval=20 eval.episodes=1 "
        "eval.max_episode_steps=10 video.enabled=true video.interval_s=0"
    )
    with caplog.at_level(logging.WARNING):
        assert hucc.train(hucc.compose(*settings.split()), "run")["step"] == 60
    (warning,) = (each for each in caplog.messages if "video" in each)
    assert "cannot render MuJoCo" in warning
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


@pytest.mark.parametrize("env", [{"kind": "gym", "id": "Hopper-v5"}, {"kind": "bisk"}])
@pytest.mark.slow
def test_mujoco_renders_without_a_display(env, monkeypatch):
    if not find_library("OSMesa"):
        pytest.skip("needs libosmesa6")
    monkeypatch.delenv("DISPLAY", raising=False)
    envs = tiny(env=env).env.build_for_video()
    envs.reset(seed=0)
    assert envs.render().std() > 10
    envs.close()


@pytest.mark.parametrize(
    "task", ["Hurdles", "Limbo", "HurdlesLimbo", "Stairs", "Gaps", "GoalWall", "PoleBalance"]
)
def test_bisk_tasks_step_and_a_fall_costs_one(task):
    envs = tiny(env={"kind": "bisk", "id": f"Bisk{task}-v1"}).env.build(1)
    seen, rng = envs.reset(seed=0), np.random.default_rng(0)
    z, x, pitch, *feet = seen["_goal_space"][0]
    assert [z, x, pitch] == pytest.approx(seen["observation"][0, :3], abs=0.01)
    assert np.abs(feet[::2]).max() < 0.5  # standing, with its feet below its torso
    assert -1.3 < min(feet[1::2]) <= max(feet[1::2]) < -1
    while not (step := envs.step(rng.uniform(-1, 1, (1, 6)))).terminated[0]:
        assert np.isfinite(step.observation["observation"]).all()
    assert step.reward[0] == -1 or task == "PoleBalance"  # there the pole falls first


def test_the_walkers_height_is_from_the_ground_below_it():
    env = bisk_maker(tiny(env={"kind": "bisk", "id": "BiskStairs-v1"}).env)()
    env.reset(seed=0)
    env.unwrapped._task.p.data.qpos[:2] = 3.4, 10
    for _ in range(8):
        height = env.step(np.zeros(6))[0]["_goal_space"][0]
    assert height < env.unwrapped._task.p.data.qpos[0] - 1


def test_bisk_time_limits_bootstrap():
    env = {"kind": "bisk", "id": None, "max_episode_steps": 3, "wrappers": COUNTED}
    config = unbounded(
        env=env,
        agent={"kind": "sac", "n_step": 5, "gamma": 0.5},
        eval={"envs": 1},
        actors={"envs_per_thread": 2},
    )
    with hucc.setup_training(config) as setup:
        fill(setup, 60)
        items, t, t_later = stored(setup.source.replay, "obs.time")
    assert set(t_later[:, 0]) == {3}
    np.testing.assert_array_equal(items["discount"], 0.5 ** (3 - t[:, 0]))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("env=atari env.id=brekout", "there is no game brekout.*breakout"),
        ("env=atari +env.args.episodic_life=true", "env.args.episodic_life: hucc sets it"),
        ("env=atari env.id=combat", "two players only"),
        ("env=atari +env.args.stack_num=0", "env.args.stack_num: should be"),
        ("env=gym env.id=FrozenLake-v1 +env.eval.args.map_name=9x9", "env.eval.args: .*9x9"),
        ("env=atari +env.args.frames=2", "env.args: .*frames"),
        ("env=atari env.wrappers=[ClipReward]", "ClipReward is not one of time, flatten"),
        ("env=envpool env.id=Cartpole-v1", "EnvPool has no Cartpole-v1.*CartPole-v1"),
        ("env=envpool env.id=CartPole-v1 +env.args.wind=1", "env.args: .*wind"),
        ("env=bisk env.id=BiskHurdle-v1", "BiskHurdles-v1"),
        ("env=bisk env.robot=Wanderer", "env.robot: there is no Wanderer"),
        ("env=gym env.id=Acrobot-v1 env.vectorized=true", "env.vectorized: needs"),
        ("model=cnn", "cnn finds no image"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(hucc.ConfigError, match=message):
        hucc.setup_training(hucc.compose(*settings.split()))


@pytest.mark.parametrize(
    ("group", "module"),
    [("atari", "ale_py"), ("mujoco", "mujoco"), ("bisk", "bisk"), ("envpool", "envpool")],
)
def test_a_missing_extra_is_named(group, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    config = hucc.compose(f"env={group}", *["env.id=Pong-v5"] * (group == "envpool"))
    with pytest.raises(hucc.ConfigError, match=rf"pip install '.\[{group}\]'"):
        config.env.check()
