"""How actors run the model: in compiled kernels, or in torch through a BatchRunner."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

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
from hucc.models.mlp import Mlp
from hucc.models.precision import add_precision_hooks, has_no_user_hooks, network_precision
from hucc.models.recurrent import Recurrent

log = logging.getLogger(__name__)

ModelCall = Callable[[nn.ModuleDict, Tensors], Mapping[str, Tensor]]


class Weights:
    """Sends the learner's weights to the actors."""

    def __init__(self, model: nn.ModuleDict) -> None:
        self.tensors = model.state_dict()  # these share the model's memory
        arrays = self._arrays()
        self.locker = _native.ModelLocker(
            {name: Field(array.shape, array.dtype.name) for name, array in arrays.items()}
        )
        self.locker.publish(arrays)

    def publish(self) -> None:
        self.locker.publish(self._arrays())

    def _arrays(self) -> Arrays:
        return {name: each.numpy() for name, each in Download(self.tensors).result().items()}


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
        self, model: nn.ModuleDict, locker: _native.ModelLocker, options: InferenceOptions
    ) -> None:
        self.progress = _native.Progress()  # the run's step count, which a policy may depend on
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

    @functools.cached_property
    def _instruction_set(self) -> str:
        """The compiled kernels to use. Warns if there are none for the precision that was set."""
        precision = self._options.precision
        if precision == "bfloat16" and (name := _native.bfloat16_instruction_set()):
            return name
        if precision != "float32":
            log.warning(
                "actors.precision: the compiled kernels have no %s on this CPU, so they compute in "
                "float32. Set inference=torch to act in that precision.",
                precision,
            )
        return _native.instruction_sets()[0]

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
        # Subclasses of Mlp are excluded, because their forward pass may differ. So are hooks.
        has_kernels = type(module.torso if is_recurrent else module) is Mlp and method == "forward"
        has_kernels = has_kernels and all(map(has_no_user_hooks, module.modules()))
        if has_kernels and on_cpu and self._options.mode != "torch":
            self.choices[f"{path}: compiled ({self._instruction_set})"] = None
            compiled: _native.Function = module.compiled(path, self.locker, self._instruction_set)
            return compiled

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
                f"inference: the compiled kernels run only model=mlp on the CPU, so they cannot "
                f"run {name} on {device}. Set inference=auto."
            )
        if (name, place) not in self._runners:
            replica = _Replica(self._model, self.locker, device, name, call, options, self.progress)
            self._runners[name, place] = _native.BatchRunner(
                inputs, outputs, options.max_batch, replica
            )
            suffix = f" in {options.precision}" * (options.precision != "float32")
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
        self._tensors = self._model.state_dict()
        self._locker, self._device, self._name, self._call = locker, device, name, call
        self._version, self._is_cancelled = 0, progress.cancelled
        self._progress = progress
        self._clock = Clock(options.max_steps, ranks=rank_info().world_size)
        self._stream = SideStream(device)
        self._stream.wait_for_learner()  # wait until the model has been copied to the device
        self._precision = precision = options.precision
        self._may_capture = options.may_capture and device.type == "cpu" and precision == "float32"
        if precision != "float32":
            add_precision_hooks(self._model)

    @torch.no_grad()
    def __call__(self, inputs: Arrays, outputs: Arrays) -> None:
        prepare_thread(self._device)
        self._clock.steps = self._progress.steps
        with self._stream.entered():
            if self._locker.version != self._version:
                self._version, weights = self._locker.latest()
                for name, tensor in upload(weights, self._device).items():
                    self._tensors[name].copy_(tensor)
            with (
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
