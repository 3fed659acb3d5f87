"""The wrappers that `env.wrappers` can name."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from hucc.core.errors import ConfigError
from hucc.core.spaces import (
    ACHIEVED_GOAL,
    DESIRED_GOAL,
    MASK_KEY,
    OBSERVATION_KEY,
    TIME_KEY,
    Array,
    Arrays,
    Layout,
    holds_pixels,
    is_hidden,
    without,
)
from hucc.envs.wrappers.base import SHARED_LOCK, Wrapper, WrapperContext


def _is_passthrough(key: object) -> bool:
    """Returns whether a key is for the agent rather than its networks, and so is left unchanged."""
    return is_hidden(key) or key == MASK_KEY


class Time(Wrapper):
    """Adds the key `time`: the steps since the reset, in units of `unit` steps."""

    def __init__(self, context: WrapperContext, unit: float) -> None:
        super().__init__(context)
        self.unit, inner = unit, context.spaces.observation
        self.is_dict = isinstance(inner, spaces.Dict)
        parts = dict(inner.spaces) if isinstance(inner, spaces.Dict) else {OBSERVATION_KEY: inner}
        if TIME_KEY in parts:
            raise ConfigError(
                f"env.wrappers: the observation has `{TIME_KEY}` already. Remove the time wrapper."
            )
        outer = spaces.Dict([*parts.items(), (TIME_KEY, spaces.Box(0, np.inf, (1,)))])
        self.spaces = context.spaces._replace(observation=outer)
        if not self.is_dict:
            self.stacks = tuple(f"obs.{OBSERVATION_KEY}{name[3:]}" for name in context.stacks)
        self._steps = self.state["steps"] = np.zeros((context.size, 1), np.int64)

    def begin(self, observation: Any, rows: Array) -> Any:
        self._steps[rows] = 0
        return self._timed(observation, self._steps[rows])

    def advance(self, observation: Any, outcome: Arrays) -> Any:
        self._steps += 1
        return self._timed(observation, self._steps)

    def _timed(self, observation: Any, steps: Array) -> Any:
        parts = observation if self.is_dict else {OBSERVATION_KEY: observation}
        return {**parts, TIME_KEY: (steps / self.unit).astype(np.float32)}


class Flatten(Wrapper):
    """Concatenates the observation into one vector, with categorical values one-hot encoded."""

    def __init__(self, context: WrapperContext) -> None:
        super().__init__(context)
        inner = context.spaces.observation
        self.layout = Layout(without(inner, _is_passthrough))
        leaves = {name: leaf.space for name, leaf in self.layout.leaves.items()}
        pixels = {name for name, space in leaves.items() if holds_pixels(space)}
        # An observation of only pixels stays uint8. Pixels that are mixed with other values are
        # scaled here, because the model could not tell which elements need scaling.
        self.scaled = set() if pixels == leaves.keys() else pixels
        leaves |= {name: spaces.Box(0, 1, leaves[name].shape) for name in self.scaled}
        flat = spaces.flatten_space(spaces.Tuple(leaves.values()))
        assert isinstance(flat, spaces.Box)
        dtype: Any = np.uint8 if pixels and not self.scaled else np.float32
        self.box = spaces.Box(flat.low.astype(dtype), flat.high.astype(dtype), dtype=dtype)
        parts = inner.spaces if isinstance(inner, spaces.Dict) else {}
        self.passthrough = {key: part for key, part in parts.items() if _is_passthrough(key)}
        whole = spaces.Dict([(OBSERVATION_KEY, self.box), *self.passthrough.items()])
        self.spaces = context.spaces._replace(observation=whole if self.passthrough else self.box)
        self.stacks = ()

    def transform(self, observation: Any) -> Any:
        columns = []
        for name, values in self.layout.flatten(observation).items():
            space, rows = self.layout.leaves[name].space, values.reshape(len(values), -1)
            if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
                sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
                indices = (rows - np.ravel(space.start)).T
                columns += [i[:, None] == np.arange(n) for i, n in zip(indices, sizes, strict=True)]
            else:
                columns.append(rows / np.float32(255) if name in self.scaled else rows)
        vector = np.concatenate(columns, 1, dtype=self.box.dtype, casting="unsafe")
        passthrough = {key: observation[key] for key in self.passthrough}
        return {OBSERVATION_KEY: vector, **passthrough} if passthrough else vector


class Select(Wrapper):
    """Keeps some elements of a vector."""

    def __init__(self, context: WrapperContext, indices: Sequence[int]) -> None:
        super().__init__(context)
        box, self.indices = context.spaces.observation, list(indices)
        if not (
            isinstance(box, spaces.Box) and len(box.shape) == 1 and max(indices) < box.shape[0]
        ):
            raise ConfigError(f"env.wrappers: select needs a vector with those indices, not {box}.")
        kept = spaces.Box(box.low[self.indices], box.high[self.indices], dtype=box.low.dtype)
        self.spaces, self.stacks = context.spaces._replace(observation=kept), ()

    def transform(self, observation: Any) -> Any:
        return observation[:, self.indices]


class _ByField(Wrapper):
    """A base class for wrappers that replace some observation fields and keep the others."""

    def __init__(self, context: WrapperContext) -> None:
        super().__init__(context)
        self.layout = Layout(context.spaces.observation)
        self._seen = Layout(without(context.spaces.observation, _is_passthrough))

    def _replace_spaces(self, changed: Mapping[str, spaces.Space[Any]]) -> None:
        leaves = {name: leaf.space for name, leaf in self.layout.leaves.items()}
        self.spaces = self.spaces._replace(
            observation=_as_space(self.layout.nest(leaves | {**changed}))
        )


def _as_space(nested: Any) -> spaces.Space[Any]:
    if isinstance(nested, dict):
        return spaces.Dict([(key, _as_space(part)) for key, part in nested.items()])
    return spaces.Tuple(map(_as_space, nested)) if isinstance(nested, tuple) else nested


class FrameStack(_ByField):
    """Stacks each array's last `depth` values along a new leading axis, oldest first.

    At the start of an episode, the first value fills the whole stack.
    """

    def __init__(self, context: WrapperContext, depth: int) -> None:
        super().__init__(context)
        leaves, fields = self._seen.leaves, self._seen.fields
        self._replace_spaces(
            {name: batch_space(leaf.space, depth) for name, leaf in leaves.items()}
        )
        self.stacks = tuple(fields)
        self.state = {
            name: np.zeros((context.size, depth, *field.shape), field.dtype)
            for name, field in fields.items()
        }

    def begin(self, observation: Any, rows: Array) -> Any:
        flat = self.layout.flatten(observation)
        for name, stack in self.state.items():
            stack[rows] = flat[name][:, None]
            flat[name] = stack[rows]
        return self.layout.nest(flat)

    def advance(self, observation: Any, outcome: Arrays) -> Any:
        flat = self.layout.flatten(observation)
        for name, stack in self.state.items():
            flat[name] = stack[...] = np.concatenate([stack[:, 1:], flat[name][:, None]], 1)
        return self.layout.nest(flat)


class Normalize(_ByField):
    """Standardizes each float element with its running mean and variance over all of training."""

    def __init__(self, context: WrapperContext, clip: float) -> None:
        super().__init__(context)
        self.clip, self._training = clip, context.training
        shapes = {
            name: field.shape
            for name, field in self._seen.fields.items()
            if field.dtype == "float32" and name != f"obs.{TIME_KEY}"
        }
        if not shapes:
            raise ConfigError(f"env.wrappers: normalize finds no floats in {self.layout.space}.")
        self._replace_spaces({name: spaces.Box(-clip, clip, s) for name, s in shapes.items()})
        self.stacks = tuple(name for name in context.stacks if name not in shapes)
        # Count, mean, and sum of squared deviations.
        self.moments = {
            n: context.shared.setdefault(n, np.zeros((3, *s))) for n, s in shapes.items()
        }

    def transform(self, observation: Any) -> Any:
        flat = self.layout.flatten(observation)
        with SHARED_LOCK:
            if self._training:
                for name, moments in self.moments.items():
                    update_moments(moments, self._counted(flat, name).astype(np.float64))
            for name in self.moments:
                mean, deviation = self.statistics(name)
                scaled = (flat[name] - mean) / deviation
                flat[name] = scaled.clip(-self.clip, self.clip).astype(np.float32)
        return self.layout.nest(flat)

    def _counted(self, flat: Arrays, name: str) -> Array:
        return flat[name]

    def measure(self, observation: Any, outcome: Arrays) -> None:
        flat = self.layout.flatten(observation).items()
        self.transform(self.layout.nest({name: rows[~outcome["idle"]] for name, rows in flat}))

    @staticmethod
    def merged(base: Array, ours: Array, theirs: Array) -> Array:
        centre = ours[1]

        def sums(moments: Array) -> Array:
            """Returns the sums of the deviations from `centre` to the powers 0, 1 and 2."""
            count, shift = moments[0], moments[1] - centre
            return np.stack([count, count * shift, moments[2] + count * shift**2])

        count, first, second = sums(ours) + (sums(theirs) - sums(base))
        shift = first / np.maximum(count, 1)
        return np.stack([count, centre + shift, np.maximum(second - first * shift, 0)])

    def statistics(self, name: str) -> tuple[Array, Array]:
        """Returns a field's mean and standard deviation."""
        count, mean, squares = self.moments[name]
        return mean, np.sqrt(np.where(count > 1, squares / np.maximum(count, 1), 1) + 1e-8)


