"""A report's content, which the terminal, the HTML file and the live page all show."""

import math
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from hucc_launch.common.errors import LaunchError, suggest
from hucc_launch.common.settings import is_cost
from hucc_launch.common.text import counted, digits_to_tell, number, printable, shown, table
from hucc_launch.folders.record import State, step_name
from hucc_launch.jobs.failures import failure_lines
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.results.aggregates import Aggregate, Cell
from hucc_launch.results.commands import assumption, repeat_lines
from hucc_launch.results.differences import Difference, compare_methods, withheld_verdict
from hucc_launch.results.estimates import Estimate
from hucc_launch.results.labels import COLOURS, STYLES, distinct_styles
from hucc_launch.results.methods import Methods
from hucc_launch.results.ranking import Ranking, Result, Sample
from hucc_launch.results.scoring import Scoring
from hucc_launch.results.standings import Entrant, Standing
from hucc_launch.results.suites import rank_tasks
from hucc_launch.results.sweep_view import Config, SweepView
from hucc_launch.results.verdicts import Claim, Verdict, gaps, overall_verdict, task_verdict

_MAX_ROWS, _MAX_ROWS_AFTER_CONFIRMATION = 50, 10
_DIFFERENCE = "difference", "its 95% interval", "p"
_TOO_GOOD = "The scores that chose those configs, which are too good for the best ones"


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    configs: list[Config]  # one for each row, and then those for which there was no room

    @property
    def hidden(self) -> int:
        return len(self.configs) - len(self.rows)


class Section(NamedTuple):
    title: str
    table: Table | None
    lines: Sequence[str] = ()
    notes: Sequence[str] = ()


