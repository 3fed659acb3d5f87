"""Which arrays of an observation are images, and which axis of each holds its channels."""

from collections.abc import Sequence

from gymnasium.spaces import Box

from hucc.core.spaces import Layout
from hucc.models.config import ChannelAxis

_COLOURS = (1, 3, 4)


def channels_last(layout: Layout, axis: ChannelAxis) -> dict[str, bool]:
    """Returns, for each image field, whether its last axis holds the channels.

    An image is a Box with at least three axes, or a uint8 Box with two. A matrix of floats does not
    count, because it is more likely a stack of vectors.
    """
    return {
        name: len(space.shape) > 2 and _is_last(space.shape[-3:], axis)
        for name, (_, space) in layout.leaves.items()
        if isinstance(space, Box) and len(space.shape) >= (2 if space.dtype == "uint8" else 3)
    }


def _is_last(shape: Sequence[int], axis: ChannelAxis) -> bool:
    first, middle, last = shape
    if axis in ("first", "last"):
        return axis == "last"
    if axis == "colours" or first == last:
        return last in _COLOURS
    return middle == first or (middle != last and last < first)  # a square is height and width
