"""How actors and evaluations run the model: as a record, or in torch through a BatchRunner."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import flatdim
from torch import nn

from hucc import _native
from hucc.capture.shared_function import SharedFunction
from hucc.capture.torch_calls import describe_torch_calls
from hucc.capture.trace import NotCapturableError
from hucc.core.devices import spare_devices
from hucc.core.errors import ConfigError
from hucc.core.rank_info import rank_info
from hucc.core.schedules import Clock, Schedule
from hucc.core.spaces import Arrays, Field, Layout, Spaces
from hucc.core.tensors import Download, Tensors
from hucc.models.mlp import Mlp
from hucc.models.plain_attributes import is_alike, plain_tensors
from hucc.models.precision import user_hooks
from hucc.models.recorded import Computation, record_computation
from hucc.models.recurrent import Recurrent
from hucc.models.replica import Replica
from hucc.models.snapshot import ModelSnapshot
from hucc.models.tree import leaves

_BFLOAT16_WIDTH = 32  # narrower layers stay in float32
_Recorded = tuple[SharedFunction, dict[str, Schedule]]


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
        structure = snapshot.structure, list(map(user_hooks, modules))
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
    envs: int = 64  # of a thread. Records are made for that many, and serve any number.
    rows_per_env: int = 1  # in a call of a network


class Inference:
    """Builds the functions through which actor threads run the model.

    On the CPU, each thread runs a record if there is one. In torch, threads are assigned
    round-robin to the devices, and to the model's copies on each device. Threads that use the same
    copy share a BatchRunner.
    """

    def __init__(
        self,
        model: nn.ModuleDict,
        locker: _native.ModelLocker,
        options: InferenceOptions,
        progress: _native.Progress | None = None,
    ) -> None:
        self.progress = progress or _native.Progress()  # the run's steps, which a policy may use
        self._model, self.locker, self._is_training = model, locker, progress is not None
        self._records: dict[str, _Recorded | str] = {}
        self._options = options
        self._devices = options.devices
        self._runners: dict[tuple[str, int], _native.Function] = {}
        self.choices: dict[str, None] = {}  # what runs where, in order, for the log

    @classmethod
    def of(
        cls,
        model: nn.ModuleDict,
        max_batch: int,
        mode: str = "auto",
        weights: Weights | None = None,
    ) -> "Inference":
        """Returns inference for one thread on the model's device, with `weights` or a snapshot."""
        device = next(model.parameters()).device
        options = InferenceOptions(mode, [device], max_batch, device, envs=max_batch)
        return cls(model, (weights or Weights(model)).locker, options)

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
        outputs, shapes = {"output": Field((flatdim(spaces.action),), "float32")}, {}
        if isinstance(module, Recurrent):
            shapes["hidden"] = module.state_shape
            outputs["next.hidden"] = Field(module.state_shape, "float32")

        def state(rows: int) -> Arrays:
            draw = np.random.default_rng(0).random
            return {name: draw((rows, *shape), np.float32) for name, shape in shapes.items()}

        layout, name = Layout(spaces.observation), f"{path}.{method}".removesuffix(".forward")
        call = functools.partial(_call_method, method, layout)
        computation = Computation(name, path, call, layout, state, outputs)
        return self.function(thread, computation, self._options.rows_per_env)

    def scheduled(
        self, function: _native.Function, name: str, schedule: Schedule
    ) -> _native.Function:
        """Returns the function, with its input `name` taken from a schedule."""
        ranks = rank_info().world_size
        points = [each / ranks for each in schedule.points(self._options.max_steps)]
        return _native.ScheduledInput(
            function, name, schedule.kind, points, schedule.values, self.progress
        )

    def function(
        self, thread: int, computation: Computation, rows_per_env: int = 1
    ) -> _native.Function:
        """Returns a function that runs the computation's record, or else its torch code in batches.

        Raises:
            ConfigError: It needs torch, and the mode is "compiled".
        """
        options, name = self._options, computation.name
        devices = self._devices or spare_devices(options.learner_device)
        device, place = devices[thread % len(devices)], thread % (len(devices) * options.copies)
        # An MLP is quicker on the actor's own thread than on a GPU that nobody has asked for.
        is_mlp = _is_mlp(self._model.get_submodule(computation.path))
        may_stay = not self._devices and (is_mlp or options.mode == "compiled")
        reason = f"it runs on {device}"
        if options.mode != "torch" and (device.type == "cpu" or may_stay):
            if name not in self._records:
                self._records[name] = self._record(computation, options.envs * rows_per_env)
            if not isinstance(record := self._records[name], str):
                function, schedules = record[0].for_thread(), record[1]
                for key, schedule in schedules.items():
                    function = self.scheduled(function, key, schedule)
                return function
            reason = record
        if options.mode == "compiled":
            raise ConfigError(
                f"inference: {name} cannot be compiled, because {reason}. Set inference=auto."
            )
        if (name, place) not in self._runners:
            settings = self.progress, self._clock(), options.precision, options.may_capture
            replica = Replica(self._model, self.locker, device, computation, *settings)
            self._runners[name, place] = _native.BatchRunner(
                computation.inputs, computation.outputs, options.max_batch, replica
            )
            suffix = "" if options.precision == "float32" else f" in {options.precision}"
            because = f", because {reason}" if name in self._records else ""
            self.choices[f"{name}: torch on {device}{suffix}{because}"] = None
        return self._runners[name, place]

    def _clock(self) -> Clock:
        return Clock(self._options.max_steps, ranks=rank_info().world_size)

    def _record(self, computation: Computation, rows: int) -> _Recorded | str:
        """Returns the record, or a clause that says why there is none."""
        precision, module = self._options.precision, self._model.get_submodule(computation.path)
        if lack := _lack_of(precision, module):
            if _is_mlp(module) or self._options.mode == "compiled":
                raise ConfigError(
                    f"actors.precision: the compiled kernels have no {precision} {lack}. Set "
                    "inference=torch to act in that precision, or set actors.precision=float32."
                )
            return f"the compiled kernels have no {precision} {lack}"
        clock, rounds = self._clock() if self._is_training else None, precision == "bfloat16"
        try:
            record = record_computation(computation, self._model, self.locker, rows, clock, rounds)
        except NotCapturableError as error:
            return str(error)
        kernels, calls = _native.instruction_sets()[0], describe_torch_calls(record[0].torch_calls)
        suffix = f" in {precision}" * rounds + calls
        self.choices[f"{computation.name}: compiled ({kernels}){suffix}"] = None
        return record


def _call_method(method: str, layout: Layout, module: nn.Module, inputs: Tensors) -> Tensors:
    call = module if method == "forward" else getattr(module, method)  # forward() skips hooks
    if "hidden" in inputs:
        output, hidden = call(layout.nest(inputs), inputs["hidden"])
        return {"output": output, "next.hidden": hidden}
    return {"output": call(layout.nest(inputs))}


def _lack_of(precision: str, module: nn.Module) -> str | None:
    """Says where a record lacks this precision, if it would for this module."""
    if precision == "float32":
        return None
    if precision != "bfloat16" or not _native.bfloat16_instruction_set():
        return "on this CPU"
    widths = (min(len(each), each[0].numel()) for each in module.parameters() if each.dim() > 1)
    if max(widths, default=0) < _BFLOAT16_WIDTH:
        return f"in layers of fewer than {_BFLOAT16_WIDTH} inputs or outputs"
    return None


def _is_mlp(module: nn.Module) -> bool:
    return isinstance(module.torso if isinstance(module, Recurrent) else module, Mlp)