class Report:
    """What a view's runs show.

    Attributes:
        verdict: The one over all tasks, or that of the only task.
        drawn: The configs of each task that get a curve, best first.
        styles: The style of each config that some figure has, by its number.
        differences: Those of `methods` from the best, on each task and over all.
        method_notes: Which config stands for each method. The view keeps only those configs.
    """

    def __init__(
        self,
        view: SweepView,
        scoring: Scoring,
        scale: Path | None = None,
        methods: Methods | None = None,
    ) -> None:
        if scale and not view.task_keys:
            raise LaunchError("--scale: these runs have no key for the task. Name it with --task.")
        self.view, self.scoring, self.searches = view, scoring, view.searches()
        self.assumption = assumption(view.runs, scoring)
        self.methods, self.differences = methods, dict[Entrant, Difference]()
        self.method_notes = methods.represent(view, scoring) if methods else []
        self.rankings, self.overall, self._searched = rank_tasks(view, scoring, scale)
        self.task_verdicts = {
            r.task: self._compare([each.entrant for each in r.results], scoring.sign)
            or task_verdict(r, self.searches)
            for r in self.rankings
        }
        self.verdict = next(iter(self.task_verdicts.values()), Verdict(Claim.NONE))
        if self.overall:
            withheld = self._compare([row.entrant for row in self.overall.rows], sign=1)
            if len(self.rankings) > 1:
                self.verdict = withheld or overall_verdict(self.overall, self.searches)
        self.drawn = {each.task: _drawn(self._leading(each.results)) for each in self.rankings}
        complete = self.overall.complete if self.overall else []
        self.drawn_overall = complete[: len(_drawn([row.config for row in complete]))]
        numbers = sorted(config.number for configs in self.drawn.values() for config in configs)
        self.styles = distinct_styles(numbers + [row.config.number for row in self.drawn_overall])

    def _compare(self, entrants: Sequence[Entrant], sign: int) -> Verdict | None:
        """Finds the differences between methods. Returns a verdict if they can have no other."""
        if not self.methods:
            return None
        self.differences |= compare_methods(entrants, sign)
        return withheld_verdict(entrants)

    def _leading(self, results: Sequence[Result]) -> list[Config]:
        """Orders configs as their ranking does, but those under way by their latest values."""

        def order(result: Result) -> tuple[bool, bool, bool, bool, float]:
            config, key = result.config, result.entrant.order
            if any(run.state in (State.RUNNING, State.PREEMPTED) for run in config.all_runs):
                key = False, False, False, -self.scoring.so_far(config.fresh or config.runs)
            return not (result.is_finalist or config.fresh), *key

        return [result.config for result in sorted(results, key=order)]

    def sections(self) -> list[Section]:
        sections = self._overall_sections()
        for ranking in self.rankings:
            sections += self.task_sections(ranking)
        if self.method_notes:
            sections.append(Section("Methods", None, self.method_notes))
        runs = (run for config in self.view.configs for run in config.all_runs)
        if failures := failure_lines(
            [r.status for r in (runs if self.methods else self.view.runs)]
        ):
            sections.append(Section("Failures", None, failures))
        searches = [] if self.methods else self.searches
        for search in searches:
            race = [] if self.verdict.is_raced else search.race_lines()
            sections.append(Section("", None, search.lines() + race))
        return sections

    def verdicts(self) -> list[Section]:
        """Returns the sections that have a verdict, with the one over all tasks first."""
        firsts = self._overall_sections()[:1] + [self.task_sections(r)[0] for r in self.rankings]
        return [section for section in firsts if section.lines]

    def _overall_sections(self) -> list[Section]:
        if not self.overall:
            return []
        what = "ranks within each task" if self.overall.is_ranked else "normalised scores"
        title = f"Over {counted(len(self.overall.rankings), 'task')}: the IQM of {what}"
        lines = self.verdict.lines if len(self.rankings) > 1 else []
        rows = _aggregate_table(self.overall, self.differences)
        sections = [Section(title, rows, lines, self.overall.notes)]
        if self._searched:
            earlier = _aggregate_table(self._searched, {})
            earlier = earlier._replace(rows=earlier.rows[:_MAX_ROWS_AFTER_CONFIRMATION])
            sections.append(Section(_TOO_GOOD, earlier))
        return sections

    def task_sections(self, ranking: Ranking) -> list[Section]:
        """Returns a task's sections, of which the first has the verdict."""
        title = ranking.title
        rows = _ranking_table(ranking.finalists, self.differences)
        verdict = self.task_verdicts[ranking.task]
        if self.assumption and verdict.leaders:
            verdict = verdict.adding([self.assumption])
        if not ranking.confirmed:
            return [Section(title, rows, verdict.lines, gaps(ranking))]
        searched = [each for each in ranking.results if each.is_confirmed or not each.is_finalist]
        searched.sort(key=lambda each: each.on_own.order)
        earlier = _ranking_table(searched, {}, is_earlier=True)
        if verdict.claim is not Claim.WAITING and ranking.confirmed[0].fresh.scored:
            verdict = verdict.adding(self._commands(ranking))
        return [
            Section(f"{title}, on fresh seeds", rows, verdict.lines),
            Section(_TOO_GOOD, earlier, [], gaps(ranking)),
        ]

    def _commands(self, ranking: Ranking) -> list[str]:
        run = (best := ranking.confirmed[0]).fresh.scored[0]
        name = "the first" if best is ranking.finalists[0] else "the best confirmed config"
        programs = {each.folder.path: each.definition.program for each in self.searches}
        own = run.record.search and Sweep(run.path.parent).searches / run.record.search.name
        return repeat_lines(run, name, programs.get(own, []) if own else [])

    def as_text(self) -> str:
        blocks = []
        for title, rows, lines, notes in self.sections():
            blocks.append(printable(title))
            if rows:
                more = f"\nand {rows.hidden:,} more (--csv lists all)" if rows.hidden else ""
                blocks.append(table(rows.header, rows.rows) + more)
            blocks.append("\n".join(map(printable, (*lines, *notes))))
        return "\n\n".join(filter(None, blocks))


def scoring_for(view: SweepView, metric: str | None, maximize: bool | None) -> Scoring:
    """Returns the runs' own objective, or else `metric`, which some run must have."""
    own, is_maximized = view.objective
    if metric and metric != own:
        started = [run for run in view.runs if run.curves.last_row()]
        samples = {tuple(run.settings): run for run in started}.values()  # one of each kind of run
        names = {name for run in samples for name in ("step", "time", *run.curves.names)}
        if metric not in names and not any(run.curves.last_row(metric) for run in started[:100]):
            raise LaunchError(f"--metric: no run has logged {metric}. {suggest(metric, names)}")
        is_maximized = not is_cost(metric)
    if maximize is None:
        return Scoring(metric or own, is_maximized)
    return Scoring(metric or own, maximize, is_given=True)


def _drawn(configs: list[Config]) -> list[Config]:
    """Returns those that get a curve: all of a small grid's configs, or else the first few."""
    is_search = any(run.record.search for config in configs for run in config.runs[:1])
    return configs[: len(COLOURS)] if is_search or len(configs) > len(STYLES) else configs


