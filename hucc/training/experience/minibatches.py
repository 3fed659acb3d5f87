"""Keeps a rollout on the learner's device, and gathers its minibatches there."""

import numpy as np
import torch
from torch import Tensor

from hucc import _native
from hucc.core.spaces import Arrays
from hucc.core.tensors import Tensors, upload


class Minibatches:
    """On the CPU, the tensors are the rollout's own memory, and serve for every rollout.

    Attributes:
        targets: The learner's further fields, each [steps, envs, ...].
        has_next_observations: Whether a minibatch also has the observations after its steps.
    """

    def __init__(self, rollout: _native.Rollout, sequences: bool, device: torch.device) -> None:
        self._rollout, self._sequences, self._device = rollout, sequences, device
        self._windows, self._items = rollout.windows(), rollout.items()
        self._is_shared = device.type == "cpu"
        self._fields = upload(self._windows | self._items, device) if self._is_shared else {}
        self._loaded: int | None = None  # the number of the rollout that is on the device
        self.targets: Tensors = {}
        self.has_next_observations = True

    def fields(self) -> Tensors:
        """Returns the present rollout, which must be complete."""
        if self._loaded != self._rollout.rollouts:
            self._loaded = self._rollout.rollouts
            (self._order,) = upload({"order": self._rollout.order().copy()}, self._device).values()
            if not self._is_shared:
                self._fields = {}  # frees the last rollout first
                self._fields = self._upload_windows() | upload(self._items, self._device)
        return self._fields

    def column(self, name: str) -> tuple[Tensor, int]:
        """Returns a field with one axis for all steps or sequences, and the number of that axis."""
        values = self.targets[name] if name in self.targets else self._fields[name]
        is_window = name in self._windows
        if is_window and not self.has_next_observations:
            values = values[:1]
        if self._sequences:
            return values, is_window + 1
        return values.flatten(int(is_window), is_window + 1), int(is_window)

    def gather(self) -> Tensors:
        """Returns the next update's minibatch."""
        columns = {name: self.column(name) for name in self.fields() | self.targets}
        rows = self._order[self._rollout.position]
        return {name: values.index_select(axis, rows) for name, (values, axis) in columns.items()}

    def _upload_windows(self) -> Tensors:
        """Within an episode, what follows a step precedes the next, and so is sent only once."""
        ends = self._items["terminated"] | self._items["truncated"]
        ends[-1] = True
        (rows,) = upload({"rows": np.flatnonzero(ends)}, self._device).values()
        windows = {}
        for name, (before, after) in self._windows.items():
            parts: Arrays = {"before": before, "last": after[ends]}
            first, last = upload(parts, self._device).values()
            second = first.roll(-1, 0)
            second.flatten(0, 1).index_copy_(0, rows, last)
            windows[name] = torch.stack([first, second])
        return windows
