"""Batches Gymnasium's single envs into a vector env, which the core calls once per batch."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium

from hucc.core.errors import ConfigError, HuccError
from hucc.core.schema import load_object
from hucc.core.spaces import MASK_KEY, Spaces
from hucc.envs.layers import time_limit
from hucc.envs.observations import Observer
from hucc.envs.stepper import InfoOptions, Stepper
from hucc.envs.vector import VectorEnv, python_env
from hucc.envs.workers import EnvWorkerError, WorkerPool
from hucc.envs.wrappers.config import BatchWrapperConfig, GymWrapperConfig
from hucc_launch.interface import one_line, suggest

Env = gymnasium.Env[Any, Any]
Make = Callable[[], Env]


def single_envs(
    make_bare: Make,
    wrappers: Sequence[GymWrapperConfig],
    options: InfoOptions,
    size: int,
    workers: int,
    variables: Mapping[str, str] | None = None,
) -> VectorEnv:
    make = functools.partial(
        _wrapped, make_bare, [(each.kind, wrapper_of(each)) for each in wrappers]
    )
    first = make()
    observer = Observer(Spaces(first.observation_space, first.action_space), bool(options.mask))
    is_stack = isinstance(first, gymnasium.wrappers.FrameStackObservation) and first.stack_size > 1
    added = f"obs.{MASK_KEY}" if options.mask else None
    stacks = tuple(name for name in observer.layout.fields if is_stack and name != added)
    backend: Stepper | WorkerPool
    if workers:
        first.close()
        backend = WorkerPool(make, options, size, min(workers, size), variables)
    else:
        backend = Stepper([first, *(make() for _ in range(size - 1))], options)
    envs = python_env(backend, observer.spaces, size, stacks, info=options.keys)
    envs.left_out, envs.max_episode_steps = observer.left_out, time_limit(first)
    if isinstance(backend, WorkerPool):
        envs.worker_bytes = backend.resident_bytes
    return envs


def mujoco_env_for_video(
    make: Make, wrappers: Sequence[GymWrapperConfig], options: InfoOptions
) -> VectorEnv:
    """Builds one MuJoCo env that can render, trying each OpenGL backend in turn.

    The env runs in a worker process, because a process can choose its backend only once, and a
    backend that fails can abort the process.
    """
    chosen = os.environ.get("MUJOCO_GL")
    candidates = ["glfw"] * ("DISPLAY" in os.environ) + ["egl", "osmesa"]
    for candidate in [chosen] if chosen else candidates:
        envs = single_envs(make, wrappers, options, 1, 1, {"MUJOCO_GL": candidate})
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
