"""The discrete and continuous parts of action spaces, and masks of legal actions."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from hucc.core.errors import ConfigError
from hucc.core.spaces import Array, Layout

# An integer Box with more values than this in an element is treated as continuous, and rounded.
MAX_BOX_VALUES = 256


def is_nested(space: Space[Any]) -> bool:
    return isinstance(space, spaces.Dict | spaces.Tuple)


def categories(space: Space[Any]) -> tuple[Array, Array] | None:
    """Returns each element's number of values and first value, or None for a continuous array."""
    sizes: Any
    starts: Any
    match space:
        case spaces.Discrete():
            sizes, starts = space.n, space.start
        case spaces.MultiDiscrete():
            sizes, starts = space.nvec, space.start
        case spaces.MultiBinary():
            sizes, starts = np.full(space.shape, 2), np.zeros(space.shape)
        case spaces.Box() if space.low.dtype.kind != "f":
            sizes, starts = space.high.astype(float) - space.low + 1, space.low
            if not space.is_bounded() or np.any(sizes > MAX_BOX_VALUES):
                return None
        case _:
            return None
    return np.ravel(sizes).astype(np.int64), np.ravel(starts).astype(np.int64)


def float32_bounds(box: spaces.Box) -> tuple[Array, Array]:
    """Returns the flat bounds, rounded inwards so that a float32 between them is in the Box."""
    low, high = box.low.ravel(), box.high.ravel()
    with np.errstate(over="ignore"):
        least, most = low.astype(np.float32), high.astype(np.float32)
    return (
        np.where(least < low, np.nextafter(least, most), least),
        np.where(most > high, np.nextafter(most, least), most),
    )


def mask_width(action: Space[Any]) -> int:
    """Returns a mask's length, which is the number of values of all the discrete elements."""
    found = (categories(leaf.space) for leaf in Layout(action).leaves.values())
    return sum(int(each[0].sum()) for each in found if each)


def flat_masks(masks: Any, action: Space[Any], rows: int, width: int) -> Array:
    """Returns masks as int8 [rows, width].

    A mask may have any dtype. It is one array, or is nested like the action, with a tuple of arrays
    for a MultiDiscrete. A part that is left out or None is all legal.
    """
    parts, misfits = [], []
    for part, space in mask_parts(masks, action):
        own = width if space is action else mask_width(space)
        parts.append(np.ones((rows, own)) if part is None else np.asarray(part).reshape(rows, -1))
        if parts[-1].shape[1] != own:
            misfits.append(f"has {parts[-1].shape[1]} elements, and the actions {space} need {own}")
    flat = np.concatenate(parts, 1)
    is_legal = flat == 1
    if misfits:
        fault = misfits[0]
    elif not (is_flag := is_legal | (flat == 0)).all():
        fault = f"holds the value {flat[~is_flag][0]}"
    else:
        return np.asarray(is_legal, np.int8)
    raise ConfigError(
        f"env: its action mask {fault}. Give 1 (legal) or 0 (illegal) for each value of each "
        "discrete element of the action."
    )


def mask_parts(mask: Any, action: Space[Any]) -> Iterator[tuple[Any, Space[Any]]]:
    """Yields a mask's arrays in order, each with its part of the action. A missing one is None."""
    if mask is None:
        yield None, action
    elif isinstance(mask, Mapping):
        parts = action.spaces if isinstance(action, spaces.Dict) else {}
        if unknown := [key for key in mask if key not in parts]:
            raise ConfigError(
                f"env: its action mask has the key {unknown[0]!r}, which the actions {action} "
                "lack. Nest the mask like the action."
            )
        for key, part in parts.items():
            yield from mask_parts(mask.get(key), part)
    elif isinstance(mask, tuple | list) and not all(map(np.isscalar, mask)):
        for each, part in zip(mask, _elements(action, len(mask)), strict=True):
            yield from mask_parts(each, part)
    else:
        yield mask, action


def _elements(action: Space[Any], count: int) -> list[Space[Any]]:
    """Returns the spaces that the `count` parts of a tuple of masks stand for."""
    found: list[Any] = []
    if isinstance(action, spaces.Tuple):
        found = list(action.spaces)
    elif isinstance(action, spaces.Dict):
        found = list(action.spaces.values())
    elif (sizes := categories(action)) and (nvec := sizes[0].reshape(action.shape or ())).ndim:
        found = [spaces.MultiDiscrete(np.atleast_1d(row)) for row in nvec]
    if len(found) == count:
        return found
    if count == 1:
        return [action]
    raise ConfigError(
        f"env: its action mask has {count} parts, which do not match the actions {action}. Nest "
        "the mask like the action, or give one array."
    )
