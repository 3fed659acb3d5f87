"""How actors run the model: in compiled kernels, or in torch through a BatchRunner."""

import contextlib
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from gymnasium.spaces import flatdim
from torch import Tensor, nn

from hucc import _native
from hucc.capture.functions import allowing_capture
from hucc.core.cancellation import cancel_when
from hucc.core.devices import prepare_thread, spare_devices
from hucc.core.errors import ConfigError
from hucc.core.rank_info import rank_info
from hucc.core.schedules import Clock, Schedule
from hucc.core.spaces import Arrays, Field, Fields, Layout, Spaces
from hucc.core.tensors import Download, SideStream, Tensors, upload
from hucc.models.copying import frozen_copy
from hucc.models.mlp import Mlp, why_not_compiled
from hucc.models.plain_attributes import is_alike, load_plain_state, plain_tensors
from hucc.models.precision import (
    add_precision_hooks,
    network_precision,
    require_autocast,
    user_hooks,
)
from hucc.models.recurrent import Recurrent
from hucc.models.snapshot import ModelSnapshot
from hucc.models.tree import leaves

ModelCall = Callable[[nn.ModuleDict, Tensors], Mapping[str, Tensor]]

_BFLOAT16_WIDTH = 32  # native/nn/snapshot_layers.h keeps narrower layers in float32

# The learner holds this during an update, and an actor while it runs a model that has hooks. So no
# actor calls a hook in the middle of an update, which may be keeping a layer's output for its loss.
HOOK_LOCK = threading.RLock()


class Weights:
    """Sends the learner's weights to the actors, and follows edits of the model.

    Attributes:
        locker: Holds the published weights. A change of the model's structure replaces it.
        on_new_structure: Is called after such a change, to rebuild whatever reads the locker.
        first_networks: The networks that the model had at the start, by path.
    """

    def __init__(self, model: nn.ModuleDict) -> None:
        self._model, self.first_networks = model, dict(leaves(model))
        self.on_new_structure: Callable[[], None] = lambda: None
        self._structure: object = None
        self.follow()

    @property
    def tensors(self) -> Tensors:
        """What is published, which shares the model's memory until that is next edited."""
        if not (self._structure and self._snapshot.is_current()):
            self.follow()
        if self._plain:
            present = plain_tensors(dict(self._model.named_modules()))
            for name, earlier in self._plain.items():
                # One whose shape changes, such as a layer's last output, is a pass's own.
                if is_alike(present.get(name), earlier):
                    self._plain[name] = present[name].detach()
        return self._snapshot.tensors | self._plain

    def publish(self) -> None:
        arrays = _as_arrays(self.tensors)  # this comes first, because it may replace the locker
        self.locker.publish(arrays)

    def follow(self) -> None:
        """Finds the model's tensors again. If its structure has changed, also publishes them."""
        snapshot, modules = ModelSnapshot(self._model), list(self._model.modules())
        reasons = [why_not_compiled(each) for each in modules if isinstance(each, Mlp | Recurrent)]
        structure = snapshot.structure, list(map(user_hooks, modules)), reasons
        if structure != self._structure:
            self._structure = None  # so that a rebuild that fails is tried again
            plain = plain_tensors(dict(self._model.named_modules()))
            self._plain: Tensors = {name: each.detach() for name, each in plain.items()}
            arrays = _as_arrays(snapshot.tensors | self._plain)
            self.locker = _native.ModelLocker(
                {name: Field(array.shape, array.dtype.name) for name, array in arrays.items()}
            )
            self.locker.publish(arrays)
            self.on_new_structure()
        self._snapshot, self._structure = snapshot, structure


def _as_arrays(tensors: Tensors) -> Arrays:
    return {name: each.numpy() for name, each in Download(tensors).result().items()}


@dataclass(frozen=True)
class InferenceOptions:
    mode: str  # auto, compiled or torch
    devices: Sequence[torch.device]  # if empty, the CPU for kernels and spare GPUs for torch
    max_batch: int
    learner_device: torch.device
    copies: int = 1  # the number of copies of the model on each device
    precision: str = "float32"
    may_capture: bool = False  # whether torch code on the CPU may capture functions that it repeats
    max_steps: int = 1  # of the run, for schedules


