"""The interface between the training loop and whatever produces its batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import Tensor

from hucc import _native
from hucc.agents.learner import Update
from hucc.capture.trace import tensor_bytes
from hucc.core.spaces import Array
from hucc.envs.info import Sums
from hucc.models.inference import Weights
from hucc.replay.batch import Batch

if TYPE_CHECKING:
    from hucc.training.prefetcher import DeviceBatch

# Polled during a wait. The wait ends early once it returns True.
ShouldCancel = Callable[[], bool]


class Episodes(NamedTuple):
    """Sums over some finished training episodes."""

    number: int
    total_return: float
    total_length: float
    info: Sums = MappingProxyType({})  # of the values in the envs' infos


class Buffers(NamedTuple):
    """The tensors from which updates read their batches, and in which they leave feedback."""

    data: Mapping[str, Tensor]
    weights: Tensor
    priorities: Tensor | None
    max_updates: int  # in one burst


class Feeder(ABC):
    """Fills `Buffers` with one batch after another and takes the feedback, all in the core."""

    native: _native.Feeder  # is valid once `prepare` has returned more than 0

    @abstractmethod
    def prepare(self, updates: int, most: int, computes_targets: bool) -> int:
        """Returns how many batches the next burst may take. A deterministic run takes them all.

        Args:
            updates: How many the run has made.
            most: The upper limit.
            computes_targets: Whether the burst can compute a rollout's targets anew, in the tensors
                that held the last ones.

        Raises:
            ActorError: If producing experience has failed or is stuck.
        """


def publisher_of(weights: Weights) -> _native.Publisher | None:
    """Returns the core's way to publish, if it has one. It serves until the model is edited."""
    tensors = weights.tensors.values()  # this comes first, because it may replace the locker
    if not all(each.is_contiguous() for each in tensors):
        return None
    return _native.Publisher(weights.locker, [*map(tensor_bytes, tensors)])


class ExperienceSource(ABC):
    """Gives the loop batches, and takes the learner's feedback and new weights.

    A source numbers its items in the order in which it produces them, and a batch carries these
    ids. It starts paused. Only the loop's thread calls it.

    Attributes:
        stores: The source's bulk data, by name. Checkpoints write each store incrementally.
        capacity: How many of the newest items can still appear in a batch.
        works_ahead: Whether a batch may be taken before the update on the previous one is done.
        dataset_digest: The checksum of its dataset, if it has one.
        step_limit: From the next `resume`, it waits once it has taken this many steps.
        remedies: How to speed up a stage, where the usual advice does not apply: first in
            ways that leave the experiment as it is, and then in ways that change it.
    """

    stores: Mapping[str, _native.Replay]
    capacity: int
    works_ahead: bool
    dataset_digest: str | None = None
    step_limit: int = 2**62
    remedies: Mapping[str, tuple[str, str]] = MappingProxyType({})

    @property
    @abstractmethod
    def steps(self) -> int:
        """The steps that this rank has taken. They are the env's, unless the run is offline."""

    @property
    @abstractmethod
    def items_produced(self) -> int:
        """The id that the next item will get."""

    @property
    @abstractmethod
    def has_items(self) -> bool:
        """Whether the source could return a batch without taking another step."""

    @abstractmethod
    def resume(self) -> None:
        """Lets the source produce experience."""

    @abstractmethod
    def pause(self, should_cancel: ShouldCancel) -> bool:
        """Waits until the source is between steps. Returns False if it is cancelled."""

    @abstractmethod
    def flush(self) -> None:
        """While paused, ends the unfinished episodes and turns their steps into items."""

    @abstractmethod
    def next_batch(
        self, should_cancel: ShouldCancel, is_final: bool
    ) -> "Batch | DeviceBatch | None":
        """Returns a batch, or None after a short wait if none is due yet.

        A source whose data is on the learner's device returns a `DeviceBatch`.

        Args:
            should_cancel: Polled during a long wait, which ends once it returns True.
            is_final: Whether all steps have been taken, so batches must not wait for new steps.

        Raises:
            ActorError: If producing experience has failed or is stuck.
        """

    @abstractmethod
    def feedback(self, ids: Array, update: Update, updates: int) -> None:
        """Takes the result of update number `updates`, which learnt from the items with these ids.

        Raises:
            ValueError: If a priority is negative or not finite.
        """

    @abstractmethod
    def offer_weights(self, updates: int) -> bool:
        """Called after each update. Returns whether the source took the current weights."""

    def open_feeder(self, buffers: Buffers) -> Feeder | None:
        """Returns a way to do the work of the three methods above without Python, if it has one."""
        return None

    def note_burst(self, updates: int) -> None:
        """Called after a burst on its feeder's batches, with the run's updates so far."""

    def ages(self, ids: Array) -> Array:
        """Returns how many items have been produced since each of a batch's."""
        return self.items_produced - ids

    def ids_from_actors(self, ids: Array) -> Array:
        """Returns those of a batch's ids whose items this run has produced."""
        return ids

    @abstractmethod
    def take_episodes(self) -> Episodes:
        """Returns the episodes that have ended since the last call."""

    @abstractmethod
    def take_seconds(self) -> Mapping[str, float]:
        """Returns the time that each stage of acting has taken since the last call."""

    @abstractmethod
    def metrics(self) -> dict[str, float]:
        """Returns the source's metrics, for a line of the log."""

    @abstractmethod
    def describe(self) -> dict[str, str]:
        """Returns labelled lines for the start of the log."""

    @abstractmethod
    def why_no_updates(self) -> str:
        """Returns why the run has had no batch."""

    @abstractmethod
    def state_dict(self, paused: bool) -> dict[str, Any]:
        """Returns the state, except for `stores`. `paused` says whether `pause` succeeded."""

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any], updates: int) -> None:
        """Continues from a state that was saved after this many updates."""
