"""Runs all of an MLP's layers as a single autograd operation, in the compiled kernels."""

import contextlib
import functools
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import has_torch_function

from hucc import _native
from hucc.capture.recording import active_recorder
from hucc.core.spaces import Array
from hucc.core.torch_private import is_in_dispatch_mode, is_in_transform

log = logging.getLogger(__name__)

_ACTIVATIONS = {"relu": torch.relu_, "tanh": torch.tanh_, "gelu": torch.nn.functional.gelu}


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
    """Returns the kernels of this update, unless torch must see the operations on `x`."""
    if torch.compiler.is_compiling() or (kernels := _kernels.get()) is None:
        return None
    is_watched = not active_recorder() and (has_torch_function((x,)) or is_in_dispatch_mode())
    if (
        is_watched
        or is_in_transform()
        or torch.is_autocast_enabled("cpu")
        or torch.jit.is_tracing()  # type: ignore[attr-defined]
    ):
        return None
    return kernels if x.is_cpu and x.dtype is torch.float32 else None


def apply_layers(
    inputs: Tensor, layers: Iterable[Any], norms: Any, activation: str, sees_input: bool
) -> Tensor:
    """An MLP's forward pass in torch, which is what the kernels compute."""
    *hidden, last = layers
    x = inputs
    for i, layer in enumerate(hidden):
        x = layer(torch.cat([x, inputs], -1) if sees_input and i else x)
        x = _ACTIVATIONS[activation](norms[i](x) if norms else x)
    output: Tensor = last(x)
    return output


def gradient_arrays(gradients: Sequence[Tensor]) -> list[Array] | None:
    """Returns a backward pass's gradients for the kernels, or None if torch must make that pass."""
    if torch.is_grad_enabled() or is_in_transform():  # the first means create_graph=True
        return None
    try:
        return [each.numpy(force=True) for each in gradients]
    except RuntimeError:  # with is_grads_batched=True, they have no memory of their own
        return None


def backward_in_torch(
    function: Callable[..., Any],
    inputs: Sequence[Tensor],
    wanted: Sequence[bool],
    gradients: Sequence[Tensor],
) -> list[Tensor | None]:
    """Returns the gradient of `function` for each wanted input, and None for the others."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Through views, each gradient is a partial one even if one input depends on another.
        views = [each.view_as(each) for each in inputs]
        outputs = function(*views)
    chosen = list(itertools.compress(views, wanted))
    found = iter(torch.autograd.grad(outputs, chosen, gradients, create_graph=create_graph))
    return [next(found) if is_wanted else None for is_wanted in wanted]


class CompiledLayers:
    """Runs one MLP in the kernels, on views of its parameters that are renewed if they move."""

    def __init__(self) -> None:
        self._has_announced = False
        self._key: list[object] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledLayers, ()

    def announce(self, reason: str) -> None:
        """Logs, the first time, why this MLP learns in torch."""
        if not self._has_announced:
            log.info("An MLP learns in torch and not in the compiled kernels, because %s.", reason)
        self._has_announced = True

    def __call__(
        self,
        kernels: Kernels,
        x: Tensor,
        parameters: Sequence[Tensor],
        activation: str,
        sees_input: bool,
    ) -> Tensor:
        """Applies the layers to `x`. `parameters` alternates each layer's weight and bias."""
        key = [kernels, activation, *map(Tensor.data_ptr, parameters)]
        if key != self._key:
            arrays = [each.detach().numpy() for each in parameters]
            arrays = arrays if parameters[0].dim() == 3 else [each[None] for each in arrays]
            function = _native.Activation[activation]
            self._native = _native.Ensemble(arrays[::2], arrays[1::2], function, *kernels)
            self._key = key
        if torch.is_grad_enabled():
            plain = functools.partial(_in_torch, activation, sees_input)
            output: Tensor = _Layers.apply(self._native, plain, x, *parameters)
            return output
        return _forward(self._native, x, parameters, record=False)[0]


def _in_torch(activation: str, sees_input: bool, x: Tensor, *parameters: Tensor) -> Tensor:
    def linear(weight: Tensor, bias: Tensor, inputs: Tensor) -> Tensor:
        return inputs @ weight.mT + bias.unsqueeze(-2)

    pairs = zip(parameters[::2], parameters[1::2], strict=True)
    layers = [functools.partial(linear, *pair) for pair in pairs]
    x = x.expand(*parameters[0].shape[:-2], -1, -1)
    return apply_layers(x, layers, None, activation, sees_input)


def _forward(
    native: _native.Ensemble, x: Tensor, parameters: Sequence[Tensor], record: bool
) -> tuple[Tensor, _native.Pass, int | None]:
    """Returns the output, the pass, and the number by which a recorder knows that pass."""
    *members, width = parameters[-1].shape
    y, key = torch.empty(*members, x.shape[0], width, dtype=x.dtype), None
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
        if (arrays := gradient_arrays(gradients)) is None:
            return None, None, *backward_in_torch(ctx.plain, saved, wanted, gradients)
        (array,), of_parameters = arrays, any(wanted[1:])
        dx = torch.empty(saved[0].shape, dtype=dy.dtype) if wanted[0] else None
        own = [torch.empty(each.shape, dtype=dy.dtype) for each in saved[1:] if of_parameters]
        ctx.recorded.backward(
            array if dy.dim() == 3 else array[None],
            None if dx is None else dx.numpy(),
            [each.numpy() for each in own],
        )
        if recorder := active_recorder():
            recorder.add_call("mlp_backward", (ctx.key, dy, wanted[0], of_parameters), (dx, own))
        return None, None, dx, *(own if own else (None for _ in saved[1:]))
