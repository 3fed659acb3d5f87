"""Checks a program against the torch call that it was recorded from."""

from collections.abc import Mapping

import numpy as np
from torch import Tensor

from hucc.capture.program import Program
from hucc.capture.trace import Buffer, Bytes, Trace, View

# Rounding can flip a ReLU or an argmax, and Adam takes a full step even for a gradient that is only
# rounding error. So this looks for gross differences, such as a write that was not recorded.
_OUTPUT_TOLERANCE, _STATE_TOLERANCE, _NEGLIGIBLE = 0.05, 0.5, 1e-4


def repeat_and_compare(trace: Trace, program: Program, outputs: Mapping[str, Tensor]) -> str | None:
    """Undoes the recorded call, and makes it again with the program and the same noise.

    Returns None if the results agree, and then the program's remain. Otherwise it puts torch's
    results back, and returns the name of what differed.
    """
    views = [view for call in trace.calls for view in _views([call.arguments, call.result])]
    is_float = {
        view.buffer: view.dtype.itemsize == 4 and view.dtype.is_floating_point for view in views
    }
    memory = {buffer: buffer.memory for buffer in is_float if buffer.memory is not None}
    after = {buffer: array.copy() for buffer, array in memory.items()}
    before = {b: old for b, old in trace.before.items() if b in after and _differ(old, after[b])}
    expected = {name: tensor.clone() for name, tensor in outputs.items()}
    for buffer, old in before.items():
        memory[buffer][:] = old
    try:
        program.native.run()
    except ValueError as error:
        difference: str | None = f"a check: {error}"
    else:
        difference = _different_output(outputs, expected)
        if not difference and not _same_state(before, after, memory, is_float):
            difference = "the weights"
    for buffer in after if difference else ():
        if _differ(memory[buffer], after[buffer]):
            memory[buffer][:] = after[buffer]
    trace.before = dict.fromkeys(trace.before, np.empty(0, np.uint8))  # frees the copies
    return difference


def _views(value: object) -> list[View]:
    if isinstance(value, View):
        return [value]
    return [view for each in value for view in _views(each)] if type(value) in (list, tuple) else []  # type: ignore[attr-defined]


def _differ(first: Bytes, second: Bytes) -> bool:
    return not np.array_equal(first, second)


def _different_output(found: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> str | None:
    for name, tensor in expected.items():
        want, got = tensor.double().nan_to_num(0, 0, 0), found[name].double().nan_to_num(0, 0, 0)
        if (
            got - want
        ).norm() > _OUTPUT_TOLERANCE * want.norm() + _NEGLIGIBLE * want.numel() ** 0.5:
            return name
    return None


def _same_state(
    before: Mapping[Buffer, Bytes],
    after: Mapping[Buffer, Bytes],
    now: Mapping[Buffer, Bytes],
    is_float: Mapping[Buffer, bool],
) -> bool:
    """Whether most of the tensors that torch changed have changed in about the same way."""
    wrong = 0
    for buffer, old in before.items():
        if not is_float[buffer]:
            wrong += _differ(after[buffer], now[buffer])
            continue
        start, want, got = (each.view(np.float32) for each in (old, after[buffer], now[buffer]))
        with np.errstate(all="ignore"):
            allowed = _STATE_TOLERANCE * np.abs(want - start).sum() + 1e-6 * np.abs(want).sum()
            wrong += bool(np.abs(got - want).sum() > allowed)
    return 4 * wrong <= len(before)
