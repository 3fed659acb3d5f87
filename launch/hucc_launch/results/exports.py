"""A report's numbers for other programs: JSON, CSV and LaTeX."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hucc_launch.common.text import digits_to_tell, number, printable, shown
from hucc_launch.results.aggregates import Overall
from hucc_launch.results.estimates import Estimate
from hucc_launch.results.improvement import improvement_interval
from hucc_launch.results.ranking import Ranking, Result, Sample
from hucc_launch.results.report import Report
from hucc_launch.results.standings import Entrant
from hucc_launch.results.verdicts import Claim, Verdict, cautions

_FORMULA_STARTS = ("=", "+", "-", "@")
_CONFIRMED = ("seeds", "mean", "ci_low", "ci_high")
# tabulate's own escapes leave out the last five, and cannot be used beside formulas.
_LATEX = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"},
    # A row that starts with [ or * would be read as an option of the line break before it.
    **{"[": "{[}", "]": "{]}", "*": "{*}", "`": r"\textasciigrave{}"},
}


def result_rows(report: Report) -> Iterator[dict[str, Any]]:
    """Yields a row for each config and task: the confirmed first, and the unscored last."""
    every = [result for ranking in report.rankings for result in ranking.results]
    every.sort(key=lambda result: (not result.is_finalist, not result.decisive.estimate))
    for result in every:
        fresh = _summary(result.fresh)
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
            "confirmed": {key: fresh[key] for key in _CONFIRMED} if result.fresh.scores else None,
        }


def _summary(sample: Sample) -> dict[str, Any]:
    numbers = sample.estimate._asdict() if sample.estimate else dict.fromkeys(Estimate._fields)
    return {"seeds": len(sample.scores), **numbers}


def aggregate_rows(report: Report) -> list[dict[str, Any]]:
    rows, winner = report.overall.rows if report.overall else [], report.verdict.winner
    return [
        {
            "config": row.config.shared,
            **{"iqm": row.iqm, "iqm_low": row.low, "iqm_high": row.high},
            "tasks": {task: cell.mean for task, cell in row.cells.items()},
            "improvement": [row.improvement_over(other) for other in rows],
            **_improvement_ends(row, rows),
            "tied": row.entrant.tied,
            "failed": row.entrant.failed,
            "best": winner is not None and winner.number == row.config.number,
        }
        for row in rows
    ]


def _improvement_ends(row: Overall, others: list[Overall]) -> dict[str, list[float | None]]:
    ends = [improvement_interval(row, other) or (None, None) for other in others]
    return {
        "improvement_low": [low for low, _ in ends],
        "improvement_high": [high for _, high in ends],
    }


def write_csv(report: Report, path: Path) -> None:
    """Writes the JSON's rows, with a byte-order mark so that spreadsheets detect UTF-8."""
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file)
        for index, row in enumerate(result_rows(report)):
            row["left_out"] = "; ".join(row["left_out"])
            config, confirmed, _ = row.pop("config"), row.pop("confirmed") or {}, row.pop("scores")
            row |= {f"confirmed_{key}": confirmed.get(key) for key in _CONFIRMED}
            row["best"] = row.pop("best")  # last, so that the other columns keep their places
            if index == 0:
                writer.writerow(map(_csv_safe, [*config, *row]))
            writer.writerow(map(_csv_safe, [*config.values(), *row.values()]))


def _csv_safe(value: Any) -> Any:
    """Prefixes an apostrophe to text that a spreadsheet would run as a formula."""
    if value is None or isinstance(value, int | float):
        return value
    text = shown(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def latex_table(report: Report) -> str:
    """Returns a row for each config, and a column for each task. It needs the booktabs package."""
    from tabulate import tabulate

    rankings, overall = report.rankings, report.overall
    by_task = [{each.config.number: each for each in r.results} for r in rankings]
    finalists = {each.config.number for ranking in rankings for each in ranking.finalists}
    keys = list(report.view.configs[0].shared)
    header = [*map(_latex, keys), *(_latex(r.task or report.scoring.metric) for r in rankings)]
    rows, verdicts = [], [report.task_verdicts[ranking.task] for ranking in rankings]
    for each in overall.rows if overall else rankings[0].finalists:
        if each.config.number in finalists:
            results = [task.get(each.config.number) for task in by_task]
            values = (_latex(shown(value)) for value in each.config.shared.values())
            rows.append([*values, *map(_latex_score, results, rankings, verdicts)])
            if isinstance(each, Overall):
                rows[-1].append(_latex_iqm(each, report.verdict))
    seeds = " on fresh seeds" if any(ranking.confirmed for ranking in rankings) else ""
    titles = [each.title for each in rankings if each.scoring.steps] or [str(report.scoring)]
    comments = [
        *(f"{title}: the mean{seeds}, with its 95% interval." for title in titles),
        "Bold: the best of those with several seeds, and its ties.",
        "A dagger: some runs failed, and the mean is over the others.",
        *report.verdict.lines,
        *filter(None, [report.assumption]),
        *cautions(report.view),
    ]
    if overall:
        header.append("IQM")
        comments += overall.notes
    sides = ["left" if index < len(keys) else "right" for index in range(len(header))]
    text = tabulate(rows, header, "latex_raw", colalign=sides, disable_numparse=True)
    for rule in (r"\toprule", r"\midrule", r"\bottomrule"):
        text = text.replace(r"\hline", rule, 1)
    lines = [f"% {comment}" for comment in comments] + text.split("\n")
    return "".join(" ".join(printable(line).split()) + "\n" for line in lines)


def _latex(text: str) -> str:
    escaped = "".join(_LATEX.get(character, character) for character in printable(text))
    return re.sub(r"-(?=-)", "-{}", escaped)  # two hyphens would become a dash


def _latex_score(result: Result | None, ranking: Ranking, verdict: Verdict) -> str:
    if not (result and (found := result.decisive.estimate)):
        return "failed" if result and result.decisive.failed else "--"
    mean, margin = number(found.mean), ""
    if found.ci_low is not None and found.ci_high is not None:
        mean = number(found.mean, digits_to_tell(found.ci_low, found.ci_high))
        margin = rf" \pm {_latex_number(number(float(f'{found.ci_high - found.mean:.2g}')))}"
    is_own = bool(ranking.confirmed) and not result.is_confirmed
    marks = {"pruned": result.entrant.pruned, "own seeds": is_own}
    is_compared = result.is_finalist or not ranking.confirmed
    cell = _latex_cell(mean, margin, result.entrant, is_compared and _is_settled(verdict))
    return cell + "".join(f" ({mark})" for mark in marks if marks[mark])


def _latex_iqm(row: Overall, verdict: Verdict) -> str:
    iqm, low, high = row.shown(decimals=2)
    span = low and rf"\; [{_latex_number(low)}, {_latex_number(high)}]"
    return _latex_cell(iqm, span, row.entrant, _is_settled(verdict)) if iqm else "--"


def _is_settled(verdict: Verdict) -> bool:
    return verdict.claim is not Claim.WAITING


def _latex_cell(value: str, interval: str, entrant: Entrant, may_be_bold: bool) -> str:
    text = _latex_number(value)
    if entrant.tied and may_be_bold:
        text = rf"\mathbf{{{text}}}"
    dagger = r"{}^\dagger" if entrant.failed else ""
    return f"${text}{interval}{dagger}$"


def _latex_number(text: str) -> str:
    return re.sub(r"e\+?(-?)0*(\d+)", r" \\cdot 10^{\1\2}", text).replace(",", "{,}")
