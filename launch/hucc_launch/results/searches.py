"""What a search has found so far, for `status`, the live page and the report."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from hucc_launch.common.settings import key_of
from hucc_launch.common.text import counted, duration, number, unescaped
from hucc_launch.folders.record import Lines, Objective, Stage, State
from hucc_launch.search.definition import SearchFolder
from hucc_launch.search.history import History, Outcome, Trial
from hucc_launch.search.population import current_members
from hucc_launch.search.samplers import values_of
from hucc_launch.search.space import Dimension, value_in

if TYPE_CHECKING:
    from hucc_launch.results.effects import Effect

_EDGE = 0.05  # a value this close to an end of its range, as a share of the range, is at the edge
_MATTERS = 0.05  # the least importance at which a key's best values are worth naming


class SearchView:
    """A search as it is now, with the scores' own sign. An `earlier` view saves reading."""

    def __init__(self, folder: SearchFolder, earlier: "SearchView | None" = None) -> None:
        self.folder, self.definition = folder, folder.read()
        self._history: History = earlier._history if earlier else History()
        self._history.refresh(folder.sweep, self.definition)
        self._trials = self._history.trials(Stage.TRIAL)
        self._done = [trial for trial in self._trials if trial.state is State.DONE]
        self._best_first = sorted(self._done, key=lambda trial: -trial.score)
        objectives = (folder.sweep.run(n).record_or_fault().objective for n in self._history.runs)
        self.metric, maximize = next(filter(None, objectives), Objective("score"))
        self._sign = 1 if maximize else -1
        self.processor = "GPU" if self.definition.gpus else "CPU"

    def _cost_s(self, runs: Iterable[Outcome]) -> float:
        return (self.definition.gpus or self.definition.cpus) * sum(run.seconds for run in runs)

    def progress(self) -> list[tuple[float, float]]:
        """Returns the seconds of compute and the best score so far, after each finished trial."""
        points, spent, best = [], 0.0, -math.inf
        for trial in self._trials:
            spent += self._cost_s(trial.runs)
            if trial.state is State.DONE:
                best = max(best, trial.score)
                points.append((spent, self._sign * best))
        return points

    @functools.cached_property
    def judged(self) -> list[tuple[Trial, float]]:
        """The trials that have ended, each with the score that the sampler gives it."""
        return [(t, self._sign * y) for t, y in values_of(self._trials) if y is not None]

    @functools.cached_property
    def effects(self) -> "list[Effect] | None":
        from hucc_launch.results.effects import effects  # `status` otherwise needs no NumPy

        if not (self.definition.space and self.judged):
            return None
        configs = [list(map(value_in, trial.config)) for trial, _ in self.judged]
        return effects(self.definition.space, configs, [score for _, score in self.judged])

    def schedules(self) -> dict[Lines, list[Outcome]]:
        """Returns each population's best finished run and its ancestors, the oldest first."""
        lineages, runs = {}, self._history.runs
        for seeds in self.definition.seeds:
            ended = [
                r for r in runs.values() if r.proposal.seeds == seeds and r.state is State.DONE
            ]
            if ended and self.definition.rungs:
                lineage = [
                    max(ended, key=lambda run: (run.score, -run.proposal.rung, -run.proposal.trial))
                ]
                while lineage[0].proposal.parent in runs:
                    lineage.insert(0, runs[str(lineage[0].proposal.parent)])
                lineages[seeds] = lineage
        return lineages

    def lines(self) -> list[str]:
        """Describes the search in words."""
        method, samples = self.definition.method, self.definition.samples
        is_population = bool(self.definition.rungs)
        cost = f"{duration(self._cost_s(self._history.runs.values()))} of {self.processor} time."
        if ending := self.folder.ending():
            is_over = ending.is_complete and (is_population or len(self._trials) >= samples)
            cost += " It is over." if is_over else f" It has stopped: {ending.reason}."
        if is_population:
            return self._population_lines(cost)
        states = Counter(trial.state.replace("running", "under way") for trial in self._trials)
        ended = f"{len(self._trials) - states['under way']:,} of {counted(samples, 'trial')}"
        parts = ", ".join(f"{count:,} {state}" for state, count in states.most_common())
        lines = [f"Search by {method}: {ended} ({parts}), with {cost}"]
        if fresh := [
            run for trial in self._history.trials(Stage.CONFIRMATION) for run in trial.runs
        ]:
            lines.append(
                f"Confirmation: {sum(r.state.is_final for r in fresh)} of {len(fresh)} runs."
            )
        if self.definition.space and self._done:
            lines += [self._best_trial(), *self._importance(), *self._edges()]
        return lines

    def _best_trial(self) -> str:
        records = [next(same) for _, same in itertools.groupby(self.progress(), lambda p: p[1])]
        path = ", ".join(f"{number(best)} after {duration(spent)}" for spent, best in records[-4:])
        config = _text(self._best_first[0].config)
        return f"Best trial so far: {config}. The best {self.metric} was {path}."

    def _importance(self) -> list[str]:
        if not (found := self.effects):
            return []
        best, parts = self._best_first[: max(3, len(self._done) // 10)], []
        for index in sorted(range(len(found)), key=lambda index: -found[index].importance):
            key = self.definition.space[index]
            parts.append(f"{key.key} {found[index].importance:.0%}")
            if found[index].importance >= _MATTERS:
                values = [value_in(trial.config[index]) for trial in best]
                parts[-1] += f" (the best {len(best)} have {_extent(key, values)})"
        return [f"Importance, as a share of the variance between trials: {'; '.join(parts)}."]

    def _edges(self) -> list[str]:
        confirmed = [
            trial for trial in self._history.trials(Stage.CONFIRMATION) if trial.state is State.DONE
        ]
        best, lines = max(confirmed or self._done, key=lambda trial: trial.score), []
        for key, text in zip(self.definition.space, map(value_in, best.config), strict=True):
            if not key.choices and not _EDGE < (place := key.fraction_of(text)) < 1 - _EDGE:
                end, span = "upper" if place > 0.5 else "lower", f"{key.low:g} to {key.high:g}"
                lines.append(
                    f"The best {key.key}, {text}, lies at the {end} edge of its range, {span}. "
                    "Widen it, and repeat the command."
                )
        return lines

    def _population_lines(self, cost: str) -> list[str]:
        members = current_members(self._history).values()
        done = (
            f"{sum(r.state is State.DONE for r in members):,} of {counted(len(members), 'member')}"
        )
        forks = counted(
            sum(bool(run.proposal.parent) for run in self._history.runs.values()), "fork"
        )
        lines = [f"Population-based training: {done} done, after {forks} and {cost}"]
        for seeds, lineage in self.schedules().items():
            name = f"The best run with {_text(seeds)}" if seeds else "The best run"
            winner = lineage[-1]
            lines.append(f"{name} is {winner.id}, at {number(self._sign * winner.score)}:")
            lines += [
                f"  from step {r.proposal.step:,.0f}: {_text(r.proposal.config)}" for r in lineage
            ]
        return lines


def _extent(key: Dimension, values: list[str]) -> str:
    if key.choices:
        return " or ".join(map(unescaped, dict.fromkeys(values)))
    return f"{min(map(float, values)):.3g} to {max(map(float, values)):.3g}"


def _text(lines: Lines) -> str:
    return " ".join(f"{key_of(line)}={unescaped(value_in(line))}" for line in lines)
