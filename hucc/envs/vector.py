import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hucc import _native
from hucc.errors import HuccError
from hucc.spaces import Array, Arrays, Layout, Spaces


class Step(NamedTuple):
    observation: Any  # where an episode has ended, the first of the next
    reward: Array
    terminated: Array
    truncated: Array
    final_observation: Any  # valid where an episode has ended


class Abandoned(Exception):
    """Raised in a thread that goes on stepping envs after it was told to stop."""


class VectorEnv:
    """A batch of envs that reset themselves. Actors step `native`; Python calls the methods."""

    def __init__(
        self,
        native: _native.VecEnv,
        spaces: Spaces,
        on_close: Callable[[], None] = lambda: None,
        draw: Callable[[], Any] = lambda: None,
    ) -> None:
        self.native = native
        self.spaces = spaces
        self.calls = 0  # odd during a call, for a watchdog on another thread
        self.abandoned = False
        self.close = weakref.finalize(self, on_close)
        self._draw = draw
        self._layout = Layout(spaces.observation)
        self._action = native.action()["action"]
        self._observation = native.observation()
        self._final_observation = native.final_observation()
        self._outcome = native.outcome()

    def __len__(self) -> int:
        return len(self.native)

    def reset(self, seed: int) -> Any:
        self._watched(self.native.reset, seed)
        return self._copy(self._observation)

    def step(self, actions: Array) -> Step:
        self._action[...] = actions
        self._watched(self.native.step)
        return Step(
            observation=self._copy(self._observation),
            final_observation=self._copy(self._final_observation),
            **{name: column.copy() for name, column in self._outcome.items()},
        )

    def render(self) -> Array:
        """The first env, as uint8 [height, width, 3]."""
        if not isinstance(picture := self._draw(), np.ndarray):
            raise HuccError("This env does not render to an array.")
        return picture

    def _watched(self, call: Callable[..., None], *arguments: int) -> None:
        if self.abandoned:
            raise Abandoned
        self.calls += 1
        try:
            call(*arguments)
        finally:
            self.calls += 1

    def _copy(self, columns: Arrays) -> Any:
        return self._layout.nest({name: column.copy() for name, column in columns.items()})
