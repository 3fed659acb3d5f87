"""Drops the steps whose results nothing uses."""

from hucc.capture.trace import Buffer
from hucc.capture.values import Step


def drop_unused(steps: list[Step]) -> list[Step]:
    needed, used = [], set[Buffer]()
    for step in reversed(steps):
        if not step.writes or any(b.memory is not None or b in used for b in step.writes):
            used.update(step.buffers)
            needed.append(step)
    return needed[::-1]
