"""A report's numbers for other programs: JSON and CSV."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hucc_launch.common.text import shown
from hucc_launch.results.aggregates import Overall
from hucc_launch.results.estimates import Estimate
from hucc_launch.results.improvement import improvement_interval
from hucc_launch.results.ranking import Sample
from hucc_launch.results.report import Report
from hucc_launch.results.standings import Entrant
from hucc_launch.results.sweep_view import Config

_FORMULA_STARTS = ("=", "+", "-", "@")
_CONFIRMED = ("seeds", "mean", "ci_low", "ci_high")


def result_rows(report: Report) -> Iterator[dict[str, Any]]:
    """Yields a row for each config and task: the confirmed first, and the unscored last."""
    every = [result for ranking in report.rankings for result in ranking.results]
    every.sort(key=lambda result: (not result.is_finalist, not result.decisive.estimate))
    for result in every:
        runs = result.own.scored  # a method has its fresh seeds as its own
        is_fresh = runs and all(run.is_confirmation for run in runs)
        fresh = _summary(result.own if is_fresh else result.fresh)
        yield {
            "config": result.config.values,
            **_summary(result.own),
            "tied": result.entrant.tied,
            "p": result.entrant.p,
            "pruned": result.pruned,
            "failed": result.own.failed + result.fresh.failed,
            "left_out": list(map(str, result.left_out)),
            "best": result.config is report.task_verdicts[result.config.task].winner,
            "scores": result.own.scores,
            "dropped_at": result.entrant.dropped_at,
            "confirmed": {key: fresh[key] for key in _CONFIRMED} if fresh["seeds"] else None,
            **_as_method(report, result.entrant),
        }


def _as_method(report: Report, entrant: Entrant) -> dict[str, Any]:
    if not report.methods:
        return {}
    fields = "difference", "difference_low", "difference_high", "p"
    difference = dict(zip(fields, report.differences[entrant], strict=True))
    return {"name": entrant.config.name, **difference}


def _summary(sample: Sample) -> dict[str, Any]:
    numbers = sample.estimate._asdict() if sample.estimate else dict.fromkeys(Estimate._fields)
    return {"seeds": len(sample.scores), **numbers}


def aggregate_rows(report: Report) -> list[dict[str, Any]]:
    rows, winner = report.overall.rows if report.overall else [], report.verdict.winner
    return [
        {
            "config": _settings(report, row.config),
            **{"iqm": row.iqm, "iqm_low": row.low, "iqm_high": row.high},
            "tasks": {task: cell.mean for task, cell in row.cells.items()},
            "improvement": [row.improvement_over(other) for other in rows],
            **_improvement_ends(row, rows),
            "tied": row.entrant.tied,
            "failed": row.entrant.failed,
            "dropped_at": row.entrant.dropped_at,
            "best": winner is not None and winner.number == row.config.number,
            **_as_method(report, row.entrant),
        }
        for row in rows
    ]


def _improvement_ends(row: Overall, others: list[Overall]) -> dict[str, list[float | None]]:
    ends = [improvement_interval(row, other) or (None, None) for other in others]
    return {
        "improvement_low": [low for low, _ in ends],
        "improvement_high": [high for _, high in ends],
    }


def _settings(report: Report, config: Config) -> dict[str, Any]:
    """Returns the values that hold on every task, which a method's may not."""
    if not report.methods:
        return config.shared
    first, *others = (each.values for each in report.view.configs if each.name == config.name)
    keys = (key for key in first if key not in report.view.task_keys)
    return {key: first[key] for key in keys if all(each[key] == first[key] for each in others)}


def _csv_rows(report: Report) -> list[dict[str, Any]]:
    """Returns the JSON's rows, and then those of methods over all tasks, with the same fields."""
    rows = list(result_rows(report))
    for row in aggregate_rows(report) if report.methods and len(report.rankings) > 1 else []:
        config = row["config"] | dict.fromkeys(report.view.task_keys, "all tasks")
        row["config"] = {key: config.get(key) for key in rows[0]["config"]}
        row.update(ci_low=row["iqm_low"], ci_high=row["iqm_high"], left_out=[])
        rows.append({key: row.get(key) for key in rows[0]})
    return rows


def write_csv(report: Report, path: Path) -> None:
    """Writes the JSON's rows, with a byte-order mark so that spreadsheets detect UTF-8."""
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file)
        for index, row in enumerate(_csv_rows(report)):
            row["left_out"] = "; ".join(row["left_out"])
            config, confirmed, _ = row.pop("config"), row.pop("confirmed") or {}, row.pop("scores")
            row |= {f"confirmed_{key}": confirmed.get(key) for key in _CONFIRMED}
            for key in ("best", "dropped_at"):  # last, so that the other columns keep their places
                row[key] = row.pop(key)
            if report.methods:
                setting = {"config.name" if k == "name" else k: v for k, v in config.items()}
                config = {"name": row.pop("name"), **setting}
            if index == 0:
                writer.writerow(map(_csv_safe, [*config, *row]))
            writer.writerow(map(_csv_safe, [*config.values(), *row.values()]))


def _csv_safe(value: Any) -> Any:
    """Prefixes an apostrophe to text that a spreadsheet would run as a formula."""
    if value is None or isinstance(value, int | float):
        return value
    text = shown(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
