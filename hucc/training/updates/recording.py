"""Makes one update in torch, and records it."""

import contextlib
import numbers
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from hucc.agents.learner import Update
from hucc.capture.driver import Gradient, Recording, record_call
from hucc.capture.recorder import Recorder
from hucc.capture.recording import active_recorder
from hucc.models.tree import leaves
from hucc.training.parts import TrainingSetup
from hucc.training.prefetcher import DeviceBatch
from hucc.training.updates.optimizers import recordable_step


class Outputs(NamedTuple):
    """An update's result, in the tensors that a record writes each time."""

    names: list[str]
    means: Tensor  # float32, one for each name
    priorities: Tensor | None  # float32 [batch]
    unusual: Update | None = None  # the result as it was, if it cannot be put in those tensors

    @classmethod
    def of(cls, update: Update, device: torch.device) -> "Outputs":
        are_numbers = all(
            isinstance(each, Tensor | numbers.Real) for each in update.metrics.values()
        )
        if not (are_numbers and isinstance(update.priorities, Tensor | None)):
            return cls([], torch.zeros(0), None, update)
        means = [
            _mean(value)
            if isinstance(value, Tensor)
            else torch.full((), float(value), device=device)
            for value in update.metrics.values()
        ]
        priorities = update.priorities
        if priorities is not None:
            priorities = priorities.detach().to(torch.float32, copy=True).contiguous()
        stacked = torch.stack([each.to(device) for each in means]) if means else torch.zeros(0)
        return cls([*update.metrics], stacked, priorities)

    def items(self) -> list[tuple[str, Tensor]]:
        priorities = [] if self.priorities is None else [("the priorities", self.priorities)]
        return [*zip(self.names, self.means, strict=True), *priorities]

    def as_update(self) -> Update:
        """Returns a copy, which a later run of the record leaves alone."""
        if self.unusual:
            return self.unusual
        means = self.means.tolist() if self.means.is_cpu else self.means.clone().unbind()
        priorities = None if self.priorities is None else self.priorities.clone()
        return Update(dict(zip(self.names, means, strict=True)), priorities)


def _mean(values: Tensor) -> Tensor:
    is_mean = not (values.ndim or values.requires_grad) and values.dtype is torch.float32
    return values if is_mean else values.detach().float().mean()


@dataclass
class RecordedUpdate(Recording[Outputs]):
    inputs: DeviceBatch  # the tensors that the trace reads its batch from
    steps: dict[Optimizer, list[range]]  # the calls of each optimiser's steps


def run_update(setup: TrainingSetup, inputs: DeviceBatch) -> Outputs:
    # The update gets new views, so that it leaves no gradient or changed shape on the inputs.
    data = {name: tensor.detach() for name, tensor in inputs.data.items()}
    batch = DeviceBatch(data, inputs.weights.detach(), inputs.ids)
    update = setup.run_update(batch)
    if recorder := active_recorder():
        metrics = {name: recorder.tensor_behind(each) for name, each in update.metrics.items()}
        update = update._replace(metrics=metrics)
    return Outputs.of(update, setup.device)


def record_update(setup: TrainingSetup, inputs: DeviceBatch, declares_all: bool) -> RecordedUpdate:
    """Makes an update in torch. Its trace has a refusal if a record may not replace that."""
    recorder = Recorder(setup.device)
    with _NotedSteps(setup, recorder) as steps:

        def update() -> Outputs:
            with steps.open_steps:
                return run_update(setup, inputs)

        call = record_call(update, parts_of(setup), recorder, declares_all)
    if call.outputs.unusual:
        recorder.refuse("it returns priorities or metrics that are neither tensors nor numbers")
    gradients = list(steps.gradients.values())
    return RecordedUpdate(
        recorder.trace, call.outputs, call.user_code, gradients, inputs, steps.calls
    )


def parts_of(setup: TrainingSetup) -> list[object]:
    optimizers = (each for _, each in leaves(setup.optimizers))
    return [setup.learner, setup.agent, *setup.named_modules().values(), *optimizers]


class _NotedSteps(contextlib.ExitStack):
    """While entered, notes the calls of optimisers' steps, their gradients, and other new ones."""

    def __init__(self, setup: TrainingSetup, recorder: Recorder) -> None:
        super().__init__()
        self._recorder, self._device = recorder, setup.device
        self._steps: list[contextlib.ExitStack] = []
        self.open_steps = contextlib.ExitStack()  # close it if a step has raised
        self._names = {each: name for name, each in setup.named_parameters().items()}
        self._older = {each: each.grad for each in self._names}
        self.calls: dict[Optimizer, list[range]] = defaultdict(list)
        self.gradients: dict[Tensor, Gradient] = {}
        self.enter_context(register_optimizer_step_pre_hook(self._start))
        self.enter_context(register_optimizer_step_post_hook(self._end))
        self.callback(self._note_new)

    def _start(self, optimizer: Optimizer, arguments: Any, keywords: Any) -> None:
        if active_recorder() is self._recorder:  # or else it is another thread's optimiser
            self.calls[optimizer].append(range(self._recorder.next_number(), 0))
            self._note(each for group in optimizer.param_groups for each in group["params"])
            has_closure = any(map(callable, (*arguments, *keywords.values())))
            self._steps.append(step := self.open_steps.enter_context(contextlib.ExitStack()))
            step.enter_context(
                recordable_step(optimizer, self._recorder, self._device, has_closure)
            )

    def _end(self, optimizer: Optimizer, *_: object) -> None:
        if active_recorder() is self._recorder:
            self._steps.pop().close()
            start = self.calls[optimizer].pop().start
            self.calls[optimizer].append(range(start, self._recorder.next_number()))

    def _note_new(self) -> None:
        self._note(each for each, older in self._older.items() if each.grad is not older)

    def _note(self, parameters: Iterable[Tensor]) -> None:
        for each in parameters:
            if each.grad is not None:
                name = self._names.get(each, "a parameter")
                self.gradients[each.grad] = Gradient(name, each, each.grad)
