"""Wrappers that give an agent the form of action that it takes. hucc adds them where needed."""

import math
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from hucc.core.action_spaces import categories, flat_masks, float32_bounds, mask_width
from hucc.core.errors import ConfigError
from hucc.core.spaces import MASK_KEY, Array, Hybrid, Layout
from hucc.envs.wrappers.base import Wrapper, WrapperContext


class Part(NamedTuple):
    """Where one array of the env's action is in the packed action."""

    space: Any
    columns: slice
    starts: Array | None  # the first value of each element; None if it is packed as continuous


class PackedActions(Wrapper):
    """Makes any action one vector, with its continuous elements before its discrete ones.

    The vector's space is a Box, a MultiDiscrete or a Hybrid. A Box of integers counts as continuous
    if it has many values, or if `rounds_integers` is true.
    """

    def __init__(self, context: WrapperContext, rounds_integers: bool) -> None:
        super().__init__(context)
        self.layout = Layout(context.spaces.action, "action")
        leaves: dict[str, Any] = {name: leaf.space for name, leaf in self.layout.leaves.items()}
        found = {
            name: None if rounds_integers and isinstance(space, spaces.Box) else categories(space)
            for name, space in leaves.items()
        }
        self.parts: dict[str, Part] = {}
        bounds, sizes, end = [], [], 0
        for name in sorted(leaves, key=lambda name: found[name] is not None):
            space, values = leaves[name], found[name]
            first, end = end, end + math.prod(space.shape)
            self.parts[name] = Part(space, slice(first, end), values[1] if values else None)
            if values:
                sizes.append(values[0])
            else:
                bounds.append(_continuous_bounds(space))
        packed: list[Any] = [spaces.Box(*np.concatenate(bounds, 1))] if bounds else []
        packed += [spaces.MultiDiscrete(np.concatenate(sizes))] if sizes else []
        if not packed:
            raise ConfigError(f"env: its actions, {self.layout.space}, are empty. Add a part.")
        self.spaces = context.spaces._replace(
            action=Hybrid(*packed) if len(packed) > 1 else packed[0]
        )

    def action(self, actions: Array) -> Any:
        flat = {}
        for name, (space, columns, starts) in self.parts.items():
            values = actions[:, columns]
            if starts is not None:
                values = values.astype(np.int64) + starts
            elif space.dtype.kind != "f":
                values = np.rint(values).clip(*float32_bounds(space))
            flat[name] = values.reshape(len(actions), *space.shape).astype(space.dtype)
        return self.layout.nest(flat)

    def agent_action(self, actions: Any) -> Array:
        flat, columns = self.layout.flatten(actions), []
        for name, part in self.parts.items():
            values = flat[name].reshape(len(flat[name]), -1)
            columns.append(values if part.starts is None else values - part.starts)
        return np.concatenate(columns, 1)


def _continuous_bounds(box: spaces.Box) -> tuple[Array, Array]:
    low, high = float32_bounds(box)
    if box.low.dtype.kind == "f":
        return low, high
    # The margin makes rounding give the first and last values as often as any other.
    return (
        np.where(box.bounded_below.ravel(), low - 0.5, -np.inf).astype(np.float32),
        np.where(box.bounded_above.ravel(), high + 0.5, np.inf).astype(np.float32),
    )


class _MaskWrapper(Wrapper):
    def _replace_mask_space(self, mask: Space[Any]) -> None:
        observation: Any = self.spaces.observation
        parts = {**observation, MASK_KEY: mask}
        self.spaces = self.spaces._replace(observation=spaces.Dict(list(parts.items())))


class ByteMask(_MaskWrapper):
    """Makes the observation's action mask one array of bytes, with a row for each of `players`."""

    def __init__(self, context: WrapperContext, players: int) -> None:
        super().__init__(context)
        observation: Any = context.spaces.observation
        self.width, self.layout = mask_width(self.spaces.action), Layout(observation)
        self.shape = (players, self.width // players) if players else (self.width,)
        blank = {name: np.zeros((1, *field.shape)) for name, field in self.layout.fields.items()}
        self.transform(self.layout.nest(blank))  # raises if the mask does not suit the action
        self._replace_mask_space(spaces.MultiBinary(self.shape))

    def transform(self, observation: Any) -> Any:
        rows = len(next(iter(self.layout.flatten(observation).values())))
        masks = flat_masks(observation[MASK_KEY], self.spaces.action, rows, self.width)
        return {**observation, MASK_KEY: masks.reshape(rows, *self.shape)}


class JointActions(_MaskWrapper):
    """Makes a packed MultiDiscrete a Discrete, with one action for each combination of values.

    Attributes:
        combinations: The values of each action, [actions, elements].
        mask_columns: Where the mask has each of those values, or None without a mask.
    """

    def __init__(self, context: WrapperContext) -> None:
        super().__init__(context)
        observation, action = context.spaces
        assert isinstance(action, spaces.MultiDiscrete)
        sizes = action.nvec
        self.strides = strides = sizes.prod() // sizes.cumprod()
        self.combinations: Array = np.arange(sizes.prod())[:, None] // strides % sizes
        self.spaces = context.spaces._replace(action=spaces.Discrete(len(self.combinations)))
        self.mask_columns: Array | None = None
        if has_mask(observation):
            self.mask_columns = self.combinations + sizes.cumsum() - sizes
            self._replace_mask_space(spaces.MultiBinary(len(self.combinations)))

    def action(self, actions: Array) -> Array:
        chosen: Array = self.combinations[actions]
        return chosen

    def agent_action(self, actions: Array) -> Array:
        joint: Array = actions @ self.strides
        return joint

    def transform(self, observation: Any) -> Any:
        if self.mask_columns is None:
            return observation
        return {**observation, MASK_KEY: observation[MASK_KEY][:, self.mask_columns].all(2)}


def has_mask(observation: Space[Any]) -> bool:
    return isinstance(observation, spaces.Dict) and MASK_KEY in observation.spaces
