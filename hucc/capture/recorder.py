"""Records torch's operations while they run, those of backward passes included."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor

from hucc.capture import noise
from hucc.capture.assertions import failure_in_torch
from hucc.capture.entry_points import READS_VALUE, EntryPoints, tensors_in
from hucc.capture.lowerings import has_lowering
from hucc.capture.recording import LISTENER
from hucc.capture.reference import run_accurately
from hucc.capture.sources import current_origin
from hucc.capture.trace import Buffer, Call, Trace, View, leaves_in
from hucc.capture.views import Views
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
_HOST_READS |= {"_pack_padded_sequence"}
_SHAPE_READS = {"is_same_size", "_fused_sdp_choice"}


class Recorder(DispatchMode):
    """Makes a `Trace` of one call. The call runs in torch as usual, even if it cannot be captured.

    Args:
        device: Where the call works. On a GPU, no operation may involve the host.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.trace, self._on_cpu, self._is_paused = Trace(), device.type == "cpu", False
        self._views = Views(self.trace.before, self._on_cpu, self.refuse)
        self._validated: set[Buffer] = set()  # the verdicts on distributions' arguments

    def record(self, function: Callable[[], T]) -> T:
        """Calls `function`. Whatever it returns or stores keeps its memory in the trace."""
        token, self._entry_points = LISTENER.set(self), EntryPoints(self)
        try:
            with self._entry_points, self:
                result = function()
            self._entry_points.selections.refuse_any_that_last()
        finally:
            LISTENER.reset(token)
            del self._entry_points  # so that the tensors of metrics need not last
        with self.paused():
            self._finish()
        return result

    def _finish(self) -> None:
        if self._views.has_resized():
            self.refuse("it resizes a tensor")
        if self._on_cpu and not self.trace.refusal:
            self.trace.lasting = self._views.bind_lasting()
            if any(each.drawn is not None for each in self.trace.calls):
                self.trace.calls = [*map(noise.drawing_as_it_runs, self.trace.calls)]
        del self._views  # it holds this recorder, whose trace would then wait for a collection

    def refuse(self, reason: str) -> None:
        """Ends the recording, unless it has already ended for another reason."""
        if not self.trace.refusal:
            self.trace = Trace(refusal=reason)

    def tensor_behind(self, metric: Any) -> Any:
        return self._entry_points.tensor_behind(metric)

    def next_number(self) -> int:
        return len(self.trace.calls)

    def add_assertion(self, condition: Tensor, kind: type[BaseException], message: str) -> None:
        """Has the program raise this error unless the condition is true."""
        if not self.trace.refusal:
            with self.paused():
                arguments = self._views(condition), kind, message
            self._add(Call("assert", "", arguments, {}, None, current_origin()))

    @contextlib.contextmanager
    def as_one_call(
        self, name: str, function: Callable[..., None], read: Any, written: list[Tensor]
    ) -> Iterator[None]:
        origin = current_origin()
        with self.paused():
            arguments = self._views(read), self._views(written)
            self._add(Call(name, "python", arguments, {}, None, origin, function, arguments[1]))
            yield

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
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
        for each in arguments:
            if type(each) is torch.nn.Parameter and not each.is_sparse:
                self._views.parameters.add(each.untyped_storage())
        name = info.name
        if info.is_view and not info.is_composite and name != "lift_fresh":  # half of all calls
            return operation(*arguments, **keywords)
        full_name = f"{name}.{info.overload}"
        run = functools.partial(operation, *arguments, **keywords)
        rewrite = self._on_cpu and (noise.REWRITES.get(full_name) or noise.REWRITES.get(name))
        if "out" in keywords or info.namespace != "aten":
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
        if name == "set_" and not arguments[0].numel():  # cuDNN makes views of its weights so
            return run()
        if name in _ALLOCATIONS:
            self._views(result := run(), are_new=True)
            return result
        inputs = self._views(arguments), {k: self._views(v) for k, v in keywords.items()}
        if not self._on_cpu:
            result = run()
            if info.namespace == "c10d" or _involves_host(name, (*arguments, result)):
                self.refuse(f"{name} at {current_origin()} involves the CPU")
            outputs = self._views(result, are_new=True)
            self._add(Call(name, info.overload, *inputs, outputs, current_origin()))
            return result
        return self._add_on_cpu(operation, info, arguments, keywords, inputs)

    def _add_on_cpu(
        self, operation: Any, info: OperationInfo, arguments: Any, keywords: Any, inputs: Any
    ) -> Any:
        """Runs an operation and records it. `inputs` has the views of its arguments."""
        name, full_name = info.name, f"{info.name}.{info.overload}"
        given = [*arguments, *keywords.values()]
        is_lowered = info.namespace == "aten" and has_lowering(name, info.overload)
        # A custom operator need not say that it draws.
        may_draw = (info.is_random and not is_lowered) or info.namespace != "aten"
        if may_draw:
            self._note_generators(given)
        result = run_accurately(name, operation, arguments, keywords)
        if info.is_random and noise.is_fill(full_name, keywords):
            description = noise.describe_fill(operation, full_name, arguments, keywords, result)
            outputs = self._views(result, are_new=name.startswith("randperm"))
            self._add(Call("noise", "", (description,), {}, outputs, current_origin()))
            return result
        if not is_lowered:
            if reason := _why_unrepeatable(info, arguments, keywords, result):
                self.refuse(f"{current_origin()} calls {name}, {reason}")
            elif not (may_draw or tensors_in(given)):
                return self._add_constant(result)
        written = []
        for position, key in info.written.items():
            if position < len(arguments):
                written += tensors_in(arguments[position])
            elif key in keywords:
                written += tensors_in(keywords[key])
                inputs[1][key] = self._views(keywords[key])  # it may have resized its `out`
        outputs, origin = self._views(result, are_new=True), current_origin()
        drawn = [x.detach().clone() for x in tensors_in([result, written])] if may_draw else None
        called = name, info.overload, inputs[0], inputs[1]
        self._add(Call(*called, outputs, origin, operation, self._views(written), drawn))
        if name == "_is_all_true":
            self._validated.add(outputs.buffer)
        return result

    def _add(self, call: Call) -> None:
        if not self.trace.refusal:
            self.trace.calls.append(call)

    def _note_generators(self, arguments: list[Any]) -> None:
        for each in leaves_in(arguments, torch.Generator) or [torch.default_generator]:
            if (address := generator_address(each)) not in self.trace.generators:
                self.trace.generators[address] = each, each.get_state()

    def _read_on_host(self, name: str, arguments: Any, run: Callable[[], Any]) -> Any:
        """Refuses the record, unless the result is constant or a program can check it itself."""
        result = run()
        if self._on_cpu and not tensors_in(result):
            views = leaves_in(self._views(arguments), View)
            is_validation = result is True and views[0].buffer in self._validated
            if is_validation or self.trace.are_constant(views):
                return result
            if name == "_local_scalar_dense" and (failure := failure_in_torch(result)):
                with self:
                    condition = arguments[0] if result else arguments[0].logical_not()
                self.add_assertion(condition, *failure)
                return result
        depends = f"calls {name} in Python, whose result depends on the data"
        self.refuse(
            f"{current_origin()} {READS_VALUE if name == '_local_scalar_dense' else depends}"
        )
        return result

    def _add_constant(self, result: Any) -> Any:
        if isinstance(result, Tensor):
            arguments, target = (result.detach().clone(),), self._views(result, are_new=True)
            self._add(Call("constant", "", arguments, {}, target, current_origin(), torch.clone))
        return result


def _why_unrepeatable(
    info: OperationInfo, arguments: Any, keywords: Any, result: Any
) -> str | None:
    """Returns a clause about an operation that a program cannot leave to torch either."""
    if info.has_dynamic_shape and keywords.get("output_size") is None:
        return "whose result's shape depends on the data"
    if info.changes_layout:
        return "which changes a tensor's size or memory"
    if leaves_in([arguments, [*keywords.values()]], torch.ScriptObject):
        return "which takes more than tensors and numbers"
    if any(leaves_in(result, kind) for kind in (int, float)) and info.name not in _SHAPE_READS:
        return "which gives a value to Python"
    return None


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
