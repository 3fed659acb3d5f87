"""Makes one update in torch, and records it."""

from typing import NamedTuple

import torch
from torch import Tensor

from hucc.agents.base import Update
from hucc.capture.python_calls import CallWatcher
from hucc.capture.python_state import PythonState
from hucc.capture.recorder import Recorder
from hucc.capture.trace import Trace
from hucc.core.torch_private import GLOBAL_MODULE_HOOKS, GLOBAL_OPTIMIZER_HOOKS
from hucc.training.prefetcher import DeviceBatch
from hucc.training.setup import TrainingSetup


class Outputs(NamedTuple):
    """An update's result, in the tensors that a record writes each time."""

    names: list[str]
    means: Tensor  # float32, one for each name
    priorities: Tensor | None  # float32 [batch]

    @classmethod
    def of(cls, update: Update, device: torch.device) -> "Outputs":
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
        means = self.means.tolist() if self.means.is_cpu else self.means.clone().unbind()
        priorities = None if self.priorities is None else self.priorities.clone()
        return Update(dict(zip(self.names, means, strict=True)), priorities)


class RecordedUpdate(NamedTuple):
    trace: Trace
    inputs: DeviceBatch  # the tensors that the trace reads its batch from
    outputs: Outputs
    state: PythonState


def snapshot(setup: TrainingSetup) -> PythonState:
    """Returns a snapshot of the Python objects that an update starts from."""
    hooks = {"torch's global hooks": [GLOBAL_MODULE_HOOKS, GLOBAL_OPTIMIZER_HOOKS]}
    roots = {"model": setup.model, "optimizers": setup.optimizers, "learner": setup.learner}
    return PythonState(roots | hooks)


def run_update(setup: TrainingSetup, inputs: DeviceBatch) -> Outputs:
    # With a dict of its own, because the update may add to it.
    return Outputs.of(setup.run_update(inputs._replace(data=dict(inputs.data))), setup.device)


def record_update(setup: TrainingSetup, inputs: DeviceBatch, state: PythonState) -> RecordedUpdate:
    """Makes a real update, but leaves the trace's `ticking` for the caller to advance."""
    recorder = Recorder(setup.device)
    with CallWatcher(state, recorder.refuse).watching():
        outputs = recorder.record(lambda: run_update(setup, inputs))
    if state.hazard:
        recorder.refuse(state.hazard)
    return RecordedUpdate(recorder.trace, inputs, outputs, state)


def has_layout_of(batch: DeviceBatch, inputs: DeviceBatch) -> bool:
    """Whether the batch has the same fields as `inputs`, with the same shapes and dtypes."""
    if batch.data.keys() != inputs.data.keys():
        return False
    pairs = [(batch.weights, inputs.weights), *((t, inputs.data[k]) for k, t in batch.data.items())]
    return all(
        isinstance(new, Tensor) and (new.shape, new.dtype) == (old.shape, old.dtype)
        for new, old in pairs
    )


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
