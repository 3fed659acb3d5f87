from typing import Any, NamedTuple

from hucc.core.spaces import Array, Arrays, Spaces


class WrapperContext(NamedTuple):
    """Where a wrapper is put."""

    spaces: Spaces  # of what it wraps
    stacks: tuple[str, ...]  # the fields of that observation which are stacks of frames
    size: int
    training: bool
    shared: Arrays  # one for all of a run's batches, and saved; only training may change it


class Wrapper:
    """Changes a batch's observations and actions, which nest as in Gymnasium. It must not write to
    those that it is given."""

    def __init__(self, context: WrapperContext) -> None:
        self.spaces, self.stacks = context.spaces, context.stacks
        self.state: Arrays = {}  # this batch's own; changed only in place

    def seed(self, seed: int) -> None:
        pass

    def action(self, actions: Array) -> Array:
        return actions

    def begin(self, observation: Any, rows: Array) -> Any:
        """The first observations of episodes, of these envs alone."""
        return self.transform(observation)

    def advance(self, observation: Any, outcome: Arrays) -> Any:
        """What a step reached, in every env. It may write to the outcome."""
        return self.transform(observation)

    def transform(self, observation: Any) -> Any:
        return observation
