"""The loss functions of torch.nn.functional. `dy` is the gradient of the loss."""

from collections.abc import Callable

from hucc.capture.lowerings.activations import softplus
from hucc.capture.lowerings.indexing import gather, scattered
from hucc.capture.lowerings.pointwise import clamp, sign
from hucc.capture.lowerings.reductions import mean
from hucc.capture.lowerings.registry import lowers, require
from hucc.capture.values import FLOAT, Value

_NONE, _MEAN, _SUM = range(3)  # torch's codes for the reductions


def _total(x: Value) -> Value:
    axes = range(len(x.shape))
    return x.sum(axes).squeeze(axes)


def _reduced(losses: Value, reduction: int) -> Value:
    return losses if reduction == _NONE else mean(losses) if reduction == _MEAN else _total(losses)


def _of_errors(name: str, loss: Callable[..., Value], slope: Callable[..., Value]) -> None:
    """Registers a loss that is a function of `x - target`, with its derivative."""

    @lowers(name)
    def forward(x: Value, target: Value, reduction: int = _MEAN, *settings: float) -> Value:
        return _reduced(loss(x - target, *settings), reduction)

    @lowers(f"{name}_backward")
    def backward(dy: Value, x: Value, target: Value, reduction: int, *settings: float) -> Value:
        slopes = slope(x - target, *settings)
        return slopes * (dy / float(slopes.count) if reduction == _MEAN else dy)


def _huber(error: Value, delta: float = 1.0) -> Value:
    size = error.apply("abs")
    inner = size.apply("minimum", delta)
    return inner * size.plus_product(inner, -0.5)


_of_errors("mse_loss", lambda error: error * error, lambda error: error * 2.0)
_of_errors("huber_loss", _huber, lambda error, delta: clamp(error, -delta, delta))
_of_errors(
    "smooth_l1_loss",
    lambda error, beta=1.0: _huber(error, beta) / beta if beta else error.apply("abs"),
    lambda error, beta: clamp(error / beta, -1.0, 1.0) if beta else sign(error),
)


@lowers("binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(
    x: Value,
    target: Value,
    weight: Value | None = None,
    positive: Value | None = None,
    reduction: int = _MEAN,
) -> Value:
    surprise = softplus(-x)
    if positive is not None:
        surprise = surprise * ((positive - 1.0) * target + 1.0)
    losses = surprise.plus_product(1.0 - target, x)
    return _reduced(losses if weight is None else losses * weight, reduction)


def _counted(target: Value, weight: Value | None, ignored: int) -> tuple[Value, Value]:
    """Returns whether each target counts, and the targets as indices of shape [batch, 1]."""
    require(weight is None and len(target.shape) == 1, "class weights, or without a batch axis")
    counts = target.apply("not_equal", ignored)
    return counts.to(FLOAT), (target * counts).unsqueeze(1)


@lowers("nll_loss_forward")
def nll_loss(
    x: Value, target: Value, weight: Value | None, reduction: int, ignored: int
) -> tuple[Value, Value | int]:
    counts, indices = _counted(target, weight, ignored)
    losses = counts.where(-gather(x, 1, indices).squeeze([1]), 0.0)
    if reduction == _NONE:
        return losses, 0
    count = _total(counts)
    return _total(losses) / count if reduction == _MEAN else _total(losses), count


@lowers("nll_loss_backward")
def nll_loss_backward(
    dy: Value,
    x: Value,
    target: Value,
    weight: Value | None,
    reduction: int,
    ignored: int,
    count: Value,
) -> Value:
    counts, indices = _counted(target, weight, ignored)
    slopes = counts.where(-(dy / count if reduction == _MEAN else dy), 0.0)
    return scattered(x.builder.cast(0.0, FLOAT).expand(x.shape), 1, indices, slopes.unsqueeze(1))
