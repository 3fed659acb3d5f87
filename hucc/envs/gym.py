"""Builds envs from Gymnasium's registry."""

import contextlib
import functools
import importlib.metadata
import logging
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, _find_spec, load_env_creator

from hucc.core.errors import ConfigError
from hucc.core.extras import require_extra
from hucc.envs.arguments import own_arguments
from hucc.envs.config import GymConfig
from hucc.envs.layers import time_limit
from hucc.envs.results import old_api_error
from hucc.envs.single import Env, Make, mujoco_env_for_video, single_envs, wrapper_of
from hucc.envs.vector import VectorEnv
from hucc.envs.vectorized import VectorStepper
from hucc.envs.wrapper_checks import check_class, check_wrappers
from hucc_launch.common.errors import nearest, one_line


def gym_envs(config: GymConfig, size: int) -> VectorEnv:
    if not config.vectorized:
        return single_envs(
            _maker(config), config.gym_wrappers, config.step_options(), size, config.workers
        )
    if (spec := _spec(config)).vector_entry_point is None or config.workers:
        raise ConfigError(
            f"env.vectorized: needs env.workers=0, and a vector_entry_point for {config.id}. "
            "Set env.vectorized=false."
        )
    build = functools.partial(_vector_envs, spec, config, size)
    theirs, envs = build()
    envs.check_wrappers = functools.partial(check_wrappers, theirs, envs.spaces, build)
    return envs


def _vector_envs(spec: EnvSpec, config: GymConfig, size: int) -> tuple[Any, VectorEnv]:
    limit = {"max_episode_steps": config.max_episode_steps} if config.max_episode_steps else {}
    with _as_config_errors(config), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*AutoresetMode")  # hucc refuses that itself
        arguments: dict[str, Any] = limit | _arguments(spec.vector_entry_point, config)
        envs = gymnasium.make_vec(spec, size, "vector_entry_point", **arguments)
    return envs, VectorStepper(envs, config.step_options()).as_vector_env(_vector_limit(envs))


def _arguments(entry_point: Any, config: GymConfig) -> dict[str, Any]:
    creator = load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
    return own_arguments(creator, config.args)


def _vector_limit(envs: Any) -> int | None:
    if isinstance(bare := envs.unwrapped, gymnasium.vector.SyncVectorEnv):
        limits = [time_limit(each) or 0 for each in bare.envs]
        if all(limits):
            return max(limits)
    limit: int | None = bare.spec.kwargs.get("max_episode_steps")
    return limit


def gym_env_for_video(config: GymConfig) -> VectorEnv:
    args = config.args | {"render_mode": "rgb_array"}
    config = config.model_copy(update={"args": args, "workers": 0})
    if not config.vectorized:
        with contextlib.closing(_maker(config)()) as env:
            if any("mujoco" in cls.__name__.lower() for cls in type(env.unwrapped).__mro__):
                options = config.step_options()
                return mujoco_env_for_video(_maker(config), config.gym_wrappers, options)
    return gym_envs(config, 1)


def check_names(config: GymConfig) -> None:
    for wrapper in config.gym_wrappers:
        check_class(wrapper_of(wrapper))
    _spec(config)


def is_gymnasiums_own(config: GymConfig) -> bool:
    """Returns whether the env and its wrappers ship with Gymnasium, and no workers are used."""
    kinds = "".join(wrapper.kind for wrapper in config.gym_wrappers)
    is_own = str(_spec(config).entry_point).startswith("gymnasium.envs.")
    return is_own and not config.workers and ":" not in kinds


def _spec(config: GymConfig) -> EnvSpec:
    if config.id.startswith("ALE/"):
        raise ConfigError(
            f"env.id: use env=atari for Atari games, or env.id=ale_py:{config.id} for the game "
            f"without preprocessing."
        )
    with _as_config_errors(config):
        _register_namespace(config.id)
        spec = _find_spec(config.id)
    if _is_mujoco(spec):
        require_extra("mujoco", "mujoco")
    return spec


def _register_namespace(env_id: str) -> None:
    """Runs the plugin that registers a namespace, such as MinAtar, as Gymnasium once did."""
    namespace = env_id.rpartition(":")[2].rpartition("/")[0]
    if namespace and all(spec.namespace != namespace for spec in gymnasium.registry.values()):
        for plugin in importlib.metadata.entry_points(group="gymnasium.envs", name=namespace):
            with (
                gymnasium.envs.registration.namespace(namespace),
                warnings.catch_warnings(action="ignore"),
            ):
                plugin.load()()


def _is_mujoco(spec: EnvSpec) -> bool:
    return str(spec.entry_point).startswith("gymnasium.envs.mujoco")


@functools.cache
def _warn_once(message: str) -> None:
    logging.getLogger(__name__).warning("MuJoCo: %s", message)


def _maker(config: GymConfig) -> Make:
    # Pass the spec, so that a worker can make an env that only this process has registered.
    return functools.partial(_make, _spec(config), config)


def _make(spec: EnvSpec, config: GymConfig) -> Env:
    if _is_mujoco(spec):
        import mujoco

        # By default MuJoCo prints a warning for each env, and writes a log to the working folder.
        mujoco.set_mju_user_warning(_warn_once)
    with _as_config_errors(config):
        arguments = _arguments(spec.entry_point, config)
        return gymnasium.make(spec, config.max_episode_steps, disable_env_checker=True, **arguments)


def _is_registered_with_gym(name: str) -> bool:
    registry: Any = getattr(sys.modules.get("gym.envs"), "registry", ())
    return name in getattr(registry, "env_specs", registry)  # a dict only since gym 0.24


@contextlib.contextmanager
def _as_config_errors(config: GymConfig) -> Iterator[None]:
    try:
        yield
    except (gymnasium.error.Error, ImportError) as error:
        is_unknown = isinstance(
            error, gymnasium.error.NameNotFound | gymnasium.error.NamespaceNotFound
        )
        name = config.id.rpartition(":")[2]
        if _is_registered_with_gym(name) and name not in gymnasium.registry:
            raise old_api_error(f"{name} is registered with gym, and not gymnasium") from None
        namespace = name.rpartition("/")[0]
        peers = [key for key in gymnasium.registry if not namespace or "/" in key]
        match = is_unknown and nearest(name, peers)
        why = f"Did you mean {match}?" if match else error
        if is_unknown and ":" not in config.id:
            why = f"{why} If another package registers it, write env.id=PACKAGE:{name}."
        raise ConfigError(f"env.id: cannot make {config.id}. {why}") from error
    except (TypeError, KeyError, ValueError, AssertionError) as error:
        if "inherit from the gymnasium.Env" in str(error) or "Gym is incompatible" in str(error):
            raise old_api_error("its class is not a gymnasium.Env") from None
        if "render_mode" in str(error):
            raise ConfigError(
                f"env: {config.id} takes no render_mode, so no video can be recorded."
            ) from error
        if not config.args:
            raise
        raise ConfigError(f"env.args: {config.id} raised {one_line(error)}") from error