class Inference:
    """Builds the functions through which actor threads run the model.

    Threads are assigned round-robin to the devices, and to the model's copies on each device.
    Threads that use the same copy share a BatchRunner.
    """

    def __init__(
        self,
        model: nn.ModuleDict,
        locker: _native.ModelLocker,
        options: InferenceOptions,
        progress: _native.Progress | None = None,
    ) -> None:
        self.progress = progress or _native.Progress()  # the run's steps, which a policy may use
        self._model = model
        self.locker = locker
        self._options = options
        self._devices = options.devices
        self._runners: dict[tuple[str, int], _native.Function] = {}
        self.choices: dict[str, None] = {}  # what runs where, in order, for the log

    @classmethod
    def of(cls, model: nn.ModuleDict, max_batch: int) -> "Inference":
        """Returns inference for one thread, with a snapshot of the model on the model's device."""
        device = next(model.parameters()).device
        options = InferenceOptions("auto", [device], max_batch, device)
        return cls(model, Weights(model).locker, options)

    def _instruction_set(self, module: nn.Module) -> str:
        """Returns the kernels for this module. Raises ConfigError if none have the precision."""
        precision = self._options.precision
        if precision == "float32":
            return _native.instruction_sets()[0]
        if precision != "bfloat16" or not (name := _native.bfloat16_instruction_set()):
            where = "on this CPU"
        elif any(
            each.dim() == 2 and min(each.shape) >= _BFLOAT16_WIDTH for each in module.parameters()
        ):
            return name
        else:
            where = f"in layers of fewer than {_BFLOAT16_WIDTH} inputs or outputs"
        raise ConfigError(
            f"actors.precision: the compiled kernels have no {precision} {where}. Set "
            "inference=torch to act in that precision, or set actors.precision=float32."
        )

    def is_published(self, name: str) -> bool:
        """Whether the locker holds float32 weights of this name, for a compiled policy to read."""
        weights = self.locker.latest()[1]
        return name in weights and weights[name].dtype == "float32"

    def network(
        self, thread: int, path: str, spaces: Spaces, method: str = "forward"
    ) -> _native.Function:
        """Returns a function that calls `method` of the module at the dotted `path`.

        The function maps an observation to "output". For a recurrent module, it also takes "hidden"
        and returns "next.hidden".
        """
        module: Any = self._model.get_submodule(path)
        is_recurrent = isinstance(module, Recurrent)
        on_cpu = not self._devices or self._devices[thread % len(self._devices)].type == "cpu"
        wants_kernels = on_cpu and self._options.mode != "torch" and method == "forward"
        if wants_kernels and isinstance(module.torso if is_recurrent else module, Mlp):
            if not (reason := why_not_compiled(module)):
                kernels = self._instruction_set(module)
                self.choices[f"{path}: compiled ({kernels})"] = None
                return cast(_native.Function, module.compiled(path, self.locker, kernels))
            self.choices[f"{path} is not compiled, because {reason}"] = None

        layout = Layout(spaces.observation)
        inputs, outputs = (
            dict(layout.fields),
            {"output": Field((flatdim(spaces.action),), "float32")},
        )
        if is_recurrent:
            inputs["hidden"] = outputs["next.hidden"] = Field(module.state_shape, "float32")
        call = functools.partial(_call_method, path, method, layout)
        return self.batched(thread, f"{path}.{method}", call, inputs, outputs)

    def scheduled(
        self, function: _native.Function, name: str, schedule: Schedule
    ) -> _native.Function:
        """Returns the function, with its input `name` taken from a schedule."""
        ranks = rank_info().world_size
        points = [each / ranks for each in schedule.points(self._options.max_steps)]
        return _native.ScheduledInput(
            function, name, schedule.kind, points, schedule.values, self.progress
        )

    def batched(
        self, thread: int, name: str, call: ModelCall, inputs: Fields, outputs: Fields
    ) -> _native.Function:
        """Returns a function that runs `call`, which may be any torch code, in batches.

        `call` receives an eval-mode copy of the model on the thread's device.
        """
        options = self._options
        devices = self._devices or spare_devices(options.learner_device)
        device, place = devices[thread % len(devices)], thread % (len(devices) * options.copies)
        if options.mode == "compiled":
            raise ConfigError(
                f"inference: the compiled kernels run only an unedited model=mlp on the CPU, so "
                f"they cannot run {name} on {device}. Set inference=auto."
            )
        if (name, place) not in self._runners:
            replica = _Replica(self._model, self.locker, device, name, call, options, self.progress)
            self._runners[name, place] = _native.BatchRunner(
                inputs, outputs, options.max_batch, replica
            )
            suffix = "" if options.precision == "float32" else f" in {options.precision}"
            self.choices[f"{name}: torch on {device}{suffix}"] = None
        return self._runners[name, place]


def _call_method(
    path: str, method: str, layout: Layout, model: nn.ModuleDict, inputs: Tensors
) -> Tensors:
    module = model.get_submodule(path)
    call = module if method == "forward" else getattr(module, method)  # forward() skips hooks
    if "hidden" in inputs:
        output, hidden = call(layout.nest(inputs), inputs["hidden"])
        return {"output": output, "next.hidden": hidden}
    return {"output": call(layout.nest(inputs))}


class _Replica:
    """A copy of the model that loads the latest published weights before each call.

    Its BatchRunner makes one call at a time.
    """

    def __init__(
        self,
        model: nn.ModuleDict,
        locker: _native.ModelLocker,
        device: torch.device,
        name: str,
        call: ModelCall,
        options: InferenceOptions,
        progress: _native.Progress,
    ) -> None:
        self._model = frozen_copy(model, device)
        self._snapshot = ModelSnapshot(self._model)
        self._plain: Arrays = {}  # the last published value of each plain tensor
        has_hooks = any(map(user_hooks, self._model.modules()))
        self._lock = HOOK_LOCK if has_hooks else contextlib.nullcontext()
        self._locker, self._device, self._name, self._call = locker, device, name, call
        self._version, self._is_cancelled = 0, progress.cancelled
        self._progress = progress
        self._clock = Clock(options.max_steps, ranks=rank_info().world_size)
        self._stream = SideStream(device)
        self._stream.wait_for_learner()  # wait until the model has been copied to the device
        self._precision = precision = options.precision
        self._may_capture = options.may_capture and device.type == "cpu" and precision == "float32"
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
                results = self._call(self._model, upload(inputs, self._device))
            for name, target in outputs.items():
                found = tuple(results[name].shape) if name in results else "nothing"
                if found != target.shape:
                    raise ValueError(f"{self._name} should give {name} {target.shape}, not {found}")
            for name, tensor in (
                Download({name: results[name] for name in outputs}).result().items()
            ):
                torch.from_numpy(outputs[name]).copy_(tensor)
