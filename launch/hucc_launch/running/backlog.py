"""A job's view of its queue: the runs that it holds, those that wait, and a search's next."""

import contextlib
import json
import math
import socket
import time
from collections import deque
from collections.abc import Sequence

from hucc_launch.common.errors import LaunchError
from hucc_launch.jobs.array import MAX_KILLS, JobArray, Work
from hucc_launch.running.processes import MESSAGE_BYTES, Helper
from hucc_launch.running.second_opinion import SecondOpinion
from hucc_launch.search.definition import SearchEnding, SearchFolder

# A busy job lists the queue at most this often, to spare a shared file system.
_LISTING_S = 5.0


class Proposals:
    """A worker's end of its proposer: the process that makes a search's next runs.

    Making a run needs the app's configs and perhaps Optuna, and may hang. So the supervisor leaves
    it to `submitting/proposer.py`, and never waits for an answer.
    """

    def __init__(self, array: JobArray) -> None:
        self._array, self._deaths = array, 0
        self._start()

    def ask(self) -> None:
        with contextlib.suppress(ConnectionError):  # `answer` finds that it has died
            self.channel.send(b"next")

    def answer(self) -> bool | None:
        """Returns whether the last request has found runs, or None if it is still open."""
        if self._deaths > MAX_KILLS:
            return False
        try:
            answer = json.loads(self.channel.recv(MESSAGE_BYTES) or "{}")
        except BlockingIOError:
            return None
        except ConnectionError:
            answer = {}
        if "queued" in answer:
            self._deaths = 0
            return bool(answer["queued"])
        self.close()
        self._deaths += 1
        self._start()
        if self._deaths <= MAX_KILLS:
            self.ask()
            return None
        cause = answer.get("error", "its process was killed")
        remedy = "After mending that, repeat its command"
        reason = f"the next run could not be proposed: {cause.rstrip('.')}. {remedy}"
        ending = SearchEnding(reason, is_complete=False)
        with contextlib.suppress(OSError, LaunchError):
            SearchFolder.of(self._array).end(ending)
        return False

    def close(self) -> None:
        self._proposer.close()

    def _start(self) -> None:
        one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        self._proposer = Helper("submitting.proposer", self._array.path, None, one_thread)
        self.channel = self._proposer.channel
        self.channel.setblocking(False)


class Backlog:
    """The runs that a job has yet to start.

    Args:
        held: The runs that the job holds at its start. On one machine, they may be of many arrays.
        proposals: For a search, where to ask for more runs once the queue is empty.
        asks_first: Whether to ask after each run, even though others are waiting.
        opinion: If the queue is shared, what stops this one when its runs keep failing.
    """

    def __init__(
        self,
        array: JobArray,
        task: int,
        held: Sequence[Work],
        proposals: Proposals | None = None,
        asks_first: bool = False,
        opinion: SecondOpinion | None = None,
    ) -> None:
        self._array, self._task, self._own = array, task, deque(held)
        self._listed: deque[str] = deque()
        self._listed_at = -math.inf
        self._seen = set(array.queue.entries(task))
        self._proposals, self._asks_first, self._opinion = proposals, asks_first, opinion
        self.may_grow = bool(proposals)  # until a request since the last run's end brings nothing
        self._exits = 0
        self._asked_after: int | None = None  # the exits before the request that is open

    @property
    def channels(self) -> list[socket.socket]:
        """The sockets on which news of more runs will arrive."""
        is_asking = self._asked_after is not None
        return [self._proposals.channel] if self._proposals and is_asking else []

    @property
    def expects_more(self) -> bool:
        """Whether `take` may yet return a run, although it has just returned none."""
        if self._opinion and self._opinion.is_paused:
            return not self._opinion.has_stopped
        return self.may_grow

    def take(self, is_idle: bool) -> Work | None:
        """Returns the next run, which may no longer be due. `is_idle` means no run is active."""
        proposals, opinion = self._proposals, self._opinion
        if proposals and self.channels and (has_runs := proposals.answer()) is not None:
            self.may_grow = has_runs or self._asked_after != self._exits
            self._asked_after, self._listed_at = None, -math.inf
        if opinion and not self._own:
            was_paused = opinion.is_paused
            if opinion.pauses(is_idle):
                return None
            if was_paused:
                self.may_grow = bool(proposals)
        # A member that has failed is not replaced while that may be this node's fault.
        is_failing = opinion and opinion.is_failing
        must_ask = self.may_grow and self._asks_first and self._exits > 0 and not is_failing
        work = None if must_ask else self._take(is_idle)
        if work and opinion:
            opinion.note_start(work)
        elif not work and proposals and self.may_grow and self._asked_after is None:
            self._asked_after = self._exits
            proposals.ask()
        elif opinion and is_idle and not self.may_grow:
            opinion.pauses(is_idle, is_leaving=True)
        return work

    def note_exit(self, work: Work) -> None:
        """Called once the end of a run's process is recorded. A search may then propose more."""
        self._exits += 1
        self.may_grow = bool(self._proposals)
        if self._opinion:
            self._opinion.note_exit(work)

    def repeat(self, work: Work) -> None:
        """Puts a run at the front."""
        self._own.appendleft(work)

    def postpone(self, work: Work, is_requeued: bool) -> None:
        """Puts a run that waits for others at the back, or leaves it for the job's next start."""
        if self._array.is_shared:
            self._array.queue.give_back(self._task, work.run.id, last=True)
            self._listed_at = -math.inf
        elif not is_requeued:
            self._own.append(work)

    def _take(self, is_idle: bool) -> Work | None:
        if self._own:
            return self._own.popleft()
        if time.monotonic() - self._listed_at > _LISTING_S:
            self._list()
        if not (work := self._take_listed()) and is_idle:
            self._list()
            work = self._take_listed()
        return work

    def _list(self) -> None:
        self._listed, self._listed_at = deque(self._array.queue.entries()), time.monotonic()
        if not self._seen.isdisjoint(self._listed):  # they may have been put back since
            self._seen = set(self._array.queue.entries(self._task))

    def _take_listed(self) -> Work | None:
        while self._listed:
            entry = self._listed.popleft()
            # A network disk's listing can lag, and still show a run that this job has taken.
            if entry not in self._seen and (run_id := self._array.queue.take(self._task, entry)):
                self._seen.add(entry)
                return self._array.work(self._task, run_id)
        return None
