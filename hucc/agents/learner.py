"""The interface between an algorithm's update rule and the training loop."""

import contextlib
import functools
import numbers
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import torch
from gymnasium import Space
from torch import Tensor, nn

from hucc.agents import resetting
from hucc.agents.learner_context import LearnerContext, Shown, UpdateCount, offered_context
from hucc.agents.parts.target_network import TargetNetwork
from hucc.capture.recording import active_recorder
from hucc.core.errors import ConfigError
from hucc.core.seeding import derive_seed, seeded
from hucc.core.spaces import Spaces, unbounded
from hucc.core.tensors import Tensors
from hucc.models.copying import ModuleT
from hucc.models.optimizers import clear_gradients, lacks_gradients
from hucc.models.tree import EnsembleSpec, build_optimizers, fitted_to_inputs, leaves
from hucc_launch.common.errors import suggest
from hucc_launch.common.text import listed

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
        updates: The number of updates so far, as an int64 scalar tensor. It is 0 during the first.
        batch: The batch of the update under way, or of its step if it has several.
        prepare: An optional function `(data, ages) -> data` for work on a batch that needs no
            gradients. Its result is passed to `update`. `ages` is int64 [batch], and counts the
            items that were produced since each item of the batch. The function may run on another
            thread while `update` processes the previous batch.
    """

    updates = UpdateCount()
    batch = Shown[Tensors]()
    prepare: Callable[[Tensors, Tensor], Tensors] | None = None
    # Why torch is faster than a record of this learner, if it is. It is a clause for the log.
    prefers_torch: str | None = None
    periodic_work: tuple[tuple[int, Callable[[], object]], ...] = ()  # as given to `every`
    _reward_scale: Callable[[], float] | None = None  # divides a batch's rewards, before `prepare`
    _added_targets: tuple[tuple[TargetNetwork[Any], float | None], ...] = ()
    _standing_metrics: Mapping[str, Tensor] = MappingProxyType({})  # logged outside updates

    @functools.cached_property
    def _hucc(self) -> LearnerContext:
        return offered_context.get() or LearnerContext()

    def every(self, updates: int, action: Callable[[], object]) -> None:
        """Has `action` called after each `updates` updates. Call this in `__init__`.

        The action is plain Python that runs just before the next update, so updates can still be
        captured. An evaluation or a checkpoint at that count has the state before it.
        """
        if not (isinstance(updates, int) and updates > 0 and callable(action)):
            fault = "should get a whole number above 0 and a function"
            raise self._misuse("every", f"{fault}, not {updates!r} and {action!r}")
        self.periodic_work = (*self.periodic_work, (updates, action))

    def reset(self, name: str) -> None:
        """Starts a module, its optimiser's state and its targets afresh. Use it with `every`.

        A network of the model or of `add_network` gets initial weights as when it was built. Any
        other module gets those of its layers' `reset_parameters`.

        Args:
            name: A network such as "q", a part of one such as "q.layers.2", an attribute of the
                learner that is a module, or "temperature".
        """
        resetting.reset(self, self._hucc, name)

    def log_metric(self, name: str, value: float | Tensor) -> None:
        """Logs a number, or a tensor's mean, as train/NAME. The last value in an update counts.

        A value from outside an update, as from `rollout_targets`, counts for each update until the
        next value.
        """
        context = self._hucc
        if isinstance(value, Tensor):
            value = value.detach().float().mean()
        elif not isinstance(value, numbers.Real):
            raise self._misuse("log_metric", f"{name} should be a tensor or a number: {value!r}")
        if context.thread == threading.get_ident():
            context.logged[name] = value
            return
        if name not in self._standing_metrics:
            with recorder.paused() if (recorder := active_recorder()) else contextlib.nullcontext():
                new = torch.zeros((), device=context.device)
            self._standing_metrics = {**self._standing_metrics, name: new}
        standing = self._standing_metrics[name]
        standing.copy_(value) if isinstance(value, Tensor) else standing.fill_(value)

    def observation(self, data: Tensors, step: int) -> Any:
        """Returns a batch's observations at one step of its window, nested as the env's are."""
        assert self._hucc.layout
        return self._hucc.layout.at(data, step)

    def add_network(
        self,
        name: str,
        inputs: Space[Any],
        outputs: int,
        *,
        count: int | None = None,
        trainable: bool = True,
    ) -> nn.Module:
        """Builds a network that only the learner has, as `self.NAME`. Call this in `__init__`.

        Its settings are those of `model` and `model.NAME`, and its optimiser's are those of `optim`
        and `optim.NAME`. It is saved, and is not sent to the actors.

        Args:
            name: Its name in the config, and for `minimize` and `reset`.
            inputs: The space of its input, such as `agent.spaces.observation`.
            outputs: Its output is [batch, outputs].
            count: Makes it an ensemble, whose output is [count, batch, outputs].
            trainable: If false, it keeps its initial weights and has no optimiser.
        """
        context, sizes = self._hucc, (outputs, 1 if count is None else count)
        if not (context.settings and offered_context.get() is context):
            raise self._misuse("add_network", "call it in the __init__ of a run's learner")
        taken = {*context.specs, *dir(self), *type(context.settings.model).model_fields}
        if not (isinstance(name, str) and name.isidentifier()) or name in taken:
            raise self._misuse("add_network", f"{name!r} is in use, or is no name. Choose another")
        are_counts = all(isinstance(each, numbers.Integral) and each > 0 for each in sizes)
        if not (isinstance(inputs, Space) and are_counts):
            raise self._misuse(
                "add_network",
                f"{name} needs a Gymnasium space as its inputs, and whole numbers above 0 as its "
                f"outputs and count, not {inputs!r}, {outputs!r} and {count!r}",
            )
        spaces = Spaces(inputs, unbounded(int(outputs)))
        spec = EnsembleSpec(spaces, count) if count else spaces
        context.specs = {**context.specs, name: fitted_to_inputs(spec, inputs)}
        with seeded(derive_seed(context.seed, f"network {name}")):  # the same on every rank
            built = context.build(name)
        context.settings.place(built if trainable else built.eval().requires_grad_(False))
        context.optimizers |= build_optimizers(context.settings.optim.only([name]), built)
        context.added[name] = vars(self)[name] = built[name]
        return built[name]

    def add_target(self, module: ModuleT, polyak: float | None = None) -> ModuleT:
        """Returns a slow copy of a module, which `move_targets` moves. Call this in `__init__`.

        Args:
            module: The network to follow.
            polyak: The share of the copy that each move keeps. By default it moves as the agent's
                own targets do.
        """
        has_rule = type(self)._move_target is not Learner._move_target
        if not (has_rule if polyak is None else 0 <= polyak <= 1):
            raise self._misuse("add_target", "give it a polyak from 0 to 1, such as 0.995")
        target = TargetNetwork(module)
        self._added_targets = (*self._added_targets, (target, polyak))
        return target.network

    def move_targets(self) -> None:
        """Moves the target networks toward the networks that they follow."""
        for target, polyak in self._added_targets:
            self._move_target(target) if polyak is None else target.move_toward_online(1 - polyak)

    def minimize(self, losses: Tensor, *names: str) -> None:
        """Takes one step that lowers the mean of `losses`, with these networks' optimisers."""
        optimizers = dict(leaves(self._hucc.optimizers))
        for name in names or ("",):
            if name not in optimizers:
                fault = f"{name} has no optimiser" if name else "name the networks to train"
                raise self._misuse("minimize", f"{fault}. {suggest(name, optimizers).rstrip('.')}")
        named = {name: optimizers[name] for name in names}
        for optimizer in named.values():
            clear_gradients(optimizer)
        if losses.requires_grad:
            self._backward(losses.mean(), names)
        if unreached := [name for name, each in named.items() if lacks_gradients(each)]:
            raise self._misuse(
                "minimize",
                f"the loss gives {listed(unreached)} no gradient. Compute it from that network's "
                "output since its last step, without detach or no_grad, or remove the name",
            )
        for optimizer in named.values():
            optimizer.step()

    def _backward(self, loss: Tensor, names: tuple[str, ...]) -> None:
        """Computes the gradients for a `minimize` of these networks."""
        loss.backward()

    def _augmented(self, data: Tensors) -> Tensors:
        """Returns a sampled batch as `update` should get it."""
        return data

    def _move_target(self, target: TargetNetwork[Any]) -> None:
        """A learner that has targets of its own overrides this with their rule."""
        raise NotImplementedError

    @contextlib.contextmanager
    def _showing(self, **values: Any) -> Iterator[None]:
        """Gives attributes that are `Shown` these values, for one step."""
        context = self._hucc
        outer = context.shown, context.thread
        context.shown, context.thread = context.shown | values, threading.get_ident()
        try:
            yield
        finally:
            context.shown, context.thread = outer

    def _end_update(self) -> None:
        self._hucc.scratch = {}

    def _logged_update(self, priorities: Tensor | None = None) -> Update:
        """Returns what this update has logged so far."""
        standing = {name: value.clone() for name, value in self._standing_metrics.items()}
        return Update(standing | self._hucc.logged, priorities)

    def _misuse(self, method: str, fault: str) -> ConfigError:
        return ConfigError(f"{type(self).__name__}.{method}: {fault}.")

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
