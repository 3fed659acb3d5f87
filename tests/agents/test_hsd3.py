import math
import shutil

import numpy as np
import pytest
import torch
from helpers import fill, same_weights, stored

import hucc
from hucc.agents.hsd3.losses import sample_goals, soft_value
from hucc.agents.skills.task import IN_PROGRESS, MISSED, REACHED
from hucc.config.compatibility import build_agent
from hucc_launch.folders.metrics import read_metrics


@pytest.fixture(scope="module")
def skills(tmp_path_factory):
    folder = tmp_path_factory.mktemp("skills é")
    settings = (
        "experiment=pointmass_pretrain max_steps=12000 model.hidden=[48,48] deterministic=true"
    )
    assert hucc.train(hucc.compose(*settings.split()), folder)["eval/goal_rate"] > 0.9
    return folder


def hsd3(skills, settings=""):
    return hucc.compose("experiment=pointmass_hsd3", f"agent.skills={skills}", *settings.split())


def goal_task(settings, size, training=True):
    config = hucc.compose(*settings.split())
    envs = config.env.build(size)
    return envs, build_agent(config, envs.spaces)[1].wrap(envs, training)


def test_goals_pay_for_progress_and_end_without_ending_the_episode():
    ranges = "agent.goals.groups=[{name:x,ranges:[[-2,2]],relative:true},{name:y,ranges:[[3,4]]}]"
    bare, envs = goal_task(f"experiment=pointmass_pretrain {ranges} agent.curriculum_steps=0", 30)
    seen, age, attempts = envs.reset(seed=0), np.zeros(30), []
    for _ in range(60):
        before = bare.buffers.observation["obs.position"].copy()
        goal, mask = before + seen["offset"], seen["mask"]
        fresh = (age == 0) & (mask[:, 1] == 1)
        assert np.all(
            np.abs(goal[fresh, 1] - 3.5) <= 0.5
        )  # y's goals are absolute, and x's are not
        assert np.all(np.abs(seen["offset"][age == 0, 0]) <= 2)
        actions = (3 * seen["offset"]).clip(-1, 1)
        seen, reward, terminated, truncated, _ = envs.step(actions)
        places = before, bare.buffers.observation["obs.position"]
        was, now = (np.linalg.norm((goal - at) * mask / [2, 0.5], axis=1) for at in places)
        np.testing.assert_allclose(reward, was - now - 0.001 * (actions**2).sum(1), atol=1e-5)
        expected = np.where(now < 0.1, REACHED, np.where(age == 19, MISSED, IN_PROGRESS))
        np.testing.assert_array_equal(seen["_attempt"], expected)
        assert not (terminated | truncated).any()
        age = np.where(expected == IN_PROGRESS, age + 1, 0)
        attempts += expected.tolist()
    assert set(attempts) == {IN_PROGRESS, REACHED, MISSED}


def test_a_fall_costs_one():
    _, envs = goal_task("experiment=pointmass_pretrain env.target=[-9,-9,9,9]", 2)
    envs.reset(seed=0)
    assert envs.step(np.zeros((2, 2))).reward.tolist() == [-1, -1]


@pytest.mark.parametrize(("training", "early"), [(True, {1}), (False, {1, 2})])
def test_larger_subsets_are_admitted_in_time_and_always_evaluated(training, early):
    _, envs = goal_task("experiment=pointmass_pretrain agent.curriculum_steps=3000", 100, training)
    envs.reset(seed=0)
    sizes = [set(envs.step(np.zeros((100, 2))).observation["mask"].sum(1)) for _ in range(50)]
    assert (set().union(*sizes[:29]), sizes[-1]) == (early, {1, 2})


def test_the_soft_value_by_hand():
    q, subset_log_probs = torch.tensor([[1.0, 3.0]]), torch.tensor([[0.25, 0.75]]).log()
    value = soft_value(q, subset_log_probs, torch.tensor([[-2.0, 1.0]]), torch.tensor([0.5, 1, 10]))
    entropy = -0.25 * math.log(0.25) - 0.75 * math.log(0.75)
    assert value.item() == pytest.approx(
        0.25 * (1 + 1) + 0.75 * (3 - 1) + 10 * (entropy - math.log(2))
    )


def test_a_goal_is_zero_outside_its_subset_and_its_density_is_for_each_feature():
    moments = torch.tensor([[[0.5, 0, 0, -1]] * 2])  # two subsets, with the same head
    goals, log_probs = sample_goals(moments, torch.tensor([[0.0, 1], [1, 1]]), torch.zeros(1, 2, 2))
    peak = -0.5 * math.log(2 * math.pi)
    first, second = peak - math.log(1 - math.tanh(0.5) ** 2), peak + 1
    assert goals.ravel().tolist() == pytest.approx([0, 0, math.tanh(0.5), 0])
    assert log_probs[0].tolist() == pytest.approx([second, (first + second) / 2], abs=1e-6)


def test_every_step_is_an_item_that_reaches_to_the_next_decision(skills):
    settings = (
        "env.wrappers=[{kind:time,unit:1}] env.max_episode_steps=13 agent.gamma=0.5 "
        "env.target=[0.3,-9,9,9]"
    )
    with hucc.setup_training(hsd3(skills, settings)) as setup:
        fill(setup, 3000)
        items, t, t_later = stored(setup.source.replay, "obs.time")
        steps = setup.source.actors.progress.steps
    t, t_later, phase, going = t[:, 0], t_later[:, 0], items["phase"], items["discount"] > 0
    assert len(t) >= steps - 5 * 50
    np.testing.assert_array_equal(phase, t % 5)
    np.testing.assert_array_equal(t_later[going], np.minimum(t + 5 - phase, 13)[going])
    np.testing.assert_array_equal(items["discount"][going], 0.5 ** (t_later - t)[going])
    assert set(items["reward"][going]) == {0}
    assert set(items["reward"][~going & (phase == 3)]) == {1, 0.5}  # at most two steps are left
    same_decision = np.flatnonzero(
        (phase[1:] == phase[:-1] + 1) & (items["_window"][1:, 0] == items["_window"][:-1, 0] + 50)
    )
    assert len(same_decision) > 300
    np.testing.assert_array_equal(items["goal"][same_decision], items["goal"][same_decision + 1])
    assert {(s, *g) for s, g in zip(items["subset"], items["goal"] != 0, strict=True)} == {
        (0, 1, 0),
        (1, 0, 1),
        (2, 1, 1),
    }


