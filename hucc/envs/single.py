"""Batches Gymnasium's single envs into a vector env, which the core calls once per batch."""

import contextlib
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium

from hucc.core.errors import ConfigError, HuccError
from hucc.core.schema import load_object
from hucc.core.spaces import MASK_KEY, Spaces
from hucc.envs.arguments import own_arguments
from hucc.envs.layers import layers_of, time_limit
from hucc.envs.observations import Observer
from hucc.envs.scores import may_change_scores
from hucc.envs.stepper import StepOptions, Stepper
from hucc.envs.vector import VectorEnv, python_env
from hucc.envs.workers import EnvWorkerError, WorkerPool
from hucc.envs.wrapper_checks import check_wrappers
from hucc.envs.wrappers.config import BatchWrapperConfig, GymWrapperConfig
from hucc_launch.common.errors import one_line, suggest

Env = gymnasium.Env[Any, Any]
Make = Callable[[], Env]


def single_envs(
    make_bare: Make,
    wrappers: Sequence[GymWrapperConfig],
    options: StepOptions,
    size: int,
    workers: int,
    variables: Mapping[str, str] | None = None,
) -> VectorEnv:
    make = functools.partial(_wrapped, make_bare, [(each, wrapper_of(each)) for each in wrappers])
    first = make()
    own = Spaces(first.observation_space, first.action_space)
    options = options.for_env(first, own)
    observer = Observer(own, bool(options.mask))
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
    envs.adds_mask = bool(options.mask)
    envs.unwraps_scores = bool(may_change_scores(layers_of(first)))
    if isinstance(backend, WorkerPool):
        envs.worker_bytes = backend.resident_bytes
    else:
        envs.gym_env = first

    def build_one() -> tuple[Env, VectorEnv]:
        env = make()
        return env, python_env(Stepper([env], options), observer.spaces, 1)

    def check() -> None:
        with contextlib.closing(make()) if workers else contextlib.nullcontext(first) as env:
            check_wrappers(env, observer.spaces, build_one)

    envs.check_wrappers = check
    return envs


def mujoco_env_for_video(
    make: Make, wrappers: Sequence[GymWrapperConfig], options: StepOptions
) -> VectorEnv:
    """Builds one MuJoCo env that can render, trying each OpenGL backend in turn.

    The env runs in a worker process, because a process can choose its backend only once, and a
    backend that fails can abort the process.
    """
    chosen = os.environ.get("MUJOCO_GL")
    candidates = ["glfw", "egl", "osmesa"] if "DISPLAY" in os.environ else ["egl", "osmesa"]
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


def wrapper_of(config: GymWrapperConfig) -> Any:
    """Returns the class or function that applies the configured Gymnasium wrapper."""
    if ":" in (kind := config.kind):
        return load_object(kind, "env.wrappers")
    if kind not in gymnasium.wrappers.__all__ or kind == "vector":
        known = suggest(kind, [*BatchWrapperConfig.kinds(), *gymnasium.wrappers.__all__])
        raise ConfigError(f"env.wrappers: there is no wrapper {kind}. {known}")
    return getattr(gymnasium.wrappers, kind)


def _wrapped(make: Make, wrappers: Sequence[tuple[GymWrapperConfig, Any]]) -> Env:
    env = make()
    for config, wrap in wrappers:
        try:
            env = wrap(env, **own_arguments(wrap, config.model_extra or {}))
        except (TypeError, ValueError, AssertionError, gymnasium.error.Error) as error:
            raise ConfigError(f"env.wrappers: {config.kind} raised {one_line(error)}") from error
    return env
