"""Relabelled items, against what the toy envs' arithmetic says of each sampled row."""

import numpy as np
import pytest
from goal_toys import Walk
from helpers import fill, same_weights

import hucc
from hucc.agents.parts.reward_scale import return_deviation
from hucc.core.errors import ActorError, ConfigError
from hucc_launch.folders.metrics import read_metrics

SMALL = (
    "agent=dqn agent.hindsight=4 agent.gamma=0.5 env=gym env.id=goal_toys:Walk-v0 device=cpu "
    "deterministic=true replay.warmup=50 replay.batch_size=16 replay.samples_per_insert=2 "
    "actors.envs_per_thread=3 eval.envs=1 eval.episodes=2 learner.threads=1"
)


def compose(settings=""):
    return hucc.compose(*SMALL.split(), *settings.split())


def sampled(settings="", items=2000):
    with hucc.setup_training(compose(settings)) as setup:
        fill(setup, items)
        return setup.source.replay.sample(2000)[0]


def require_right_items(data, ends_at_goal=False, shaped=lambda reward: reward):
    """Returns how many steps ahead of each relabelled item its goal was first achieved."""
    ahead = []
    for row, is_relabelled in enumerate(data["relabelled"]):
        (tag, t), following = data["obs.observation"][:, row].astype(int).tolist()
        goal, same_goal = data["obs.desired_goal"][:, row, 0]
        assert (following, same_goal) == ([tag, t + 1], goal)
        assert data["obs.achieved_goal"][1, row] == np.float32(Walk.place(tag, t + 1))
        last = Walk.length(tag)
        if ends_at_goal:
            last = min(last, 2 * (1 + tag % 5))
        if is_relabelled:
            later = [np.float32(Walk.place(tag, step)) for step in range(t + 1, last + 1)]
            ahead.append(later.index(goal))
        else:
            assert goal == np.float32(Walk.goal(tag))
        is_near = abs(Walk.place(tag, t + 1) - goal) < 0.05
        assert data["reward"][row] == shaped(5 * is_near - (t + 1) / 8)
        arrives = ends_at_goal and last == 2 * (1 + tag % 5)  # which hides a fall at that step
        falls = tag % 2 and t + 1 == Walk.length(tag)
        if not (falls and arrives and not is_near):
            assert data["discount"][row] == (0 if falls or (ends_at_goal and is_near) else 0.5)
    return ahead


@pytest.mark.parametrize(
    "settings",
    [
        "",
        "replay.capacity=60 actors.threads=2 deterministic=false",
        "env.workers=2 replay.alpha=0.6",
    ],
)
def test_four_of_five_items_have_a_later_goal_of_their_episode_and_its_reward(settings):
    data = sampled(settings)
    ahead = require_right_items(data)
    assert data["relabelled"].mean() == pytest.approx(0.8, abs=0.07)
    assert {0, 1, 2, 3} <= set(ahead)


