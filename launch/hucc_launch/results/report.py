"""A report's content, which the terminal, the HTML file and the live page all show."""

import math
import shlex
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hucc_launch.common.errors import LaunchError, suggest
from hucc_launch.common.settings import is_cost
from hucc_launch.common.text import number, printable, shown, table
from hucc_launch.folders.record import State
from hucc_launch.results.aggregates import Aggregate
from hucc_launch.results.labels import COLOURS, STYLES, distinct_styles
from hucc_launch.results.ranking import Ranking, Result, Sample
from hucc_launch.results.scoring import Scoring
from hucc_launch.results.sweep_view import Config, SweepView
from hucc_launch.results.verdicts import gaps, verdict

_MAX_ROWS, _MAX_ROWS_AFTER_CONFIRMATION = 50, 10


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
    """What a view's runs show. Without `aggregates`, it saves the time of their bootstrap.

    Attributes:
        drawn: The configs of each task that get a curve, best first.
        styles: The style of each config that some figure has, by its number.
    """

    def __init__(
        self, view: SweepView, scoring: Scoring, scale: Path | None = None, aggregates: bool = True
    ) -> None:
        if scale and not view.task_keys:
            raise LaunchError("--scale: these runs have no key for the task. Name it with --task.")
        self.view, self.scoring, self.searches = view, scoring, view.searches()
        self.rankings = [Ranking(task, configs, scoring) for task, configs in view.tasks.items()]
        self.overall = Aggregate(self.rankings, scale) if view.task_keys and aggregates else None
        self.drawn = {each.task: _drawn(self._leading(each.results)) for each in self.rankings}
        complete = self.overall.complete if self.overall else []
        self.drawn_overall = complete[: len(_drawn([row.config for row in complete]))]
        numbers = sorted(config.number for configs in self.drawn.values() for config in configs)
        self.styles = distinct_styles(numbers + [row.config.number for row in self.drawn_overall])

    def _leading(self, results: Sequence[Result]) -> list[Config]:
        """Orders configs as their ranking does, but those under way by their latest values."""

        def order(result: Result) -> tuple[bool, bool, bool, bool, float]:
            config, key = result.config, result.order(result.decisive, self.scoring)
            if any(run.state in (State.RUNNING, State.PREEMPTED) for run in config.all_runs):
                key = False, False, False, -self.scoring.so_far(config.fresh or config.runs)
            return not (result.is_finalist or config.fresh), *key

        return [result.config for result in sorted(results, key=order)]

    def sections(self) -> list[Section]:
        sections = []
        if self.overall and self.overall.complete:
            title = f"Over {len(self.rankings)} tasks: the IQM of normalised scores"
            sections.append(Section(title, _aggregate_table(self.overall), [], self.overall.notes))
        for ranking in self.rankings:
            sections += self.task_sections(ranking)
        return sections + [Section("", None, search.lines()) for search in self.searches]

    def task_sections(self, ranking: Ranking) -> list[Section]:
        """Returns a task's sections, of which the first has the verdict."""
        title = f"{ranking.task}: {ranking.scoring}" if ranking.task else str(ranking.scoring)
        rows = _ranking_table([(each, each.decisive) for each in ranking.finalists], _MAX_ROWS)
        if not ranking.confirmed:
            return [Section(title, rows, verdict(ranking), gaps(ranking))]
        searched = [(each, each.own) for each in ranking.results if not each.is_baseline]
        searched.sort(key=lambda pair: pair[0].order(pair[1], self.scoring))
        earlier = _ranking_table(searched, _MAX_ROWS_AFTER_CONFIRMATION, marks_ties=False)
        warning = "The scores that chose those configs, which are too high for the best ones"
        return [
            Section(f"{title}, on fresh seeds", rows, [*verdict(ranking), self._command(ranking)]),
            Section(warning, earlier, [], gaps(ranking)),
        ]

    def _command(self, ranking: Ranking) -> str:
        run = (best := ranking.confirmed[0]).fresh.scored[0]
        name = "the first" if best is ranking.finalists[0] else "the best confirmed config"
        programs = {each.folder.name: each.definition.program for each in self.searches}
        if not (proposal := run.record.search) or proposal.name not in programs:
            return f"The overrides of {name} are: {' '.join(run.record.overrides)}"
        command = shlex.join([*programs[proposal.name], *run.record.overrides])
        return f"To repeat a run of {name}: {command}"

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
    return Scoring(metric or own, is_maximized if maximize is None else maximize)


def _drawn(configs: list[Config]) -> list[Config]:
    """Returns those that get a curve: all of a small grid's configs, or else the first few."""
    is_search = any(run.record.search for config in configs for run in config.runs[:1])
    return configs[: len(COLOURS)] if is_search or len(configs) > len(STYLES) else configs


def _ranking_table(
    samples: Sequence[tuple[Result, Sample]], most: int, marks_ties: bool = True
) -> Table:
    configs = [result.config for result, _ in samples]
    has_ties = marks_ties and sum(bool(result.tied) for result, _ in samples) > 1
    rows = []
    for place, (result, sample) in enumerate(samples[:most], 1):
        marks = {
            "pruned": result.pruned,
            "tied": has_ties and result.tied,
            "own seeds": result.is_baseline,
            f"{sample.failed} failed": sample.failed,
        }
        seeds = str(count := len(sample.scores))
        if sample.left_out:
            seeds += f" of {count + len(sample.left_out)}"
        mean, iqm, low, high = map(_cell, sample.estimate or [None] * 4)
        row = [str(place), *map(shown, result.config.shared.values()), seeds, mean, iqm]
        row += [low and f"{low} to {high}", ", ".join(mark for mark in marks if marks[mark])]
        rows.append([*row, _median(sample, "step", ",.0f"), _median(sample, "time", ",.1f")])
    columns = "seeds", "mean", "IQM", "95% interval", "", "steps", "seconds"
    return Table(["rank", *configs[0].shared, *columns], rows, configs)


def _cell(value: float | None) -> str:
    return "" if value is None else number(value)


def _median(sample: Sample, name: str, form: str) -> str:
    values = [run.curves.last_value(name) for run in sample.scored]
    known = [value for value in values if value is not None and not math.isnan(value)]
    return format(statistics.median(known), form) if known and known == values else ""


def _aggregate_table(overall: Aggregate) -> Table:
    best = overall.rows[0]
    header = ["rank", *best.config.shared, "IQM", "95% interval", "P(beats the first)", *best.means]
    rows = [
        [
            str(place),
            *map(shown, row.config.shared.values()),
            "" if row.iqm is None else f"{row.iqm:.3f}",
            "" if row.low is None else f"{row.low:.3f} to {row.high:.3f}",
            "" if row is best or (p := row.improvement_over(best)) is None else f"{p:.2f}",
            *map(_cell, row.means.values()),
        ]
        for place, row in enumerate(overall.rows[:_MAX_ROWS], 1)
    ]
    return Table(header, rows, [row.config for row in overall.rows])
