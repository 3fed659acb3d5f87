"""Checks a program against torch, tensor by tensor.

Rounding alone can make a tensor differ by far more than its last digits, in two ways.

Adam takes a full step even for a gradient that is only rounding error. So a gradient is compared as
a whole, and its parameter in those elements on which the two gradients agree. Later steps of
the call read such a parameter, so if its whole gradient is rounding error, it is disturbed by as
much as its two values differ.

Rounding can also flip a ReLU or an argmax. So a difference beyond the tolerance is compared with
how far that same tensor moves when the program's inputs are disturbed in their last digits. It is a
mismatch if neither that nor a saturated function (see saturation.py) explains it.
"""

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hucc.capture.program import Program
from hucc.capture.saturation import DisturbedProgram
from hucc.capture.trace import Buffer, Bytes, Trace

# A tensor may differ by these shares of how much torch changed it, and of its own norm.
_OF_CHANGE, _OF_NORM = 1e-3, 5e-7
# And each element by this much. An output, such as a KL divergence, may be zero but for rounding.
_OUTPUT_FLOOR, _FLOOR = 1e-5, 1e-12
_AGREEMENT = 1e-4  # the relative difference up to which two gradients' elements agree
_NOISE = 0.1  # and that beyond which a gradient that rounding explains is nothing else
_DISTURBANCE, _MAX_TRIALS = 1e-6, 64
# A further difference may be this many times what a disturbance causes, and more in a noisy tensor.
_MARGIN, _MARGIN_OF_NOISE = 4, 1000

Values = NDArray[Any]


class Result(NamedTuple):
    """A new tensor of the call, as torch gave it and as the program gives it."""

    name: str
    of_torch: Tensor
    of_program: Tensor
    parameter: Tensor | None = None  # if it is a gradient


class _Compared(NamedTuple):
    name: str
    now: Values  # the memory that the program writes
    expected: Values  # a copy of what torch gave
    before: Values | None  # a copy of what the memory held, if that is older than the call
    floor: float
    of_trace: Values  # the memory that torch has written, which may be `now`


class _Difference(NamedTuple):
    compared: _Compared
    found: Values  # a copy of what the program gave
    excess: float  # its distance from torch's, beyond the tolerance


class _Drift(NamedTuple):
    """A step on a gradient about which torch and the program disagree altogether."""

    gradient: _Compared
    parameter: Values  # its memory
    gap: Values  # between its two new values


def repeat_and_compare(
    trace: Trace, program: Program, results: Sequence[Result], inputs: Iterable[Tensor]
) -> str | None:
    """Undoes the recorded call, and makes it again with the program and the same noise.

    Args:
        trace: The call that torch has just made.
        program: It was built from that trace, or from an earlier one with the same signature.
        results: The new tensors to compare. Every older one is compared anyway.
        inputs: Tensors that may be disturbed for a moment, such as the weights and the batch.

    Returns:
        None if the results agree, and then the program's remain. Otherwise the name of the first
        tensor that differs, and then torch's results remain.
    """
    after = snapshot(trace.lasting, trace.before)
    new = [
        _Compared(
            each.name,
            each.of_program.detach().numpy(),
            each.of_torch.detach().numpy().copy(),
            None,
            _OUTPUT_FLOOR if each.parameter is None else _FLOOR,
            each.of_torch.detach().numpy(),
        )
        for each in results
    ]
    checked = program.in_float32 or program
    with _same_noise(trace, checked) as draws_as_it_runs:
        difference = _compare(trace, checked, results, inputs, new, after)
    if difference:
        restore(after)
    elif draws_as_it_runs or program.in_float32:
        # What remains must not depend on whether the call was checked.
        restore(trace.before)
        if draws_as_it_runs:
            for generator, state in trace.generators.values():
                generator.set_state(state)
        program.native.run()
    return difference