class GoalNormalize(Normalize):
    """Gives both goals the statistics of both, so that one can take the other's place."""

    def _counted(self, flat: Arrays, name: str) -> Array:
        goals = ACHIEVED_GOAL, DESIRED_GOAL
        return np.concatenate([flat[each] for each in goals]) if name in goals else flat[name]

    def statistics(self, name: str) -> tuple[Array, Array]:
        """The two goals' own moments differ after `init_from` a run without hindsight."""
        return super().statistics(DESIRED_GOAL if name == ACHIEVED_GOAL else name)


def update_moments(moments: Array, values: Array) -> None:
    """Adds `values` to the moments, with the pairwise update of Chan, Golub and LeVeque."""
    if not np.isfinite(values).all():  # keeps NaN out of the moments that checkpoints save
        raise ValueError("an observation is NaN or infinite")
    count, more = moments[0], len(values)
    shift, share = values.mean(0) - moments[1], more / (count + more)
    moments[2] += values.var(0) * more + shift**2 * count * share
    moments[1] += shift * share
    moments[0] += more


class RescaleAction(Wrapper):
    """Maps the agent's actions linearly from [low, high] to the env's bounds."""

    def __init__(self, context: WrapperContext, low: float, high: float) -> None:
        super().__init__(context)
        inner = context.spaces.action
        if not (isinstance(inner, spaces.Box) and inner.is_bounded()):
            raise ConfigError(f"env.wrappers: rescale_action needs a bounded Box, not {inner}.")
        self.inner, self.low, self.span = inner, low, high - low
        self.spaces = context.spaces._replace(action=spaces.Box(low, high, inner.shape))

    def action(self, actions: Array) -> Array:
        low, high = self.inner.low, self.inner.high
        stretched: Array = low + (actions - self.low) / self.span * (high - low)
        return stretched.clip(low, high).astype(np.float32)

    def agent_action(self, actions: Array) -> Array:
        low, width = self.inner.low, self.inner.high - self.inner.low
        rescaled: Array = self.low + (actions - low) / np.where(width > 0, width, 1) * self.span
        return rescaled
