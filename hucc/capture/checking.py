"""Checks a program against torch, tensor by tensor.

Rounding alone can make a tensor differ by far more than its last digits: it can flip a ReLU or an
argmax, and Adam takes a full step even for a gradient that is only rounding error. So a difference
beyond a tight tolerance is compared with how far that same tensor moves when the program's inputs
are disturbed in their last digits. It is a mismatch if that does not explain it.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hucc.capture.program import Program
from hucc.capture.trace import Buffer, Bytes, Trace

# A tensor may differ by these shares of how much torch changed it, and of its own norm.
_OF_CHANGE, _OF_NORM = 1e-4, 2e-7
# And by this much in any case, for a scalar that is zero but for rounding, and for other tensors.
_SCALAR_FLOOR, _FLOOR = 1e-6, 1e-12
_DISTURBANCE, _MAX_TRIALS = 1e-6, 64
# A further difference may be this many times what a disturbance causes, and more in a noisy tensor.
_MARGIN, _MARGIN_OF_NOISE = 4, 1000


class _Compared(NamedTuple):
    name: str
    now: NDArray[np.generic]  # the memory that the program writes
    expected: NDArray[np.generic]  # a copy of what torch gave
    before: NDArray[np.generic] | None  # a copy of what the memory held, if the call read that


class _Difference(NamedTuple):
    compared: _Compared
    found: NDArray[np.generic]  # a copy of what the program gave
    excess: float  # its distance from torch's, beyond the tolerance


def repeat_and_compare(
    trace: Trace,
    program: Program,
    outputs: Mapping[str, tuple[Tensor, Tensor]],
    inputs: Iterable[Tensor],
) -> str | None:
    """Undoes the recorded call, and makes it again with the program and the same noise.

    Args:
        trace: The call that torch has just made.
        program: It was built from that trace, or from an earlier one with the same signature.
        outputs: The call's new tensors by name, as torch gave them and as the program gives them.
        inputs: Tensors that may be disturbed for a moment, such as the weights and the batch.

    Returns:
        None if the results agree, and then the program's remain. Otherwise the name of the first
        tensor that differs, and then torch's results remain.
    """
    after = {buffer: buffer.memory.copy() for buffer in trace.lasting if buffer.memory is not None}
    compared = [
        _Compared(name, ours.detach().numpy(), theirs.detach().numpy().copy(), None)
        for name, (theirs, ours) in outputs.items()
    ]
    compared += [
        _Compared(f"a tensor that {each.origin} uses", *map(each.typed, (None, after[each], old)))
        for each, old in trace.before.items()
    ]
    for ours, theirs in zip(program.noise, trace.noise, strict=True):
        ours.drawn.copy_(theirs.drawn)
    restore(trace.before)
    try:
        program.native.run()
    except ValueError as error:
        difference: str | None = f"a check: {error}"
    else:
        with np.errstate(all="ignore"):
            difference = _unexplained_difference(compared, trace, program, inputs)
    if difference:
        restore(after)
    return difference


def restore(copies: Mapping[Buffer, Bytes]) -> None:
    for buffer, copy in copies.items():
        # Memory that nothing writes may be read-only.
        if buffer.memory is not None and not np.array_equal(buffer.memory, copy):
            buffer.memory[:] = copy


def _unexplained_difference(
    compared: list[_Compared], trace: Trace, program: Program, inputs: Iterable[Tensor]
) -> str | None:
    excesses = ((each, _excess(each)) for each in compared)
    differing = [_Difference(each, each.now.copy(), excess) for each, excess in excesses if excess]
    if not differing:
        return None
    addresses = {each.untyped_storage().data_ptr() for each in inputs}
    arrays = [each.typed() for each in trace.before if each.dtype is torch.float32]
    disturbed = [each for each in arrays if each.ctypes.data in addresses]
    random = np.random.default_rng(0)
    for _ in range(_MAX_TRIALS):
        restore(trace.before)
        for values in disturbed:  # whole numbers, such as counts, stay exact
            noise = random.standard_normal(len(values), np.float32) * _DISTURBANCE
            values *= 1 + noise * (values != values.round())
        shifts = [_shift(each.compared) for each in differing]
        try:
            program.native.run()
        except ValueError:  # a disturbed probability may be above 1, for example
            continue
        pairs = zip(differing, shifts, strict=True)
        differing = [each for each, shift in pairs if not _is_explained(each, shift)]
        if not differing:
            restore(trace.before)
            program.native.run()
            return None
    return differing[0].compared.name


def _is_explained(difference: _Difference, shift: NDArray[np.float64]) -> bool:
    """Whether a disturbed run has moved the tensor far enough. `shift` is its own disturbance."""
    (_, now, _, before), found, excess = difference
    moved = min(_distance(now, found), _distance(now - shift, found))
    # The more of a change is mere rounding, the more torch's rounding can exceed the program's.
    change = _distance(found, np.zeros(()) if before is None else before)
    share = moved / max(change, moved, _FLOOR)
    return excess <= moved * (_MARGIN + _MARGIN_OF_NOISE * share)


def _excess(compared: _Compared) -> float:
    """Returns by how much the program's tensor is further from torch's than the tolerance."""
    _, now, expected, before = compared
    if np.array_equal(now, expected):
        return 0
    if not np.isfinite(expected).all() and (before is None or np.isfinite(before).all()):
        return 0  # training has diverged, which is reported as such
    allowed = 0.0
    if expected.dtype.kind == "f":
        norm = _distance(expected, np.zeros((), expected.dtype))
        change = norm if before is None else _distance(expected, before)
        floor = _SCALAR_FLOOR if before is None and not expected.ndim else _FLOOR
        allowed = _OF_CHANGE * change + _OF_NORM * norm + floor
    is_finite = np.array_equal(np.isfinite(now), np.isfinite(expected))
    return max(0, _distance(now, expected) - allowed) if is_finite else np.inf


def _distance(first: NDArray[np.generic], second: NDArray[np.generic]) -> float:
    """Returns the Euclidean distance over the elements that are finite in both."""
    gaps = np.subtract(first, second, dtype=np.float64)
    return float(np.sqrt(np.square(gaps).sum(where=np.isfinite(gaps))))


def _shift(compared: _Compared) -> NDArray[np.float64]:
    if compared.before is None:
        return np.zeros(())
    return np.subtract(compared.now, compared.before, dtype=np.float64)
