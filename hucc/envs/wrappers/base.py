"""The base class of hucc's batch wrappers."""

import threading
from typing import Any, NamedTuple

from hucc.core.spaces import Array, Arrays, Spaces

SHARED_LOCK = threading.Lock()  # for the arrays in `WrapperContext.shared`


class WrapperContext(NamedTuple):
    """The arguments for building a wrapper around one batch of envs.

    Attributes:
        spaces: The spaces of the env or wrapper that is being wrapped.
        stacks: The fields of its observation that are frame stacks.
        size: The number of envs in the batch.
        training: Whether the envs are used for training.
        shared: Arrays that all of the run's instances of this wrapper share, and that checkpoints
            save. A wrapper may update them only if `training` is true.
    """

    spaces: Spaces
    stacks: tuple[str, ...]
    size: int
    training: bool
    shared: Arrays


class Wrapper:
    """Transforms a batch of observations and actions, which are nested as in Gymnasium.

    A wrapper must not modify the observations and actions that it is given.
    """

    replaces_reward = False  # whether it sets a task of its own, and drops the env's reward

    def __init__(self, context: WrapperContext) -> None:
        self.spaces, self.stacks = context.spaces, context.stacks
        self.state: Arrays = {}  # the state of this batch of envs; modify it only in place

    @staticmethod
    def merged(base: Array, ours: Array, theirs: Array) -> Array:
        """Returns a shared array with the changes of two copies of `base`. By default it counts."""
        total: Array = ours + theirs - base
        return total

    def seed(self, seed: int) -> None:
        pass

    def action(self, actions: Any) -> Any:
        return actions

    def agent_action(self, actions: Any) -> Any:
        """Inverts `action`, for actions that were taken in the env."""
        return actions

    def begin(self, observation: Any, rows: Array) -> Any:
        """Transforms the first observations of new episodes, given only for the envs in `rows`."""
        return self.transform(observation)

    def advance(self, observation: Any, outcome: Arrays) -> Any:
        """Transforms the observations of all envs after a step. It may modify `outcome`."""
        return self.transform(observation)

    def measure(self, observation: Any, outcome: Arrays) -> None:
        """Adds a dataset's step to `shared`, given the observations from before it."""
        self.advance(observation, outcome)

    def transform(self, observation: Any) -> Any:
        return observation
