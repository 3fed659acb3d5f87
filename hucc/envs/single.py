"""Batches Gymnasium's single envs into a vector env, which the core calls once per batch."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium

from hucc.core.errors import ConfigError, HuccError
from hucc.core.schema import load_object
from hucc.core.spaces import Layout, Spaces, team_size
from hucc.envs.stepper import Stepper
from hucc.envs.vector import VectorEnv, python_env
from hucc.envs.workers import EnvWorkerError, WorkerPool
from hucc.envs.wrappers.config import BatchWrapperConfig, GymWrapperConfig
from hucc_launch.interface import one_line, suggest

Env = gymnasium.Env[Any, Any]
Make = Callable[[], Env]


def single_envs(
    make_bare: Make,
    wrappers: Sequence[GymWrapperConfig],
    size: int,
    workers: int,
    variables: Mapping[str, str] | None = None,
) -> VectorEnv:
    make = functools.partial(
        _wrapped, make_bare, [(each.kind, wrapper_of(each)) for each in wrappers]
    )
    first = make()
    spaces = Spaces(first.observation_space, first.action_space)
    is_stack = isinstance(first, gymnasium.wrappers.FrameStackObservation) and first.stack_size > 1
    stacks = tuple(Layout(spaces.observation).fields) if is_stack else ()
    if is_stack and team_size(Spaces(first.env.observation_space, first.action_space)):  # type: ignore[attr-defined]
        raise ConfigError(
            "env.wrappers: frame stacking would mix the rows of different players in a team env. "
            "Remove it."
        )
    if not workers:
        return python_env(
            Stepper([first, *(make() for _ in range(size - 1))]), spaces, size, stacks
        )
    first.close()
    pool = WorkerPool(make, size, min(workers, size), variables)
    envs = python_env(pool, spaces, size, stacks)
    envs.worker_bytes = pool.resident_bytes
    return envs


def mujoco_env_for_video(make: Make, wrappers: Sequence[GymWrapperConfig]) -> VectorEnv:
    """Builds one MuJoCo env that can render, trying each OpenGL backend in turn.

    The env runs in a worker process, because a process can choose its backend only once, and a
    backend that fails can abort the process.
    """
    chosen = os.environ.get("MUJOCO_GL")
    candidates = ["glfw"] * ("DISPLAY" in os.environ) + ["egl", "osmesa"]
    for candidate in [chosen] if chosen else candidates:
        envs = single_envs(make, wrappers, 1, 1, {"MUJOCO_GL": candidate})
        try:
            envs.reset(0)
            envs.render()
            return envs
        except EnvWorkerError:
            envs.close()
    raise HuccError(
        f"This machine cannot render MuJoCo with {chosen or ' or '.join(candidates)}. "
        "Install libosmesa6, or on a GPU node libegl1."
    )


def wrapper_of(config: GymWrapperConfig) -> Callable[[Env], Env]:
    """Returns a function that applies the configured Gymnasium wrapper to an env."""
    kind, arguments = config.kind, config.model_extra or {}
    if ":" in kind:
        return functools.partial(load_object(kind, "env.wrappers"), **arguments)
    if kind not in gymnasium.wrappers.__all__ or kind == "vector":
        known = suggest(kind, [*BatchWrapperConfig.kinds(), *gymnasium.wrappers.__all__])
        raise ConfigError(f"env.wrappers: there is no wrapper {kind}. {known}")
    return functools.partial(getattr(gymnasium.wrappers, kind), **arguments)


def _wrapped(make: Make, wrappers: Sequence[tuple[str, Callable[[Env], Env]]]) -> Env:
    env = make()
    for kind, wrap in wrappers:
        try:
            env = wrap(env)
        except (TypeError, ValueError, AssertionError, gymnasium.error.Error) as error:
            raise ConfigError(f"env.wrappers: {kind} raised {one_line(error)}") from error
    return env
