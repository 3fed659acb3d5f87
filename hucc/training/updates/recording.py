"""Makes one update in torch, and records it."""

import contextlib
import numbers
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hucc.agents.base import Update
from hucc.capture.declarations import CallWatcher
from hucc.capture.recorder import Recorder
from hucc.capture.trace import Trace
from hucc.training.prefetcher import DeviceBatch
from hucc.training.setup import TrainingSetup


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


class RecordedUpdate(NamedTuple):
    trace: Trace
    inputs: DeviceBatch  # the tensors that the trace reads its batch from
    outputs: Outputs
    gradients: dict[Tensor, tuple[str, Tensor]]  # by parameter: its name, and its new gradient
    steps: dict[torch.optim.Optimizer, list[range]]  # the calls of each scheduled optimiser's steps
    user_code: dict[CodeType, dict[str, Any]]  # what took part, each with its global variables


def run_update(setup: TrainingSetup, inputs: DeviceBatch) -> Outputs:
    # The update gets new views, so that it leaves no gradient or changed shape on the inputs.
    data = {name: tensor.detach() for name, tensor in inputs.data.items()}
    batch = DeviceBatch(data, inputs.weights.detach(), inputs.ids)
    return Outputs.of(setup.run_update(batch), setup.device)


def record_update(setup: TrainingSetup, inputs: DeviceBatch, declares_all: bool) -> RecordedUpdate:
    """Makes an update in torch. Its trace has a refusal if a record may not replace that."""
    recorder = Recorder(setup.device)
    parts = setup.learner, setup.agent, *setup.named_modules().values()
    watcher = CallWatcher(parts, recorder.refuse, declares_all)
    earlier = [(name, each, each.grad) for name, each in setup.named_parameters().items()]
    with _noting_steps(setup, recorder) as steps, watcher.watching():
        outputs = recorder.record(lambda: run_update(setup, inputs))
    if outputs.unusual:
        recorder.refuse("it returns priorities or metrics that are neither tensors nor numbers")
    gradients = {
        each: (name, each.grad)
        for name, each, gradient in earlier
        if each.grad is not None and each.grad is not gradient
    }
    return RecordedUpdate(recorder.trace, inputs, outputs, gradients, steps, watcher.user_code)


@contextlib.contextmanager
def _noting_steps(
    setup: TrainingSetup, recorder: Recorder
) -> Iterator[dict[torch.optim.Optimizer, list[range]]]:
    steps: dict[torch.optim.Optimizer, list[range]] = defaultdict(list)

    def start(optimizer: torch.optim.Optimizer, *_: object) -> None:
        steps[optimizer].append(range(recorder.next_number(), 0))

    def end(optimizer: torch.optim.Optimizer, *_: object) -> None:
        steps[optimizer][-1] = range(steps[optimizer][-1].start, recorder.next_number())

    with contextlib.ExitStack() as hooks:
        for optimizer in (each.optimizer for each in setup.rate_schedules):
            hooks.enter_context(optimizer.register_step_pre_hook(start))
            hooks.enter_context(optimizer.register_step_post_hook(end))
        yield steps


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
