"""Steps envs that have Gymnasium's vector interface, in any of its autoreset modes."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector import VectorEnv as GymnasiumEnvs

from hucc.core.errors import ConfigError
from hucc.core.spaces import MASK_KEY, Array, Arrays, Layout, Spaces
from hucc.envs.info import InfoReader, Reading
from hucc.envs.masks import MaskGuard, mask_method, refuse_late_mask
from hucc.envs.observations import Observer, store
from hucc.envs.scores import own_rewards
from hucc.envs.stepper import StepOptions
from hucc.envs.vector import Buffers, VectorEnv, python_env

_ALL = slice(None)
_FINAL_INFO = "final_info"


class VectorStepper:
    buffers: Buffers

    def __init__(self, envs: GymnasiumEnvs[Any, Any, Any], options: StepOptions) -> None:
        own = Spaces(envs.single_observation_space, envs.single_action_space)
        self.envs, self._mode = envs, _autoreset_mode(envs, options.autoreset_mode)
        self._options = options = options.for_env(envs, own)
        self._observer, self._reader = Observer(own, bool(options.mask)), InfoReader(options.keys)
        self.spaces, self._action = self._observer.spaces, Layout(own.action, "action")
        self.info: dict[str, Any] = {}  # from the last reset or step
        self._mask_method, self._guard = mask_method(envs), MaskGuard.of(self.spaces)
        self._own_rewards = own_rewards(envs, options.wrappers_end_episodes)
        self._ended = np.zeros(envs.num_envs, bool)

    def as_vector_env(self, limit: int | None, stacks: tuple[str, ...] = ()) -> VectorEnv:
        envs = python_env(self, self.spaces, self.envs.num_envs, stacks, info=self._options.keys)
        envs.left_out, envs.max_episode_steps = self._observer.left_out, limit
        envs.adds_mask, envs.unwraps_scores = bool(self._options.mask), bool(self._own_rewards)
        return envs

    def reset(self, seed: int) -> None:
        self._begin(*self.envs.reset(seed=self.seed_of(seed)))

    def seed_of(self, seed: int) -> int:
        """Reduces the seed so that it fits in 31 bits after each env has added its index.

        Some envs do not accept larger seeds.
        """
        return seed % (2**31 - self.envs.num_envs)

    def step(self) -> Reading | None:
        actions, observation, final_observation, outcome = self.buffers
        if self._guard:
            self._guard.check(
                observation, actions, self._ended & (self._mode is AutoresetMode.NEXT_STEP)
            )
        leaves = self._action.leaves.items()
        typed = {name: actions[name].astype(leaf.space.dtype) for name, leaf in leaves}
        seen, *results, self.info = self.envs.step(self._action.nest(typed))
        for name, values in zip(("reward", "terminated", "truncated"), results, strict=True):
            outcome[name][:] = _one_each(values, name, len(self._ended))
        if self._own_rewards:
            own = self._own_rewards()
            outcome["shaping"][:], outcome["reward"][:] = outcome["reward"] - own, own
        if self._mode is AutoresetMode.NEXT_STEP:
            outcome["idle"][:] = self._ended
        self._ended = ended = outcome["terminated"] | outcome["truncated"]
        is_same_step = self._mode is AutoresetMode.SAME_STEP
        is_over = outcome["terminated"] & (not is_same_step)
        store(observation, _ALL, self._flat(seen, self.info, is_over))
        if self._reader.wants(self.info) | self._reader.wants(self._final_info()):
            for row, info in enumerate(self.infos()):
                self._reader.read(row, {} if outcome["idle"][row] else info)
        if ended.any() and is_same_step:
            self._store_final(self.info["final_obs"], ended, outcome["terminated"])
        elif ended.any():
            _copy_rows(observation, final_observation, ended)
            if self._mode is AutoresetMode.DISABLED:
                first, info = self.envs.reset(options={"reset_mask": ended.copy()})
                _copy_rows(self._flat(first, info, ~ended), observation, ended)
        return self._reader.take()

    def infos(self) -> list[dict[str, Any]]:
        return [row.get(_FINAL_INFO, row) for row in _rows_of(self.info, len(self._ended))]

    def render(self) -> Any:
        pictures = self.envs.render()
        return None if pictures is None else pictures[0]

    def close(self) -> None:
        self.envs.close()

    def _final_info(self) -> Mapping[str, Any]:
        final = self.info.get(_FINAL_INFO, {})
        if isinstance(final, Mapping):
            return final
        return {key: None for row in final for key in row or ()}  # an array of dicts

    def _begin(self, observation: Any, info: dict[str, Any]) -> None:
        self.info, self._ended = info, np.zeros_like(self._ended)
        store(self.buffers.observation, _ALL, self._flat(observation, info, self._ended))
        if self._own_rewards:
            self._own_rewards()  # of the steps that a wrapper's reset has taken

    def _flat(self, observations: Any, info: Mapping[str, Any], needs_no_mask: Array) -> Arrays:
        observer, masks = self._observer, None
        if observer.mask_from_info:
            if MASK_KEY not in info and self._mask_method:
                info = {MASK_KEY: self._mask_method()}
            rows = zip(_rows_of(info, len(needs_no_mask)), needs_no_mask, strict=True)
            masks = np.stack([observer.mask(row, None, is_over) for row, is_over in rows])
        elif self._options.mask is None:
            refuse_late_mask(info)
        return observer.flat(observations, masks)

    def _store_final(self, final: Any, ended: Array, terminated: Array) -> None:
        """Stores `final`, which is either a normal batch or an object array of observations."""
        observer, target = self._observer, self.buffers.final_observation
        masks: Any = [None] * len(ended)
        if observer.mask_from_info:
            rows = zip(_rows_of(self.info, len(ended)), terminated | ~ended, strict=True)
            masks = np.stack([observer.mask(r.get(_FINAL_INFO, {}), None, t) for r, t in rows])
        if not (isinstance(final, np.ndarray) and final.dtype == object):
            _copy_rows(observer.flat(final, masks), target, ended)
            return
        for row in np.flatnonzero(ended):
            store(target, slice(row, row + 1), observer.flat(final[row], masks[row]))


def _autoreset_mode(envs: GymnasiumEnvs[Any, Any, Any], configured: str | None) -> AutoresetMode:
    with contextlib.suppress(KeyError, ValueError):
        return AutoresetMode(envs.metadata["autoreset_mode"])
    if configured:
        return AutoresetMode[configured.upper()]
    raise ConfigError(
        f"env.vectorized: {type(envs.unwrapped).__name__} does not declare when it resets an env. "
        "Set its metadata['autoreset_mode'] to a gymnasium.vector.AutoresetMode, or set "
        "env.autoreset_mode to next_step, same_step or disabled."
    )


def _one_each(values: Any, name: str, size: int) -> Array:
    array = np.asarray(values)
    if array.size not in (1, size):
        raise ConfigError(
            f"env: its {name} has the shape {array.shape}. Give one value for each of {size} envs."
        )
    return array.reshape(-1)


def _rows_of(info: Mapping[str, Any], size: int) -> list[dict[str, Any]]:
    """Splits a vector env's info into a dict for each env. `_KEY` says which envs have KEY."""
    rows: list[dict[str, Any]] = [{} for _ in range(size)]
    for key, values in info.items():
        if str(key).startswith("_") and key[1:] in info:
            continue
        if isinstance(values, Mapping):
            values = _rows_of(values, size)
        elif not (isinstance(values, list | tuple) or np.ndim(values)) or len(values) != size:
            values = [values] * size
        for row in np.flatnonzero(info.get(f"_{key}", np.ones(size))):
            rows[row][key] = values[row]
    return rows


def _copy_rows(source: Arrays, target: Arrays, rows: Array) -> None:
    for name, column in target.items():
        column[rows] = source[name][rows]
