"""Adapts the bipedal-skills tasks, which are written for the legacy `gym`, to Gymnasium."""

import contextlib
import copy
import functools
import io
import logging
import pkgutil
import types
import warnings
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from hucc.core.errors import ConfigError
from hucc.core.extras import require_extra
from hucc.core.spaces import GOAL_KEY, Arrays, unbounded
from hucc.envs.config import BiskConfig
from hucc.envs.single import Env, Make
from hucc_launch.common.errors import one_line, suggest

_FLAT_GROUND = "bisk:BiskSingleRobotEnv"
_WALKER_FEATURES = 7


def bisk_maker(config: BiskConfig) -> Make:
    require_extra("bisk", "bisk")
    entry_point, arguments, limit = _FLAT_GROUND, {"robot": ""}, 1000
    if config.id is not None:
        tasks = {name: spec for name, spec in _registry().items() if name.startswith("Bisk")}
        if config.id not in tasks:
            raise ConfigError(f"env.id: there is no task {config.id}. {suggest(config.id, tasks)}")
        spec = tasks[config.id]
        entry_point, arguments, limit = spec.entry_point, spec.kwargs, spec.max_episode_steps
    # Some task ids specify a robot, which takes precedence over env.robot.
    arguments = arguments | {"robot": arguments["robot"] or config.robot} | config.args
    return functools.partial(_make, entry_point, arguments, config.max_episode_steps or limit)


@functools.cache
def _registry() -> Any:
    # Silence gym's notice that it is unmaintained, and dm_control's that there is no display.
    logging.getLogger("absl").setLevel(logging.WARNING)
    with contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
        import bisk.tasks.goalwall
        import gym

    if not hasattr(np, "in1d"):  # bisk uses np.in1d, which recent NumPy versions lack
        bisk.tasks.goalwall.np = types.SimpleNamespace(**vars(np), in1d=np.isin)
    return gym.envs.registry


def _make(entry_point: str, arguments: dict[str, Any], limit: int) -> Env:
    _registry()
    try:
        task = pkgutil.resolve_name(entry_point)(**copy.deepcopy(arguments))
    except FileNotFoundError as error:
        raise ConfigError(
            f"env.robot: there is no {arguments['robot']}. Try Walker, HalfCheetah or Humanoid."
        ) from error
    except TypeError as error:
        raise ConfigError(f"env.args: {one_line(error)}") from error
    return gymnasium.wrappers.TimeLimit(BiskEnv(task), limit)


class BiskEnv(gymnasium.Env[Any, Any]):
    """A bipedal-skills task as a Gymnasium env.

    Observations are a Dict, in which `observation` is the robot's proprioceptive state. A Walker
    also has `_goal_space`, which holds the torso's z, x and pitch, and each foot's x and z relative
    to the torso.
    """

    def __init__(self, task: Any) -> None:
        self._task = task
        parts = getattr(task.observation_space, "spaces", {"observation": task.observation_space})
        boxes: list[Any] = [(key, spaces.Box(box.low, box.high)) for key, box in parts.items()]
        self._is_walker = task.robot == "walker"
        if self._is_walker:
            boxes.append((GOAL_KEY, unbounded(_WALKER_FEATURES)))
            body = functools.partial(task.p.model.name2id, object_type="body")
            self._bodies = [body(f"robot/{name}") for name in ("torso", "left_foot", "right_foot")]
        self.observation_space = spaces.Dict(boxes)
        self.action_space = spaces.Box(task.action_space.low, task.action_space.high)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Arrays, Any]:
        observation, info = self._task.reset(seed=seed)
        self._last = self._observe(observation)
        return self._last, info

    def step(self, action: Any) -> tuple[Arrays, float, bool, bool, Any]:
        try:
            observation, reward, terminated, truncated, info = self._task.step(action)
        except ValueError as error:
            # When the simulation diverges, bisk's base class tries to end the episode, but returns
            # too few values for its subclasses to unpack.
            if "values to unpack" not in str(error):
                raise
            return self._last, -1.0, True, False, {}
        self._last = self._observe(observation)
        return self._last, reward, terminated, truncated, info

    def render(self) -> Any:
        return self._task.render(width=360, height=360)

    def _observe(self, observation: Any) -> Arrays:
        parts = dict(observation) if isinstance(observation, dict) else {"observation": observation}
        # bisk reads contact forces before MuJoCo has solved for a new contact, which can give NaN.
        parts["observation"] = np.nan_to_num(parts["observation"])
        if self._is_walker:
            places = self._task.p.data.xpos[self._bodies, ::2]
            feet = (places[1:] - places[0]).ravel()
            torso = parts["observation"][:3]  # on stairs, z is relative to the step below
            parts[GOAL_KEY] = np.concatenate([torso, feet], dtype=np.float32)
        return parts
