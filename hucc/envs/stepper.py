"""Steps Gymnasium envs one after another, and writes the results to the core's buffers."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
from gymnasium.spaces import Discrete

from hucc.core.spaces import Arrays, Layout, Spaces
from hucc.envs.info import InfoReader, Reading, Settings
from hucc.envs.layers import layers_of
from hucc.envs.masks import MaskGuard, gives_mask, mask_method, refuse_late_mask
from hucc.envs.observations import Observer, store
from hucc.envs.results import reset_env, step_env
from hucc.envs.scores import Scorekeeper, may_change_scores
from hucc.envs.vector import Buffers


class StepOptions(NamedTuple):
    """How to read an env's steps."""

    keys: Settings  # `env.info`
    mask: bool | None = False  # `env.mask_from_info`
    wrappers_end_episodes: bool = False
    autoreset_mode: str | None = None  # for a vector env that declares none

    def for_env(self, env: Any, own: Spaces) -> "StepOptions":
        """Returns the options with `mask` set if it was not, and the env gives one."""
        return self if self.mask is not None else self._replace(mask=gives_mask(env, own))


class Stepper:
    buffers: Buffers

    def __init__(
        self, envs: Sequence[gymnasium.Env[Any, Any]], options: StepOptions, first_index: int = 0
    ) -> None:
        self._envs, self._first_index = envs, first_index
        own = Spaces(envs[0].observation_space, envs[0].action_space)
        self._observer, self._reader = Observer(own, bool(options.mask)), InfoReader(options.keys)
        self._guard = MaskGuard.of(self._observer.spaces)
        self._expects_no_mask = options.mask is None
        self._action = Layout(own.action, "action")
        self._mask_methods = [mask_method(env) for env in envs]
        self._scorekeepers = {
            row: Scorekeeper(env, options.wrappers_end_episodes)
            for row, env in enumerate(envs)
            if may_change_scores(layers_of(env))
        }
        self._infos: list[Mapping[str, Any]] = [{} for _ in envs]

    def reset(self, seed: int) -> None:
        for row, env in enumerate(self._envs):
            own_seed = (seed + self._first_index + row) % 2**31  # some envs accept only 31 bits
            seen, self._infos[row] = reset_env(env, seed=own_seed)
            self._store(self.buffers.observation, row, seen, self._infos[row])

    def step(self) -> Reading | None:
        actions, observation, final_observation, outcome = self.buffers
        if self._guard:
            self._guard.check(observation, actions)
        rewards, terminals, timeouts = (outcome[k] for k in ("reward", "terminated", "truncated"))
        reader, infos = self._reader, self._infos
        for row, (env, action) in enumerate(zip(self._envs, self._actions(), strict=True)):
            seen, rewards[row], terminals[row], timeouts[row], info = step_env(env, action)
            infos[row] = info
            if info and reader.wants(info):
                reader.read(self._first_index + row, info)
            if terminals[row] or timeouts[row]:
                self._store(final_observation, row, seen, info, terminals[row])
                infos[row] = dict(info)  # the env may reuse its dict
                seen, info = reset_env(env)
            self._store(observation, row, seen, info)
        for row, keeper in self._scorekeepers.items():
            own = keeper.take()[0]
            rewards[row], outcome["shaping"][row] = own, rewards[row] - own
        return reader.take()

    def infos(self) -> list[dict[str, Any]]:
        return list(map(dict, self._infos))

    def render(self) -> Any:
        return self._envs[0].render()

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _actions(self) -> Any:
        """Returns each env's action, in the types of its space."""
        flat: dict[str, Any] = {}
        for name, (_, space) in self._action.leaves.items():
            rows, is_index = self.buffers.actions[name], isinstance(space, Discrete)
            flat[name] = rows.tolist() if is_index else rows.astype(space.dtype)
        if "action" in flat:
            return flat["action"]
        each_env = zip(*flat.values(), strict=True)
        return [self._action.nest(dict(zip(flat, parts, strict=True))) for parts in each_env]

    def _store(
        self,
        columns: Arrays,
        row: int,
        seen: Any,
        info: Mapping[str, Any],
        terminated: bool = False,
    ) -> None:
        observer, mask = self._observer, None
        if observer.mask_from_info:
            mask = observer.mask(info, self._mask_methods[row], terminated)
        elif info and self._expects_no_mask:
            refuse_late_mask(info)
        store(columns, slice(row, row + 1), observer.flat(seen, mask))
