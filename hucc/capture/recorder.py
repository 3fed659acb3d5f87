"""Records torch's operations while they run, those of backward passes included."""

import contextlib
import functools
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor

from hucc.capture import noise
from hucc.capture.entry_points import EntryPoints, tensors_in
from hucc.capture.lowerings import has_lowering
from hucc.capture.recording import LISTENER
from hucc.capture.sources import current_origin
from hucc.capture.trace import Buffer, Call, Noise, Trace, View, storage_bytes
from hucc.core.torch_private import (
    DispatchMode,
    OperationInfo,
    generator_address,
    operation_info,
    without_function_modes,
)

T = TypeVar("T")

_ALLOCATIONS = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
# These change at most the shape and the strides, although torch does not declare them as views.
_RESHAPES = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "detach_"}
_RESHAPES |= {"t_", "transpose_", "squeeze_", "unsqueeze_", "as_strided_"}
_HOST_READS = {"_local_scalar_dense", "equal", "allclose", "nonzero", "masked_select", "_unique2"}


class Recorder(DispatchMode):
    """Makes a `Trace` of one call. The call runs in torch as usual, even if it cannot be captured.

    Args:
        device: Where the call works. On the CPU, each operation must be one that a program can
            run. On a GPU, none may involve the host.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.trace, self._on_cpu, self._is_paused = Trace(), device.type == "cpu", False
        self._buffers: weakref.WeakKeyDictionary[Any, Buffer] = weakref.WeakKeyDictionary()
        self._older: dict[Buffer, torch.UntypedStorage] = {}  # keeps these alive
        self._validated: set[Buffer] = set()

    def record(self, function: Callable[[], T]) -> T:
        """Calls `function`. Whatever it returns or stores keeps its memory in the trace."""
        token = LISTENER.set(self)
        try:
            with EntryPoints(self.refuse), self:
                result = function()
        finally:
            LISTENER.reset(token)
        if any(self._older[each].nbytes() != len(old) for each, old in self.trace.before.items()):
            self.refuse("it resizes a tensor")
        if self._on_cpu and not self.trace.refusal:
            for storage, buffer in list(self._buffers.items()):
                buffer.memory = storage_bytes(storage)
                self.trace.lasting.append(buffer)
        return result

    def refuse(self, reason: str) -> None:
        """Ends the recording, unless it has already ended for another reason."""
        if not self.trace.refusal:
            self.trace = Trace(refusal=reason)

    def next_number(self) -> int:
        return len(self.trace.calls)

    def add_call(self, name: str, arguments: tuple[Any, ...], result: Any) -> None:
        if not self.trace.refusal:
            with self._paused():
                inputs, outputs = self._views(arguments), self._views(result, are_new=True)
            self.trace.calls.append(Call(name, "", inputs, {}, outputs, current_origin()))

    @contextlib.contextmanager
    def _paused(self) -> Iterator[None]:
        """Keeps the recorder's own work from being recorded, or watched."""
        outer, self._is_paused, profiler = self._is_paused, True, sys.getprofile()
        sys.setprofile(None)
        try:
            with without_function_modes():
                yield
        finally:
            self._is_paused = outer
            sys.setprofile(profiler)

    def __torch_dispatch__(
        self, operation: Any, _: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        keywords = keywords or {}
        if self._is_paused or self.trace.refusal:
            return operation(*arguments, **keywords)
        profiler = sys.getprofile()
        sys.setprofile(None)  # the recorder's own calls are no part of the function
        try:
            return self._dispatch(operation, operation_info(operation), arguments, keywords)
        finally:
            sys.setprofile(profiler)

    def _dispatch(self, operation: Any, info: OperationInfo, arguments: Any, keywords: Any) -> Any:
        name, full_name = info.name, f"{info.name}.{info.overload}"
        run = functools.partial(operation, *arguments, **keywords)
        rewrite = self._on_cpu and (noise.REWRITES.get(full_name) or noise.REWRITES.get(name))
        if "out" in keywords:
            rewrite = None
        if rewrite or (info.is_composite and not has_lowering(name, info.overload)):
            with self:
                result = (rewrite or operation.decompose)(*arguments, **keywords)
            if result is not NotImplemented:
                return result
        if name in ("index_put", "index_put_", "_index_put_impl_") and _fills_by_mask(*arguments):
            target, (mask,), value, *_ = arguments
            fill = target.masked_fill_ if name.endswith("_") else target.masked_fill
            with self:
                return fill(mask[(..., *[None] * (target.dim() - mask.dim()))], value)
        if name in _HOST_READS or (name.startswith("index") and _has_mask(arguments)):
            return self._read_on_host(name, arguments, run)
        if name == "lift_fresh":  # torch.tensor has just made it, without an operation
            return self._add_constant(run())
        if info.is_view or name in _RESHAPES or info.namespace == "profiler":
            return run()
        if name in _ALLOCATIONS:
            self._views(result := run(), are_new=True)
            return result
        inputs = self._views(arguments), {k: self._views(v) for k, v in keywords.items()}
        result = run()
        if not self._on_cpu:
            if info.namespace == "c10d" or _involves_host(name, (*arguments, result)):
                self.refuse(f"{name} at {current_origin()} involves the CPU")
        elif info.is_random:
            return self._add_noise(operation, full_name, arguments, keywords, result)
        elif not has_lowering(name, info.overload):
            if not tensors_in((arguments, [*keywords.values()])):
                return self._add_constant(result)
            self.refuse(f"the core has no operation {name}, which {current_origin()} uses")
        if not self.trace.refusal:
            outputs = self._views(result, are_new=True)
            self.trace.calls.append(Call(name, info.overload, *inputs, outputs, current_origin()))
            if name == "_is_all_true":
                self._validated.add(outputs.buffer)
        return result

    def _read_on_host(self, name: str, arguments: Any, run: Callable[[], Any]) -> Any:
        """torch.distributions validates its arguments so. A program repeats that check itself."""
        result = run()
        if not (
            self._on_cpu and result is True and self._view(arguments[0]).buffer in self._validated
        ):
            what = "reads a tensor's value" if name == "_local_scalar_dense" else f"calls {name}"
            effect = "" if name == "_local_scalar_dense" else ", whose result depends on the data"
            self.refuse(f"{current_origin()} {what} in Python{effect}")
        return result

    def _add_constant(self, result: Any) -> Any:
        if isinstance(result, Tensor):
            arguments, target = (result.detach().clone(),), self._view(result, is_new=True)
            self.trace.calls.append(Call("constant", "", arguments, {}, target, current_origin()))
        return result

    def _add_noise(
        self, operation: Any, name: str, arguments: Any, keywords: Any, result: Any
    ) -> Any:
        if name.startswith("randperm") and "out" not in keywords:

            def draw(tensor: Tensor) -> object:
                return tensor.copy_(operation(*arguments, **keywords))

            numbers = arguments
        elif {name, name.partition(".")[0]} & noise.FILLS:

            def draw(tensor: Tensor) -> object:
                return fill(tensor.as_strided(*layout), *numbers, **keywords)

            # torch's numbers depend on the layout of the tensor that it fills.
            layout = result.shape, result.stride()
            fill, numbers = getattr(Tensor, name.partition(".")[0]), arguments[1:]
        else:
            self.refuse(
                f"the core has no operation {name.partition('.')[0]}, which {current_origin()} uses"
            )
            return result
        with torch.inference_mode(False):  # so that it can be filled again later
            like = torch.empty_strided(result.shape, result.stride(), dtype=result.dtype)
            size = like.untyped_storage().nbytes() // like.itemsize
            drawn = like.copy_(result.detach()).as_strided([size], [1])
        generator = keywords.get("generator")
        options = keywords | {"generator": generator and generator_address(generator)}
        description = Noise(draw, drawn, f"{name}{numbers}{options}", generator)
        outputs = self._views(result, are_new=name.startswith("randperm"))
        self.trace.calls.append(Call("noise", "", (description,), {}, outputs, current_origin()))
        return result

    def _views(self, value: Any, are_new: bool = False) -> Any:
        if isinstance(value, Tensor):
            return self._view(value, are_new)
        if type(value) is list or isinstance(value, tuple):
            views = [self._views(each, are_new) for each in value]
            return views if type(value) is list else tuple(views)
        return value

    def _view(self, tensor: Tensor, is_new: bool = False) -> View:
        if tensor.layout is not torch.strided or (self._on_cpu and not _is_plain(tensor)):
            self.refuse(f"{current_origin()} uses a tensor that is not a plain one on the CPU")
            return View(Buffer(0), tensor.dtype, (), (), 0)
        storage = tensor.untyped_storage()
        if (buffer := self._buffers.get(storage)) is None:
            buffer = self._buffers[storage] = Buffer(0)
            if self._on_cpu and not is_new:
                self._older[buffer], buffer.origin = storage, current_origin()
                self.trace.before[buffer] = storage_bytes(storage.clone())
        buffer.size, buffer.dtype = storage.nbytes(), tensor.dtype
        layout = tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset())
        return View(buffer, tensor.dtype, *layout)


def _is_plain(tensor: Tensor) -> bool:
    return tensor.is_cpu and type(tensor) in (Tensor, torch.nn.Parameter) and not tensor.is_neg()


def _has_mask(arguments: Any) -> bool:
    indices = arguments[1] if isinstance(arguments[1], list | tuple) else ()
    return any(index.dtype in (torch.bool, torch.uint8) for index in tensors_in(indices))


def _fills_by_mask(_: Tensor, indices: Any, value: Tensor, adds: bool = False, *__: Any) -> bool:
    """Whether an assignment is `x[mask] = number`, whose shapes do not depend on the mask."""
    is_mask = len(indices) == 1 and getattr(indices[0], "dtype", None) is torch.bool
    return is_mask and not value.dim() and not adds


def _involves_host(name: str, values: tuple[Any, ...]) -> bool:
    """A CPU tensor with no axes is allowed as an input, since torch passes it as a number."""
    first, result = tensors_in(values[0]), tensors_in(values[-1])
    written = result + (first if name.endswith("_") else [])
    return any(t.is_cpu for t in written) or any(t.is_cpu and t.dim() for t in tensors_in(values))
