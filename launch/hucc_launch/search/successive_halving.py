"""Successive halving with no controller: runs post their scores in files, and judge each other.

At each rung, a config's score is the mean over its seeds, and only the best few configs go on. A
run that reaches a rung before the rest gives its place, once, to those that are waiting for one.
When it is back it judges by the scores that are in, so no run waits for another without end.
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
    """`configs` holds the ids of each config's seeds. Returns the name for their records."""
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
        """The lowest that this run's config has not been seen to pass."""
        return min(set(self._rungs) - self._passed, default=math.inf)

    def decide(self) -> str | None:
        """PRUNE, YIELD, or None to go on."""
        reached = [rung for rung in self._rungs if self._score(self._run, rung) is not None]
        for rung in (each for each in reached if each not in self._passed):
            goes_on = self._verdict(rung)
            if goes_on is None:
                # Having yielded once, or come a whole rung further, it waits no longer.
                yielded = self._file(rung, f"{self._run.path.name}.yielded")
                scores, late = self._standings(rung)
                if late and not yielded.exists() and rung == reached[-1]:
                    if all(state == "running" for state in late):
                        return None
                    yielded.touch()
                    return YIELD
                if self._config not in scores:
                    return None
                goes_on = self._judge(rung, scores)
            if not goes_on:
                return PRUNE
            self._passed.add(rung)
        return None

    def _standings(self, rung: int) -> tuple[dict[str, float], list[str]]:
        """The score of each config whose seeds are all in, and the state of each run that isn't."""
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

    def _judge(self, rung: int, scores: dict[str, float]) -> bool:
        """The first verdict on a config stands, so that all its seeds share one fate."""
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
        """Higher is better. A run posts its own, and anyone may post for one that is done."""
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
    """The mean of the scores from half the rung to the first at or past it, which is steadier than
    one of them. A run that ended sooner has its last."""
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
    if None in values:  # NaN loses to everything
        return -1e300
    return statistics.fmean(values) * (1 if objective["maximize"] else -1)


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
