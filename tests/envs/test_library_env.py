"""A user's own compiled env."""

import re

import gymnasium
import numpy as np
import pytest
from helpers import build_car, same_weights, tiny

import hucc
from hucc.cli import main


@pytest.fixture(scope="module")
def car(tmp_path_factory):
    return build_car(tmp_path_factory.mktemp("car") / "côte raide.so")


def native(library, **more):
    return {"kind": "native", "library": str(library)} | more


def test_the_example_equals_gymnasiums_mountain_car(car):
    envs, theirs = tiny(env=native(car)).env.build(1), gymnasium.make("MountainCar-v0")
    seen, endings = envs.reset(0), set()
    for episode in range(6):
        theirs.reset()
        theirs.unwrapped.state = tuple(envs.state["env.state"].view(np.float64)[0])
        assert -0.6 <= seen[0, 0] <= -0.4
        while True:
            action = 2 * int(seen[0, 1] > 0) if episode % 2 else 0
            seen, reward, terminated, truncated, final = envs.step(np.array([action]))
            expected, *outcome, _ = theirs.step(action)
            assert [reward[0], terminated[0], truncated[0]] == outcome
            np.testing.assert_array_equal((final if any(outcome[1:]) else seen)[0], expected)
            if any(outcome[1:]):
                endings.add(tuple(outcome[1:]))
                break
    assert len(endings) == 2
    assert len(np.unique(envs.render().reshape(-1, 3), axis=0)) == 3
    with pytest.raises(ValueError, match="outside the env's choices"):
        envs.step(np.array([3]))


def test_it_learns_with_its_settings_and_resumes_to_the_bit(car, tmp_path):
    env = native(car, args={"force": 0.01}, max_episode_steps=50)
    config = tiny(env=env, deterministic=True, max_steps=6000, replay={"samples_per_insert": 4})
    assert hucc.train(config, tmp_path / "unbroken")["eval/return"] > -25  # at random, about -48
    for steps in (2500, 6000):
        hucc.train(config.with_changes({"max_steps": steps}), tmp_path / "resumed")
    assert same_weights(tmp_path / "unbroken", tmp_path / "resumed")


def test_a_mask_must_allow_an_action_and_the_action(tmp_path):
    arrays = '[] = {{"z", HUCC_FLOATS, {2}, -2, 2}, {"action_mask", HUCC_BYTES, {3}, 0, 1}};'
    only_right_until_fast = "memset(arrays[1], 0, 2); ((char*)arrays[1])[2] = car->velocity < 0.05;"
    library = build_car(
        tmp_path / "car.so",
        (' = {"obs", HUCC_FLOATS, {2}, -1.2, 0.6};', arrays),
        ("&observation", "observation"),
        ("observation_count = 1", "observation_count = 2"),
        ("seen[0] =", f"{only_right_until_fast} seen[0] ="),
    )
    envs = tiny(env=native(library, args={"force": 0.06})).env.build(2)
    envs.reset(0)
    with pytest.raises(ValueError, match="action mask forbids"):
        envs.step([2, 1])
    envs.step([2, 2])
    with pytest.raises(ValueError, match="action mask allows no action"):
        envs.step([2, 2])


