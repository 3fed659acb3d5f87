"""Value rescaling, which compresses large returns. native/core/rescale.h is the actors' version."""

from torch import Tensor

_LINEAR = 1e-3


def rescale(x: Tensor) -> Tensor:
    """Applies the rescaling function h of Pohlen et al. (2018)."""
    return x.sign() * ((x.abs() + 1).sqrt() - 1) + _LINEAR * x


def inverse_rescale(x: Tensor) -> Tensor:
    # The usual formula, rearranged to avoid subtracting nearly equal numbers.
    shifted = x.abs() + 1 + _LINEAR
    root = 2 * shifted / ((1 + 4 * _LINEAR * shifted).sqrt() + 1)
    return x.sign() * (root.square() - 1)
