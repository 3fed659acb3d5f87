"""Scaled dot-product attention. Queries, keys and values are [batch, heads, tokens, width]."""

import math

import torch

from hucc.capture.lowerings.products import product
from hucc.capture.lowerings.registry import lowers, require
from hucc.capture.values import Value


def _product(a: Value, b: Value) -> Value:
    def batched(x: Value) -> Value:
        if x.strides[0] == x.shape[1] * x.strides[1]:
            return x.strided((x.shape[0] * x.shape[1], *x.shape[2:]), x.strides[1:])
        if x.shape[1] == 1:
            return x.squeeze([1])
        return x.reshape(x.shape[0] * x.shape[1], *x.shape[2:])

    return product(batched(a), batched(b)).reshape(*a.shape[:3], b.shape[3])


def _softmax(x: Value, axis: int) -> tuple[Value, Value]:
    """Returns it and the logarithm of its divisor. Both are 0 where every element is masked."""
    largest = x.reduce("maximum", [axis])
    is_masked = largest.apply("equal", -math.inf)
    shift = is_masked.where(0.0, largest)
    raised = (x - shift).apply("exp")
    total = raised.sum([axis]) + is_masked
    return raised * (1.0 / total), total.apply("log") + shift


@lowers("_safe_softmax")
def safe_softmax(x: Value, axis: int, dtype: object = None) -> Value:
    return _softmax(x, axis)[0]


def _scale(query: Value, scale: float | None) -> float:
    return 1 / math.sqrt(query.shape[3]) if scale is None else scale


def _name(*arguments: object) -> tuple[object, ...]:
    """Names a forward pass by what its weights depend on, for its backward pass."""
    return tuple(
        (x.buffer, x.offset, x.shape, x.strides) if isinstance(x, Value) else x for x in arguments
    )


@lowers("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    query: Value,
    key: Value,
    value: Value,
    dropout: float = 0,
    is_causal: bool = False,
    attn_mask: Value | None = None,
    scale: float | None = None,
) -> tuple[Value, Value]:
    require(not dropout and query.shape[:2] == key.shape[:2], "dropout, or shared heads")
    builder = query.builder
    scores = _product(query, key.transposed()) * _scale(query, scale)
    if is_causal:
        is_seen = torch.ones(scores.shape[2:], dtype=torch.bool).tril()
        scores = builder.bound_to(is_seen).where(scores, -math.inf)
    weights, log_totals = _softmax(scores + attn_mask if attn_mask else scores, 3)
    builder.notes[_name(query, key, is_causal, attn_mask, scale)] = weights
    return _product(weights, value), log_totals.squeeze([3])


@lowers("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(
    dy: Value,
    query: Value,
    key: Value,
    value: Value,
    _y: Value,
    _log_totals: Value,
    _dropout: float,
    is_causal: bool,
    attn_mask: Value | None = None,
    scale: float | None = None,
) -> tuple[Value, Value, Value]:
    weights = dy.builder.notes[_name(query, key, is_causal, attn_mask, scale)]
    d_weights = _product(dy, value.transposed())
    d_scores = (d_weights - (d_weights * weights).sum([3])) * weights * _scale(query, scale)
    return (
        _product(d_scores, key),
        _product(d_scores.transposed(), query),
        _product(weights.transposed(), dy),
    )
