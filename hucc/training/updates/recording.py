"""Makes one update in torch, and records it."""

import contextlib
import numbers
from collections import defaultdict
from collections.abc import Iterable
from types import CodeType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from hucc.agents.base import Update
from hucc.capture.declarations import CallWatcher
from hucc.capture.recorder import Recorder
from hucc.capture.recording import active_recorder
from hucc.capture.trace import Trace
from hucc.config import Config
from hucc.training.parts import TrainingSetup
from hucc.training.prefetcher import DeviceBatch
from hucc.training.updates.optimizers import recordable_step

# A recording takes about as long as this many calls in torch. After this many recordings, a run
# whose records are repeated less often than that goes on in torch.
_RECORDING_COST, _MIN_RECORDINGS = 12, 20


def is_wasteful(config: Config, recordings: int, repeats: int) -> bool:
    """Whether to give up on records, which have so far been made and repeated this often."""
    # A record rounds differently, and the count of recordings depends on where a run resumes.
    may_give_up = not (config.learner.graph is True or config.deterministic)
    return may_give_up and recordings >= _MIN_RECORDINGS and repeats < _RECORDING_COST * recordings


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
            value.detach().float().mean()
            if isinstance(value, Tensor)
            else torch.full((), float(value), device=device)
            for value in update.metrics.values()
        ]
        priorities = update.priorities
        if priorities is not None:
            priorities = priorities.detach().to(torch.float32, copy=True).contiguous()
        stacked = torch.stack([each.to(device) for each in means]) if means else torch.zeros(0)
        return cls([*update.metrics], stacked, priorities)

    def as_update(self) -> Update:
        """Returns a copy, which a later run of the record leaves alone."""
        if self.unusual:
            return self.unusual
        means = self.means.tolist() if self.means.is_cpu else self.means.clone().unbind()
        priorities = None if self.priorities is None else self.priorities.clone()
        return Update(dict(zip(self.names, means, strict=True)), priorities)


class Gradient(NamedTuple):
    name: str
    parameter: Tensor
    values: Tensor


class RecordedUpdate(NamedTuple):
    trace: Trace
    inputs: DeviceBatch  # the tensors that the trace reads its batch from
    outputs: Outputs
    gradients: list[Gradient]
    steps: dict[Optimizer, list[range]]  # the calls of each optimiser's steps
    user_code: dict[CodeType, dict[str, Any]]  # what took part, each with its global variables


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
    parts = setup.learner, setup.agent, *setup.named_modules().values()
    watcher = CallWatcher(parts, recorder.refuse, declares_all)
    with _NotedSteps(setup, recorder) as steps, watcher.watching(), steps.open_steps:
        outputs = recorder.record(lambda: run_update(setup, inputs))
    if outputs.unusual:
        recorder.refuse("it returns priorities or metrics that are neither tensors nor numbers")
    trace, gradients = recorder.trace, list(steps.gradients.values())
    return RecordedUpdate(trace, inputs, outputs, gradients, steps.calls, watcher.user_code)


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


def is_plain(batch: DeviceBatch) -> bool:
    """Whether the batch is a dict of tensors without gradients. `prepare` may return anything."""
    return type(batch.data) is dict and all(
        isinstance(each, Tensor) and not each.requires_grad for each in batch.data.values()
    )


def has_layout_of(batch: DeviceBatch, inputs: DeviceBatch) -> bool:
    """Whether the batch has the same fields as `inputs`, with the same shapes and dtypes."""
    if not is_plain(batch) or batch.data.keys() != inputs.data.keys():
        return False
    pairs = [(batch.weights, inputs.weights), *((t, inputs.data[k]) for k, t in batch.data.items())]
    return all((new.shape, new.dtype) == (old.shape, old.dtype) for new, old in pairs)


def load_inputs(batch: DeviceBatch, inputs: DeviceBatch | None) -> DeviceBatch:
    """Copies a batch into `inputs`, or into new contiguous tensors if that is None."""
    if inputs is None:
        data = {name: t.new_empty(t.shape) for name, t in batch.data.items()}
        inputs = DeviceBatch(data, torch.empty_like(batch.weights), batch.ids)
    with torch.no_grad():
        for name, tensor in batch.data.items():
            inputs.data[name].copy_(tensor)
        inputs.weights.copy_(batch.weights)
    return inputs
