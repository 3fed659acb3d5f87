"""What a run's ranks tell each other, so that all of them decide alike."""

from typing import NamedTuple

from hucc.errors import ActorError
from hucc.learning.ranks import Ranks
from hucc_launch.signals import StopRequest


class Report(NamedTuple):
    steps: int
    time_s: float  # of training
    since_save_s: float
    has_items: bool


class Council:
    """Its attributes are as of the last `confer`, and the same on every rank. Times are the first
    rank's."""

    def __init__(self, ranks: Ranks, stop: StopRequest) -> None:
        self._ranks, self._stop = ranks, stop
        self.steps_by_rank = [0] * ranks.count
        self.steps, self.time_s, self.since_save_s = 0, 0.0, 0.0
        self.all_have_items = self.is_stopping = self.knows_of_failure = False

    def confer(self, own: Report, ready: bool = True, failed: bool = False) -> bool:
        """Whether all are `ready`. Raises, once, if another has `failed`.

        Every call has the same form, so a failure can be told whatever the others are waiting for.
        """
        said = self._ranks.exchange((*own, ready, failed, self._stop.signal or 0))
        steps, times, since_save, have_items, are_ready, failures, signals = zip(*said, strict=True)
        self.steps_by_rank = list(map(int, steps))
        self.steps, self.time_s, self.since_save_s = (
            sum(self.steps_by_rank),
            times[0],
            since_save[0],
        )
        self.all_have_items, self.is_stopping = all(have_items), any(signals)
        if self.is_stopping:
            self._stop.take(int(max(signals)))
        if any(failures):
            self.knows_of_failure = True
            if not failed:
                rank = failures.index(True)
                log = f"ranks/{rank}/train.log" if rank else "train.log"
                raise ActorError(f"rank {rank} failed. The cause is in {log}.")
        return all(are_ready)
