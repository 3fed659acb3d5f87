"""Runs a computation in torch, on a copy of the model that follows the published weights."""

import contextlib
import threading

import numpy as np
import torch
from torch import nn

from hucc import _native
from hucc.capture.driver import allowing_capture
from hucc.core.cancellation import cancel_when
from hucc.core.devices import prepare_thread
from hucc.core.schedules import Clock
from hucc.core.spaces import Arrays
from hucc.core.tensors import Download, SideStream, upload
from hucc.models.copying import frozen_copy
from hucc.models.plain_attributes import load_plain_state
from hucc.models.precision import (
    add_precision_hooks,
    network_precision,
    require_autocast,
    user_hooks,
)
from hucc.models.recorded import Computation
from hucc.models.snapshot import ModelSnapshot

# The learner holds this during an update, and an actor while it runs a model that has hooks. So no
# actor calls a hook in the middle of an update, which may be keeping a layer's output for its loss.
HOOK_LOCK = threading.RLock()


class Replica:
    """A copy of the model that loads the latest published weights before each call.

    Its BatchRunner makes one call at a time.
    """

    def __init__(
        self,
        model: nn.ModuleDict,
        locker: _native.ModelLocker,
        device: torch.device,
        computation: Computation,
        progress: _native.Progress,
        clock: Clock,
        precision: str,
        may_capture: bool,
    ) -> None:
        self._model = frozen_copy(model, device)
        self._snapshot = ModelSnapshot(self._model)
        self._plain: Arrays = {}  # the last published value of each plain tensor
        has_hooks = any(map(user_hooks, self._model.modules()))
        self._lock = HOOK_LOCK if has_hooks else contextlib.nullcontext()
        self._locker, self._device, self._computation = locker, device, computation
        self._version, self._is_cancelled = 0, progress.cancelled
        self._progress, self._clock = progress, clock
        self._stream = SideStream(device)
        self._stream.wait_for_learner()  # wait until the model has been copied to the device
        self._precision = precision
        self._may_capture = may_capture and device.type == "cpu" and precision == "float32"
        if precision != "float32":
            require_autocast(device, precision, "actors.precision")
            add_precision_hooks(self._model)

    def _load_weights(self) -> None:
        self._version, weights = self._locker.latest()
        if not self._snapshot.is_current():  # a layer has reassigned one of its tensors
            self._snapshot = ModelSnapshot(self._model)
        for name, tensor in upload(weights, self._device).items():
            if name in self._snapshot.tensors:
                self._snapshot.tensors[name].copy_(tensor)
            # Unless the learner changes it, a plain tensor is the actors' own, such as their noise.
            elif name not in self._plain or not np.array_equal(weights[name], self._plain[name]):
                self._plain[name] = weights[name].copy()
                load_plain_state(dict(self._model.named_modules()), {name: tensor})

    @torch.no_grad()
    def __call__(self, inputs: Arrays, outputs: Arrays) -> None:
        prepare_thread(self._device)
        self._clock.steps = self._progress.steps
        with self._stream.entered():
            if self._locker.version != self._version:
                self._load_weights()
            with (
                self._lock,
                network_precision(self._device, self._precision),
                cancel_when(self._is_cancelled),
                allowing_capture(self._may_capture),
                self._clock.in_use(),
            ):
                module = self._model.get_submodule(self._computation.path)
                results = self._computation.call(module, upload(inputs, self._device))
            self._computation.require_shapes(results, len(next(iter(inputs.values()))))
            for name, tensor in (
                Download({name: results[name] for name in outputs}).result().items()
            ):
                torch.from_numpy(outputs[name]).copy_(tensor)
