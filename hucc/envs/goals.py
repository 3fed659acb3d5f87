"""Asks a goal env what one of its steps would have given under another goal."""

import logging
import math
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from hucc.core.errors import ConfigError
from hucc.core.spaces import ACHIEVED_GOAL, DESIRED_GOAL, Array, Layout
from hucc.envs.conformance import Player
from hucc.envs.info import SUCCESS_KEYS
from hucc.envs.layers import layers_of
from hucc.envs.results import scalar
from hucc.envs.vector import VectorEnv
from hucc_launch.common.errors import one_line

log = logging.getLogger(__name__)

_TRIAL_EPISODES, _TRIAL_STEPS = 8, 16
_WENT_ON, _ENDED = 0, 1


class GoalStep(NamedTuple):
    """The outcome of one env's step, from under hucc's wrappers."""

    achieved: Array
    desired: tuple[Array, Array]  # after the step and before it, as an env may set a new goal
    reward: float  # after Gymnasium's wrappers
    terminated: bool
    info: Mapping[str, Any]


def after_step(envs: VectorEnv, field: str) -> Array:
    """Returns a copy of the field of each env's observation that its last step led to."""
    _, observation, final_observation, outcome = envs.buffers
    ended, rows = outcome["terminated"] | outcome["truncated"], observation[field].copy()
    rows[ended] = final_observation[field][ended]
    return rows


class GoalReader:
    def __init__(self, envs: VectorEnv) -> None:
        self._envs, self._desired = envs, envs.buffers.observation[DESIRED_GOAL].copy()

    def read(self) -> list[GoalStep]:
        """Returns each env's last step. Call it after every step."""
        envs, outcome = self._envs, self._envs.buffers.outcome
        desired = zip(after_step(envs, DESIRED_GOAL), self._desired, strict=True)
        self._desired = envs.buffers.observation[DESIRED_GOAL].copy()
        rewards = (outcome["reward"] + outcome["shaping"]).tolist()
        infos = [  # an env may reuse its arrays
            {key: each.copy() if isinstance(each, np.ndarray) else each for key, each in i.items()}
            for i in envs.infos
        ]
        achieved, terminated = after_step(envs, ACHIEVED_GOAL), outcome["terminated"].tolist()
        return list(map(GoalStep, achieved, desired, rewards, terminated, infos))


class _InfoForAnyGoal(dict[str, Any]):
    def __getitem__(self, key: str) -> Any:
        if key in SUCCESS_KEYS:
            raise ConfigError(
                f"agent.hindsight: the env's compute_reward or compute_terminated reads "
                f"info[{key!r}], which is about the real goal. Work it out from the two goals."
            )
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401


