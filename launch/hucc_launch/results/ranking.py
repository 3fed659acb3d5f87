"""The configs of one task, ranked by their scores over seeds."""

import functools
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from hucc_launch.common.rules import UPDATES
from hucc_launch.folders.record import Cause, State
from hucc_launch.results.estimates import Estimate, Moments, estimate
from hucc_launch.results.runs import CODE_VERSION, EARLIER_BUDGETS, Run
from hucc_launch.results.scoring import Scoring
from hucc_launch.results.standings import Entrant, compare, forget_other_races, placing_of
from hucc_launch.results.sweep_view import Config
from hucc_launch.search.definition import FINALISTS

LOST, MISSING, UNSCORED = "was lost to the cluster", "missing", "has no score"


class Gap(NamedTuple):
    """A seed without a score."""

    name: str
    why: str
    error: str | None = None

    def __str__(self) -> str:
        return f"{self.name} {self.why}" + (f" ({self.error})" if self.error else "")


@dataclass
class Sample:
    """A config's scores, on the seeds of the sweep or on those of the confirmation."""

    scored: list[Run] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    failures: list[Run] = field(default_factory=list)  # failed or diverged, by the config's fault
    left_out: list[Gap] = field(default_factory=list)  # the failures too

    @property
    def failed(self) -> int:
        return len(self.failures)

    @functools.cached_property
    def estimate(self) -> Estimate | None:
        return estimate(self.scores) if self.scores else None

    def add(self, run: Run, scoring: Scoring) -> None:
        error = None
        if not run.status.finished:
            why, error = str(run.state), run.status.error
            if run.state is State.FAILED and run.status.cause is Cause.CLUSTER:
                why = LOST
            elif run.state is State.FAILED:
                self.failures.append(run)
        elif fault := run.curves.fault():
            why = f"has a metrics.jsonl that {fault}"
        elif run.curves.last_row().get(UPDATES) == 0:
            why = "made no update"
        elif (score := scoring.of(run)) is None:
            why = UNSCORED
        elif not math.isfinite(score):
            why = "ended in NaN"
            self.failures.append(run)
        else:
            self.scored.append(run)
            self.scores.append(score)
            return
        name = run.path.name if run.seed is None else f"seed {run.seed}"
        self.left_out.append(Gap(f"fresh {name}" if run.is_confirmation else name, why, error))


class Result:
    """One config's row in a ranking.

    Attributes:
        own, fresh: Its scores on the sweep's seeds, and on those of the confirmation.
        decisive: The one of those two by which the verdict compares it.
        pruned: If true, its own scores are from the step at which it was stopped.
        on_own, entrant: How it compares on its own seeds, and on the decisive ones.
        is_baseline: Whether it is from a folder other than those that were confirmed.
        is_challenger: Whether it has no fresh seeds, although it outscores a config that has.
    """

    def __init__(self, config: Config, scoring: Scoring) -> None:
        self.config, self._scoring = config, scoring
        self.own, self.fresh = Sample(), Sample()
        for sample, runs in ((self.own, config.runs), (self.fresh, config.fresh)):
            for run in runs:
                sample.add(run, scoring)
        self.pruned = any(run.state is State.PRUNED for run in config.runs)
        self.is_baseline = self.is_challenger = False
        self.decisive = self.own
        self.entrant = self.on_own = self._entrant([self.own])

    def take_fresh_seeds(self) -> None:
        """Judges it by its fresh scores. A failure counts on whichever seeds it happened."""
        self.decisive = self.fresh
        self.entrant = self._entrant([self.own, self.fresh])

    def _entrant(self, samples: Sequence[Sample]) -> Entrant:
        scores = [self._scoring.sign * score for score in self.decisive.scores]
        counted = [each for each in samples if each is self.decisive or each.failed]
        failed = sum(each.failed for each in counted)
        tried = failed + sum(len(each.scores) for each in counted)
        moments = Moments.of(scores) if scores else None
        is_pruned = self.pruned and not self.is_confirmed  # fresh seeds run the whole budget
        score = moments.mean if moments else None
        entrant = Entrant(self.config, score, moments, failed, tried, scores, is_pruned)
        entrant.placing = placing_of(self.decisive_runs, self._scoring)
        return entrant

    @property
    def decisive_runs(self) -> list[Run]:
        return self.config.fresh if self.is_confirmed else self.config.runs

    @property
    def is_confirmed(self) -> bool:
        return self.decisive is self.fresh

    @property
    def is_finalist(self) -> bool:
        return self.is_confirmed or self.is_baseline or self.is_challenger

    @property
    def left_out(self) -> list[Gap]:
        return self.own.left_out + self.fresh.left_out


