"""Lets recorded code take a shortcut that only most inputs allow."""

from torch import Tensor

from hucc.capture.recording import active_recorder
from hucc.capture.trace import Trace
from hucc.core.torch_private import assert_in_operation

_MESSAGES = {
    True: "the record was made for a sparse mask",
    False: "the record was made for a dense mask",
}


def has_at_most(mask: Tensor, most: int) -> bool:
    """Returns whether at most this many elements are true. The caller must be right either way.

    A record holds the answer as a guard: its program raises on a mask with the other answer. Then
    it must have changed nothing, so after the record's first operation the answer is always no.
    """
    if not (recorder := active_recorder()):
        return bool(mask.sum() <= most)
    if recorder.next_number():
        return False
    answer = bool(mask.numpy().sum() <= most)
    assert_in_operation(mask.sum() <= most if answer else mask.sum() > most, _MESSAGES[answer])
    return answer


def guard_of(trace: Trace) -> str | None:
    """Returns the message with which the trace's guard fails, if it has one."""
    messages = (each.arguments[-1] for each in trace.calls if each.name == "_assert_async")
    return next((each for each in messages if each in _MESSAGES.values()), None)


def is_failed_guard(error: Exception) -> bool:
    return any(message in str(error) for message in _MESSAGES.values())
