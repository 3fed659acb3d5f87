"""Turns a Gymnasium env's observations into those that hucc stores."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from hucc.core.action_spaces import flat_masks, is_nested, mask_width
from hucc.core.errors import ConfigError
from hucc.core.spaces import (
    ARRAY_SPACES,
    MASK_KEY,
    OBSERVATION_KEY,
    Arrays,
    Layout,
    Spaces,
    usable_parts,
)


class Observer:
    """Leaves out the parts that no network can take, and can add a mask from the env's info.

    Attributes:
        spaces: The spaces that hucc sees.
        left_out: Describes each part that is left out.
    """

    def __init__(self, own: Spaces, mask_from_info: bool = False) -> None:
        observation = usable_parts(own.observation) if any(_unusable(own.observation)) else None
        self.left_out = tuple(_unusable(own.observation)) if observation is not None else ()
        if observation is None:
            observation = own.observation
        self.mask_from_info, self._is_dict = mask_from_info, isinstance(own[0], spaces.Dict)
        if mask_from_info:
            self._width = mask_width(own.action)
            observation = self._with_mask(observation, own.action)
        self.spaces, self.layout = own._replace(observation=observation), Layout(observation)

    def flat(self, observation: Any, mask: Any = None) -> dict[str, Any]:
        if self.mask_from_info:
            parts = observation if self._is_dict else {OBSERVATION_KEY: observation}
            observation = {**parts, MASK_KEY: mask}
        return self.layout.flatten(observation)

    def mask(self, info: Mapping[str, Any], method: Any, terminated: bool = False) -> Any:
        """Returns one env's mask. `method` is its `action_masks`, or None."""
        mask = info.get(MASK_KEY)
        if mask is None and not terminated:  # after termination, no action is chosen or valued
            if method is None:
                raise ConfigError(
                    f"env.mask_from_info: the env gave no info[{MASK_KEY!r}], and has no method "
                    "action_masks(). Give the mask in reset and in every step, or turn this off."
                )
            mask = method()
        return flat_masks(mask, self.spaces.action, 1, self._width)[0]

    def _with_mask(self, observation: Any, action: Space[Any]) -> Space[Any]:
        parts = dict(observation.spaces) if self._is_dict else {OBSERVATION_KEY: observation}
        if MASK_KEY in parts or not self._width:
            why = f"the observation has {MASK_KEY}" if self._width else f"{action} is not discrete"
            raise ConfigError(f"env.mask_from_info: does not apply, as {why}. Set it to false.")
        return spaces.Dict([*parts.items(), (MASK_KEY, spaces.MultiBinary(self._width))])


def store(columns: Arrays, rows: slice, flat: dict[str, Any]) -> None:
    for name, value in flat.items():
        target = columns[name][rows]
        if np.size(value) != target.size:  # NumPy would silently broadcast some wrong shapes
            raise ValueError(
                f"the env gave {name} the shape {np.shape(value)}, "
                f"but its observation space says {target.shape[1:]}"
            )
        target[...] = value


def _parts(space: Any) -> list[tuple[Any, Space[Any]]]:
    return list(space.items() if isinstance(space, spaces.Dict) else enumerate(space))


def _unusable(space: Space[Any], name: str = "obs") -> Iterator[str]:
    if is_nested(space):
        for key, part in _parts(space):
            yield from _unusable(part, f"{name}.{key}")
    elif not isinstance(space, ARRAY_SPACES):
        yield f"{name} ({type(space).__name__})"
