"""Samples a tanh-squashed Gaussian in one autograd operation instead of a dozen."""

from typing import Any

import torch
from torch import Tensor

from hucc import _native
from hucc.models.backprop import Kernels


def compiled_sample(
    kernels: Kernels, moments: Tensor, noise: Tensor, log_std_range: tuple[float, float]
) -> tuple[Tensor, Tensor]:
    """Returns actions and log-densities, shaped like `noise`. There is no second derivative."""
    if moments.dim() != 2:
        action, log_density = compiled_sample(
            kernels, moments.flatten(0, -2), noise.flatten(0, -2), log_std_range
        )
        return action.view_as(noise), log_density.view_as(noise)
    sample = _native.SquashedSample(
        moments.numpy(force=True), noise.numpy(), log_std_range, kernels.instruction_set
    )
    return _Sample.apply(sample, moments) if moments.requires_grad else _outputs(sample)


def _outputs(sample: _native.SquashedSample) -> tuple[Tensor, Tensor]:
    action, log_density = sample.outputs().values()
    return torch.from_numpy(action), torch.from_numpy(log_density)


class _Sample(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, sample: _native.SquashedSample, moments: Tensor) -> tuple[Tensor, Tensor]:
        ctx.sample = sample
        return _outputs(sample)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        d_action, d_log_density = (each.contiguous().numpy() for each in gradients)
        return None, torch.from_numpy(ctx.sample.backward(d_action, d_log_density)["moments"])