@contextlib.contextmanager
def _same_noise(trace: Trace, program: Program) -> Iterator[bool]:
    """Gives the program the numbers that torch got. Yields whether some of its steps draw."""
    for ours, theirs in zip(program.noise, trace.noise, strict=True):
        ours.drawn.copy_(theirs.drawn)
    steps = [each for each in program.torch_calls if each.call.drawn is not None]
    drawn = (each.drawn for each in trace.calls if each.drawn is not None)
    for step, values in zip(steps, drawn, strict=True):
        step.replayed = values
    try:
        yield bool(steps)
    finally:
        for step in steps:
            step.replayed = None


def _compare(
    trace: Trace,
    program: Program,
    results: Sequence[Result],
    inputs: Iterable[Tensor],
    new: list[_Compared],
    after: Mapping[Buffer, Bytes],
) -> str | None:
    restore(trace.before)
    try:
        program.native.run()
    except Exception as error:
        return f"a check: {error}"
    older = {
        each.typed().ctypes.data: _Compared(
            f"a tensor that {each.origin} uses",
            each.typed(),
            each.typed(after[each]).copy(),
            each.typed(before),
            _FLOOR,
            each.typed(),
        )
        for each, before in trace.before.items()
        if each.memory is not None and not _is_same(each.memory, after[each])
    }
    with np.errstate(all="ignore"):
        pairs = ((each.parameter, gradient) for each, gradient in zip(results, new, strict=True))
        drifts = _excuse_noisy_steps([(p, g) for p, g in pairs if p is not None], older)
        return _unexplained([*new, *older.values()], trace, program, inputs, drifts)


def snapshot(
    buffers: Iterable[Buffer], earlier: Mapping[Buffer, Bytes] | None = None
) -> dict[Buffer, Bytes]:
    """Returns a copy of each one's memory. It shares the `earlier` ones that are still right."""
    copies = {}
    for buffer in buffers:
        if (memory := buffer.memory) is not None:
            copy = earlier.get(buffer) if earlier else None
            copies[buffer] = copy if copy is not None and _is_same(memory, copy) else memory.copy()
    return copies


def _is_same(first: Bytes, second: Bytes) -> Any:
    """For a small array, copying it is quicker than NumPy's comparison."""
    return first.tobytes() == second.tobytes() if len(first) < 2**16 else (first == second).all()


def restore(copies: Mapping[Buffer, Bytes]) -> None:
    for buffer, copy in copies.items():
        # Memory that nothing writes may be read-only.
        if buffer.memory is not None and not _is_same(buffer.memory, copy):
            buffer.memory[:] = copy


def _excuse_noisy_steps(
    gradients: Iterable[tuple[Tensor, _Compared]], older: Mapping[int, _Compared]
) -> list[_Drift]:
    """Expects the program's own values in the elements on which the two gradients disagree."""
    drifts = []
    for parameter, gradient in gradients:
        if compared := older.get(parameter.untyped_storage().data_ptr()):
            layout = parameter.shape, parameter.stride(), parameter.storage_offset()
            expected = torch.from_numpy(compared.expected).as_strided(*layout).numpy()
            values = parameter.detach().numpy()
            if _distance(gradient.now, gradient.expected) > _NOISE * _distance(
                gradient.expected, 0
            ):
                drifts.append(_Drift(gradient, values, values - expected))
            disagree = abs(gradient.now - gradient.expected) > _AGREEMENT * abs(gradient.expected)
            np.copyto(expected, values, where=disagree)
    return drifts


def _unexplained(
    compared: list[_Compared],
    trace: Trace,
    program: Program,
    inputs: Iterable[Tensor],
    drifts: Sequence[_Drift],
) -> str | None:
    """Returns the name of a tensor whose difference rounding does not explain, if there is one."""
    excesses = ((each, _excess(each)) for each in compared)
    differing = [_Difference(each, each.now.copy(), excess) for each, excess in excesses if excess]
    if not differing:
        return None
    addresses = {each.untyped_storage().data_ptr() for each in inputs}
    arrays = [each.typed() for each in trace.before if each.dtype is torch.float32]
    disturbed = [each for each in arrays if each.ctypes.data in addresses]
    differing = _unexplained_by_disturbance(differing, trace, program, disturbed, ())
    # A wrong gradient must not excuse itself, so rounding alone has to explain all of these.
    if drifts and not any(
        each.compared is drift.gradient for each in differing for drift in drifts
    ):
        differing = _unexplained_by_disturbance(differing, trace, program, disturbed, drifts)
    if differing and (differing := _unexplained_by_saturation(differing, trace)):
        return differing[0].compared.name
    restore(trace.before)
    program.native.run()
    return None


