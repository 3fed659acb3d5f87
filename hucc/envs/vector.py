import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from hucc import _native
from hucc.core.cancellation import check_cancelled
from hucc.core.errors import ConfigError, HuccError
from hucc.core.spaces import Array, Arrays, Layout, Spaces


class Step(NamedTuple):
    observation: Any  # where an episode has ended, the first of the next
    reward: Array
    terminated: Array
    truncated: Array
    final_observation: Any  # valid where an episode has ended


class Buffers(NamedTuple):
    """Views of the core's, a row an env. native/envs/vec_env.h says what the outcome holds."""

    action: Array
    observation: Arrays
    final_observation: Arrays
    outcome: Arrays

    def rows(self, rows: slice) -> "Buffers":
        groups = ({name: column[rows] for name, column in group.items()} for group in self[1:])
        return Buffers(self.action[rows], *groups)


class Backend(Protocol):
    """Python code that steps a batch of envs, straight into the buffers."""

    buffers: Buffers  # set before the first call

    def reset(self, seed: int) -> None: ...
    def step(self) -> None: ...
    def render(self) -> Any: ...
    def close(self) -> Any: ...


class VectorEnv:
    """A batch of envs that reset themselves. Actors step `native`; Python calls the methods."""

    def __init__(
        self,
        native: _native.VecEnv,
        spaces: Spaces,
        on_close: Callable[[], None] = lambda: None,
        draw: Callable[[], Any] = lambda: None,
        stacks: tuple[str, ...] = (),
    ) -> None:
        self.native = native
        self.spaces = spaces
        self.stacks = stacks  # the fields that are stacks of frames, which the replay can share
        self.state: Arrays | None = native.state() or None  # live views, if it can be saved
        self.buffers = Buffers(
            native.action()["action"],
            native.observation(),
            native.final_observation(),
            native.outcome(),
        )
        self.greedy_action: Array | None = native.action().get("greedy_action")  # if it takes one
        self.calls = 0  # odd during a call, for a watchdog on another thread
        self.close = weakref.finalize(self, on_close)
        self.worker_bytes: Callable[[], int] = lambda: 0  # measures its worker processes, if any
        self._draw = draw
        self._layout = Layout(spaces.observation)

    def __len__(self) -> int:
        return len(self.native)

    def reset(self, seed: int) -> Any:
        self._watched(self.native.reset, seed)
        return self._copy(self.buffers.observation)

    def step(self, actions: Array) -> Step:
        action, observation, final_observation, outcome = self.buffers
        action[...] = actions
        if self.greedy_action is not None:
            self.greedy_action[...] = actions
        self._watched(self.native.step)
        return Step(
            observation=self._copy(observation),
            final_observation=self._copy(final_observation),
            **{name: outcome[name].copy() for name in ("reward", "terminated", "truncated")},
        )

    def render(self) -> Array:
        """The first env, as uint8 [height, width, 3]."""
        if not isinstance(picture := self._draw(), np.ndarray):
            raise HuccError("This env does not render to an array.")
        return picture

    def _watched(self, call: Callable[..., None], *arguments: int) -> None:
        check_cancelled()
        self.calls += 1
        try:
            call(*arguments)
        finally:
            self.calls += 1

    def _copy(self, columns: Arrays) -> Any:
        return self._layout.nest({name: column.copy() for name, column in columns.items()})


def python_env(
    backend: Backend,
    spaces: Spaces,
    size: int,
    stacks: tuple[str, ...] = (),
    takes_greedy: bool = False,
) -> VectorEnv:
    if "action" not in (action := Layout(spaces.action, "action").fields):
        raise ConfigError(
            f"env: its actions are a {type(spaces.action).__name__}. Make them one array with a "
            "wrapper in env.wrappers."
        )
    if takes_greedy:
        action["greedy_action"] = action["action"]
    observation = Layout(spaces.observation).fields
    native = _native.PythonEnv(observation, action, size, backend.reset, backend.step)
    envs = VectorEnv(native, spaces, backend.close, backend.render, stacks)
    backend.buffers = envs.buffers
    return envs