def test_the_config_names_the_very_checkpoint_of_the_skills(skills):
    (checkpoint,) = skills.glob("checkpoints/*12000.npz")
    assert hsd3(skills).agent.skills == str(checkpoint)
    assert hsd3(checkpoint) == hsd3(skills)


def test_the_model_dict_and_what_each_level_sees(skills):
    with hucc.setup_training(hsd3(skills)) as setup:
        assert {k: list(v) for k, v in setup.model.items()} == {
            "hi": ["pi_task", "pi_subgoal", "q"],
            "lo": ["pi"],
        }
        assert {k: list(v) for k, v in setup.optimizers.items()} == {
            "hi": ["pi_task", "pi_subgoal", "q"]
        }
        assert list(setup.model["hi"]["pi_task"].encoder.encodings) == [
            "obs.observation",
            "obs.position",
        ]
        trained = hucc.load_policy(skills).model["pi"]
        torch.testing.assert_close(setup.model["lo"]["pi"].state_dict(), trained.state_dict())


@pytest.mark.parametrize("subset", ["null", "all"])
def test_a_near_target_is_learnt(skills, tmp_path, subset):
    settings = (
        f"agent.subset={subset} env.target=[1,1,4,4] env.walls=[] env.max_episode_steps=50 "
        "replay.warmup=10000 max_steps=40000 eval.interval=2500 stop_at_return=1 deterministic=true"
    )
    assert hucc.train(hsd3(skills, settings), tmp_path)["eval/return"] == 1
    rows = read_metrics(tmp_path)
    assert rows[0]["eval/return"] == 0
    assert (rows[-1]["train/subset_entropy"] > 0) == (subset == "null")


def test_a_run_resumes_exactly_and_loads_without_the_skills_folder(skills, tmp_path):
    own = shutil.copytree(skills, tmp_path / "skills")
    settings = "deterministic=true replay.warmup=500 replay.samples_per_insert=4 eval.episodes=2"
    whole, pieces = hsd3(own, f"{settings} max_steps=2000"), hsd3(own, f"{settings} max_steps=1150")
    hucc.train(whole, tmp_path / "whole")
    hucc.train(pieces, tmp_path / "pieces")
    shutil.rmtree(own)
    hucc.train(whole.to_dict(), tmp_path / "pieces")
    assert same_weights(tmp_path / "whole", tmp_path / "pieces")
    frozen = hucc.load_policy(tmp_path / "whole").model["lo"]["pi"].state_dict()
    torch.testing.assert_close(frozen, hucc.load_policy(skills).model["pi"].state_dict())


def test_the_walker_goes_through_pre_training_hurdles_and_a_resume(tmp_path):
    small = (
        "actors.envs_per_thread=2 replay.warmup=40 replay.batch_size=8 eval.envs=1 "
        "replay.samples_per_insert=2 eval.episodes=1 checkpoint.keep_replay=true"
    )
    hucc.train(
        hucc.compose("experiment=walker_pretrain", "max_steps=60", *small.split()),
        tmp_path / "skills",
    )
    for steps in (60, 80):
        settings = (
            f"experiment=walker_hsd3 agent.skills={tmp_path}/skills max_steps={steps} {small}"
        )
        assert hucc.train(hucc.compose(*settings.split()), tmp_path / "run")["step"] == steps
    assert read_metrics(tmp_path / "run")[-1]["replay/size"] > 60
    assert hucc.load_policy(tmp_path / "run").model["hi"]["pi_task"].widths[-1] == 31


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("experiment=pointmass_hsd3", "agent.skills: is required"),
        ("experiment=pointmass_hsd3 agent.skills=nowhere", "nowhere holds no pre-trained skills"),
        ("experiment=pointmass_hsd3 agent.skills=SKILLS agent.subset=[z]", "no group z"),
        (
            "experiment=walker_hsd3 agent.skills=SKILLS eval.envs=1",
            "2 ranges, and the env's _goal_space has 7",
        ),
        ("experiment=pointmass_hsd3 agent.skills=SKILLS env=pendulum", "needs a Dict observation"),
        (
            "experiment=pointmass_hsd3 agent.skills=SKILLS env.wrappers=[normalize]",
            "Remove the normalize wrapper",
        ),
        (
            "experiment=pointmass_hsd3 agent.skills=SKILLS +model.lo.hidden=[7]",
            "model.lo: is taken",
        ),
        ("experiment=pointmass_hsd3 agent.skills=SKILLS +optim.lo.lr=1", "optim.lo: that module"),
        ("env=pointmass agent=skills", "agent.goals.groups: is empty"),
        ("experiment=pointmass_pretrain agent.goals.unseen=[2]", "agent.goals.unseen"),
    ],
)
def test_a_bad_setting_is_named(skills, settings, message):
    with pytest.raises(hucc.ConfigError, match=message):
        hucc.setup_training(
            hucc.compose(*(s.replace("SKILLS", str(skills)) for s in settings.split()))
        )
