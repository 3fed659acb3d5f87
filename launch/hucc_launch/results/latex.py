"""A report as a table for a paper."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from hucc_launch.common.text import printable
from hucc_launch.results.aggregates import Overall
from hucc_launch.results.differences import Difference
from hucc_launch.results.labels import rounded
from hucc_launch.results.ranking import Ranking, Result
from hucc_launch.results.report import Report
from hucc_launch.results.standings import Entrant, racers
from hucc_launch.results.sweep_view import Config
from hucc_launch.results.typesetting import STYLE, Precision, tabulars, text
from hucc_launch.results.verdicts import Claim, Verdict, cautions

_COLUMN_INCHES = 3.25
_DAGGER = r"{}^\dagger"


class _Cell(NamedTuple):
    value: float | None = None
    low: float | None = None
    high: float | None = None
    entrant: Entrant | None = None
    is_bold: bool = False
    words: str = ""  # after the number, or in its place


def latex_table(report: Report, inches: float | None = None) -> str:
    """Returns a row for each config, a column for each task, and a note on what the cells are.

    It is kept within `inches` if it can be. For methods, that is by default a paper's column.
    """
    inches = inches or (_COLUMN_INCHES if report.methods else math.inf)
    rankings, overall = report.rankings, report.overall
    finalists = {each.config.number for ranking in rankings for each in ranking.finalists}
    ranked: Sequence[Overall | Result] = overall.rows if overall else rankings[0].finalists
    rows = [each for each in ranked if each.config.number in finalists]
    scores, summary = [], []
    for ranking in rankings:
        results = {each.config.number: each for each in ranking.results}
        verdict = report.task_verdicts[ranking.task]
        cells = [_score(results.get(row.config.number), ranking, verdict) for row in rows]
        heading = text(ranking.task or report.scoring.metric)
        scores.append(_column(heading, cells, is_symmetric=True))
    if overall:
        cells = [_iqm(row, report.verdict) for row in rows if isinstance(row, Overall)]
        summary.append(_column("IQM", cells))
    found = [report.differences.get(row.entrant, Difference()) for row in rows]
    if is_compared := any(each.value is not None for each in found[1:]):
        cells = [_Cell(), *(_Cell(each.value, each.low, each.high) for each in found[1:])]
        summary += [_column("Difference", cells), ["$p$", *(_p(each.p) for each in found)]]
    table = tabulars(_names([row.config for row in rows]), [scores, summary], inches)
    comments = [*report.verdict.lines, *filter(None, [report.assumption]), *report.method_notes]
    comments += [*cautions(report.view), *(overall.notes if overall else [])]
    comments += [each.title for each in rankings if each.scoring.steps]
    note = " ".join(_note(report, "".join(table), is_compared))
    lines = [f"% {' '.join(printable(comment).split())}" for comment in comments]
    lines += [r"\begingroup" + STYLE, *table]
    lines += [rf"\parbox{{\linewidth}}{{{note}}}\par", r"\endgroup"]
    return "".join(f"{line}\n" for line in lines)


def _names(configs: Sequence[Config]) -> list[list[str]]:
    keys, columns = list(configs[0].shared), []
    values = rounded([[config.shared[key] for config in configs] for key in keys])
    for key, texts in zip(keys, values, strict=True):
        cells = [text(t) if key in c.used else "--" for c, t in zip(configs, texts, strict=True)]
        columns.append(["Method" if configs[0].name and key == "name" else text(key), *cells])
    return columns


def _score(result: Result | None, ranking: Ranking, verdict: Verdict) -> _Cell:
    if not (result and (found := result.decisive.estimate)):
        return _Cell(words="failed" if result and result.decisive.failed else "")
    is_own = bool(ranking.confirmed) and not result.is_confirmed
    marks = {"pruned": result.entrant.pruned, "own seeds": is_own}
    marks["not confirmed"] = bool(result.config.doubt)
    words = "".join(f" ({mark})" for mark in marks if marks[mark])
    is_bold = (result.is_finalist or not ranking.confirmed) and _is_bold(result.entrant, verdict)
    return _Cell(found.mean, found.ci_low, found.ci_high, result.entrant, is_bold, words)


def _iqm(row: Overall, verdict: Verdict) -> _Cell:
    return _Cell(row.iqm, row.low, row.high, row.entrant, _is_bold(row.entrant, verdict))


def _is_bold(entrant: Entrant, verdict: Verdict) -> bool:
    return bool(entrant.tied) and verdict.claim is not Claim.WAITING


def _column(heading: str, cells: Sequence[_Cell], is_symmetric: bool = False) -> list[str]:
    precision = Precision.of(
        (cell.value for cell in cells if cell.value is not None),
        (c.high / 2 - c.low / 2 for c in cells if c.low is not None and c.high is not None),
    )

    def written(cell: _Cell) -> str:
        if cell.value is None:
            return cell.words or "--"
        formula = precision.number(cell.value)
        if cell.is_bold:
            formula = rf"\mathbf{{{formula}}}"
        if cell.low is not None and cell.high is not None:
            if is_symmetric:
                formula += rf" \pm {precision.number(cell.high - cell.value)}"
            else:
                formula += rf"\; [{precision.number(cell.low)}, {precision.number(cell.high)}]"
        return f"${formula}{_DAGGER if cell.entrant and cell.entrant.failed else ''}${cell.words}"

    return [precision.heading(heading), *map(written, cells)]


def _p(p: float | None) -> str:
    if p is None:
        return "--"
    return "${<}0.001$" if p < 0.001 else f"${p:.3f}$"


def _note(report: Report, table: str, is_compared: bool) -> list[str]:
    """Returns the sentences that say what the table holds."""
    samples = [each.decisive for ranking in report.rankings for each in ranking.finalists]
    counts = sorted({len(each.scores) for each in samples} - {0}) or [0]
    seeds = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else str(counts[0])
    if all(run.is_confirmation for each in samples for run in each.scored):
        seeds += " fresh"
    margin = r", $\pm$ its 95\% confidence interval" if r"\pm" in table else ""
    noun = "seed" if counts == [1] else "seeds"
    lines = [f"{text(str(report.scoring))}: the mean of {seeds} {noun}{margin}."]
    if report.overall:
        what = "ranks within each task" if report.overall.is_ranked else "normalised scores"
        lines.append(f"IQM: the interquartile mean of the {what}.")
    entrants = [row.entrant for row in report.overall.rows] if report.overall else []
    entrants = entrants or [each.entrant for each in report.rankings[0].finalists]
    if is_compared:
        test = "a group-sequential permutation test" if racers(entrants) else "Welch's $t$-test"
        lines.append(f"The difference is from the best, and $p$ is from {test}.")
        if len(entrants) > 2:
            lines.append("Its interval and $p$ are corrected for all pairs.")
    if any(each.looks > 1 for each in entrants):
        allows = (
            "only the difference's interval and $p$ allow" if is_compared else "no interval allows"
        )
        lines.append(f"A sequential test chose the number of seeds; {allows} for that.")
    if r"\; [" in table:
        lines.append(r"Brackets: 95\% confidence intervals.")
    if r"\mathbf" in table:
        lines.append("Bold: the best, and those not significantly worse.")
    if _DAGGER in table:
        lines.append(r"$\dagger$: some runs failed, and the score is of the others.")
    if "(not confirmed)" in table:
        lines.append("Not confirmed: these seeds also chose the config, so the score is too good.")
    return lines
