"""Replaces calls in which torch would read a tensor with calls that give the same result."""

import ast
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hucc.capture.syntax import running_node
from hucc.capture.trace import leaves_in
from hucc.core.torch_private import foreach_lerp

# For each of these functions, the keyword whose number multiplies the second operand.
_FACTORS = {"add": "alpha", "sub": "alpha", "addcmul": "value", "addcdiv": "value"}
# A call with no keywords gets to `call_equivalent` only if its function is one of these.
WITH_EQUIVALENTS: set[Any] = {functional.one_hot, Tensor.__setitem__, Tensor.__getitem__}
WITH_EQUIVALENTS |= {foreach_lerp, torch.full_like, Tensor.new_full}


def call_equivalent(frame: FrameType, function: Any, arguments: Any, keywords: Any) -> Any:
    """Returns NotImplemented for a call that the caller must make itself."""
    if function is functional.one_hot:
        return _one_hot(*arguments, **keywords)
    if function is Tensor.__setitem__ or function is Tensor.__getitem__:
        return _index(frame, *arguments)
    if function is foreach_lerp and len(arguments) == 3 and _is_number(arguments[2]):
        starts, ends, weight = arguments
        return [x.lerp_(end, weight.to(x.dtype)) for x, end in zip(starts, ends, strict=True)]
    if function in (torch.full_like, Tensor.new_full) and arguments and _is_number(arguments[-1]):
        (result := function(*arguments[:-1], 0, **keywords)).detach().fill_(arguments[-1])
        return result
    key = _FACTORS.get(getattr(function, "__name__", "").removesuffix("_"))
    if _is_number(keywords.get(key)) and len(arguments) > 1:
        x, scaled, *others = arguments
        if all(isinstance(each, Tensor) and each.dtype is torch.float32 for each in arguments):
            keywords = dict(keywords)
            return function(x, scaled * keywords.pop(key).float(), *others, **keywords)
    return NotImplemented


def _is_number(value: Any) -> bool:
    """Whether it is a tensor that torch accepts in place of a real number."""
    return isinstance(value, Tensor) and not (
        value.dim() or value.requires_grad or value.is_complex()
    )


def _one_hot(input: Tensor, num_classes: Any = -1) -> Tensor:
    """torch's own reads the indices in order to check them. A scatter checks them itself."""
    if not (isinstance(num_classes, int) and num_classes > 0 and input.dtype is torch.int64):
        return functional.one_hot(input, num_classes)
    return input.new_zeros(*input.shape, num_classes).scatter_(-1, input.unsqueeze(-1), 1)


def _index(frame: FrameType, x: Tensor, index: Any, *value: Any) -> Any:
    """Reads `x[index]`, or assigns the value, if one part of the index is a tensor with no axes."""
    parts = index if type(index) is tuple else (index,)
    found = [each for each in parts if type(each) not in (int, slice, type(None), type(...))]
    if len(found) != 1 or not _is_number(position := found[0]) or position.dtype is not torch.int64:
        return NotImplemented

    def at(part: Any) -> tuple[Any, ...]:
        return tuple(part if each is position else each for each in parts)

    if not value:  # torch gives a view, but a record's views cannot move
        if not _is_used_up(running_node(frame, ast.Subscript)):
            return NotImplemented
        return x[at(position[None])].reshape(x[at(0)].shape)
    row = x.new_empty(x[at(0)].shape)
    row[...] = value[0]
    x[at(position[None])] = row.view(x[at(slice(1))].shape)
    return None


def _is_used_up(node: Any) -> bool:
    """Whether an expression's value is consumed before any code could tell a copy from a view."""
    match node and node.parent:
        case ast.Attribute(attr="clone" | "mean" | "sum"):
            return True
        case ast.BinOp(right=last) | ast.AugAssign(value=last) | ast.Compare(comparators=[last]):
            return last is node or not leaves_in([*ast.walk(last)], ast.Call)
    return False
