"""Applies a run's wrappers to its envs, or to the observations of its saved policy."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from hucc.core.spaces import Array, Arrays, Layout, Spaces
from hucc.envs.vector import Buffers, VectorEnv, python_env
from hucc.envs.wrappers.base import SHARED_LOCK, Wrapper, WrapperContext
from hucc.envs.wrappers.config import BatchWrapperConfig


class WrapperStack:
    """A run's wrapper configs, and the statistics that the wrappers collect during training.

    If `is_fixed`, statistics that change the observations stay as they are, even in training.
    """

    def __init__(
        self, configs: Sequence[BatchWrapperConfig], inner: Spaces, is_fixed: bool = False
    ) -> None:
        self.configs, self.inner, self._is_fixed = configs, inner, is_fixed
        self.shared: list[Arrays] = [{} for _ in configs]
        self._sample = self.chain(1, training=False)
        self.spaces = self._sample.spaces

    def chain(self, size: int, training: bool, stacks: tuple[str, ...] = ()) -> "Chain":
        wrappers, spaces = [], self.inner
        for config, shared in zip(self.configs, self.shared, strict=True):
            learns = training and not (self._is_fixed and config.applies_statistics)
            wrappers.append(config.build(WrapperContext(spaces, stacks, size, learns, shared)))
            spaces, stacks = wrappers[-1].spaces, wrappers[-1].stacks
        return Chain(wrappers, WrapperContext(spaces, stacks, size, training, {}), self.inner)

    def part(self, first: int, end: int | None) -> "WrapperStack":
        """Returns a slice of the wrappers, which shares their statistics."""
        inner = self._sample.wrappers[first - 1].spaces if first else self.inner
        part = WrapperStack(self.configs[first:end], inner)
        part.shared = self.shared[first:end]
        return part

    def wrap(self, envs: VectorEnv, training: bool) -> VectorEnv:
        if not self.configs:
            return envs
        chain = self.chain(len(envs), training, envs.stacks)
        backend, takes_greedy = _Wrapped(envs, chain), envs.greedy_action is not None
        wrapped = python_env(backend, chain.spaces, len(envs), chain.stacks, takes_greedy)
        backend.greedy_actions = wrapped.greedy_action, envs.greedy_action
        wrapped.episode_info, wrapped.max_episode_steps = envs.episode_info, envs.max_episode_steps
        wrapped.adds_mask, wrapped.unwraps_scores = envs.adds_mask, envs.unwraps_scores
        if envs.state is not None:
            wrapped.state = envs.state | chain.state
        return wrapped

    def load(self, saved: Sequence[Arrays]) -> None:
        for shared, arrays in zip(self.shared, saved, strict=True):
            for name, array in shared.items():
                array[...] = arrays[name]

    def snapshot(self) -> list[Arrays]:
        """Returns a copy of the statistics. Any thread may call it."""
        with SHARED_LOCK:
            return copy.deepcopy(self.shared)

    def merge(self, base: Sequence[Arrays], theirs: Sequence[Arrays]) -> None:
        """Adds what `theirs` has seen since it was `base`. Any thread may call it."""
        with SHARED_LOCK:
            self.load(self.merged(base, self.shared, theirs))

    def merged(
        self, base: Sequence[Arrays], ours: Sequence[Arrays], theirs: Sequence[Arrays]
    ) -> list[Arrays]:
        """Returns the statistics of all that two copies of `base` have seen."""
        if same_statistics(base, ours):
            return list(theirs)  # without rounding
        return [
            {name: wrapper.merged(old[name], own[name], other[name]) for name in old}
            for wrapper, old, own, other in zip(
                self._sample.wrappers, base, ours, theirs, strict=True
            )
        ]


def same_statistics(first: Sequence[Arrays], second: Sequence[Arrays]) -> bool:
    pairs = zip(first, second, strict=True)
    return all(np.array_equal(one[name], other[name]) for one, other in pairs for name in one)


class Chain:
    """A sequence of wrappers, innermost first. It reads and writes observations as flat fields."""

    def __init__(self, wrappers: Sequence[Wrapper], outer: WrapperContext, inner: Spaces) -> None:
        self.wrappers = wrappers
        self.spaces, self.stacks = outer.spaces, outer.stacks
        self._inner, self._outer = Layout(inner.observation), Layout(outer.spaces.observation)
        self.state = {
            f"wrapper.{index}.{name}": array
            for index, wrapper in enumerate(wrappers)
            for name, array in wrapper.state.items()
        }

    def seed(self, seed: int) -> None:
        for wrapper in self.wrappers:
            wrapper.seed(seed)

    def action(self, actions: Any) -> Any:
        for wrapper in reversed(self.wrappers):
            actions = wrapper.action(actions)
        return actions

    def agent_action(self, actions: Any) -> Any:
        for wrapper in self.wrappers:
            actions = wrapper.agent_action(actions)
        return actions

    def begin(self, flat: Arrays, rows: Array, target: Arrays) -> None:
        """Starts new episodes in `rows`, reading those rows of `flat` and writing to `target`."""
        observation = self._inner.nest({name: column[rows] for name, column in flat.items()})
        for wrapper in self.wrappers:
            observation = wrapper.begin(observation, rows)
        self._write(observation, target, rows)

    def advance(self, flat: Arrays, outcome: Arrays, target: Arrays) -> None:
        observation = self._inner.nest(flat)
        for wrapper in self.wrappers:
            observation = wrapper.advance(observation, outcome)
        self._write(observation, target, slice(None))

    def _write(self, observation: Any, target: Arrays, rows: Array | slice) -> None:
        for name, values in self._outer.flatten(observation).items():
            target[name][rows] = values


class ObservationAdapter:
    """Applies the wrappers for a saved policy whose envs are stepped by the caller."""

    def __init__(self, wrapping: WrapperStack, size: int) -> None:
        self.chain = wrapping.chain(size, training=False)
        self.fresh = np.ones(size, bool)  # the rows whose next observation begins an episode
        fields = Layout(wrapping.spaces.observation).fields.items()
        self._seen = {name: np.zeros((size, *field.shape), field.dtype) for name, field in fields}
        self._outcome = {"reward": np.zeros(size), "terminated": np.zeros(size, bool)}

    def observe(self, flat: Arrays) -> Arrays:
        if not self.fresh.all():
            self.chain.advance(flat, self._outcome, self._seen)
        if self.fresh.any():
            self.chain.begin(flat, np.flatnonzero(self.fresh), self._seen)
        self.fresh[:] = False
        return self._seen


class _Wrapped:
    buffers: Buffers
    greedy_actions: tuple[Any, Any]  # the outer and inner envs' buffers, or (None, None)

    def __init__(self, envs: VectorEnv, chain: Chain) -> None:
        self._native, self._inner, self._chain = envs.native, envs.buffers, chain
        self.close, self.render, self._set_actions = envs.close, envs.render, envs.set_actions
        self.infos, self._reward_change = lambda: envs.infos, envs.reward_change
        self._replaces_reward = any(each.replaces_reward for each in chain.wrappers)

    def reset(self, seed: int) -> None:
        self._native.reset(seed)
        self._chain.seed(seed)
        rows = np.arange(len(self._native))
        self._chain.begin(self._inner.observation, rows, self.buffers.observation)

    def step(self) -> None:
        inner, (_, observation, final_observation, outcome) = self._inner, self.buffers
        self._set_actions(self._chain.action(self.buffers.action))
        if self.greedy_actions[0] is not None:
            self.greedy_actions[1][...] = self.greedy_actions[0]
        self._native.step()
        for name, column in outcome.items():
            column[...] = inner.outcome[name]
        if self._replaces_reward:
            outcome["shaping"] -= self._reward_change
        ended = outcome["terminated"] | outcome["truncated"]
        reached = inner.observation
        if ended.any():
            reached = {name: column.copy() for name, column in reached.items()}
            for name, column in reached.items():
                column[ended] = inner.final_observation[name][ended]
        self._chain.advance(reached, outcome, observation)
        if len(rows := np.flatnonzero(ended | outcome["idle"])):
            for name, column in observation.items():
                final_observation[name][rows] = column[rows]
            self._chain.begin(inner.observation, rows, observation)
