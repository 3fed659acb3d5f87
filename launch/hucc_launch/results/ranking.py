"""A sweep's configs, ranked by their final scores over seeds."""

import statistics
from dataclasses import dataclass
from typing import Any

from hucc_launch.common.text import listed
from hucc_launch.results.estimates import Estimate, estimate
from hucc_launch.results.sweep_view import Config, Run, SweepView, shown

# With fewer seeds, a bootstrap interval covers the true mean well under 95% of the time.
_ENOUGH_SEEDS = 5


@dataclass
class Standing:
    config: Config
    scored: list[Run]
    scores: list[float]
    estimate: Estimate | None
    left_out: list[str]  # the seeds without a score, each with the reason
    pruned: bool  # if true, the scores are from the step at which it was stopped

    def median(self, name: str) -> float | None:
        values = [run.curves.latest.get(name) for run in self.scored]
        return statistics.median(values) if values and None not in values else None  # type: ignore[type-var]

    def to_dict(self) -> dict[str, Any]:
        numbers = self.estimate._asdict() if self.estimate else dict.fromkeys(Estimate._fields)
        facts = {"scores": self.scores, "pruned": self.pruned, "left_out": self.left_out}
        return {"config": self.config.values, "seeds": len(self.scores), **numbers, **facts}


@dataclass
class Ranking:
    metric: str
    maximize: bool
    standings: list[Standing]  # best first, followed by pruned configs and then unscored ones

    @property
    def tied(self) -> list[Standing]:
        """The best config, and the configs whose intervals overlap the best one's.

        A config with one seed has no interval, so any comparison with it is a tie.
        """
        rivals = [(s, s.estimate) for s in self.standings if s.estimate and not s.pruned]
        if not rivals:
            return []
        first, best = rivals[0]
        return [
            standing
            for standing, its in rivals
            if min(len(standing.scores), len(first.scores)) < 2
            or (its.ci_low <= best.ci_high and best.ci_low <= its.ci_high)
        ]

    def verdict(self) -> list[str]:
        tied, labels = self.tied, [standing.config.label for standing in self.tied]
        if not tied:
            lines = [f"No run has finished with a score for {self.metric}."]
        elif len(tied) > 1:
            lines = [
                f"These {len(tied)} cannot be told apart with these seeds: {listed(labels, 3)}."
            ]
        else:
            lines = [f"The best is {labels[0]}."] if len(self.standings) > 1 else []
        if tied and min(len(standing.scores) for standing in tied) < _ENOUGH_SEEDS:
            lines.append(f"With fewer than {_ENOUGH_SEEDS} seeds, the intervals are too narrow.")
        gaps = (standing for standing in self.standings if standing.left_out)
        return lines + [f"Left out of {s.config.label}: {listed(s.left_out)}." for s in gaps]


def rank(view: SweepView) -> Ranking:
    metric, maximize = view.objective
    seeds = dict.fromkeys(shown(run.seed) for run in view.runs if run.seed is not None)
    standings = [_standing(config, metric, list(seeds)) for config in view.configs]

    def order(standing: Standing) -> tuple[bool, bool, float]:
        mean = standing.estimate.mean if standing.estimate else 0
        return not standing.estimate, standing.pruned, -mean if maximize else mean

    return Ranking(metric, maximize, sorted(standings, key=order))


def _standing(config: Config, metric: str, all_seeds: list[str]) -> Standing:
    states = {run.status.state for run in config.runs}
    pruned = "pruned" in states
    scored, left_out = [], []
    for run in config.runs:
        name = run.path.name if run.seed is None else f"seed {shown(run.seed)}"
        if not run.status.finished:
            cause = f" ({run.status.error})" if run.status.error else ""
            left_out.append(f"{name} {run.status.state}{cause}")
        elif run.curves.error:
            left_out.append(f"{name} has a metrics.jsonl that cannot be read ({run.curves.error})")
        elif run.curves.is_cut:
            left_out.append(f"{name} has a metrics.jsonl that is cut short")
        elif run.curves.latest.get(metric) is None:
            left_out.append(
                f"{name} {'ended in NaN' if metric in run.curves.latest else 'has no score'}"
            )
        else:
            scored.append(run)
    present = {shown(run.seed) for run in config.runs}
    left_out += [f"seed {seed} missing" for seed in all_seeds if seed not in present]
    scores = [run.curves.latest[metric] for run in scored]
    return Standing(config, scored, scores, estimate(scores) if scores else None, left_out, pruned)
