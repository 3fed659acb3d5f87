"""Stops a search whose trials keep failing, and says how to go on."""

import itertools
import math
import shlex
from collections import Counter
from collections.abc import Callable, Sequence

from hucc_launch.common.text import PROGRAM, counted
from hucc_launch.folders.record import State
from hucc_launch.jobs.failures import kind_of
from hucc_launch.jobs.health import read_health
from hucc_launch.search.definition import SearchEnding, SearchFolder
from hucc_launch.search.history import Trial

# The shortest streaks that stop a search: of one kind of error, and of any.
_SAME_FAILURES, _ANY_FAILURES = 5, 10
# Where part of the space fails, a streak must also be this unlikely at the earlier trials' rate.
_CHANCE = 1e-4


def all_failed(folder: SearchFolder, trials: Sequence[Trial]) -> SearchEnding | None:
    if not (trials and all(trial.error for trial in trials)):
        return None
    return _ending(folder, f"all {counted(len(trials), 'trial')}", trials, "choose a new folder")


def streak(folder: SearchFolder, trials: Sequence[Trial], token: str) -> SearchEnding | None:
    """Returns an ending if the latest trials of the command with this token have all failed.

    An earlier command's cause may have been mended, and an invalid config costs nothing.
    """
    valid = [trial for trial in trials if not any(run.is_invalid for run in trial.runs)]
    while valid and valid[-1].state is State.RUNNING:
        valid.pop()
    if not (valid and valid[-1].error):
        return None
    kind = kind_of(valid[-1].error)

    def failed_so(is_alike: Callable[[str], bool], shortest: int) -> list[Trial]:
        def has_failed(trial: Trial) -> bool:
            return bool(trial.error and is_alike(trial.error))

        def is_part(trial: Trial) -> bool:
            return has_failed(trial) and any(run.proposal.token == token for run in trial.runs)

        length = len(list(itertools.takewhile(is_part, reversed(valid))))
        before = valid[: len(valid) - length]
        if not all(trial.error for trial in before):
            rate = (sum(map(has_failed, before)) + 1) / (len(before) + 2)
            shortest = max(shortest, math.ceil(math.log(_CHANCE, rate)))
        return valid[len(before) :] if length >= shortest else []

    failed = failed_so(lambda error: kind_of(error) == kind, _SAME_FAILURES)
    if not (failed := failed or failed_so(bool, _ANY_FAILURES)):
        return None
    which = f"its last {len(failed)} trials"
    return _ending(folder, which, failed, "repeat its command to go on regardless")


def _ending(folder: SearchFolder, which: str, failed: Sequence[Trial], other: str) -> SearchEnding:
    errors = [str(trial.error) for trial in failed]
    ((kind, _),) = Counter(map(kind_of, errors)).most_common(1)
    error = next(each for each in errors if kind_of(each) == kind)
    reason = f"{which} failed, most of them with: {error.rstrip('.')}. "
    workers = (each for array in folder.arrays()[-1:] for each in read_health(array).values())
    if len(nodes := {each.node for each in workers if kind in each.errors}) == 1:
        reason += f"That has happened only on {nodes.pop()}. "
    runs = [run for trial in failed for run in trial.runs if run.state is State.FAILED]
    if not any(run.can_retry for run in runs):
        return SearchEnding(f"{reason}After mending that, choose a new folder", is_complete=False)
    retry = f"{PROGRAM} retry {shlex.quote(str(folder.sweep.path))} --code today"
    return SearchEnding(f"{reason}After mending that, use `{retry}`, or {other}", is_complete=False)
