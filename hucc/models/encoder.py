"""Encodes any observation as a vector of floats."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from hucc.capture.recording import active_recorder
from hucc.core.spaces import Layout, holds_pixels
from hucc.core.torch_private import assert_in_operation


class Encoding(NamedTuple):
    """How one array is encoded: one-hot per element if it has `classes`, and otherwise scaled."""

    scale: float = 1.0
    classes: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()

    @classmethod
    def of(cls, space: Space[Any]) -> "Encoding":
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
            return cls(1.0, tuple(np.ravel(sizes).tolist()), tuple(np.ravel(space.start).tolist()))
        return cls(1 / 255 if holds_pixels(space) else 1.0)

    def apply(self, values: Tensor) -> Tensor:
        if values.dim() != 2:
            values = values.reshape(values.shape[0], -1)
        if self.classes:
            parts = zip(values.unbind(1), self.classes, self.starts, strict=True)
            hot = [nn.functional.one_hot(part - start, size) for part, size, start in parts]
            return torch.cat(hot, 1).float()
        return values.float() if self.scale == 1 else values.float() * self.scale


class Encoder:
    """Encodes the arrays of an observation and concatenates them, in the order of its space."""

    def __init__(self, space: Space[Any]) -> None:
        self.layout = Layout(space)
        self.encodings = {
            name: Encoding.of(leaf.space) for name, leaf in self.layout.leaves.items()
        }
        self.width = sum(
            sum(encoding.classes) or math.prod(self.layout.fields[name].shape)
            for name, encoding in self.encodings.items()
        )

    def __call__(self, observation: Any) -> Tensor:
        flat = self.layout.flatten(observation)
        parts = [self.encode(name, flat[name]) for name in self.encodings]
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)

    def encode(self, name: str, values: Tensor) -> Tensor:
        encoding = self.encodings[name]
        # Without this, a record's error could name only a line of this file.
        if encoding.classes and values.is_cpu and active_recorder():
            offsets = values.reshape(len(values), -1) - torch.tensor(encoding.starts)
            is_inside = (offsets >= 0) & (offsets < torch.tensor(encoding.classes))
            assert_in_operation(is_inside.all(), f"{name!r} holds a value outside its space")
        return encoding.apply(values)
