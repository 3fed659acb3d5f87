"""What envs return besides plain arrays and numbers: info, text, loose types and the old API."""

import contextlib

import gymnasium
import numpy as np
import pytest
from helpers import tiny
from unusual_envs import env_of

import hucc
from hucc.core.errors import ActorError
from hucc_launch.folders.metrics import read_metrics

ENGINES = [
    {},
    {"workers": 2},
    *({"vectorized": True, "args": {"mode": m}} for m in ("NextStep", "SameStep", "Disabled")),
]


@pytest.mark.parametrize("engine", ENGINES)
def test_info_is_reduced_over_each_episode_in_training_and_evaluation(engine, tmp_path):
    info = {"height": "max", "cost": "sum", "parts": {"x": "last"}, "hieght": "last"}
    config = tiny(
        env=env_of("Reporting", info=info, **engine),
        max_steps=48,  # eight episodes in each env
        deterministic=True,
        actors={"envs_per_thread": 2},
        eval={"envs": 2},
    )
    hucc.train(config, tmp_path)
    (row,) = read_metrics(tmp_path)
    for part in ("train", "eval"):
        assert [row[f"{part}/info/{key}"] for key in ("height", "cost", "parts.x")] == [7, 1.5, 2]
    assert row["train/info/is_success"] == 0.25
    assert (tmp_path / "train.log").read_text().count("env.info.hieght: no episode has had") == 1


@pytest.mark.parametrize("engine", ENGINES)
def test_an_evaluation_can_read_each_steps_info(engine):
    config = tiny(env=env_of("Reporting", wrappers=["time"], **engine), eval={"envs": 2})
    with hucc.setup_training(config.with_changes({"actors": {"envs_per_thread": 1}})) as setup:
        envs = setup.eval_envs
        envs.reset(0)
        heights = [[info["height"] for info in envs.infos]]
        for _ in range(3):
            envs.step([0, 0])
            heights.append([info["height"] for info in envs.infos])
        assert heights == [[100, 100], [1, 1], [7, 7], [2, 2]]
        assert envs.infos[1]["label"] == "text"


def test_a_setting_of_info_must_name_a_number_and_a_known_reduction(tmp_path):
    with pytest.raises(hucc.ConfigError, match=r"^env.info.cost: should be last, sum or max"):
        tiny(env=env_of("Reporting", info={"cost": "mean"}))
    with pytest.raises(ActorError, match=r"env.info.label: the env gave 'text'"):
        hucc.train(tiny(env=env_of("Reporting", info={"label": "last"})), tmp_path)


@pytest.mark.parametrize("form", ["list", "array", "tensor"])
def test_a_reward_or_a_flag_is_any_one_value(form):
    with contextlib.closing(tiny(env=env_of("Loose", args={"form": form})).env.build(1)) as envs:
        envs.reset(0)
        steps = [envs.step([0]) for _ in range(2)]
    found = [(*step.reward, *step.terminated, *step.truncated) for step in steps]
    assert found == [(2, False, False), (2, False, True)]
    assert steps[1].final_observation == {"pair": {1: [2]}}


def test_a_part_that_no_network_can_take_is_named_and_left_out(tmp_path):
    hucc.train(tiny(env=env_of("Loose", args={"form": "list"}), max_steps=32), tmp_path)
    log = (tmp_path / "train.log").read_text()
    assert log.count("does not see obs.mission (Text), obs.pair.0 (Sequence)") == 1
    whole = {"mission": ("go", "stop"), "pair": (None, np.array([0, 1]))}
    assert hucc.load_policy(tmp_path)(whole).shape == (2,)


@pytest.mark.parametrize(
    ("form", "fault"),
    [
        ("old reset", r"old gym API \(reset returns no info\).*Shimmy"),
        ("old step", r"old gym API \(step returns four values\)"),
        ("two", r"its reward should be one value, not array\(\[2, 2\]\)"),
    ],
)
def test_an_env_that_cannot_be_read_is_refused_with_the_remedy(form, fault, tmp_path):
    env = env_of("Loose", args={"form": form}, max_episode_steps=5)
    with pytest.raises(ActorError, match=fault):
        hucc.train(tiny(env=env), tmp_path)


@pytest.mark.parametrize("name", ["Unlisted-v0", "suite/Unlisted-v0", "phys2d/Unlisted-v0"])
def test_the_error_for_an_unknown_id_shows_how_to_name_its_package(name):
    with pytest.raises(hucc.ConfigError, match=f"write env.id=PACKAGE:{name}"):
        tiny(env={"kind": "gym", "id": name}).env.check()


class Undeclared(gymnasium.vector.VectorEnv):
    single_observation_space = single_action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, num_envs):
        self.num_envs = num_envs


def test_a_batched_env_must_declare_its_autoreset_mode_even_after_an_atari_game_has():
    tiny(env={"kind": "atari"}).env.build(1).close()
    gymnasium.register("Undeclared-v0", vector_entry_point=Undeclared)
    with pytest.raises(hucc.ConfigError, match=r"Undeclared does not declare.*'autoreset_mode'"):
        hucc.setup_training(tiny(env={"kind": "gym", "id": "Undeclared-v0", "vectorized": True}))


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [("NextStep", "next_step"), ("SameStep", "same_step"), ("Disabled", "disabled")],
)
def test_the_config_can_declare_the_autoreset_mode(theirs, ours):
    env = env_of("Silent", vectorized=True, args={"mode": theirs}, autoreset_mode=ours)
    envs = tiny(env=env).env.build(1)
    envs.reset(0)
    steps = [envs.step([0]) for _ in range(9)]
    assert [each.final_observation.item() for each in steps if each.terminated] == [4, 4]
    assert sum(each.reward.item() for each in steps) == (40 if ours == "next_step" else 45)


def test_a_package_that_registers_its_envs_through_a_plugin_needs_no_import(tmp_path, monkeypatch):
    (about := tmp_path / "plugged-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: plugged\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[gymnasium.envs]\nPlugged = plugged:register\n")
    (tmp_path / "plugged.py").write_text(
        "import gymnasium\n"
        "def register(): gymnasium.register('Plugged/Count-v0', 'toys:Counting')\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with contextlib.closing(
        tiny(env={"kind": "gym", "id": "Plugged/Count-v0"}).env.build(1)
    ) as envs:
        assert envs.reset(0).shape == (1, 2)
