"""Successive halving without a controller: runs write their scores to files and compare them.

At each rung, a config's score is the mean over its seeds, and only the best configs continue. A run
that reaches a rung before the others yields its slot, once, to runs that are still queued. When it
resumes, it decides from the scores available, so no run waits forever for another.
"""

import json
import math
import os
import statistics
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hucc_launch.common.files import write_json
from hucc_launch.common.settings import digest
from hucc_launch.folders.metrics import read_metrics
from hucc_launch.folders.run_folder import FINAL_STATES, RunFolder
from hucc_launch.folders.sweep_folder import Sweep

PRUNE, YIELD = "prune", "yield"


def write_cohort(
    sweep: Sweep, configs: Mapping[str, list[str]], rungs: list[int], keep: float
) -> str:
    """Writes a cohort: a set of configs that compete. Returns its name, for the runs' records.

    `configs` maps each config to the run ids of its seeds.
    """
    cohort = {"configs": configs, "rungs": rungs, "keep": keep}
    folder = sweep.pruning / digest(cohort)
    for rung in rungs:
        (folder / str(rung)).mkdir(parents=True, exist_ok=True)
    write_json(folder / "cohort.json", cohort)
    return folder.name


class SuccessiveHalving:
    """One run's view of its cohort."""

    def __init__(self, run: RunFolder) -> None:
        self._run, self._sweep = run, Sweep(run.path.parent)
        self._folder: Path = self._sweep.pruning / run.record()["pruning"]
        cohort = json.loads((self._folder / "cohort.json").read_bytes())
        self._configs: dict[str, list[str]] = cohort["configs"]
        self._rungs: list[int] = cohort["rungs"]
        self._keep: float = cohort["keep"]
        self._config = next(key for key, ids in self._configs.items() if run.path.name in ids)
        self._passed: set[int] = set()

    @property
    def next_rung(self) -> float:
        """The lowest rung that this run's config is not yet known to have passed."""
        return min(set(self._rungs) - self._passed, default=math.inf)

    def decide(self) -> str | None:
        """Returns PRUNE, YIELD, or None if the run should continue."""
        reached = [rung for rung in self._rungs if self._score(self._run, rung) is not None]
        for rung in (each for each in reached if each not in self._passed):
            continues = self._verdict(rung)
            if continues is None:
                # A run stops waiting for others once it has yielded or reached the next rung.
                yielded = self._file(rung, f"{self._run.path.name}.yielded")
                scores, late = self._standings(rung)
                if late and not yielded.exists() and rung == reached[-1]:
                    if all(state == "running" for state in late):
                        return None
                    yielded.touch()
                    return YIELD
                if self._config not in scores:
                    return None
                continues = self._write_verdict(rung, scores)
            if not continues:
                return PRUNE
            self._passed.add(rung)
        return None

    def _standings(self, rung: int) -> tuple[dict[str, float], list[str]]:
        """Returns the scores of configs with all seeds reported, and the late runs' states."""
        scores, late = {}, []
        earlier = [each for each in self._rungs if each < rung]
        for config, ids in self._configs.items():
            if any(self._verdict(each, config) is False for each in earlier):
                continue
            posted, waiting = [], []
            for run in (RunFolder(self._sweep.path / run_id) for run_id in ids):
                if (score := self._score(run, rung)) is not None:
                    posted.append(score)
                elif (state := run.record_or_fault().get("state", "pending")) not in FINAL_STATES:
                    waiting.append(state)
            late += waiting
            if posted and not waiting:
                scores[config] = statistics.fmean(posted)
        return scores, late

    def _write_verdict(self, rung: int, scores: dict[str, float]) -> bool:
        """Returns whether the config continues. The first verdict is final for all of its seeds."""
        better = sum(score > scores[self._config] for score in scores.values())
        draft = self._file(rung, f"{self._run.path.name}.draft")
        write_json(draft, better < math.ceil(len(scores) * self._keep - 1e-9))
        with suppress(FileExistsError):
            os.link(draft, self._file(rung, f"{self._config}.verdict"))
        draft.unlink()
        return bool(self._verdict(rung))

    def _verdict(self, rung: int, config: str | None = None) -> bool | None:
        verdict: bool | None = _read(self._file(rung, f"{config or self._config}.verdict"))
        return verdict

    def _score(self, run: RunFolder, rung: int) -> float | None:
        """Returns a run's score at a rung, where higher is better, or None if it has none yet.

        Each run writes its own score file, but any run may write it for a run that is done.
        """
        file = self._file(rung, f"{run.path.name}.score")
        if (score := _read(file)) is None:
            record = run.record_or_fault()
            ended = record.get("state") == "done"
            if (ended or run is self._run) and (
                score := _measure(run, record, rung, ended)
            ) is not None:
                write_json(file, score, durable=False)
        return None if score is None else float(score)

    def _file(self, rung: int, name: str) -> Path:
        return self._folder / str(rung) / name


def _measure(run: RunFolder, record: Mapping[str, Any], rung: int, ended: bool) -> float | None:
    """Returns the mean score from half of the rung's step to the first score at or past the rung.

    The mean is less noisy than a single score. A run that ended earlier gets its last score.
    """
    if not (objective := record.get("objective")):
        return None
    rows = [row for row in read_metrics(run.path) if objective["metric"] in row]
    past = next((index for index, row in enumerate(rows) if row["step"] >= rung), None)
    if past is None and not (ended and rows):
        return None
    rows = (
        rows[-1:] if past is None else [row for row in rows[: past + 1] if row["step"] > rung / 2]
    )
    values = [row[objective["metric"]] for row in rows]
    if None in values:  # NaN ranks last
        return -1e300
    return statistics.fmean(values) * (1 if objective["maximize"] else -1)


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
