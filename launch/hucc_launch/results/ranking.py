"""The configs of one task, ranked by their scores over seeds."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from hucc_launch.common.rules import UPDATES
from hucc_launch.results.estimates import Estimate, estimate, worse_than_first
from hucc_launch.results.runs import Run, shown
from hucc_launch.results.sweep_view import Config


class Scoring(NamedTuple):
    """How a run's curve becomes one number."""

    metric: str
    maximize: bool
    last: int = 1  # the number of final values to average
    is_area: bool = False

    @property
    def sign(self) -> int:
        return 1 if self.maximize else -1

    @property
    def name(self) -> str:
        if self.is_area:
            return f"Mean {self.metric} over training"
        return (
            f"Final {self.metric}"
            if self.last == 1
            else f"Mean of the last {self.last} {self.metric}"
        )

    def __str__(self) -> str:
        return f"{self.name}, {'higher' if self.maximize else 'lower'} is better"

    def of(self, run: Run) -> float | None:
        """Returns a run's score, which is NaN if it has diverged, or None if it has none."""
        if _made_no_update(run):
            return None
        if (latest := run.curves.latest(self.metric)) is None or latest[1] is None:
            return latest and math.nan
        if self.is_area:
            return run.curves.mean_over_steps(self.metric)
        if self.last == 1:
            return latest[1]
        values = run.curves.last_few(self.metric, self.last)
        return statistics.fmean(math.nan if value is None else value for _, value in values)


@dataclass
class Sample:
    """A config's scores, on the seeds of the sweep or on those of the confirmation."""

    scored: list[Run] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    failed: int = 0  # seeds that failed or diverged
    left_out: list[str] = field(default_factory=list)  # each seed without a score, and the reason
    counted: list[float] = field(default_factory=list)  # the scores, and one for each failure
    estimate: Estimate | None = None

    @property
    def mostly_failed(self) -> bool:
        return self.failed >= len(self.scores) and self.failed > 0

    def median(self, name: str) -> float | None:
        values = [run.curves.last_value(name) for run in self.scored]
        return statistics.median(values) if values and None not in values else None  # type: ignore[type-var]


@dataclass(eq=False)
class Standing:
    config: Config
    sample: Sample
    fresh: Sample | None  # only if it has a score
    pruned: bool  # if true, the scores are from the step at which it was stopped
    tied: bool | None = None  # with the best; None if it has too few seeds to be tested
    is_baseline: bool = False  # whether it is from a folder other than those that were confirmed

    @property
    def is_finalist(self) -> bool:
        return bool(self.fresh) or self.is_baseline

    @property
    def decisive(self) -> Sample:
        return self.fresh or self.sample

    def order(self, sample: Sample, scoring: Scoring) -> tuple[bool, bool, bool, float]:
        mean = sample.estimate.mean if sample.estimate else 0
        return not sample.estimate, sample.mostly_failed, self.pruned, -scoring.sign * mean

    def to_dict(self) -> dict[str, Any]:
        own, confirmed = self.sample, None
        numbers = own.estimate._asdict() if own.estimate else dict.fromkeys(Estimate._fields)
        if self.fresh and (found := self.fresh.estimate):
            confirmed = {"seeds": len(self.fresh.scores), "mean": found.mean}
            confirmed |= {"ci_low": found.ci_low, "ci_high": found.ci_high}  # type: ignore[dict-item]
        facts = {"scores": own.scores, "pruned": self.pruned, "left_out": own.left_out}
        verdict = {"failed": own.failed, "tied": self.tied, "confirmed": confirmed}
        return {
            "config": self.config.values,
            "seeds": len(own.scores),
            **numbers,
            **facts,
            **verdict,
        }


@dataclass
class Ranking:
    task: str | None
    scoring: Scoring
    # Best first: the finalists, the others, the pruned, the mostly failed, and the unscored.
    standings: list[Standing]
    worst: float | None  # the score that a failed seed counts as

    @property
    def confirmed(self) -> list[Standing]:
        return [standing for standing in self.standings if standing.fresh]

    @property
    def finalists(self) -> list[Standing]:
        """The configs to compare: the confirmed ones and the baselines, or else all."""
        return [each for each in self.standings if each.is_finalist] or self.standings


