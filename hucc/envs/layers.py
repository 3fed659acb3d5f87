"""Looks through the Gymnasium wrappers around an env, wherever they were applied."""

from typing import Any

import gymnasium
from gymnasium.vector import VectorWrapper


def layers_of(env: Any) -> list[Any]:
    """Returns a single or vector env without its wrappers, and then each wrapper, outwards."""
    is_wrapper = isinstance(env, gymnasium.Wrapper | VectorWrapper)
    return [*layers_of(env.env), env] if is_wrapper else [env]


def time_limit(env: gymnasium.Env[Any, Any]) -> int | None:
    """Returns the most steps that an episode can have, or None if the env states no limit."""
    limited = (each for each in layers_of(env) if isinstance(each, gymnasium.wrappers.TimeLimit))
    limits: list[int | None] = [each._max_episode_steps for each in limited]
    if spec := env.unwrapped.spec:
        limits.append(spec.kwargs.get("max_num_frames_per_episode"))  # ale-py's games
    return min(filter(None, limits), default=None)


def undeclared(layers: list[Any]) -> list[Any]:
    """Returns the wrappers outside the last one whose class says `part_of_env = True`."""
    declared = (i for i, each in enumerate(layers) if getattr(type(each), "part_of_env", False))
    return layers[max(declared, default=0) + 1 :]


def is_gymnasiums(code: Any) -> bool:
    """Returns whether this class or function ships with Gymnasium."""
    return str(getattr(code, "__module__", "")).startswith("gymnasium.")