class GoalRules:
    """An env's `compute_reward` and `compute_terminated`, checked against its real steps.

    Any thread may call it.

    Args:
        envs: One Gymnasium env in this process, for this object alone. It is played briefly.

    Attributes:
        arrivals: How many real steps at the goal have continued their episodes, and how many have
            terminated them, not counting those that `compute_terminated` explains.

    Raises:
        ConfigError: If the methods are missing, or do not describe the env's steps.
    """

    def __init__(self, envs: VectorEnv) -> None:
        layers = layers_of(envs.gym_env)
        owners = [index for index, each in enumerate(layers) if hasattr(each, "compute_reward")]
        if not owners:
            raise ConfigError(
                f"agent.hindsight: {type(layers[0]).__name__} has no compute_reward(achieved_goal, "
                "desired_goal, info). Add it to the env or to a wrapper, or set agent.hindsight=0."
            )
        self._owner, *outer = layers[owners[-1] :]
        self._reward_wrappers = [x for x in outer if isinstance(x, gymnasium.RewardWrapper)]
        methods = (getattr(each, "compute_terminated", None) for each in reversed(layers))
        self._compute_terminated = next(filter(None, methods), lambda *_: False)
        self._dtype = Layout(envs.spaces.observation).leaves[ACHIEVED_GOAL].space.dtype
        self._lock, self.arrivals = threading.Lock(), np.zeros(2, np.int64)
        self._try_out(envs)

    def relabel(self, episode: list[GoalStep], rows: Array, goals: Array) -> tuple[Array, Array]:
        """Returns the reward and termination of each step `rows[i]`, had it aimed at `goals[i]`.

        Both are indices into `episode`. A step's goal is the one that it has achieved.
        """
        rewards, terminated = np.zeros(len(rows), np.float32), np.zeros(len(rows), bool)
        with self._lock:
            ends_anyway = [self._check(step) for step in episode]
            for i, (row, later) in enumerate(zip(rows, goals, strict=True)):
                step, goal = episode[row], episode[later].achieved
                rewards[i] = self._reward(step.achieved, goal, step.info)
                terminated[i] = (
                    ends_anyway[row]
                    or self._call(self._compute_terminated, step.achieved, goal, step.info)
                    or (self._ends_at_goals() and self._is_success(step, rewards[i]))
                )
        return rewards, terminated

    def _check(self, step: GoalStep) -> bool:
        """Checks a real step. Returns whether it terminated for a reason other than its goal."""
        goal = next((goal for goal in step.desired if self._explains(step, goal)), None)
        if goal is None:
            raise ConfigError(
                f"agent.hindsight: a step gave the reward {step.reward:g}, but compute_reward "
                f"gives {self._reward(step.achieved, step.desired[0], step.info):g} for it. Let "
                "compute_reward give the whole reward, from the two goals and the info alone. "
                "Change rewards only with a gymnasium.RewardWrapper."
            )
        if step.terminated and self._call(self._compute_terminated, step.achieved, goal, step.info):
            return False
        is_success = self._is_success(step, step.reward)
        if not (is_success or any(np.any(step.info.get(key)) for key in SUCCESS_KEYS)):
            return step.terminated
        did_end = self._ends_at_goals()
        self.arrivals[_ENDED if step.terminated else _WENT_ON] += 1
        if self._ends_at_goals() and not is_success:
            raise ConfigError(
                "agent.hindsight: the env ends an episode on success, and its reward does not tell "
                "where another goal would end it. Give the env or a wrapper a method "
                "compute_terminated(achieved_goal, desired_goal, info)."
            )
        if self._ends_at_goals() and not did_end:
            log.info("An episode ended at its goal, so relabelled steps will end at theirs.")
        return step.terminated and not self._ends_at_goals()

    def _ends_at_goals(self) -> bool:
        return bool(self.arrivals[_ENDED] and not self.arrivals[_WENT_ON])

    def _is_success(self, step: GoalStep, reward: float) -> bool:
        """Whether this is the reward for being exactly at the goal."""
        return math.isclose(
            reward, self._reward(step.achieved, step.achieved, step.info), rel_tol=1e-6
        )

    def _explains(self, step: GoalStep, goal: Array) -> bool:
        achieved = step.achieved
        if math.isclose(step.reward, self._reward(achieved, goal, step.info), rel_tol=1e-5):
            return True
        # Goals are kept as float32, whose rounding may have crossed a threshold.
        rounding = 4e-7 * np.maximum(abs(achieved), abs(goal)) * np.sign(achieved - 1.0 * goal)
        shifts = (-rounding, rounding) if self._dtype == np.float64 else (0,)
        rewards = [self._reward(achieved + shift, goal, step.info) for shift in shifts]
        slack = 1e-5 * max(1, abs(step.reward))
        return min(rewards) - slack <= step.reward <= max(rewards) + slack

    def _reward(self, achieved: Array, goal: Array, info: Mapping[str, Any]) -> float:
        reward = self._call(self._owner.compute_reward, achieved, goal, info)
        for wrapper in self._reward_wrappers:
            reward = wrapper.reward(reward)
        return float(reward)

    def _call(self, method: Any, achieved: Array, goal: Array, info: Mapping[str, Any]) -> Any:
        goals = (each.astype(self._dtype) for each in (achieved, goal))
        try:
            return scalar(method(*goals, _InfoForAnyGoal(info)), "reward or termination")
        except ConfigError:
            raise
        except Exception as error:
            raise ConfigError(
                "agent.hindsight: the env's compute_reward or compute_terminated raised "
                f"{one_line(error)} It should take one step's two goals and info, and need no more."
            ) from error

    def _try_out(self, envs: VectorEnv) -> None:
        """Plays at random, so that most faults show before training."""
        own_step, own_goals = self._owner.step, list[Array]()

        def noting_step(action: Any) -> Any:
            result = own_step(action)
            seen = result[0] if isinstance(result[0], Mapping) else {}
            own_goals[:] = [np.array(seen.get(k, ())) for k in ("achieved_goal", "desired_goal")]
            return result

        self._owner.step, uses_goal = noting_step, False
        for seed in range(_TRIAL_EPISODES):
            player, reader = Player(envs, seed), GoalReader(envs)
            for _ in range(_TRIAL_STEPS):
                player.play(1)
                (step,) = reader.read()
                pairs = zip(own_goals, (step.achieved, step.desired[0]), strict=True)
                if not all(np.array_equal(own.astype(seen.dtype), seen) for own, seen in pairs):
                    raise ConfigError(
                        "agent.hindsight: a Gymnasium wrapper changes the goals, so compute_reward "
                        "would get the wrong ones. Use hucc's normalize or frame_stack instead, or "
                        "give the wrapper a compute_reward of its own."
                    )
                self._check(step)
                uses_goal |= not self._is_success(step, step.reward)
        if not uses_goal:
            raise ConfigError(
                "agent.hindsight: the env's compute_reward gives the same reward whether or not "
                "the goal is achieved. Let it compare the two goals that it is given."
            )