def test_several_arrays_and_float_actions_train(tmp_path):
    arrays = (
        '[] = {{"z", HUCC_FLOATS, {2}, -INFINITY, INFINITY}, {"lamp", HUCC_BYTES, {1, 2}, 0, 255},'
        '{"gear", HUCC_CHOICES, {0}, -1, 1}};'
    )
    library = build_car(
        tmp_path / "car.so",
        (' = {"obs", HUCC_FLOATS, {2}, -1.2, 0.6};', arrays),
        ("&observation", "observation"),
        ("observation_count = 1", "observation_count = 3"),
        ("HUCC_CHOICES, {0}, 0, 2", "HUCC_FLOATS, {1}, 0, 2"),
        ("const int64_t*", "const float*"),
        ("seen[0] =", "memset(arrays[1], 7, 2); *(int64_t*)arrays[2] = -1; seen[0] ="),
        (".draw = draw,", ""),
    )
    config = tiny(env=native(library), agent={"kind": "sac"}, max_steps=400)
    hucc.train(config, tmp_path)
    seen = (envs := config.env.build(2)).reset(0)
    assert list(seen) == ["z", "lamp", "gear"]
    assert (seen["lamp"].tolist(), seen["gear"].tolist()) == ([[[7, 7]]] * 2, [-1, -1])
    assert hucc.load_policy(tmp_path)(seen).shape == (2, 1)
    with pytest.raises(hucc.HuccError, match="does not render"):
        envs.render()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("= HUCC_ENV_VERSION", "= 2", "is for a newer hucc_env.h"),
        (".version = HUCC_ENV_VERSION,", "", "sets no version"),
        ("hucc_describe_env", "another_name", "doesn't describe an env"),
        (".step = step,", "", "lacks begin, step or observe"),
        (".state_bytes = sizeof(Car),", "", "needs state_bytes"),
        ("{0}, 0, 2}", "{0}, 0, 2.5}", "gives its action bounds that"),
        ("HUCC_FLOATS", "9", "gives an observation no type"),
        ("{2}, -1.2", "{99999, 99999}, -1.2", "more than 1e8 elements"),
    ],
)
def test_a_wrong_description_is_named(tmp_path, old, new, message):
    with pytest.raises(hucc.ConfigError, match=f"env.library: .*car.so .*{message}"):
        tiny(env=native(build_car(tmp_path / "car.so", (old, new)))).env.build(1)


def test_a_wrong_file_or_setting_is_named(car, tmp_path):
    (tmp_path / "car.c").write_text("int x;")
    for env, message in [
        (native(tmp_path / "none.so"), "env.library: there is no file"),
        (native(tmp_path / "car.c"), "env.library: .* cannot be loaded"),
        (native(car, args={"forse": 1}), "env.args.forse: .* Did you mean force"),
        (native(car, args={"force": "much"}), "env.args.force: should be a number"),
    ]:
        with pytest.raises(hucc.ConfigError, match=message):
            tiny(env=env).env.build(1)


@pytest.mark.parametrize(
    "env", ["cartpole", "pendulum", "catch", "hanabi", "liars_dice", "gym env.id=FrozenLake-v1"]
)
def test_the_built_in_envs_conform(capsys, env):
    main(["check", *f"env={env}".split(), "--steps", "60"])
    assert capsys.readouterr().out.count(" ok") == (3 if "gym" in env else 6)


@pytest.mark.parametrize(
    ("old", "new", "check"),
    [
        ("-1.2, 0.6};", "-0.5, 0.6};", "bounds"),
        ("{2}, -1.2", "{1}, -1.2", "sizes"),
        ("= sizeof(Car)", "= sizeof(double)", "sizes"),
        (
            "(hucc_outcome){-1, car",
            "car->position > -0.45 ? car->velocity = NAN, (hucc_outcome){0, 1} "
            ": (hucc_outcome){-1, car",
            "bounds",
        ),
        ("{-1, car", "{NAN, car", "bounds"),
        ("{-0.6 + 0.2 * context->uniform(context)", "{-0.6 + 0.2 * drand48()", "seeds"),
        ("seen[1] =", "if (car->velocity > 0) seen[1] =", "observing"),
        (
            "  *(Car*)state = (Car){-0.6 + 0.2 * context->uniform(context), 0};",
            "wind = context->uniform(context) * 1e-4; *(Car*)state = (Car){-0.5, 0};",
            "resuming",
        ),
    ],
)
def test_the_check_finds_a_fault(tmp_path, capsys, old, new, check):
    windy = ("enum { FORCE", "double drand48(void); static double wind; enum { FORCE")
    library = build_car(
        tmp_path / "car.so", windy, ("push + pull", "push + pull + wind"), (old, new)
    )
    with pytest.raises(SystemExit, match="1"):
        main(["check", "env=native", f"env.library={library}", "--steps", "100"])
    assert re.search(r"(\w+) +FAULT", capsys.readouterr().out)[1] == check
