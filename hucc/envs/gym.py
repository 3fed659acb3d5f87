"""Any Gymnasium env, as a vector env that the core calls once a batch."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, _find_spec

from hucc import _native
from hucc.envs.config import GymConfig
from hucc.envs.stepper import Buffers, Stepper, action_field
from hucc.envs.vector import VectorEnv
from hucc.envs.workers import WorkerPool
from hucc.errors import ConfigError
from hucc.schema import load_object
from hucc.spaces import Layout, Spaces
from hucc_launch.errors import one_line, suggest

Env = gymnasium.Env[Any, Any]
Wrap = Callable[[Env], Env]


def gym_envs(config: GymConfig, size: int) -> VectorEnv:
    wrappers = [_wrapper(wrapper.kind, wrapper.model_extra or {}) for wrapper in config.wrappers]
    first = _make(config.id, config, wrappers)
    spaces = Spaces(first.observation_space, first.action_space)
    # By its spec, so that a worker can make an env that only this process has registered.
    spec = first.unwrapped.spec
    assert spec is not None
    make = functools.partial(_make, gymnasium.spec(spec.id), config, wrappers)

    observation, action = Layout(spaces.observation).fields, action_field(spaces.action)
    stepper: Stepper | WorkerPool
    if config.workers:
        first.close()
        stepper = WorkerPool(make, size, min(config.workers, size))
    else:
        stepper = Stepper([first, *(make() for _ in range(size - 1))])
    native = _native.PythonEnv(observation, action, size, stepper.reset, stepper.step)
    stepper.buffers = Buffers(
        native.action()["action"],
        native.observation(),
        native.final_observation(),
        native.outcome(),
    )
    return VectorEnv(native, spaces, stepper.close, first.render)


def check_names(config: GymConfig) -> None:
    for wrapper in config.wrappers:
        _wrapper(wrapper.kind, {})
    with _naming_the_id(config):
        _find_spec(config.id)


@contextlib.contextmanager
def _naming_the_id(config: GymConfig) -> Iterator[None]:
    try:
        yield
    except (gymnasium.error.Error, ImportError) as error:
        raise ConfigError(f"env.id: cannot make {config.id}. {error}") from error


def _make(source: str | EnvSpec, config: GymConfig, wrappers: Sequence[Wrap]) -> Env:
    try:
        with _naming_the_id(config):
            env = gymnasium.make(
                source,
                max_episode_steps=config.max_episode_steps,
                disable_env_checker=True,
                **config.args,
            )
    except TypeError as error:
        if not config.args:
            raise
        raise ConfigError(f"env.args: {error}") from error
    for wrapper, wrap in zip(config.wrappers, wrappers, strict=True):
        try:
            env = wrap(env)
        except (TypeError, ValueError, AssertionError, gymnasium.error.Error) as error:
            raise ConfigError(f"env.wrappers: {wrapper.kind} raised {one_line(error)}") from error
    return env


def _wrapper(kind: str, arguments: dict[str, Any]) -> Wrap:
    if ":" in kind:
        return functools.partial(load_object(kind, "env.wrappers"), **arguments)
    if kind not in gymnasium.wrappers.__all__:
        known = suggest(kind, gymnasium.wrappers.__all__)
        raise ConfigError(f"env.wrappers: Gymnasium has no wrapper {kind}. {known}")
    return functools.partial(getattr(gymnasium.wrappers, kind), **arguments)
