"""Makes up sweeps whose best config is known, with mishaps mixed in, and reports each one.

A sweep has 2 to 6 configs, 3 or 5 seeds, and 1 or 3 tasks. Its scores are normal, with a standard
deviation near 1, and config 0 is the best. Of the others, some diverge, some blow up, and some beat
the best where they finish, but fail half of the time.
"""

import json
import shutil
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from hucc_launch.folders.record import Proposal, Stage
from hucc_launch.results.aggregates import Aggregate
from hucc_launch.results.report import Report
from hucc_launch.results.scoring import Scoring
from hucc_launch.results.sweep_view import SweepView

# Each kind of rival, and its share among them.
KINDS = {"steady": 0.7, "diverges": 0.15, "blows up": 0.1, "brittle": 0.05}
# Shares of sweeps, and then of runs.
PRUNING, CONFIRMED, UNDER_WAY, SEVERAL_TASKS = 0.3, 0.25, 0.15, 0.25
LOST, STOPS_EARLY, UNFINISHED = 0.05, 0.2, 0.3
_QUANTILES = stats.norm.ppf((np.arange(400) + 0.5) / 400)


class KnownSweep:
    """Its best config leads the next by `gap` standard deviations."""

    def __init__(self, folder: Path, gap: float, rng: np.random.Generator) -> None:
        self.folder, self._rng, self.sign = folder, rng, int(rng.choice([1, -1]))
        count, seeds = rng.integers(2, 7), range(rng.choice([3, 5]))
        self.kinds = ["steady", *rng.choice([*KINDS], count - 1, p=[*KINDS.values()])]
        behind = np.array([0, gap, *(gap + rng.exponential(2, count - 2))])
        behind[np.array(self.kinds) == "brittle"] = -2
        tasks = 3 if rng.random() < SEVERAL_TASKS else 1
        self.means = rng.normal(0, 20, (tasks, 1)) - behind  # higher is better
        self.spreads = rng.lognormal(0, 0.25, self.means.shape)
        prunes, confirms, self.is_under_way = rng.random(3) < (PRUNING, CONFIRMED, UNDER_WAY)
        for task in range(tasks):
            early = self.means[task] / 2 + rng.normal(0, len(seeds) ** -0.5, count)
            pruned = early.argsort()[: count // 3] if prunes else []
            may_wait = self.is_under_way and not confirms
            scores = [
                np.mean([self._run(task, x, seed, x in pruned, may_wait) for seed in seeds])
                for x in range(count)
            ]
            finalists = [x for x in np.argsort(np.negative(scores)) if not np.isnan(scores[x])]
            for x in finalists[:3] if confirms else []:
                for seed in range(1000, 1005):
                    self._run(task, int(x), seed, False, self.is_under_way)

    def _run(self, task: int, x: int, seed: int, is_pruned: bool, may_wait: bool) -> float:
        """Writes a run. Returns the score by which a confirmation would choose, or NaN."""
        rng, kind, step = self._rng, self.kinds[x], 10
        score = rng.normal(self.means[task, x], self.spreads[task, x])
        record: dict[str, Any] = {"state": "done"}
        if may_wait and rng.random() < UNFINISHED:
            record, step, score = {"state": "pending"}, 5, score + rng.normal(0, 10)
        elif rng.random() < LOST:
            record = {"state": "failed", "error": "its node was lost", "cause": "cluster"}
        elif is_pruned:
            record, step, score = {"state": "pruned"}, 3, score + rng.normal(0, 10)
        elif kind in ("diverges", "brittle") and rng.random() < 0.5:
            failed = {"state": "failed", "error": "FloatingPointError", "cause": "config"}
            record, score = failed if rng.random() < 0.5 else record, np.nan
        elif kind == "blows up" and rng.random() < 0.2:
            score = -1e6
        elif rng.random() < STOPS_EARLY:
            step = 6
        config = {"x": x, "task": "abc"[task], "seed": seed}
        record |= {"format": 1, "overrides": [f"{key}={value}" for key, value in config.items()]}
        if seed >= 1000:
            record["search"] = Proposal("s", "t", Stage.CONFIRMATION, x, (), ())._asdict()
        (path := self.folder / f"{task}-{seed}-{x}").mkdir(parents=True)
        row = {"step": step, "score": None if np.isnan(score) else self.sign * score}
        for name, content in (
            ("run.json", record),
            ("config.yaml", config),
            ("metrics.jsonl", row),
        ):
            (path / name).write_text(json.dumps(content) + "\n")
        return np.nan if record["state"] == "pruned" else float(score)

    def outcomes(self) -> Counter[str]:
        """Reports the sweep, and counts what the report got right and wrong."""
        (view := SweepView(self.folder)).refresh()
        report, found = Report(view, Scoring("score", self.sign > 0)), Counter(["sweeps"])
        if winner := report.verdict.winner:
            found["wrong" if winner.shared["x"] else "right"] += 1
        found[report.verdict.claim] += 1
        for result in (each for ranking in report.rankings for each in ranking.finalists):
            x, task = result.config.shared["x"], "abc".index(result.config.task or "a")
            _, _, low, high = result.decisive.estimate or [None] * 4
            if low and high and self.kinds[x] != "blows up" and not result.entrant.pruned:
                found["means"] += 1
                found["means held"] += bool(low <= self.sign * self.means[task, x] <= high)
        if overall := report.overall:
            for row in overall.complete:
                if row.low and row.high and self.kinds[x := row.config.shared["x"]] != "blows up":
                    found["IQMs"] += 1
                    found["IQMs held"] += row.low <= self._iqm(x, overall) <= row.high
        return found

    def _iqm(self, x: int, overall: Aggregate) -> float:
        """Returns a config's IQM over very many seeds, on the scale that the report has chosen."""
        tasks = []
        for name in overall.rows[0].cells:
            seen = [self.sign * s for row in overall.rows for s in row.cells[name].sample.scores]
            scores = self.means[task := "abc".index(name), x] + self.spreads[task, x] * _QUANTILES
            if np.ptp(seen):  # otherwise the report leaves the task out
                tasks.append((scores - min(seen)) / np.ptp(seen))
        return float(stats.trim_mean(tasks, 0.25, axis=None))


def simulate(folder: Path, gap: float, sweeps: int, seed: int = 0) -> Counter[str]:
    rng, found = np.random.default_rng([seed, round(100 * gap)]), Counter[str]()
    for _ in range(sweeps):
        found.update(KnownSweep(folder / "sweep", gap, rng).outcomes())
        shutil.rmtree(folder / "sweep")
    return found
