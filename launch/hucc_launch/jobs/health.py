"""What each worker tells the others about how its runs end, in its array's `TASK.health`."""

import enum
import json
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from hucc_launch.common.files import read_bytes, write_json
from hucc_launch.jobs.array import JobArray


class Condition(enum.StrEnum):
    WORKING = "working"
    WAITING = "waiting"  # for another worker to try the runs that have failed here
    STOPPED = "stopped"  # it has ended because of those failures
    ENDED = "ended"


@dataclass
class Health:
    node: str
    condition: Condition = Condition.WORKING
    has_worked: bool = False  # whether a run has
    is_broken: bool = False  # whether a run that failed here has worked elsewhere
    errors: list[str] = field(default_factory=list)  # their kinds, since a run last worked
    cleared: list[str] = field(default_factory=list)  # the kinds after which a run has worked
    complaint: str = ""  # why it waits, or has stopped

    def write(self, array: JobArray, task: int) -> None:
        with suppress(OSError):  # a full disk is no reason to end a job
            write_json(array.path / f"{task}.health", vars(self), durable=False)

    def is_suspect(self, workers: Collection["Health"]) -> bool:
        """Whether it has had an error that may be its node's fault."""
        return not all(is_configs_error(kind, workers) for kind in self.errors)


def read_health(array: JobArray) -> dict[int, Health]:
    found = {}
    for file in array.path.glob("[0-9]*.health"):
        with suppress(OSError, ValueError, TypeError):
            health = found[int(file.stem)] = Health(**json.loads(read_bytes(file)))
            health.condition = Condition(health.condition)
    return found


def is_configs_error(kind: str, workers: Collection[Health]) -> bool:
    """Whether the workers have shown that this kind of error needs no broken node."""
    affected = [each for each in workers if kind in each.errors]
    is_sound = any(w.has_worked and w.condition is not Condition.STOPPED for w in affected)
    has_spread = len({each.node for each in affected}) > 1
    return (is_sound and has_spread) or any(kind in each.cleared for each in workers)


def complaints(arrays: Iterable[JobArray]) -> list[str]:
    """Returns a line for each worker that takes no more runs because they keep failing there."""
    lines = []
    for array in arrays:
        workers = read_health(array).values()
        suspects = [each for each in workers if each.complaint and each.is_suspect(workers)]
        if any(w.has_worked for w in workers) or not any(
            w.errors and not w.complaint for w in workers
        ):
            lines += [each.complaint for each in suspects]  # unless the app fails everywhere
    return sorted(set(lines))