def test_each_later_step_is_equally_likely_to_give_the_goal():
    data = sampled(items=10_000)
    tags, steps = data["obs.observation"][0, data["relabelled"]].astype(int).T
    shares = [
        np.mean([later // 2 == (t + 1) // 2 for later in range(t + 1, Walk.length(tag) + 1)])
        for tag, t in zip(tags, steps, strict=True)
    ]
    at_once = np.equal(require_right_items(data), 0)
    assert at_once.mean() == pytest.approx(np.mean(shares), abs=0.04)


@pytest.mark.parametrize("name", ["Walk", "DeclaredWalk"])
def test_a_relabelled_step_ends_at_its_own_goal_and_not_at_the_real_one(name):
    data = sampled(f"env.id=goal_toys:{name}-v0 +env.args.ends_at_goal=true")
    require_right_items(data, ends_at_goal=True)


def test_a_dense_reward_passes_its_check_despite_rounded_goals():
    data = sampled("env.id=goal_toys:DenseWalk-v0")
    distances = abs(data["obs.achieved_goal"] - data["obs.desired_goal"])[1, :, 0]
    assert data["reward"] == pytest.approx(-distances, abs=2e-4)


def test_reward_wrappers_change_relabelled_rewards_too():
    data = sampled("env.wrappers=[{kind:ClipReward,min_reward:-0.5,max_reward:1}]")
    require_right_items(data, shaped=lambda reward: np.clip(reward, -0.5, 1))


def test_every_frame_of_a_stack_gets_the_goal():
    data = sampled("env.wrappers=[frame_stack]")
    goals = data["obs.desired_goal"]
    assert (goals == goals[:, :, :1]).all()
    require_right_items({k: v[:, :, -1] if k.startswith("obs") else v for k, v in data.items()})


def test_normalized_goals_share_a_scale_and_rewards_come_from_the_envs_own():
    plain, data = sampled(), sampled("env.wrappers=[normalize]")
    assert np.array_equal(plain["reward"], data["reward"])
    assert 0.5 < data["obs.desired_goal"].std() < 2
    is_real_success = (data["reward"] > 0) & ~data["relabelled"]
    achieved, desired = (data[f"obs.{k}_goal"][1, is_real_success] for k in ("achieved", "desired"))
    assert len(achieved) > 5
    assert np.array_equal(achieved, desired)


def test_unfinished_episodes_are_relabelled_by_a_flush_and_in_parts(monkeypatch):
    monkeypatch.setattr("hucc.training.experience.hindsight.LONGEST_EPISODE", 2)
    with hucc.setup_training(compose()) as setup:
        fill(setup, 500)
        source = setup.source
        assert 5 * source.steps - 4 * 3 <= source.items_produced < 5 * source.steps
        source.flush()
        assert source.items_produced == 5 * source.steps
        require_right_items(source.replay.sample(500)[0])


def test_the_scale_of_rewards_counts_relabelled_returns():
    settings = "agent=sac agent.scale_rewards=true +env.args.is_discrete=false agent.gamma=0"
    with hucc.setup_training(compose(settings)) as setup:
        fill(setup, 1000)
        rewards = setup.source.replay.items.copy(0, 2**62)[1]["reward"]
        assert return_deviation(setup.wrapping.shared[-1]) == pytest.approx(rewards.std(), 1e-5)


@pytest.mark.parametrize("agent", ["dqn", "sac", "td3", "xqc"])
def test_captured_updates_and_the_replays_size_are_as_many_as_without(agent, tmp_path):
    settings = f"agent={agent} +env.args.is_discrete={agent == 'dqn'} learner.graph=true"
    settings, counts = f"{settings} model.hidden=[16]", []
    for copies in (0, 4):
        config = compose(f"{settings} max_steps=300 replay.capacity=100 agent.hindsight={copies}")
        hucc.train(config, tmp_path / str(copies))
        last = read_metrics(tmp_path / str(copies))[-1]
        counts.append([last[key] for key in ("step", "train/updates")])
    assert counts[0] == counts[1]
    assert counts[1][1] > 10
    assert last["replay/size"] == 100


def test_resumed_runs_keep_their_items_and_are_reproducible(tmp_path):
    folders = tmp_path / "a", tmp_path / "b"
    for folder in folders:
        for steps in (200, 400):
            hucc.train(compose(f"max_steps={steps} agent.epsilon=0.5 replay.alpha=0.6"), folder)
    assert same_weights(*folders)
    assert read_metrics(folder)[-1]["replay/size"] >= 400


def test_dqn_flips_bits_only_with_hindsight(tmp_path):
    settings = (
        "env.id=goal_toys:Bits-v0 +env.args.bits=10 agent.gamma=0.9 max_steps=12000 optim.lr=3e-3 "
        "model.hidden=[128] replay.batch_size=64 replay.samples_per_insert=16 eval.episodes=50 "
        "eval.interval=null"
    )
    with_it, without = (
        hucc.train(compose(f"{settings} agent.hindsight={k}"), tmp_path / str(k)) for k in (4, 0)
    )
    assert with_it["eval/info/is_success"] >= 0.9
    assert without["eval/info/is_success"] <= 0.3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("env.id=CartPole-v1", "achieved_goal and desired_goal"),
        ("env.vectorized=true", "env.vectorized=false"),
        ("env.id=goal_toys:NoMethod-v0", "NoMethod has no compute_reward"),
        ("env.id=goal_toys:ReadsSuccess-v0", r"reads info\['is_success'\]"),
        ("env.id=goal_toys:ReadsOwnGoal-v0", "compare the two goals"),
        ("env.id=goal_toys:ReadsOwnState-v0", "from the two goals and the info alone"),
        ("env.id=goal_toys:DenseWalk-v0 +env.args.ends_at_goal=true", "compute_terminated"),
        ("env.wrappers=[goal_toys:ScaledGoals]", "changes the goals"),
        ("env.wrappers=[goal_toys:Bonus]", "RewardWrapper"),
        ("env.wrappers=[flatten]", "Remove flatten"),
        ("agent.n_step=3", "agent.n_step=1"),
        ("state_count_bonus=1", "state_count_bonus"),
        ("actors=ray deterministic=false", "actors=ray"),
    ],
)
def test_what_cannot_be_relabelled_is_refused_before_training(settings, message):
    with pytest.raises(ConfigError, match=f"agent.hindsight: .*{message}"):
        hucc.setup_training(compose(settings))


def test_a_reward_that_leaves_compute_reward_later_fails_the_run():
    with pytest.raises(ActorError, match="from the two goals and the info alone"):
        sampled("env.id=goal_toys:LateBonus-v0", items=5000)
