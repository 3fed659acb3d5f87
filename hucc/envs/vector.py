"""hucc's vector env, and the interface for implementing one in Python."""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from hucc import _native
from hucc.core.cancellation import check_cancelled
from hucc.core.errors import ConfigError, HuccError
from hucc.core.spaces import Array, Arrays, Layout, Spaces


class Step(NamedTuple):
    """The result of `VectorEnv.step`. The arrays are copies, with one row per env.

    Attributes:
        observation: The next observations, [envs, ...], nested like the observation space. Where an
            episode has ended, this is the first observation of the next episode.
        reward: The rewards, float32 [envs].
        terminated: Whether the episode reached a terminal state, bool [envs].
        truncated: Whether the episode was cut short, such as by a time limit, bool [envs].
        final_observation: The last observations of the episodes that ended, shaped like
            `observation`. Only the rows that terminated or were truncated are valid.
    """

    observation: Any
    reward: Array
    terminated: Array
    truncated: Array
    final_observation: Any


class Buffers(NamedTuple):
    """Views of the core's buffers, with one row per env.

    native/envs/vec_env.h describes the fields of `outcome`.
    """

    action: Array
    observation: Arrays
    final_observation: Arrays
    outcome: Arrays

    def rows(self, rows: slice) -> "Buffers":
        groups = ({name: column[rows] for name, column in group.items()} for group in self[1:])
        return Buffers(self.action[rows], *groups)


class Backend(Protocol):
    """Python code that steps a batch of envs, and writes the results to `buffers`."""

    buffers: Buffers  # set before the first call

    def reset(self, seed: int) -> None: ...
    def step(self) -> None: ...
    def render(self) -> Any: ...
    def close(self) -> Any: ...


class VectorEnv:
    """A batch of envs, each of which resets automatically when its episode ends.

    The C++ actors step `native` directly. Python code calls `reset` and `step`.

    Attributes:
        native: The core's vector env.
        spaces: The observation and action spaces of one env.
        stacks: The observation fields that are frame stacks. The replay stores each frame once.
        state: Writable views of the envs' state, or None if the state cannot be saved.
        buffers: Views of the arrays that `native` reads and writes.
        greedy_action: The buffer for the policy's greedy actions, or None if the env takes none.
        calls: A counter that is odd during `reset` and `step`. A watchdog thread reads it.
        close: Releases the envs. It also runs when this object is garbage collected.
        worker_bytes: Returns the memory of the worker processes, or 0 if there are none.
    """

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
        self.stacks = stacks
        self.state: Arrays | None = native.state() or None
        self.buffers = Buffers(
            native.action()["action"],
            native.observation(),
            native.final_observation(),
            native.outcome(),
        )
        self.greedy_action: Array | None = native.action().get("greedy_action")
        self.calls = 0
        self.close = weakref.finalize(self, on_close)
        self.worker_bytes: Callable[[], int] = lambda: 0
        self._draw = draw
        self._layout = Layout(spaces.observation)

    def __len__(self) -> int:
        """Returns the number of envs."""
        return len(self.native)

    def reset(self, seed: int) -> Any:
        """Starts a new episode in every env.

        Args:
            seed: A non-negative integer, from which each env's seed is derived.

        Returns:
            The first observations, [envs, ...], nested like the observation space.
        """
        self._watched(self.native.reset, seed)
        return self._copy(self.buffers.observation)

    def step(self, actions: Array) -> Step:
        """Applies one action in every env, and resets the envs whose episodes end.

        Args:
            actions: An array of shape [envs, *action shape].

        Returns:
            The next observations, the rewards and the episode ends. See `Step`.
        """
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
        """Returns an image of the first env, as uint8 [height, width, 3]."""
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
    """Returns a VectorEnv of `size` envs that calls `backend` to reset and step them."""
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
