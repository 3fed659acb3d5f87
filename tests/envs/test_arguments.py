"""Each env and wrapper gets its own arguments, in the types that it asks for."""

import contextlib
import typing
from collections.abc import Sequence

import gymnasium
import numpy as np
import pytest
from helpers import tiny
from numpy.typing import NDArray

from hucc.envs.arguments import own_arguments


class Popping(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(99)

    def __init__(self, rules):
        self.shown = rules["levels"].pop()

    def reset(self, *, seed=None, options=None):
        return self.shown, {}


class Adding(gymnasium.ObservationWrapper):
    def __init__(self, env, amounts):
        super().__init__(env)
        self.amount = amounts.pop()

    def observation(self, observation):
        return observation + self.amount


def popping_vector(num_envs, rules):
    level = rules["levels"].pop()
    return gymnasium.vector.SyncVectorEnv([lambda: Popping({"levels": [level + 10]})] * num_envs)


gymnasium.register("Popping-v0", Popping, vector_entry_point=popping_vector)
ADDING = {"wrappers": [{"kind": f"{__name__}:Adding", "amounts": [0, 10]}]}


@pytest.mark.parametrize("engine", [ADDING, ADDING | {"workers": 1}, {"vectorized": True}])
def test_what_one_env_does_to_its_arguments_reaches_no_other_env_nor_the_config(engine):
    env = {"kind": "gym", "id": "Popping-v0", "args": {"rules": {"levels": [1, 2]}}} | engine
    config = tiny(env=env)
    with contextlib.closing(config.env.build(3)) as envs:
        assert envs.reset(0).tolist() == [12] * 3
    assert config == tiny(env=env)


def test_gymnasiums_wrappers_take_lists():
    wrappers = [
        {"kind": "RescaleObservation", "min_obs": [0, 0, 5], "max_obs": [1, 1, 6]},
        {"kind": "ReshapeObservation", "shape": [3, 1]},
        {"kind": "RescaleAction", "min_action": [0], "max_action": [9]},
        {"kind": "StickyAction", "repeat_action_probability": 0, "repeat_action_duration": [1, 2]},
    ]
    envs = tiny(env={"kind": "gym", "id": "Pendulum-v1", "wrappers": wrappers}).env.build(1)
    assert envs.spaces.observation.low.tolist() == [[0], [0], [5]]
    assert envs.spaces.action.high.tolist() == [9]


@pytest.mark.parametrize(
    ("annotation", "expected"),
    [
        (tuple, ([1], [2])),
        (int | tuple[list, ...], ([1], [2])),
        (typing.Optional[typing.Tuple[tuple[int], ...]], ((1,), (2,))),  # noqa: UP006, UP045
        (NDArray[np.float32] | None, np.array([[1], [2]])),
        (np.ndarray, np.array([[1], [2]])),
        ("float | np.ndarray | Unimported", np.array([[1], [2]])),
        (list[tuple[int]] | tuple, [[1], [2]]),
        (Sequence[np.ndarray], [[1], [2]]),
        (dict[str, tuple] | typing.Any, [[1], [2]]),
    ],
)
def test_a_list_becomes_what_the_annotation_says(annotation, expected):
    class Base:
        def __init__(self, x: annotation): ...

    class Derived(Base):
        def __init__(self, **keywords): ...

    assert repr(own_arguments(Derived, {"x": [[1], [2]]})["x"]) == repr(expected)


def test_without_an_annotation_a_list_becomes_what_the_default_is():
    arguments = own_arguments(lambda a=(0,), b=None, **more: None, {name: [1] for name in "abc"})
    assert arguments == {"a": (1,), "b": [1], "c": [1]}