def _unexplained_by_disturbance(
    differing: list[_Difference],
    trace: Trace,
    program: Program,
    disturbed: Sequence[Values],
    drifts: Sequence[_Drift],
) -> list[_Difference]:
    random = np.random.default_rng(0)
    for _ in range(_MAX_TRIALS):
        if not differing:
            break
        restore(trace.before)
        for values in disturbed:  # whole numbers, such as counts, stay exact
            noise = random.standard_normal(len(values), np.float32) * _DISTURBANCE
            values *= 1 + noise * (values != values.round())
        for _, values, gap in drifts:
            values += gap * random.standard_normal(gap.shape, np.float32)
        shifts = [_shift(each.compared) for each in differing]
        try:
            program.native.run()
        except Exception:  # a disturbed probability may be above 1, for example
            continue
        pairs = zip(differing, shifts, strict=True)
        differing = [each for each, shift in pairs if not _is_explained(each, shift)]
    return differing


def _unexplained_by_saturation(differing: list[_Difference], trace: Trace) -> list[_Difference]:
    """Compares two runs of a new program, so a fault of the checked one explains nothing."""
    disturbed = DisturbedProgram(trace)
    with _same_noise(trace, disturbed.program), contextlib.suppress(Exception):  # as by an assert
        restore(trace.before)
        disturbed.program.native.run()
        plain = [(each, each.compared.of_trace.copy()) for each in differing]
        for _ in disturbed.disturbances(_MAX_TRIALS):
            restore(trace.before)
            disturbed.program.native.run()
            plain = [
                (each, values)
                for each, values in plain
                if not _is_within(each, _distance(each.compared.of_trace, values))
            ]
            if not (differing := [each for each, _ in plain]):
                break
    return differing


def _excess(compared: _Compared) -> float:
    """Returns by how much the program's tensor is further from torch's than the tolerance."""
    _, now, expected, before, floor, _ = compared
    if not np.isfinite(expected).all():
        if before is None or np.isfinite(before).all():
            return 0  # training has diverged, which is reported as such
    elif not np.isfinite(now).all():
        return math.inf
    allowed = 0.0
    if expected.dtype.kind == "f":
        norm = _distance(expected, 0)
        change = norm if before is None else _distance(expected, before)
        allowed = _OF_CHANGE * change + _OF_NORM * norm + floor * math.sqrt(expected.size)
    return max(0, _distance(now, expected) - allowed)


def _shift(compared: _Compared) -> Values | float:
    """Returns a tensor's own disturbance, which it keeps, and which says nothing of its step."""
    if compared.before is None:
        return 0.0
    shift: Values = np.subtract(compared.now, compared.before, dtype=np.float64)
    return shift


def _is_explained(difference: _Difference, shift: Values | float) -> bool:
    """Whether the disturbed run that has just ended has moved the tensor far enough."""
    now, found = difference.compared.now, difference.found
    return _is_within(difference, min(_distance(now, found), _distance(now - shift, found)))


def _is_within(difference: _Difference, moved: float) -> bool:
    """Whether rounding may cause the difference, given how far a disturbance moves the tensor."""
    before, found, excess = difference.compared.before, difference.found, difference.excess
    # The more of a change is mere rounding, the more torch's rounding can exceed the program's.
    share = moved / max(_distance(found, 0 if before is None else before), moved, _FLOOR)
    return excess <= moved * (_MARGIN + _MARGIN_OF_NOISE * share)


def _distance(first: Values, second: Values | float) -> float:
    """Returns the Euclidean distance over the elements that are finite in both."""
    gaps = np.subtract(first, second, dtype=np.float64)
    return float(np.sqrt(np.square(gaps).sum(where=np.isfinite(gaps))))
