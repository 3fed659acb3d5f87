"""What a run gives its learner, and what hucc keeps for it. No checkpoint holds any of this."""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar, overload

import torch
from torch import Tensor, nn

from hucc.core.errors import HuccError
from hucc.core.spaces import Layout
from hucc.models.config import ModelConfig
from hucc.models.optim import OptimConfig
from hucc.models.tree import SpacesTree, build_model

T = TypeVar("T")


@dataclass(frozen=True)
class NetworkSettings:
    """How a run builds a network.

    Attributes:
        place: Moves a network to the device, and gives it the learner's precision.
    """

    model: ModelConfig
    optim: OptimConfig
    place: Callable[[nn.Module], None]


@dataclass(eq=False)
class LearnerContext:
    """It is apart from the learner's attributes, whose names are the subclass's to choose.

    Attributes:
        specs: Describes the networks of the model and of `added`.
        added: The networks of `add_network`.
        broadcast: Returns the first rank's value. Every rank must call it together.
        updates: How many have been made, as an int64 scalar that a record advances.
        resets: How many there have been at each number of updates.
        shown: The values of the step under way.
        logged: The metrics of the update under way.
        scratch: What one step of that update has computed for a later step.
        thread: The thread that is making a step, if one is.
    """

    model: nn.ModuleDict = field(default_factory=nn.ModuleDict)
    optimizers: dict[str, Any] = field(default_factory=dict)
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    layout: Layout | None = None
    seed: int = 0
    settings: NetworkSettings | None = None
    specs: SpacesTree = field(default_factory=dict)
    added: dict[str, nn.Module] = field(default_factory=dict)
    broadcast: Callable[[Any], Any] | None = None
    resets: Counter[int] = field(default_factory=Counter)
    shown: dict[str, Any] = field(default_factory=dict)
    logged: dict[str, float | Tensor] = field(default_factory=dict)
    scratch: dict[str, Any] = field(default_factory=dict)
    thread: int | None = None

    def __post_init__(self) -> None:
        self.updates = torch.zeros((), dtype=torch.int64, device=self.device)

    def build(self, name: str) -> nn.ModuleDict:
        """Returns a dict with a new network like the one called `name`, on the CPU."""
        assert self.settings
        return build_model(self.settings.model.only([name]), {name: self.specs[name]})

    @contextlib.contextmanager
    def offered(self) -> Iterator[None]:
        """Gives this context to the learner that is built in the block."""
        token = offered_context.set(self)
        try:
            yield
        finally:
            offered_context.reset(token)


offered_context: ContextVar[LearnerContext | None] = ContextVar("offered_context", default=None)


class NotShownError(HuccError, AttributeError):
    """A value of a step was read outside that step."""


class Shown(Generic[T]):
    """A learner's attribute that has a value within `Learner._showing`.

    It has no `__set__`, so a subclass may still have an attribute of that name. A value that few
    steps read can be shown as a `functools.partial`, which computes it.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, learner: None, owner: type) -> Self: ...
    @overload
    def __get__(self, learner: object, owner: type) -> T: ...
    def __get__(self, learner: Any, owner: type) -> Self | T:
        return self if learner is None else self._value(learner._hucc, owner)

    def _value(self, context: LearnerContext, owner: type) -> T:
        if self._name not in context.shown:
            raise NotShownError(
                f"{owner.__name__}.{self._name} has a value only during the step of an update "
                "that it belongs to. Use the method's own arguments here."
            )
        shown = context.shown[self._name]
        value: T = shown() if isinstance(shown, functools.partial) else shown
        return value


class UpdateCount(Shown[Tensor]):
    def _value(self, context: LearnerContext, owner: type) -> Tensor:
        return context.updates.clone()  # the caller may keep it, or change it
