"""Runs' metrics and settings as one pandas table."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hucc_launch.common.text import shown
from hucc_launch.folders.metrics import Row, iter_metrics
from hucc_launch.results.runs import Run
from hucc_launch.results.sweep_view import SweepView

if TYPE_CHECKING:
    import pandas


def results_table(folders: Sequence[str | os.PathLike[str]]) -> "pandas.DataFrame":
    """Returns the table that `hucc.load_results` describes."""
    import pandas

    view = SweepView(*map(Path, folders), task="")
    view.refresh()
    tables = [pandas.DataFrame(list(_aligned(run))) for run in view.runs]
    counts = [len(table) for table in tables]
    metrics = pandas.concat([t for t in tables if len(t)] or [pandas.DataFrame(columns=["step"])])
    metrics = metrics.reset_index(drop=True).apply(pandas.to_numeric, errors="coerce")
    facts = pandas.DataFrame(
        {"run": str(run.path), "state": run.state, "confirmation": run.is_confirmation}
        for run in view.runs
    )
    settings = pandas.DataFrame(map(_settings, view.runs))
    taken = {*facts.columns, *metrics.columns}
    settings = settings.rename(columns=lambda key: f"config.{key}" if key in taken else key)
    first, last = (t.loc[t.index.repeat(counts)].reset_index(drop=True) for t in (facts, settings))
    return pandas.concat([first, metrics, last], axis=1)


def _settings(run: Run) -> dict[str, Any]:
    groups = [key.removesuffix(".kind") for key in run.settings if key.endswith(".kind")]
    values = {key: run.value_of(key) for key in (*run.overrides, *groups, *run.settings)}
    return {
        key: shown(value) if isinstance(value, list) else value for key, value in values.items()
    }


def _aligned(run: Run) -> Iterator[Row]:
    """Yields the run's rows at their nominal steps. Rows that share one are merged."""
    keys = ("eval.interval", "log.interval", "dump_state_counts", "max_steps")
    # Other apps choose their own steps, and a value from the environment is only a label here.
    values = (run.settings.get(key) if run.record.is_huccs else None for key in keys)
    evaluating, *logging, budget = (None if isinstance(each, str) else each for each in values)
    held: Row = {}
    previous = 0
    for row in iter_metrics(run.path):
        step = row["step"]
        if (fork := run.record.search) and fork.parent and step <= fork.step:
            previous = step  # the parent has this row, with the settings that produced it
            continue
        nominal = _multiple_passed(previous, step, logging) or step
        if any(name.startswith("eval/") for name in row):
            nominal = _multiple_passed(previous, step, [evaluating]) or nominal
        final_updates = row.get("train/final_updates", 0)
        if budget and step >= budget + final_updates:
            nominal = budget + final_updates
        if held and nominal > held["step"]:
            yield held
            held = {}
        held = {"step": 0, "actual_step": 0} | held | row | {"actual_step": step}
        held["step"], previous = nominal, step
    if held:
        yield held


def _multiple_passed(previous: int, step: int, intervals: Sequence[int | None]) -> int:
    """Returns the last multiple of any interval after `previous` and up to `step`, or else 0."""
    return max((step // n * n for n in intervals if n and step // n > previous // n), default=0)