def _ranking_table(
    results: Sequence[Result], differences: Mapping[Entrant, Difference], is_earlier: bool = False
) -> Table:
    """Lists the verdict's scores, or else the earlier ones that chose the confirmed configs."""
    configs, rows = [result.config for result in results], []
    has_ties = sum(bool(result.entrant.tied) for result in results) > 1
    most = _MAX_ROWS_AFTER_CONFIRMATION if is_earlier else _MAX_ROWS
    for place, result in enumerate(results[:most], 1):
        sample = result.own if is_earlier else result.decisive
        is_pruned = result.pruned and sample is result.own
        marks = {"pruned": is_pruned, f"{sample.failed} failed": sample.failed}
        if not is_earlier:
            is_own = result.is_baseline or result.is_challenger
            marks = {**_standing(result.entrant, has_ties), "own seeds": is_own, **marks}
        seeds = str(count := len(sample.scores))
        if sample.left_out:
            seeds += f" of {count + len(sample.left_out)}"
        row = [str(place), *_value_cells(result.config), seeds]
        row += _estimate_cells(sample.estimate) if sample.estimate else ["", "", ""]
        row += _difference_cells(differences.get(result.entrant) if place > 1 else None)
        row.append(", ".join(mark for mark in marks if marks[mark]))
        rows.append([*row, _median(sample, "step", ",.0f"), _median(sample, "time", ",.1f")])
    unit = step_name(run.record for config in configs for run in config.drawn_runs)
    steps = unit.replace("step", "steps").replace("update", "updates")
    columns = "seeds", "mean", "IQM", "95% interval", *_DIFFERENCE, "", steps, "seconds"
    return Table(["rank", *configs[0].shared, *columns], rows, configs)


def _value_cells(config: Config) -> list[str]:
    used = config.used
    return [shown(used[key]) if key in used else "-" for key in config.shared]


def _difference_cells(found: Difference | None) -> list[str]:
    value, low, high, p = found or Difference()
    digits, interval = 4, ""
    if low is not None and high is not None and low < high:
        digits = digits_to_tell(low, high)
        interval = f"{number(low, digits)} to {number(high, digits)}"
    return [
        "" if value is None else number(value, digits),
        interval,
        "" if p is None else f"{p:.2g}",
    ]


def _standing(entrant: Entrant, has_ties: bool) -> dict[str, int]:
    is_uncertain = entrant.standing is Standing.UNCERTAIN
    marks = {"uncertain": is_uncertain, "not confirmed": bool(entrant.config.doubt)}
    marks["dropped"] = bool(entrant.dropped_at)
    return {"tied": has_ties and bool(entrant.tied), **marks}


def _estimate_cells(found: Estimate) -> list[str]:
    if found.ci_low is None or found.ci_high is None:
        return [number(found.mean), number(found.iqm), ""]
    digits = digits_to_tell(found.ci_low, found.ci_high)
    mean, iqm, low, high = (number(value or 0, digits) for value in found)
    return [mean, iqm, f"{low} to {high}"]


def _median(sample: Sample, name: str, form: str) -> str:
    values = [run.curves.last_value(name) for run in sample.scored]
    known = [value for value in values if value is not None and not math.isnan(value)]
    return format(statistics.median(known), form) if known and known == values else ""


def _aggregate_table(overall: Aggregate, differences: Mapping[Entrant, Difference]) -> Table:
    best, rows = overall.rows[0], []
    has_ties = sum(bool(row.entrant.tied) for row in overall.rows) > 1
    for place, row in enumerate(overall.rows[:_MAX_ROWS], 1):
        iqm, low, high = row.shown(decimals=3)
        marks = _standing(row.entrant, has_ties)
        chance = None if row is best else row.improvement_over(best)
        cells = [iqm, low and f"{low} to {high}"]
        cells += _difference_cells(differences.get(row.entrant) if place > 1 else None)
        cells.append(", ".join(mark for mark in marks if marks[mark]))
        cells += ["" if chance is None else f"{chance:.2f}", *map(_task_cell, row.cells.values())]
        rows.append([str(place), *_value_cells(row.config), *cells])
    columns = "IQM", "95% interval", *_DIFFERENCE, "", "P(beats the first)", *best.cells
    return Table(["rank", *best.config.shared, *columns], rows, [r.config for r in overall.rows])


def _task_cell(cell: Cell) -> str:
    if cell.mean is None:
        return cell.lack
    return number(cell.mean) + (f" ({cell.sample.failed} failed)" if cell.sample.failed else "")
