"""Rewrites a list of steps into a quicker one with the same effect on lasting memory.

A pass knows nothing of modules. Of a step whose method it does not know, it assumes only that the
step may read any buffer among its arguments, and that it changes no buffer but its `writes`.
"""

import itertools
from collections.abc import Callable

from hucc.capture.rewrites.unused import drop_unused
from hucc.capture.values import Step

PASSES: list[Callable[[list[Step]], list[Step]]] = []


def rewrite(steps: list[Step]) -> list[Step]:
    steps = drop_unused(steps)
    if _changes_shared_memory(steps):
        return steps
    for each in PASSES:
        steps = drop_unused(each(steps))
    return steps


def _changes_shared_memory(steps: list[Step]) -> bool:
    """Whether a buffer that is written overlaps another, as two `torch.from_numpy` may."""
    written = {buffer for step in steps for buffer in step.writes}
    spans = sorted(
        (start := buffer.memory.ctypes.data, start + len(buffer.memory), buffer in written)
        for buffer in {buffer for step in steps for buffer in step.buffers}
        if buffer.memory is not None
    )
    return any(
        is_written or span[2]
        for index, (_, end, is_written) in enumerate(spans)
        for span in itertools.takewhile(lambda span: span[0] < end, spans[index + 1 :])  # noqa: B023
    )