class Ranking:
    """The results of one task's configs.

    Attributes:
        results: Best first: the finalists, the others, the pruned, the mostly failed, and the
            unscored.
        confirmed: Those that are judged on fresh seeds, once any of those has an outcome.
        finalists: Those that the verdict compares: the confirmed, the baselines and the
            challengers, or else all.

    A suite is confirmed as a whole, so its `challengers` are given, by their configs' numbers.
    """

    def __init__(
        self,
        task: str | None,
        configs: Sequence[Config],
        scoring: Scoring,
        challengers: Collection[int] | None = None,
    ) -> None:
        self.task, self._challengers = task, challengers
        self.scoring = scoring.over(run for config in configs for run in config.all_runs)
        self.results = [Result(config, self.scoring) for config in configs]
        for result, seed in _missing_seeds(self.results):
            result.own.left_out.append(Gap(f"seed {seed}", MISSING))
        forget_other_races([each.on_own for each in self.results])
        self.results.sort(key=lambda each: each.on_own.order)
        compare([each.on_own for each in self.results])
        self.finalists = self.results
        if any(each.fresh.scores or each.fresh.failed for each in self.results):
            self._choose_finalists()
            forget_other_races([each.entrant for each in self.results if each.is_finalist])
            self.results.sort(key=lambda each: (not each.is_finalist, each.entrant.order))
            self.finalists = [each for each in self.results if each.is_finalist]
            for each in self.results:
                each.on_own.p = None  # only the verdict's tests have one
            compare([each.entrant for each in self.finalists])
        self.confirmed = [each for each in self.results if each.is_confirmed]

    @property
    def title(self) -> str:
        return f"{self.task}: {self.scoring}" if self.task else str(self.scoring)

    def _choose_finalists(self) -> None:
        confirmed = [each for each in self.results if each.config.fresh]
        folders = _folders(run for each in confirmed for run in each.config.fresh)
        for each in confirmed:
            each.take_fresh_seeds()
        for each in self.results:
            each.is_baseline = folders.isdisjoint(_folders(each.config.all_runs))
        if self._challengers is not None:
            for each in self.results:
                each.is_challenger = each.config.number in self._challengers
            return
        # These would be confirmed now: they came later, or the report ranks by another score.
        eligible = [r for r in self.results if r.own.scores and not (r.own.failed or r.pruned)]
        last, covered = confirmed[-1].on_own.order, [_settings(each) for each in confirmed]
        for each in [r for r in eligible if not r.is_baseline][:FINALISTS]:
            is_ahead = each.on_own.order < last or len(confirmed) == 1
            each.is_challenger = is_ahead and _settings(each) not in covered


def _settings(result: Result) -> str:
    """Returns what a confirmation can repeat, which is not a run's history."""
    values = result.config.values
    return repr({key: values[key] for key in values if key not in (CODE_VERSION, EARLIER_BUDGETS)})


def _folders(runs: Iterable[Run]) -> set[Path]:
    return {run.path.parent for run in runs}


def _missing_seeds(results: Sequence[Result]) -> Iterator[tuple[Result, str]]:
    """Yields the seeds that a config lacks, if it has some of its folder's fullest config's."""
    folders: dict[Path, dict[Result, dict[str, None]]] = {}
    for result in results:
        for run in result.config.runs:
            if run.seed is not None and not (run.is_member or run.placing):
                folders.setdefault(run.path.parent, {}).setdefault(result, {})[run.seed] = None
    for seeds_of in folders.values():
        fullest = max(seeds_of.values(), key=len)
        for result, seeds in seeds_of.items():
            if seeds.keys() < fullest.keys():
                present = {run.seed for run in result.config.runs}
                yield from ((result, seed) for seed in fullest if seed not in present)
