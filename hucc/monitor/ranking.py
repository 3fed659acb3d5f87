"""A sweep's configs, ranked by their final scores over seeds."""

import json
import statistics
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hucc_launch.metrics import read_metrics
from hucc_launch.run_folder import RunFolder, find_runs
from hucc_launch.settings import flat_items


@dataclass(frozen=True)
class Standing:
    config: dict[str, Any]  # the keys that differ within the sweep, less the seed
    finals: list[dict[str, Any]]  # the last scored line of each finished seed
    unfinished: int
    metric: str

    def values(self, name: str) -> list[float]:
        return [final[name] for final in self.finals]

    @property
    def mean(self) -> float | None:
        return statistics.fmean(self.values(self.metric)) if self.finals else None


def rank(sweep_dir: Path) -> list[Standing]:
    """The best first."""
    runs = find_runs(sweep_dir)
    configs = [dict(flat_items(run.config())) for run in runs]
    keys = dict.fromkeys(key for config in configs for key in config if key != "seed")
    swept = [key for key in keys if any(c.get(key) != configs[0].get(key) for c in configs)]
    objectives = (run.record().get("objective") for run in runs)
    objective: dict[str, Any] = next(
        filter(None, objectives), {"metric": "eval/return", "maximize": True}
    )
    metric = objective["metric"]

    groups = defaultdict(list)
    for run, config in zip(runs, configs, strict=True):
        groups[json.dumps({key: config.get(key) for key in swept})].append(run)
    standings = []
    for config_text, seeds in groups.items():
        finals = [final for run in seeds if (final := _final(run, metric))]
        standings.append(
            Standing(json.loads(config_text), finals, len(seeds) - len(finals), metric)
        )
    sign = -1 if objective["maximize"] else 1
    return sorted(standings, key=lambda each: (each.mean is None, sign * (each.mean or 0)))


def _final(run: RunFolder, metric: str) -> dict[str, Any] | None:
    if run.record()["state"] != "done":
        return None
    scored = [row for row in read_metrics(run.path) if row.get(metric) is not None]
    return scored[-1] if scored else None
