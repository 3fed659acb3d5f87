"""Rewrites a list of steps into a quicker one with the same effect on lasting memory.

A pass knows nothing of modules. Of a step whose method it does not know, it assumes only that the
step may read any buffer among its arguments, and that it changes no buffer but its `writes`.
"""

import itertools

from hucc.capture.rewrites.epilogues import fold_epilogues
from hucc.capture.rewrites.fusion import fuse
from hucc.capture.rewrites.images import align_images, put_channels_last
from hucc.capture.rewrites.narrow import transpose_narrow
from hucc.capture.rewrites.rounding import round_in_products
from hucc.capture.rewrites.sharing import share
from hucc.capture.rewrites.unused import drop_unused
from hucc.capture.values import Step


def rewrite(steps: list[Step]) -> list[Step]:
    steps = drop_unused(steps)
    if _changes_shared_memory(steps):
        return steps
    steps = fold_epilogues(drop_unused(share(put_channels_last(steps))))
    return fuse(round_in_products(transpose_narrow(align_images(steps))))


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
