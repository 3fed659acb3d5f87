"""Runs all of an MLP's layers as a single autograd operation, in the compiled kernels."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hucc import _native
from hucc.capture.recording import active_recorder

log = logging.getLogger(__name__)


class Kernels(NamedTuple):
    instruction_set: str
    thread_pool: _native.ThreadPool


# This is set only during a learner's update. Elsewhere a model runs in plain torch, so that it can
# be traced or exported.
_kernels: ContextVar[Kernels | None] = ContextVar("kernels", default=None)


@contextlib.contextmanager
def compiled_backprop(kernels: Kernels | None) -> Iterator[None]:
    token = _kernels.set(kernels)
    try:
        yield
    finally:
        _kernels.reset(token)


def kernels_for(x: Tensor) -> Kernels | None:
    return _kernels.get() if x.is_cpu and x.dtype is torch.float32 else None


class CompiledLayers:
    """Runs one MLP in the kernels, on views of its parameters that are renewed if they move."""

    is_outside_capture = True

    def __init__(self, activation: str) -> None:
        self._activation, self._has_announced = activation, False
        self._key: list[object] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledLayers, (self._activation,)

    def announce(self, reason: str) -> None:
        """Logs, the first time, why this MLP learns in torch."""
        if not self._has_announced:
            log.info(
                "An MLP learns in torch and not in the compiled kernels, because it %s.", reason
            )
        self._has_announced = True

    def __call__(
        self, x: Tensor, parameters: Sequence[Tensor], plain: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """Applies the layers to `x`.

        `parameters` alternates each layer's weight and bias. `plain` is the same forward pass in
        torch, which is used when the kernels don't apply and for second derivatives.
        """
        if not ((kernels := kernels_for(x)) and parameters[0].dtype is x.dtype):
            return plain(x)
        if (key := [kernels, *map(Tensor.data_ptr, parameters)]) != self._key:
            arrays = [each.detach().numpy() for each in parameters]
            arrays = arrays if parameters[0].dim() == 3 else [each[None] for each in arrays]
            activation = _native.Activation[self._activation]
            self._native = _native.Ensemble(arrays[::2], arrays[1::2], activation, *kernels)
            self._key = key
        if torch.is_grad_enabled():
            output: Tensor = _Layers.apply(self._native, plain, x, *parameters)
            return output
        return _forward(self._native, x, parameters, record=False)[0]


def _forward(
    native: _native.Ensemble, x: Tensor, parameters: Sequence[Tensor], record: bool
) -> tuple[Tensor, _native.Pass, int | None]:
    """Returns the output, the pass, and the number by which a recorder knows that pass."""
    *members, width = parameters[-1].shape
    y, key = torch.empty(*members, x.shape[0], width), None
    done = native.forward(x.numpy(force=True), y.numpy() if members else y.numpy()[None], record)
    if recorder := active_recorder():
        key = recorder.next_number() if record else None
        recorder.add_call("mlp_forward", (native, x, [*parameters], key), y)
    return y, done, key


class _Layers(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, native: _native.Ensemble, plain: Any, x: Tensor, *parameters: Tensor
    ) -> Tensor:
        y, ctx.recorded, ctx.key = _forward(native, x, parameters, record=True)
        ctx.plain = plain
        ctx.save_for_backward(x, *parameters)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (dy,), saved, wanted = gradients, ctx.saved_tensors, ctx.needs_input_grad[2:]
        if torch.is_grad_enabled():  # create_graph=True: fall back to torch for second derivatives
            inputs = [each for each, is_wanted in zip(saved, wanted, strict=True) if is_wanted]
            found = iter(torch.autograd.grad(ctx.plain(saved[0]), inputs, dy, create_graph=True))
            return None, None, *(next(found) if is_wanted else None for is_wanted in wanted)
        array, of_parameters = dy.numpy(force=True), any(wanted[1:])
        dx = torch.empty(saved[0].shape) if wanted[0] else None
        own = [torch.empty(each.shape) for each in saved[1:] if of_parameters]
        ctx.recorded.backward(
            array if dy.dim() == 3 else array[None],
            None if dx is None else dx.numpy(),
            [each.numpy() for each in own],
        )
        if recorder := active_recorder():
            recorder.add_call("mlp_backward", (ctx.key, dy, wanted[0], of_parameters), (dx, own))
        return None, None, dx, *(own if own else (None for _ in saved[1:]))
