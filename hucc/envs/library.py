"""Loads a user's compiled env from a shared library that implements hucc/include/hucc_env.h."""

from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from hucc import _native
from hucc.core.errors import ConfigError
from hucc.core.spaces import Spaces
from hucc.envs.config import NativeConfig
from hucc.envs.vector import VectorEnv
from hucc_launch.common.errors import suggest
from hucc_launch.common.machine import frozen_file


def library_file(config: NativeConfig) -> Path:
    if not (path := frozen_file(Path(config.library))).is_file():
        raise ConfigError(
            f"env.library: there is no file {path}. Set it to a shared library's path."
        )
    return path


def library_envs(config: NativeConfig, size: int) -> VectorEnv:
    path = library_file(config)
    try:
        library = _native.EnvLibrary(str(path))
    except ValueError as error:
        raise ConfigError(f"env.library: {path} {error}. See hucc_env.h.") from None
    defaults = dict(library.settings())
    if unknown := sorted(config.args.keys() - defaults.keys()):
        hint = suggest(unknown[0], defaults) if defaults else "The library has no settings."
        raise ConfigError(f"env.args.{unknown[0]}: is not a setting of {path.name}. {hint}")
    settings = [config.args.get(name, value) for name, value in library.settings()]
    limit = config.max_episode_steps or library.max_episode_steps
    native = _native.LibraryEnv(size, library, settings, limit)

    parts = [(name, _space(*rest)) for name, *rest in library.observations()]
    observation = Dict(parts) if len(parts) > 1 else parts[0][1]
    spaces = Spaces(observation, _space(*library.action()[1:]))
    return VectorEnv(
        native,
        spaces,
        draw=lambda: next(iter(native.draw()["pixels"]), None),
        max_episode_steps=limit or None,
    )


def _space(dtype: Any, shape: Any, low: Any, high: Any) -> Space[Any]:
    if dtype != "int64":
        return Box(np.full(shape, low, dtype), np.full(shape, high, dtype), dtype=dtype)
    count, start = int(high - low) + 1, int(low)
    if not shape:
        return Discrete(count, start=start)
    return MultiDiscrete(np.full(shape, count), start=np.full(shape, start))
