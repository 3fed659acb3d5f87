"""Scores over several tasks, as Agarwal et al. (2021) define them for rliable."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hucc_launch.common.text import listed, number
from hucc_launch.results.ranking import Ranking, Result
from hucc_launch.results.scale import Scale, read_scale
from hucc_launch.results.series import Floats
from hucc_launch.results.sweep_view import Config

_RESAMPLES, _FEWEST_RESAMPLES = 20_000, 1000
_MAX_DRAWS = 2e7  # over all configs, so that a large sweep stays quick
# With fewer seeds than this, the stratified bootstrap's interval is too narrow.
_ENOUGH_SEEDS = 10


@dataclass
class Overall:
    """One config over all tasks. It has an IQM only if it has a score on each."""

    config: Config  # that of one task, for its shared values and its name
    means: dict[str, float | None]  # not normalised
    normalised: list[Floats]  # for each task, or empty
    iqm: float | None = None
    low: float | None = None
    high: float | None = None

    def improvement_over(self, other: "Overall") -> float | None:
        """Returns the chance that a run beats one of the other's, on a random task."""
        if not (self.normalised and other.normalised):
            return None
        pairs = zip(self.normalised, other.normalised, strict=True)
        return float(np.mean([(1 + np.sign(x[:, None] - y).mean()) / 2 for x, y in pairs]))

    def profile(self, thresholds: Floats) -> Floats:
        """Returns the share of runs that score above each threshold."""
        shares: Floats = np.mean([(x[:, None] > thresholds).mean(0) for x in self.normalised], 0)
        return shares


class Aggregate:
    """The configs over all tasks.

    Attributes:
        rows: Best first, and then those without an IQM.
        notes: What the reader must know about the numbers.
    """

    def __init__(self, rankings: Sequence[Ranking], scale_file: Path | None) -> None:
        self.notes: list[str] = []
        samples = self._samples(rankings)
        scale = self._scale(rankings, samples, scale_file)
        rows: dict[int, Overall] = {}
        tasks = [str(ranking.task) for ranking in rankings]
        for task, ranking in zip(tasks, rankings, strict=True):
            for result in ranking.results:
                config, (low, high) = result.config, scale[task]
                row = rows.setdefault(config.number, Overall(config, dict.fromkeys(tasks), []))
                if scores := samples.get(result):
                    row.means[task] = float(np.mean(scores))
                    row.normalised.append((np.array(scores) - low) / ((high - low) or 1))
        draws = sum(map(len, samples.values()))
        resamples = int(np.clip(_MAX_DRAWS / max(1, draws), _FEWEST_RESAMPLES, _RESAMPLES))
        for row in rows.values():
            if len(row.normalised) < len(tasks):
                row.normalised = []
                continue
            row.iqm = float(interquartile_mean([scores[None] for scores in row.normalised])[0])
            if min(map(len, row.normalised)) > 1:
                row.low, row.high = _interval(row.normalised, resamples)
        self.rows = sorted(rows.values(), key=lambda row: math.inf if row.iqm is None else -row.iqm)
        self.complete = [row for row in self.rows if row.normalised]
        if lacking := [row.config.label for row in self.rows if not row.normalised]:
            self.notes.append(
                f"These have no IQM, because a task is missing or was pruned: {listed(lacking, 3)}."
            )
        if any(len(scores) < _ENOUGH_SEEDS for row in self.rows for scores in row.normalised):
            self.notes.append(
                f"With fewer than {_ENOUGH_SEEDS} seeds, the IQM's interval is too narrow."
            )

    def _samples(self, rankings: Sequence[Ranking]) -> dict[Result, list[float]]:
        """Returns the scores to aggregate: all from fresh seeds, or all from the sweep's."""
        finalists = [each for ranking in rankings for each in ranking.finalists]
        counts = Counter(each.config.number for each in finalists)
        if sum(count == len(rankings) for count in counts.values()) < min(2, len(counts)):
            samples = {each: each.own for ranking in rankings for each in ranking.results}
            source = "the sweep's own seeds: too few configs have fresh ones on every task"
        else:
            samples = {each: each.decisive for each in finalists}
            source = "the fresh seeds, so a config needs those on every task"
        if any(ranking.confirmed for ranking in rankings):
            self.notes.append(f"The IQM is from {source}.")
        return {each: sample.counted for each, sample in samples.items() if not each.pruned}

    def _scale(
        self, rankings: Sequence[Ranking], samples: Mapping[Result, list[float]], file: Path | None
    ) -> Scale:
        if file:
            self.notes.append(f"Scores are normalised by {file.name}.")
            return read_scale(file, {str(each.task): each.scoring.maximize for each in rankings})
        scale = {}
        for ranking in rankings:
            scores = [score for each in ranking.results for score in samples.get(each, ())] or [0]
            low, high = min(scores), max(scores)
            scale[str(ranking.task)] = (low, high) if ranking.scoring.maximize else (high, low)
        ranges = [f"{task} {number(low)} to {number(high)}" for task, (low, high) in scale.items()]
        self.notes.append(
            "Scores are normalised so that each task's worst run here is 0 and its best is 1: "
            f"{listed(ranges)}. That depends on which runs are here, so for a paper, give --scale."
        )
        return scale


def interquartile_mean(tasks: Sequence[Floats]) -> Floats:
    """Returns the IQM of each row. Each task is an array [rows, seeds], and has the same weight."""
    scores = np.concatenate(tasks, 1)
    weights = np.concatenate([np.full(t.shape[1], 1 / t.shape[1] / len(tasks)) for t in tasks])
    order = scores.argsort(1)
    cut = scores.shape[1] // 4 / scores.shape[1]
    kept = np.diff(weights[order].cumsum(1).clip(cut, 1 - cut), prepend=cut)
    means: Floats = (np.take_along_axis(scores, order, 1) * kept).sum(1) / kept.sum(1)
    return means


def _interval(tasks: Sequence[Floats], resamples: int) -> tuple[float, float]:
    """Returns a 95% percentile interval, from resampling each task's seeds separately."""
    rng = np.random.default_rng(0)
    means = interquartile_mean([rng.choice(each, (resamples, len(each))) for each in tasks])
    low, high = np.quantile(means, [0.025, 0.975])
    return float(low), float(high)
