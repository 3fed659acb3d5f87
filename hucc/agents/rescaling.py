"""Keeps large returns small. native/core/rescale.h does the same for actors."""

from torch import Tensor

_LINEAR = 1e-3


def rescale(x: Tensor) -> Tensor:
    """h of Pohlen et al. (2018)."""
    return x.sign() * ((x.abs() + 1).sqrt() - 1) + _LINEAR * x


def inverse_rescale(x: Tensor) -> Tensor:
    # The usual formula, with its difference of near-equal numbers multiplied out.
    shifted = x.abs() + 1 + _LINEAR
    root = 2 * shifted / ((1 + 4 * _LINEAR * shifted).sqrt() + 1)
    return x.sign() * (root.square() - 1)
