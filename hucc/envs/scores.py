"""Reads an env's own rewards from under its Gymnasium wrappers.

Logs and evaluations count those. What a wrapper makes of them goes only to the learner.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import TimeLimit

from hucc.core.errors import ConfigError
from hucc.core.spaces import Array
from hucc.envs.layers import is_gymnasiums, layers_of, undeclared

# Gymnasium's classes whose `step` passes on all reward, and ends an episode only at a time limit.
_KEEP_SCORES = {
    *("Wrapper", "ObservationWrapper", "ActionWrapper", "TimeLimit", "OrderEnforcing"),
    *("PassiveEnvChecker", "RecordEpisodeStatistics", "RenderCollection", "RecordVideo"),
    *("FrameStackObservation", "TimeAwareObservation", "MaxAndSkipObservation", "RepeatAction"),
    *("VectorWrapper", "VectorObservationWrapper", "VectorActionWrapper"),
    "VectorizeTransformObservation",
}


def may_change_scores(layers: list[Any]) -> list[Any]:
    """Returns the wrappers that are not known to leave rewards and episodes as they are."""

    def keeps_scores(step: Any) -> bool:
        return is_gymnasiums(step) and step.__qualname__.removesuffix(".step") in _KEEP_SCORES

    return [each for each in undeclared(layers) if not keeps_scores(type(each).step)]


class _Tap:
    """Takes the place of an env's `step`, and notes what the steps since `clear` have returned.

    It is set on the env itself, because a wrapper put in between would hide the env's attributes.

    Attributes:
        reward: The sum for each env. None if a reward is not one number, as with several goals.
        ended: Whether each env's episode has ended. None if a step does not say so in two flags.
    """

    def __init__(self, env: Any, size: int) -> None:
        self._step, self._size = env.step, size
        env.step = self
        self.clear()

    def clear(self) -> None:
        self.reward: Any = 0.0
        self.ended: Any = False

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        earlier = self.reward, self.ended  # read first, as a step may call itself for an opponent
        result = self._step(*arguments, **keywords)
        self.reward = self._sum(earlier[0], result[1])
        ends = self._sum(earlier[1], *result[2:4])
        self.ended = None if ends is None else ends > 0
        return result

    def _sum(self, total: Any, *values: Any) -> Any:
        try:
            for value in values:
                numbers = np.asarray(value.tolist() if hasattr(value, "tolist") else value, float)
                total = total + numbers.reshape(self._size if numbers.size > 1 else 1)
        except (TypeError, ValueError):
            return None
        return total


class Scorekeeper:
    """Adds up the own rewards of a single or vector env, and checks where its episodes end."""

    def __init__(self, env: Any, wrappers_end_episodes: bool, size: int = 1) -> None:
        wrappers = may_change_scores(layers_of(env))
        tapped = {id(each): each for wrapper in wrappers for each in (wrapper.env, wrapper)}
        taps = {key: _Tap(each, size) for key, each in (tapped or {id(env): env}).items()}
        self._taps = list(taps.values())  # from the inside outwards
        self._borders = [
            (type(each).__name__, taps[id(each.env)], taps[id(each)])
            for each in wrappers
            if not (wrappers_end_episodes or isinstance(each, TimeLimit))
        ]
        self._total, self._step = np.zeros(size), env.step
        env.step = self._watched_step

    def take(self) -> Array:
        """Returns each env's own reward since the last call."""
        total, self._total = self._total, np.zeros_like(self._total)
        return total

    def _watched_step(self, action: Any) -> Any:
        for tap in self._taps:
            tap.clear()  # of the steps that a reset has taken
        result = self._step(action)
        for name, inner, outer in self._borders:
            is_known = inner.ended is not None and outer.ended is not None
            if is_known and np.any(inner.ended != outer.ended):
                raise ConfigError(
                    f"env: the wrapper {name} moved the end of an episode, so the scores would not "
                    "be the env's own. Use env.max_episode_steps for a time limit, and env=atari "
                    "for lost lives. If it defines the task, set env.wrappers_end_episodes=true."
                )
        self._total += next((tap.reward for tap in self._taps if tap.reward is not None), 0)
        return result


def own_rewards(envs: Any, wrappers_end_episodes: bool) -> Callable[[], Array] | None:
    """Returns a function that takes a vector env's own rewards, or None if its steps give them."""
    layers, take = layers_of(envs), None
    if may_change_scores(layers):
        take = Scorekeeper(envs, wrappers_end_episodes, envs.num_envs).take
    is_declared = len(undeclared(layers)) < len(layers) - 1
    if is_declared or not isinstance(bare := layers[0], SyncVectorEnv):
        return take
    if not any(may_change_scores(layers_of(each)) for each in bare.envs):
        return take
    keepers = [Scorekeeper(each, wrappers_end_episodes) for each in bare.envs]
    return lambda: np.concatenate([keeper.take() for keeper in keepers])