def rank(task: str | None, configs: Sequence[Config], scoring: Scoring) -> Ranking:
    seeds: dict[Path, dict[str, None]] = {}  # those that each folder's configs should all have
    for run in (run for config in configs for run in config.runs if run.seed is not None):
        if not (run.role and run.role.salt):
            seeds.setdefault(run.path.parent, {})[shown(run.seed)] = None
    pairs = [(_sample(c.runs, scoring, seeds), _sample(c.fresh, scoring, {})) for c in configs]
    samples = [sample for pair in pairs for sample in pair]
    scores = (score for sample in samples for score in sample.scores)
    worst = min(scores, key=lambda score: scoring.sign * score, default=None)
    for sample in samples if worst is not None else ():
        sample.counted = [*sample.scores, *[worst or 0.0] * sample.failed]
        sample.estimate = estimate(sample.counted) if sample.scores else None
    standings = [
        Standing(config, sample, fresh if fresh.scores else None, _is_pruned(config))
        for config, (sample, fresh) in zip(configs, pairs, strict=True)
    ]
    confirmed = {run.path.parent for each in standings if each.fresh for run in each.config.fresh}
    for standing, (_, fresh) in zip(standings, pairs, strict=True):
        folders = {run.path.parent for run in (*standing.config.runs, *standing.config.fresh)}
        standing.is_baseline = bool(confirmed) and not folders & confirmed
        standing.sample.left_out += [f"fresh {why}" for why in fresh.left_out]

    standings.sort(key=lambda each: (not each.is_finalist, each.order(each.decisive, scoring)))
    _mark_ties(standings, scoring.sign)
    return Ranking(task, scoring, standings, worst)


def _made_no_update(run: Run) -> bool:
    return run.curves.last_value(UPDATES) == 0


def _is_pruned(config: Config) -> bool:
    return any(run.status.state == "pruned" for run in config.runs)


def _mark_ties(standings: Sequence[Standing], sign: int) -> None:
    """Tests the confirmed configs on their fresh seeds, and the others on the sweep's."""

    def test(pairs: Sequence[tuple[Standing, Sample]]) -> list[tuple[Standing, bool]]:
        rivals = [
            (s, x) for s, x in pairs if len(x.scores) > 1 and not (s.pruned or x.mostly_failed)
        ]
        scores = [[sign * score for score in sample.counted] for _, sample in rivals]
        worse = worse_than_first(scores) if scores else []
        return [
            (standing, not is_worse) for (standing, _), is_worse in zip(rivals, worse, strict=True)
        ]

    for standing in standings:
        standing.tied = False if len(standing.decisive.scores) > 1 else None
    for standing, is_tied in test([(each, each.sample) for each in standings]):
        standing.tied = standing.tied if standing.is_finalist else is_tied
    for standing, is_tied in test([(s, s.decisive) for s in standings if s.is_finalist]):
        standing.tied = is_tied


def _sample(runs: Sequence[Run], scoring: Scoring, seeds: Mapping[Path, Iterable[str]]) -> Sample:
    sample = Sample()
    for run in runs:
        name = run.path.name if run.seed is None else f"seed {shown(run.seed)}"
        score = scoring.of(run) if run.status.finished else None
        why = None
        if not run.status.finished:
            why = run.status.state + (f" ({run.status.error})" if run.status.error else "")
            sample.failed += run.status.state == "failed"
        elif run.curves.error:
            why = f"has a metrics.jsonl that cannot be read ({run.curves.error})"
        elif run.curves.is_cut:
            why = "has a metrics.jsonl that is cut short"
        elif score is None:
            why = "made no update" if _made_no_update(run) else "has no score"
        elif math.isnan(score):
            why, sample.failed = "ended in NaN", sample.failed + 1
        else:
            sample.scored.append(run)
            sample.scores.append(score)
        sample.left_out += [f"{name} {why}"] * bool(why)
    present = {shown(run.seed) for run in runs}
    folders = dict.fromkeys(run.path.parent for run in runs)
    expected = dict.fromkeys(seed for folder in folders for seed in seeds.get(folder, ()))
    sample.left_out += [f"seed {seed} missing" for seed in expected if seed not in present]
    return sample
