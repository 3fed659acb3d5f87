"""The interface between an algorithm's update rule and the training loop."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch import Tensor

from hucc.core.errors import ConfigError
from hucc.core.tensors import Tensors

# The minimum priority, so that items with zero error are still sampled.
MIN_PRIORITY = 1e-6


class Update(NamedTuple):
    """The result of one learner update.

    Attributes:
        metrics: Values to log, with the prefix "train/". A tensor is logged as its mean. A value
            that is NaN or infinite stops the run.
        priorities: New replay priorities for the batch's items, float [batch], or None to leave the
            priorities unchanged.
    """

    metrics: Mapping[str, float | Tensor]
    priorities: Tensor | None = None


class Learner(ABC):
    """An algorithm's update rule. `Agent.learner` creates it.

    Checkpoints save the modules, optimisers, tensors, arrays and counters that it holds.

    A subclass's code runs in torch unless the subclass has the line `capturable = True`. That
    promises that an update depends only on its batch and on tensors that change in place, and lets
    hucc repeat a record of it without Python.

    Attributes:
        prepare: An optional function `(data, ages) -> data` for work on a batch that needs no
            gradients. Its result is passed to `update`. `ages` is int64 [batch], and counts the
            items that were produced since each item of the batch. The function may run on another
            thread while `update` processes the previous batch.
    """

    prepare: Callable[[Tensors, Tensor], Tensors] | None = None
    # Why torch is faster than a record of this learner, if it is. It is a clause for the log.
    prefers_torch: str | None = None
    periodic_work: tuple[tuple[int, Callable[[], object]], ...] = ()  # as given to `every`

    def every(self, updates: int, action: Callable[[], object]) -> None:
        """Has `action` called after each `updates` updates. Call this in `__init__`.

        The action is plain Python that runs between two updates, so they can still be captured.
        """
        if not (isinstance(updates, int) and updates > 0 and callable(action)):
            raise ConfigError(
                f"{type(self).__name__}.every: should get a whole number above 0 and a function, "
                f"not {updates!r} and {action!r}."
            )
        self.periodic_work = (*self.periodic_work, (updates, action))

    @abstractmethod
    def update(self, data: Tensors, weights: Tensor) -> Update:
        """Performs one learning step on a batch of replay items.

        Args:
            data: The batch, on the learner's device. Item fields, such as "action", are
                [batch, ...]. Observation fields are [window, batch, ...], and
                `Agent.layout.at(data, step)` returns the observations at one step of the window.
                The window is the steps that an item covers. With `NStep`, step 0 is the item's
                start, and step 1 is the one that it bootstraps from.
                If `prepare` is set, `data` is its result instead.
            weights: The items' importance weights, float32 [batch].

        Returns:
            The metrics to log and, optionally, the items' new priorities.
        """

    def rollout_targets(self, rollout: Tensors) -> Tensors:
        """Computes further fields of a rollout, such as advantages, before its updates.

        It is called without gradients, and only if the agent's writer is `Rollouts`.

        Args:
            rollout: The fields that `Rollouts` describes, on the learner's device.

        Returns:
            Tensors of shape [steps, envs, ...], by name. Minibatches have these fields too.
        """
        return {}

    def inherited_state(self) -> Tensors:
        """Returns the tensors that the model's weights depend on, such as the scale of returns.

        A run with `init_from` overwrites them in place with the earlier run's, by name.
        """
        return {}

    def running_averages(self) -> list[Tensor]:
        """Returns the running averages of data that the learner keeps, for ranks to share."""
        return []

    def state_dict(self) -> dict[str, Any]:
        """Returns further state for a checkpoint, which is not among what is saved anyway."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restores a state that `state_dict` returned."""
