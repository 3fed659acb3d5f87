"""The part of a built-in agent that chooses its actions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, TypeAlias

from torch import nn

from hucc import _native
from hucc.agents.base import Decision
from hucc.core.spaces import Arrays, Fields
from hucc.core.tensors import Tensors
from hucc.envs.vector import VectorEnv
from hucc.models.inference import Inference

Decide: TypeAlias = Callable[[nn.ModuleDict, Any, Tensors], Decision]  # such as `Agent.act`


class ActorContext(NamedTuple):
    """Per-thread arguments for building an actor.

    Attributes:
        thread: The index of this actor thread.
        threads: The total number of actor threads.
        envs: The envs that this thread steps.
        inference: Builds the functions through which the actor runs the model.
    """

    thread: int
    threads: int
    envs: VectorEnv
    inference: Inference


class PolicyPart(ABC):
    """A way of choosing actions: in torch, and in a faster form for actors if it has one.

    `greedy`, `act`, `initial_state` and `extra_fields` are as `Agent` describes them.

    Attributes:
        compiled_methods: The methods that `compiled` stands in for. It is not used if a user has
            replaced one of them.
        calls_greedy: Whether `act` starts from a user's `greedy`.
        prefers_torch: Why no record can replace `act` and `greedy`, if so, as a clause for the log.
        rows_per_env: The most rows that one env can add to an inference batch.
    """

    compiled_methods: ClassVar[tuple[str, ...]] = ()
    calls_greedy: ClassVar[bool] = False
    prefers_torch: ClassVar[str | None] = None
    rows_per_env = 1

    @abstractmethod
    def greedy(self, model: nn.ModuleDict, observation: Any, state: Tensors) -> Decision: ...

    def act(
        self, model: nn.ModuleDict, observation: Any, state: Tensors, greedy: Decide | None
    ) -> Decision:
        """`greedy` is the agent's if a user has overridden it, and otherwise None."""
        return (greedy or self.greedy)(model, observation, state)

    def initial_state(self, envs: int) -> Arrays:
        return {}

    def extra_fields(self) -> Fields:
        return {}

    def compiled(self, inference: Inference, thread: int) -> _native.Function | Decide | None:
        """Returns one actor thread's faster form of `act`, or None if there is none."""
        return None

    def for_writer(self, act: Decide) -> tuple[Decide, Fields]:
        """Adds to an `act` the further outputs that `compiled` has, and returns their fields."""
        return act, {}

    def actor(
        self, context: ActorContext, replays: Mapping[str, _native.Replay]
    ) -> _native.Actor | None:
        """Returns an actor of its own, if the policy does not explore by stepping envs."""
        return None
