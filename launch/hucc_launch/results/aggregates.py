"""Scores over several tasks, as Agarwal et al. (2021) define them for rliable."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hucc_launch.common.scale import Scale, read_scale
from hucc_launch.common.text import digits_to_tell, listed, number
from hucc_launch.results.estimates import Moments, are_equal
from hucc_launch.results.ranking import Ranking, Result, Sample
from hucc_launch.results.runs import Run
from hucc_launch.results.series import Floats
from hucc_launch.results.standings import Entrant, compare, forget_other_races, placing_of
from hucc_launch.results.sweep_view import Config
from hucc_launch.search.definition import FINALISTS
from hucc_launch.search.suite import Suite, interquartile_mean

Normalisers = Mapping[str, Callable[[float], float]]  # of each task's scores
_PRUNED, _UNCONFIRMED = "pruned", "not confirmed"


class Cell(NamedTuple):
    """A config on one task."""

    sample: Sample  # the runs that the aggregate takes
    lack: str = ""  # why it has no scores

    @property
    def mean(self) -> float | None:
        return self.sample.estimate.mean if self.sample.estimate else None


class Overall:
    """One config over all tasks. It has an IQM only if it has a score on each.

    Attributes:
        config: That of one task, for its shared values and its name.
        normalised: Its scores on each task that the scale has, or empty.
    """

    def __init__(self, config: Config, cells: Mapping[str, Cell], scale: Normalisers) -> None:
        self.config, self.cells = config, cells
        self.normalised: list[Floats] = []
        self.iqm: float | None = None
        self.low: float | None = None
        self.high: float | None = None
        lacks, moments = {cell.lack for cell in cells.values()} - {""}, None
        if not (lacks or scale):
            moments = Moments(min(len(cell.sample.scores) for cell in cells.values()), 0, 0)
        elif not lacks:
            self.normalised = [np.array([*map(scale[t], cells[t].sample.scores)]) for t in scale]
            self.iqm, moments = interquartile_mean(self.normalised), _moments(self.normalised)
            if (half := moments.margin) and not are_equal(moments.mean, moments.mean + half):
                self.low = min(self.iqm, moments.mean) - half
                self.high = max(self.iqm, moments.mean) + half
        # A run that failed has no score, but it loses to any run that has one.
        self._outcomes = [
            np.sort(np.append(scores, [-math.inf] * cells[task].sample.failed))
            for task, scores in zip(scale, self.normalised, strict=False)
        ]
        failed = sum(cell.sample.failed for cell in cells.values())
        tried = failed + sum(len(cell.sample.scores) for cell in cells.values())
        was_dropped = _PRUNED in lacks or all(c.lack == _UNCONFIRMED for c in cells.values())
        fails = any(c.sample.failed >= max(1, len(c.sample.scores)) for c in cells.values())
        self.entrant = Entrant(config, self.iqm, moments, failed, tried, (), was_dropped, fails)

    def shown(self, decimals: int) -> list[str]:
        """Returns the IQM and its interval's ends, with more decimals if those would look equal."""
        digits = 4
        if self.low is not None and self.high is not None:
            decimals = max(decimals, -math.floor(math.log10(self.high - self.low)))
            digits = digits_to_tell(self.low, self.high)

        def text(value: float) -> str:
            is_short = abs(value) < 1e6 and decimals < 10
            return f"{value:z.{decimals}f}" if is_short else number(value, digits)

        return ["" if each is None else text(each) for each in (self.iqm, self.low, self.high)]

    def improvement_over(self, other: "Overall") -> float | None:
        """Returns the chance that a run beats one of the other's, on a random task."""
        if not (self.normalised and other.normalised):
            return None
        pairs = zip(self._outcomes, other._outcomes, strict=True)
        ranks = ((y.searchsorted(x) + y.searchsorted(x, "right")) / 2 / len(y) for x, y in pairs)
        return float(np.mean([each.mean() for each in ranks]))

    def profile(self, thresholds: Floats) -> Floats:
        """Returns the share of runs that score above each threshold."""
        shares: Floats = np.mean([(x[:, None] > thresholds).mean(0) for x in self._outcomes], 0)
        return shares


