"""The configs of one task, ranked by their scores over seeds."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hucc_launch.common.rules import UPDATES
from hucc_launch.folders.record import State
from hucc_launch.results.estimates import Estimate, estimate, p_values, worse_than_first
from hucc_launch.results.runs import Run
from hucc_launch.results.scoring import Scoring
from hucc_launch.results.sweep_view import Config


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
        return self.failed >= max(1, len(self.scores))

    def add(self, run: Run, scoring: Scoring) -> None:
        if not run.status.finished:
            why = f"{run.state} ({run.status.error})" if run.status.error else run.state
            if run.state is State.FAILED:
                self.failed += 1
        elif fault := run.curves.fault():
            why = f"has a metrics.jsonl that {fault}"
        elif run.curves.last_row().get(UPDATES) == 0:
            why = "made no update"
        elif (score := scoring.of(run)) is None:
            why = "has no score"
        elif math.isnan(score):
            why = "ended in NaN"
            self.failed += 1
        else:
            self.scored.append(run)
            self.scores.append(score)
            return
        name = run.path.name if run.seed is None else f"seed {run.seed}"
        self.left_out.append(f"{name} {why}")


@dataclass(eq=False)
class Result:
    """One config's row in a ranking."""

    config: Config
    own: Sample  # on the sweep's seeds
    fresh: Sample  # on those of the confirmation
    pruned: bool  # if true, the scores are from the step at which it was stopped
    is_baseline: bool = False  # whether it is from a folder other than those that were confirmed
    tied: bool | None = None  # with the best; None if it has too few seeds to be tested
    p: float | None = None  # of its difference from the best

    @property
    def is_confirmed(self) -> bool:
        return bool(self.fresh.scores)

    @property
    def is_finalist(self) -> bool:
        return self.is_confirmed or self.is_baseline

    @property
    def decisive(self) -> Sample:
        return self.fresh if self.is_confirmed else self.own

    @property
    def left_out(self) -> list[str]:
        return self.own.left_out + [f"fresh {why}" for why in self.fresh.left_out]

    def order(self, sample: Sample, scoring: Scoring) -> tuple[bool, bool, bool, float]:
        """Returns the key by which the best comes first."""
        mean = sample.estimate.mean if sample.estimate else 0
        return not sample.estimate, sample.mostly_failed, self.pruned, -scoring.sign * mean


class Ranking:
    """The results of one task's configs.

    Attributes:
        results: Best first: the finalists, the others, the pruned, the mostly failed, and the
            unscored.
        finalists: Those that the verdict compares: the confirmed and the baselines, or else all.
        worst: The score that a failed seed counts as.
    """

    def __init__(self, task: str | None, configs: Sequence[Config], scoring: Scoring) -> None:
        scoring = scoring.over(run for config in configs for run in config.all_runs)
        self.task, self.scoring = task, scoring
        seeds = _seeds_by_folder(configs)
        self.results = [_result(config, scoring, seeds) for config in configs]
        samples = [x for each in self.results for x in (each.own, each.fresh) if x.scores]
        scores = (score for sample in samples for score in sample.scores)
        self.worst = min(scores, key=lambda score: scoring.sign * score, default=math.nan)
        for sample in samples:
            sample.counted = sample.scores + [self.worst] * sample.failed
            sample.estimate = estimate(sample.counted)

        folders = {run.path.parent for each in self.confirmed for run in each.config.fresh}
        for each in self.results:
            is_elsewhere = folders.isdisjoint(run.path.parent for run in each.config.all_runs)
            each.is_baseline = bool(folders) and is_elsewhere
            each.tied = False if len(each.decisive.scores) > 1 else None
        self.results.sort(key=lambda r: (not r.is_finalist, r.order(r.decisive, scoring)))
        self.finalists = [each for each in self.results if each.is_finalist] or self.results
        self._test()

    @property
    def confirmed(self) -> list[Result]:
        return [each for each in self.results if each.is_confirmed]

    def _test(self) -> None:
        """Tests the finalists against the best, and any others on the sweep's own seeds."""
        if self.confirmed and (own := self._testable({r: r.own for r in self.results})):
            for each, is_worse in zip(own, worse_than_first([*own.values()]), strict=True):
                if not each.is_finalist:
                    each.tied = not is_worse
        if rivals := self._testable({r: r.decisive for r in self.finalists}):
            scores = [*rivals.values()]
            tests = zip(rivals, worse_than_first(scores), p_values(scores), strict=True)
            for each, is_worse, p in tests:
                each.tied, each.p = not is_worse, p

    def _testable(self, samples: Mapping[Result, Sample]) -> dict[Result, list[float]]:
        """Returns the scores that can be tested, with the sign that makes higher better."""
        return {
            result: [self.scoring.sign * score for score in sample.counted]
            for result, sample in samples.items()
            if len(sample.scores) > 1 and not (result.pruned or sample.mostly_failed)
        }


def _seeds_by_folder(configs: Sequence[Config]) -> dict[Path, dict[str, None]]:
    """Returns the seeds that each folder's configs should all have, in order."""
    seeds: dict[Path, dict[str, None]] = {}
    for run in (run for config in configs for run in config.runs):
        if run.seed is not None and not run.is_member:
            seeds.setdefault(run.path.parent, {})[run.seed] = None
    return seeds


def _result(config: Config, scoring: Scoring, seeds: Mapping[Path, Iterable[str]]) -> Result:
    own, fresh = Sample(), Sample()
    for run in config.all_runs:
        (fresh if run.is_confirmation else own).add(run, scoring)
    present = {run.seed for run in config.runs}
    folders = dict.fromkeys(run.path.parent for run in config.runs)
    expected = dict.fromkeys(seed for folder in folders for seed in seeds.get(folder, ()))
    own.left_out += [f"seed {seed} missing" for seed in expected if seed not in present]
    return Result(config, own, fresh, any(run.state is State.PRUNED for run in config.runs))
