"""Chooses the configs that a search confirms."""

import math
from collections.abc import Sequence

from hucc_launch.common.settings import is_task, key_of
from hucc_launch.folders.record import Lines, State
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.search.definition import FINALISTS
from hucc_launch.search.history import Trial
from hucc_launch.search.pruning import passed_rungs
from hucc_launch.search.space import Dimension, value_in

_NEAR = 0.02  # two numbers this close, as a share of their range, are as good as one setting
_ORDER = (State.DONE, State.PRUNED, State.FAILED)


def finalists(sweep: Sweep, trials: Sequence[Trial], space: Sequence[Dimension]) -> list[Trial]:
    """Returns the best trial and its rivals. Outside a suite, each task has its own.

    If too few have finished, the rivals are the pruned trials that got furthest, and then those
    that failed on only some seeds. The last is not a near copy of the best, if another is at hand.
    """
    by_task: dict[Lines, list[Trial]] = {}
    scored = (each for each in trials if each.state in _ORDER and not math.isnan(each.score))
    for trial in sorted(scored, key=lambda each: _rank(sweep, each)):
        task = tuple(line for line in trial.config if is_task(key_of(line)))
        by_task.setdefault(task if trial.suite_score is None else (), []).append(trial)
    chosen = []
    for best, *others in by_task.values():
        rivals = others[: FINALISTS - 1]
        different = next((each for each in others if not _is_near(space, best, each)), None)
        if different and different not in rivals:
            rivals[-1] = different
        chosen += [best, *rivals]
    return chosen


def _rank(sweep: Sweep, trial: Trial) -> tuple[int, float, float]:
    """Pruned trials stop at different rungs, whose scores cannot be compared."""
    run = sweep.run(trial.runs[0].id)
    rungs = passed_rungs(run, run.record_or_fault()) if trial.state is State.PRUNED else 0
    return _ORDER.index(trial.state), -rungs, -trial.score


def _is_near(space: Sequence[Dimension], one: Trial, other: Trial) -> bool:
    """A grid has no space, and all of its configs differ on purpose."""
    values = zip(space, map(value_in, one.config), map(value_in, other.config), strict=False)
    return bool(space) and all(
        a == b or (not key.is_categorical and abs(key.fraction_of(a) - key.fraction_of(b)) < _NEAR)
        for key, a, b in values
    )