class Aggregate:
    """The configs over all tasks.

    Attributes:
        rows: Best first, and then those without an IQM.
        is_fresh: Whether the scores are those of the confirmation.
        notes: What the reader must know about the numbers.
        is_ranked: Whether ranks within each task stand in for normalised scores.

    Without a `scale_file`, scores are normalised as the `suite` has them, if one is given.
    """

    def __init__(
        self,
        rankings: Sequence[Ranking],
        scale_file: Path | None,
        suite: Suite | None = None,
        may_be_fresh: bool = True,
    ) -> None:
        self.rankings, self.notes = rankings, list[str]()
        self.is_fresh = may_be_fresh and self._can_take_fresh_seeds()
        self.is_ranked = bool(suite and not (suite.scale or scale_file))
        absent = {str(ranking.task): Cell(Sample(), "not run") for ranking in rankings}
        found: dict[int, tuple[Config, dict[str, Cell]]] = {}
        runs: dict[int, list[Run]] = {}
        for ranking in rankings:
            for result in ranking.results:
                own = result.decisive_runs if self.is_fresh else result.config.runs
                runs.setdefault(result.config.number, []).extend(own)
                _, cells = found.setdefault(result.config.number, (result.config, dict(absent)))
                cells[str(ranking.task)] = self._cell(result, ranking)
        every = [cells for _, cells in found.values()]
        if suite and not scale_file:
            scale = self._normalisers_of(suite, every)
        else:
            scale = {task: _between(*ends) for task, ends in self._scale(every, scale_file).items()}
        self.rows = [Overall(config, cells, scale) for config, cells in found.values()]
        for row in self.rows:
            row.entrant.placing = placing_of(runs[row.config.number], rankings[0].scoring)
            # Such as a finalist from before a task was added.
            if suite and any(cell.lack == _UNCONFIRMED for cell in row.cells.values()):
                row.entrant.pruned = True
        forget_other_races([row.entrant for row in self.rows])
        self.rows.sort(key=lambda row: row.entrant.order)
        compare([row.entrant for row in self.rows])
        self.complete = [row for row in self.rows if row.normalised]
        if any(row.entrant.failed for row in self.complete):
            self.notes.append(
                "The IQM and the means are over the runs that have a score. A config ranks last if "
                "half of its runs failed on any task."
            )

    def challengers(self) -> set[int]:
        """Returns the configs that would be confirmed now, by these scores, and have not been."""
        results = (each for ranking in self.rankings for each in ranking.results)
        counts = Counter(each.config.number for each in results if each.is_finalist)
        eligible = [row.config.number for row in self.complete if not row.entrant.failed]
        places = [n for n, each in enumerate(eligible) if counts[each] == len(self.rankings)]
        ahead = eligible[: min(FINALISTS, max(places, default=0))]
        return {each for each in ahead if counts[each] < len(self.rankings)}

    def _normalisers_of(self, suite: Suite, rows: Sequence[Mapping[str, Cell]]) -> Normalisers:
        self.notes.append(
            f"Scores are normalised by {suite.sheet}, as it was when the sweep was submitted."
            if suite.scale
            else "A run's rank is the share of its task's runs here that it beats. That depends on "
            "which runs are here, so for a paper, give --scale."
        )

        def normaliser(task: str, sign: int) -> Callable[[float], float]:
            rivals = (sign * score for row in rows for score in row[task].sample.scores)
            convert = suite.normaliser(task, rivals)
            return lambda score: convert(sign * score)

        return {str(r.task): normaliser(str(r.task), r.scoring.sign) for r in self.rankings}

    def _can_take_fresh_seeds(self) -> bool:
        if not any(ranking.confirmed for ranking in self.rankings):
            return False
        finalists = (each for ranking in self.rankings for each in ranking.finalists)
        counts = Counter(each.config.number for each in finalists if not each.is_challenger)
        everywhere = sum(count == len(self.rankings) for count in counts.values())
        source = "the fresh seeds, so a config needs those on every task"
        if not (is_enough := everywhere >= min(2, len(counts))):
            source = "the sweep's own seeds: too few configs have fresh ones on every task"
        self.notes.append(f"The IQM is from {source}.")
        return is_enough

    def _cell(self, result: Result, ranking: Ranking) -> Cell:
        sample = result.decisive if self.is_fresh else result.own
        if result.pruned and sample is result.own:
            return Cell(Sample(), _PRUNED)
        if sample.failed and not sample.scores:
            return Cell(sample, "failed")
        if self.is_fresh and ranking.confirmed and not result.is_finalist:
            return Cell(Sample(), _UNCONFIRMED)
        if all(run.state.is_final for run in result.config.all_runs):
            return Cell(sample, "" if sample.scores else "no score")
        return Cell(sample, "" if sample.scores else "unfinished")

    def _scale(self, rows: Sequence[Mapping[str, Cell]], file: Path | None) -> Scale:
        directions = {str(each.task): each.scoring.maximize for each in self.rankings}
        if file:
            self.notes.append(f"Scores are normalised by {file.name}.")
            ends = read_scale(file, directions)
            return {task: ends[task] for task in directions}
        scale, level = {}, []
        for task, maximize in directions.items():
            if not (scores := [score for row in rows for score in row[task].sample.scores]):
                continue
            low, high = min(scores), max(scores)
            if are_equal(low, high):
                level.append(f"{task} {number(low)}")
            else:
                scale[task] = (low, high) if maximize else (high, low)
        if ranges := [f"{t} {number(low)} to {number(high)}" for t, (low, high) in scale.items()]:
            self.notes.append(
                "Scores are normalised so that each task's worst run here is 0 and its best is 1: "
                f"{listed(ranges)}. That depends on which runs are here, so for a paper, give "
                "--scale."
            )
        if level:
            self.notes.append(
                "A task on which every run has the same score is left out of the IQM, unless "
                f"--scale says what that score is worth: {listed(level)}."
            )
        return scale


