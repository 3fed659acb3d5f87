"""hucc's vector env, and the interface for implementing one in Python."""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from hucc import _native
from hucc.core.cancellation import check_cancelled
from hucc.core.errors import HuccError
from hucc.core.spaces import Array, Arrays, Layout, Spaces
from hucc.envs.info import EpisodeInfo, Reading, Settings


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

    actions: Arrays
    observation: Arrays
    final_observation: Arrays
    outcome: Arrays

    @property
    def action(self) -> Array:
        """The only array of an action that is not nested."""
        return self.actions["action"]

    def rows(self, rows: slice) -> "Buffers":
        return Buffers(*({name: column[rows] for name, column in group.items()} for group in self))


class Backend(Protocol):
    """Python code that steps a batch of envs, and writes the results to `buffers`."""

    buffers: Buffers  # set before the first call

    def reset(self, seed: int) -> None: ...
    def step(self) -> Reading | None: ...
    def infos(self) -> list[dict[str, Any]]: ...
    def render(self) -> Any: ...
    def close(self) -> Any: ...


class VectorEnv:
    """A batch of envs, each of which resets automatically when its episode ends.

    The C++ actors step `native` directly. Python code calls `reset` and `step`.

    Attributes:
        native: The core's vector env.
        spaces: The observation and action spaces of one env.
        stacks: The observation fields that are frame stacks. The replay stores each frame once.
        max_episode_steps: No episode has more steps than this. None if the env states no limit.
        state: Writable views of the envs' state, or None if the state cannot be saved.
        buffers: Views of the arrays that `native` reads and writes.
        greedy_action: The buffer for the policy's greedy actions, or None if the env takes none.
        episode_info: The values from `info` that are logged, for each env's episode.
        left_out: Describes the parts of the env's observation that `spaces` lacks.
        adds_mask: Whether the observation's action mask comes from the env's info or method.
        unwraps_scores: Whether its rewards are read from under a wrapper that may change them.
        reward_change: The part of the last step's shaping that is the env's, such as its clipping.
        calls: A counter that is odd during `reset` and `step`. A watchdog thread reads it.
        close: Releases the envs. It also runs when this object is garbage collected.
        check_wrappers: Raises ConfigError if a wrapper of the env keeps state that no checkpoint
            would hold, or hides its action mask. Only a new run calls it, so stored runs open.
        gym_env: The first env with its Gymnasium wrappers, if it is a single env in this process.
        worker_bytes: Returns the memory of the worker processes, or 0 if there are none.
    """

    def __init__(
        self,
        native: _native.VecEnv,
        spaces: Spaces,
        on_close: Callable[[], None] = lambda: None,
        draw: Callable[[], Any] = lambda: None,
        stacks: tuple[str, ...] = (),
        max_episode_steps: int | None = None,
    ) -> None:
        self.native = native
        self.spaces = spaces
        self.stacks = stacks
        self.max_episode_steps = max_episode_steps
        self.state: Arrays | None = native.state() or None
        self._action = Layout(spaces.action, "action")
        self.buffers = Buffers(
            {name: native.action()[name] for name in self._action.fields},
            native.observation(),
            native.final_observation(),
            native.outcome(),
        )
        self.greedy_action: Array | None = native.action().get("greedy_action")
        self.episode_info = EpisodeInfo({}, len(native))
        self.left_out: tuple[str, ...] = ()
        self.adds_mask = self.unwraps_scores = False
        self.reward_change: Array | float = 0.0
        self.calls = 0
        self.close = weakref.finalize(self, on_close)
        self.worker_bytes: Callable[[], int] = lambda: 0
        self.check_wrappers: Callable[[], None] = lambda: None
        self.gym_env: Any = None
        self._draw = draw
        self._infos: Callable[[], list[dict[str, Any]]] = lambda: [{} for _ in range(len(native))]
        self._layout = Layout(spaces.observation)

    def __len__(self) -> int:
        """Returns the number of envs."""
        return len(self.native)

    @property
    def infos(self) -> list[dict[str, Any]]:
        """Each env's info from the last `reset` or `step`. It is empty for a compiled env.

        Where an episode has ended, this is the info of its last step.
        """
        return self._infos()

    def reset(self, seed: int) -> Any:
        """Starts a new episode in every env.

        Args:
            seed: A non-negative integer, from which each env's seed is derived.

        Returns:
            The first observations, [envs, ...], nested like the observation space.
        """
        self._watched(self.native.reset, seed)
        return self._copy(self.buffers.observation)

    def step(self, actions: Any) -> Step:
        """Applies one action in every env, and resets the envs whose episodes end.

        Args:
            actions: Arrays of shape [envs, ...], nested like the action space.

        Returns:
            The next observations, the rewards and the episode ends. See `Step`.
        """
        _, observation, final_observation, outcome = self.buffers
        self.set_actions(actions)
        if self.greedy_action is not None:
            self.greedy_action[...] = actions
        self._watched(self.native.step)
        return Step(
            observation=self._copy(observation),
            final_observation=self._copy(final_observation),
            **{name: outcome[name].copy() for name in ("reward", "terminated", "truncated")},
        )

    def set_actions(self, actions: Any) -> None:
        for name, rows in self._action.flatten(actions).items():
            self.buffers.actions[name][...] = rows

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
    info: Settings | None = None,
) -> VectorEnv:
    """Returns a VectorEnv of `size` envs that calls `backend` to reset and step them.

    `info` is the value of `env.info`, or None if the backend reads no infos.
    """
    action = Layout(spaces.action, "action").fields
    if takes_greedy:
        action["greedy_action"] = action["action"]
    episode_info, reward_change = EpisodeInfo(info or {}, size), np.zeros(size, np.float32)

    def reset(seed: int) -> None:
        backend.reset(seed)
        episode_info.restart()

    def step() -> None:
        reading = backend.step()
        if info is not None:
            episode_info.advance(reading, backend.buffers.outcome)
            reward_change[:] = backend.buffers.outcome["shaping"]

    native = _native.PythonEnv(Layout(spaces.observation).fields, action, size, reset, step)
    envs = VectorEnv(native, spaces, backend.close, backend.render, stacks)
    backend.buffers, envs.episode_info, envs._infos = envs.buffers, episode_info, backend.infos
    envs.reward_change = reward_change
    return envs
