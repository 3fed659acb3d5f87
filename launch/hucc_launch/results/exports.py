"""A report's numbers for other programs: JSON, CSV and LaTeX."""

import csv
import re
from pathlib import Path
from typing import Any

from hucc_launch.common.text import number, printable, shown
from hucc_launch.results.aggregates import Aggregate, Overall
from hucc_launch.results.estimates import Estimate
from hucc_launch.results.ranking import Result, Sample
from hucc_launch.results.report import Report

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


def result_row(result: Result) -> dict[str, Any]:
    fresh = _summary(result.fresh)
    return {
        "config": result.config.values,
        **_summary(result.own),
        "tied": result.tied,
        "p": result.p,
        "pruned": result.pruned,
        "failed": result.own.failed,
        "left_out": result.left_out,
        "scores": result.own.scores,
        "confirmed": {key: fresh[key] for key in _CONFIRMED} if result.is_confirmed else None,
    }


def _summary(sample: Sample) -> dict[str, Any]:
    numbers = sample.estimate._asdict() if sample.estimate else dict.fromkeys(Estimate._fields)
    return {"seeds": len(sample.scores), **numbers}


def aggregate_rows(overall: Aggregate) -> list[dict[str, Any]]:
    return [
        {
            "config": row.config.shared,
            **{"iqm": row.iqm, "iqm_low": row.low, "iqm_high": row.high, "tasks": row.means},
            "improvement": [row.improvement_over(other) for other in overall.rows],
        }
        for row in overall.rows
    ]


def write_csv(report: Report, path: Path) -> None:
    """Writes the JSON's rows, with a byte-order mark so that spreadsheets detect UTF-8."""
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file)
        for index, result in enumerate(r for ranking in report.rankings for r in ranking.results):
            row = result_row(result)
            row["left_out"] = "; ".join(result.left_out)
            config, confirmed, _ = row.pop("config"), row.pop("confirmed") or {}, row.pop("scores")
            row |= {f"confirmed_{key}": confirmed.get(key) for key in _CONFIRMED}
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
    by_task = [{each.config.number: each for each in r.finalists} for r in rankings]
    keys = list(report.view.configs[0].shared)
    header = [*map(_latex, keys), *(_latex(r.task or report.scoring.metric) for r in rankings)]
    rows = []
    for each in overall.rows if overall else rankings[0].finalists:
        if any(results := [task.get(each.config.number) for task in by_task]):
            values = (_latex(shown(value)) for value in each.config.shared.values())
            rows.append([*values, *map(_latex_score, results)])
            if isinstance(each, Overall):
                span = "" if each.low is None else f" [{each.low:.2f}, {each.high:.2f}]"
                rows[-1].append("--" if each.iqm is None else f"${each.iqm:.2f}\\;{span}$")
    seeds = " on fresh seeds" if any(ranking.confirmed for ranking in rankings) else ""
    comments = [
        f"{report.scoring}: the mean{seeds}, with its 95% interval.",
        "Bold: the best of those with several seeds, and its ties. A dagger: some seeds failed.",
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


def _latex_score(result: Result | None) -> str:
    if not (result and (found := result.decisive.estimate)):
        return "--"
    text = rf"\mathbf{{{_latex_number(found.mean)}}}" if result.tied else _latex_number(found.mean)
    if found.ci_high is not None:
        text += rf" \pm {_latex_number(float(f'{found.ci_high - found.mean:.2g}'))}"
    if result.decisive.failed:
        text += r"{}^\dagger"
    return f"${text}$ (pruned)" if result.pruned else f"${text}$"


def _latex_number(value: float) -> str:
    return re.sub(r"e\+?(-?)0*(\d+)", r" \\cdot 10^{\1\2}", number(value)).replace(",", "{,}")