def _between(low: float, high: float) -> Callable[[float], float]:
    return lambda score: (score / 2 - low / 2) / (high / 2 - low / 2)  # halves cannot overflow


def _pooled(tasks: Sequence[Floats]) -> tuple[Floats, Floats]:
    """Returns all scores in ascending order, and their weights."""
    scores = np.concatenate(tasks)
    weights = np.concatenate([np.full(len(each), 1 / len(each) / len(tasks)) for each in tasks])
    order = scores.argsort()
    return scores[order], weights[order]


def _moments(tasks: Sequence[Floats]) -> Moments:
    """Returns the mean of the exact middle half, as a sample that has the same standard error.

    The error is Tukey and McLaughlin's, from each task's scores clipped to the quartiles of all.
    Its degrees of freedom are Satterthwaite's. A percentile bootstrap would be too narrow with few
    seeds. See benchmarks/report_statistics.py.
    """
    scores, weights = _pooled(tasks)
    mean, fewest = interquartile_mean(tasks, cut=0.25), min(map(len, tasks))
    # With equal weights, the i-th of n scores stands at i / (n + 1).
    places = ((weights.cumsum() - weights / 2) * len(scores) + 0.5) / (len(scores) + 1)
    low, high = np.interp([0.25, 0.75], places, scores)
    clipped = [Moments.of(each.clip(low, high).tolist()) for each in tasks]
    errors = [2 * each.spread / each.size**0.5 / len(tasks) for each in clipped]
    if fewest < 2 or not (error := math.hypot(*errors)):
        return Moments(fewest, mean, 0)
    pairs = zip(errors, clipped, strict=True)
    size = 1 + 1 / sum((own / error) ** 4 / (each.size - 1) for own, each in pairs)
    return Moments(size, mean, error * size**0.5)
