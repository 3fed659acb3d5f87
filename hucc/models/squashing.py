"""Samples a tanh-squashed Gaussian. In the kernels that is one operation instead of a dozen."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from hucc import _native
from hucc.capture.recording import active_recorder
from hucc.models.backprop import backward_in_torch, gradient_arrays, kernels_for

_LOG_PROB_OFFSET = -0.5 * math.log(2 * math.pi) - math.log(4)


def squash(
    moments: Tensor, noise: Tensor, log_std_range: tuple[float, float]
) -> tuple[Tensor, Tensor]:
    """Returns actions and per-element log-densities: [..., 2A] and [..., A] -> twice [..., A]."""
    kernels = None if active_recorder() else kernels_for(moments)
    fits = noise.dim() > 1 and moments.shape == (*noise.shape[:-1], 2 * noise.shape[-1])
    if not (kernels and fits and kernels_for(noise)) or noise.requires_grad:
        return _in_torch(moments, noise, log_std_range)
    if moments.dim() > 2:
        action, log_density = squash(moments.flatten(0, -2), noise.flatten(0, -2), log_std_range)
        return action.view_as(noise), log_density.view_as(noise)
    sample = _native.SquashedSample(
        moments.numpy(force=True), noise.numpy(), log_std_range, kernels.instruction_set
    )
    if not moments.requires_grad:
        return _outputs(sample)
    plain = functools.partial(_in_torch, log_std_range=log_std_range)
    outputs: tuple[Tensor, Tensor] = _Sample.apply(sample, plain, moments, noise)
    return outputs


def _in_torch(
    moments: Tensor, noise: Tensor, log_std_range: tuple[float, float]
) -> tuple[Tensor, Tensor]:
    mean, log_std = moments.chunk(2, -1)
    log_std = log_std.clamp(*log_std_range)
    raw = torch.addcmul(mean, log_std.exp(), noise)
    gaussian = (
        torch.addcmul(noise.new_full((), _LOG_PROB_OFFSET), noise, noise, value=-0.5) - log_std
    )
    # -log(1 - tanh(x)^2) = 2x + 2 log(1 + e^-2x) - log 4, and this softplus is -log(1 + e^-2x) / 2.
    squashing = torch.add(raw, torch.nn.functional.softplus(raw, beta=-2), alpha=-2)
    return raw.tanh(), torch.add(gaussian, squashing, alpha=2)


def _outputs(sample: _native.SquashedSample) -> tuple[Tensor, Tensor]:
    action, log_density = sample.outputs().values()
    return torch.from_numpy(action), torch.from_numpy(log_density)


class _Sample(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, sample: _native.SquashedSample, plain: Any, moments: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        ctx.sample, ctx.plain = sample, plain
        ctx.save_for_backward(moments, noise)
        return _outputs(sample)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        if (arrays := gradient_arrays(gradients)) is None:
            found = backward_in_torch(ctx.plain, ctx.saved_tensors, (True, False), gradients)
            return None, None, *found
        return None, None, torch.from_numpy(ctx.sample.backward(*arrays)["moments"]), None
