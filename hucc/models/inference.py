"""How actors run the model: in compiled kernels, or in torch through a BatchRunner."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from gymnasium.spaces import flatdim
from torch import Tensor, nn

from hucc import _native
from hucc.core.cancellation import cancel_when
from hucc.core.devices import prepare_thread, spare_devices
from hucc.core.errors import ConfigError
from hucc.core.spaces import Arrays, Field, Fields, Layout, Spaces
from hucc.core.tensors import Download, SideStream, Tensors, upload
from hucc.models.copying import frozen_copy
from hucc.models.mlp import Mlp
from hucc.models.precision import add_precision_hooks, network_precision
from hucc.models.recurrent import Recurrent

ModelCall = Callable[[nn.ModuleDict, Tensors], Mapping[str, Tensor]]


class Weights:
    """Sends the learner's weights to the actors."""

    def __init__(self, model: nn.ModuleDict) -> None:
        self._tensors = model.state_dict()  # these share the model's memory
        arrays = self._arrays()
        self.locker = _native.ModelLocker(
            {name: Field(array.shape, array.dtype.name) for name, array in arrays.items()}
        )
        self.locker.publish(arrays)

    def publish(self) -> None:
        self.locker.publish(self._arrays())

    def _arrays(self) -> Arrays:
        return {name: each.numpy() for name, each in Download(self._tensors).result().items()}


@dataclass(frozen=True)
class InferenceOptions:
    mode: str  # auto, compiled or torch
    devices: Sequence[torch.device]  # none: the CPU for compiled kernels, spare GPUs for torch
    max_batch: int
    learner_device: torch.device
    copies: int = 1  # of the model on each device
    precision: str = "float32"


class Inference:
    """Makes the functions that actor threads call. Threads are dealt out to the devices, and
    there to the model's copies. Those of one copy share a BatchRunner."""

    def __init__(
        self, model: nn.ModuleDict, locker: _native.ModelLocker, options: InferenceOptions
    ) -> None:
        self.progress = _native.Progress()  # the run's, as a policy may change with its steps
        self._model = model
        self._locker = locker
        self._options = options
        self._devices = options.devices
        self._runners: dict[tuple[str, int], _native.Function] = {}
        self.choices: dict[str, None] = {}  # what runs where, in order, for the log

    @classmethod
    def of(cls, model: nn.ModuleDict, max_batch: int) -> "Inference":
        """For one thread, with the weights as they are now, on their own device."""
        device = next(model.parameters()).device
        options = InferenceOptions("auto", [device], max_batch, device)
        return cls(model, Weights(model).locker, options)

    def network(
        self, thread: int, path: str, spaces: Spaces, method: str = "forward"
    ) -> _native.Function:
        """A method of the module at this dotted path, from an observation to `output`. A recurrent
        one also takes `hidden` and gives `next.hidden`."""
        module: Any = self._model.get_submodule(path)
        is_recurrent = isinstance(module, Recurrent)
        on_cpu = not self._devices or self._devices[thread % len(self._devices)].type == "cpu"
        # Not a subclass, whose forward pass may differ.
        covered = type(module.torso if is_recurrent else module) is Mlp and method == "forward"
        if covered and on_cpu and self._options.mode != "torch":
            halved = self._options.precision == "bfloat16" and _native.bfloat16_instruction_set()
            instruction_set = halved or _native.instruction_sets()[0]
            self.choices[f"{path}: compiled ({instruction_set})"] = None
            compiled: _native.Function = module.compiled(path, self._locker, instruction_set)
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

    def batched(
        self, thread: int, name: str, call: ModelCall, inputs: Fields, outputs: Fields
    ) -> _native.Function:
        """Any torch code, given a copy of the model on the thread's device, in eval mode."""
        options = self._options
        devices = self._devices or spare_devices(options.learner_device)
        device, place = devices[thread % len(devices)], thread % (len(devices) * options.copies)
        if options.mode == "compiled":
            raise ConfigError(
                f"inference: the compiled kernels run model=mlp on the CPU, and not {name} on "
                f"{device}. Set inference=auto."
            )
        if (name, place) not in self._runners:
            replica = _Replica(
                self._model, self._locker, device, name, call, options.precision, self.progress
            )
            self._runners[name, place] = _native.BatchRunner(
                inputs, outputs, options.max_batch, replica
            )
            halved = f" in {options.precision}" * (options.precision != "float32")
            self.choices[f"{name}: torch on {device}{halved}"] = None
        return self._runners[name, place]


def _call_method(
    path: str, method: str, layout: Layout, model: nn.ModuleDict, inputs: Tensors
) -> Tensors:
    module = model.get_submodule(path)
    call = module if method == "forward" else getattr(module, method)  # hooks run on a plain call
    if "hidden" in inputs:
        output, hidden = call(layout.nest(inputs), inputs["hidden"])
        return {"output": output, "next.hidden": hidden}
    return {"output": call(layout.nest(inputs))}


class _Replica:
    """A copy of the model that follows the locker. Its BatchRunner makes one call at a time."""

    def __init__(
        self,
        model: nn.ModuleDict,
        locker: _native.ModelLocker,
        device: torch.device,
        name: str,
        call: ModelCall,
        precision: str,
        progress: _native.Progress,
    ) -> None:
        self._model = frozen_copy(model, device)
        self._tensors = self._model.state_dict()
        self._locker, self._device, self._name, self._call = locker, device, name, call
        self._version, self._is_cancelled = 0, progress.cancelled
        self._stream = SideStream(device)
        self._stream.catch_up()  # with the copy of the model
        self._precision = precision
        if precision != "float32":
            add_precision_hooks(self._model)

    @torch.no_grad()
    def __call__(self, inputs: Arrays, outputs: Arrays) -> None:
        prepare_thread(self._device)
        with self._stream.entered():
            if self._locker.version != self._version:
                self._version, weights = self._locker.latest()
                for name, tensor in upload(weights, self._device).items():
                    self._tensors[name].copy_(tensor)
            with network_precision(self._device, self._precision), cancel_when(self._is_cancelled):
                results = self._call(self._model, upload(inputs, self._device))
            for name, target in outputs.items():
                found = tuple(results[name].shape) if name in results else "nothing"
                if found != target.shape:
                    raise ValueError(f"{self._name} should give {name} {target.shape}, not {found}")
            for name, tensor in (
                Download({name: results[name] for name in outputs}).result().items()
            ):
                torch.from_numpy(outputs[name]).copy_(tensor)
