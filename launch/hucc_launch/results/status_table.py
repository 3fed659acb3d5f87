"""Formats runs for the `status` command, as JSON or as a table."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hucc_launch.common.rules import UPDATES
from hucc_launch.common.text import duration, listed, size, table, varying
from hucc_launch.folders.metrics import last_row
from hucc_launch.folders.record import State, step_name
from hucc_launch.folders.stages import followed
from hucc_launch.jobs.status import RunStatus, summary

_FIRST = (State.FAILED, State.RUNNING, State.PREEMPTED, State.PENDING)


def describe(run: RunStatus) -> dict[str, Any]:
    record = run.record
    last = last_row(run.folder.path) if record.attempts else {}
    logged = (name for name in last if name not in ("step", "time"))
    metric = record.objective.metric if record.objective else next(logged, None)
    scored = last_row(run.folder.path, metric) if last and metric and metric not in last else last
    step, steps = last.get("step", 0), next(iter(record.budget.values()), None)
    progress = min(1.0, step / steps) if steps and isinstance(steps, int | float) else None
    under_way = run.state in (State.RUNNING, State.PREEMPTED) and progress and last.get("time")
    changed = record.code.get("changed_packages")
    return {
        "id": run.folder.id,
        "dir": str(run.folder.path),
        "state": run.state,
        "overrides": record.overrides,
        "step": step,
        "attempts": record.attempts,
        "error": run.error,
        "cause": run.cause if run.state is State.FAILED else None,
        "note": run.note or (f"packages changed: {listed(changed, 3)}" if changed else None),
        "job": run.job and run.job.name,
        "after": [str(each.path) for each in followed(run.folder, record).values()],
        "progress": progress,
        "eta_s": last["time"] * (1 / progress - 1) if progress and under_way else None,
        "metric": metric,
        "score": scored.get(metric) if metric and scored.get(UPDATES) != 0 else None,
        "peak_memory_mb": record.peak_memory_mb or None,
    }


def in_order(runs: Sequence[RunStatus]) -> list[RunStatus]:
    return sorted(runs, key=lambda run: (run.folder.path.parts[:-1], run.record.number))


def sweeps_table(runs: Sequence[RunStatus], root: Path) -> str | None:
    """Returns a row for each sweep below `root`, or None if there is none.

    Runs that belong to no sweep share a row with the others in their folder.
    """
    folders: dict[Path, list[RunStatus]] = {}
    for run in runs:
        folders.setdefault(run.folder.path.parent, []).append(run)
    is_sweep = {folder: (folder / "sweep.json").exists() for folder in folders}
    if not any(is_sweep[folder] for folder in folders.keys() - {root, root.parent}):
        return None
    rows = []
    for folder, own in folders.items():
        name = os.path.relpath(folder, root) + ("" if is_sweep[folder] else " (single runs)")
        keys, _ = varying([run.record.overrides for run in own])
        rows.append([name, f"{len(own):,}", summary(own), listed(keys, 4)])
    return table(["sweep", "runs", "states", "varies"], rows)


def as_table(runs: Sequence[RunStatus], most: int | None, among: Sequence[RunStatus] = ()) -> str:
    """Returns a row for each run. If over `most` runs, failed and active ones come first.

    There is a column for each override that differs between these runs and those of `among`.
    """
    keys, values = varying([run.record.overrides for run in (*runs, *among)])
    pairs = list(zip(runs, values, strict=False))
    if most is not None and len(pairs) > most:
        pairs.sort(key=lambda pair: (*_FIRST, pair[0].state).index(pair[0].state))
    shown = [(describe(run), row) for run, row in pairs[:most]]
    step = step_name(
        run.record for (run, _), (facts, _) in zip(pairs, shown, strict=False) if facts["step"]
    )
    metrics = {facts["metric"] for facts, _ in shown if facts["score"] is not None}
    score = metrics.pop() if len(metrics) == 1 else "score"
    header = ["id", *keys, "state", step, "done", "eta", score, "memory", "starts", "why"]
    text, hidden = table(header, [_row(*each) for each in shown]), len(runs) - len(shown)
    return f"{text}\nand {hidden:,} more (--all shows them)" if hidden else text


def _row(facts: dict[str, Any], values: list[str]) -> list[str]:
    progress, score, memory = facts["progress"], facts["score"], facts["peak_memory_mb"]
    return [
        facts["id"],
        *values,
        facts["state"],
        f"{facts['step']:,}" if facts["step"] else "",
        f"{progress:.0%}" if progress and facts["state"] != "done" else "",
        duration(facts["eta_s"]) if facts["eta_s"] else "",
        "" if score is None else f"{score:.4g}",
        size(memory * 2**20) if memory else "",
        str(facts["attempts"] or ""),
        (facts["error"] or facts["note"] or "")[:200],
    ]
