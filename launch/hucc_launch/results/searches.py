"""What a search has found so far, for `status`, the live page and the report."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from hucc_launch.common.settings import key_of
from hucc_launch.common.text import counted, duration, number, unescaped
from hucc_launch.folders.record import Lines, Objective, Proposal, Stage, State
from hucc_launch.jobs.status import RunStatus
from hucc_launch.results.edges import edge_lines
from hucc_launch.search.definition import FINALISTS, SearchFolder
from hucc_launch.search.history import History, Outcome, Trial
from hucc_launch.search.population import current_members
from hucc_launch.search.racing import contest_of
from hucc_launch.search.samplers import values_of
from hucc_launch.search.space import Dimension, value_in

if TYPE_CHECKING:
    from hucc_launch.results.effects import Effect

_MATTERS = 0.05  # the least importance at which a key's best values are worth naming


class SearchView:
    """A search as it is now, with the scores' own sign. An `earlier` view saves reading.

    `statuses` tell it of the runs that have ended with their jobs, and could not record that.
    """

    def __init__(
        self,
        folder: SearchFolder,
        earlier: "SearchView | None" = None,
        statuses: Iterable[RunStatus] = (),
    ) -> None:
        self.folder, self.definition = folder, folder.read()
        self._recorded: History = earlier._recorded if earlier else History()
        self._recorded.refresh(folder.sweep, self.definition)
        self._history = History(suite := self.definition.suite)
        runs = self._history.runs = dict(self._recorded.runs)
        for run in (each for each in statuses if each.is_inferred and each.state.is_final):
            if run.folder.path.parent == folder.sweep.path and (known := runs.get(run.folder.id)):
                runs[known.id] = known._replace(state=run.state, error=run.error, cause=run.cause)
        self._trials = self._history.trials(Stage.TRIAL)
        self._done = _best_first(self._trials)
        self._confirmation = self._history.trials(Stage.CONFIRMATION)
        objectives = (folder.sweep.run(n).record_or_fault().objective for n in self._history.runs)
        self.objective = next(filter(None, objectives), Objective("score"))
        self.metric, maximize = self.objective
        self.sign = 1 if maximize else -1
        if suite and suite.keys:
            self.metric, self.sign = "normalised IQM" if suite.scale else "IQM of ranks", 1
        self.processor = "GPU" if self.definition.gpus else "CPU"
        self.contest = contest_of(folder, self.definition, self._history)

    def _cost_s(self, runs: Iterable[Outcome]) -> float:
        return (self.definition.gpus or self.definition.cpus) * sum(run.seconds for run in runs)

    def progress(self) -> list[tuple[float, float]]:
        """Returns the seconds of compute and the best score so far, after each finished trial."""
        points, spent, best = [], 0.0, -math.inf
        for trial in self._trials:
            spent += self._cost_s(trial.runs)
            if trial.state is State.DONE:
                best = max(best, trial.score)
                points.append((spent, self.sign * best))
        return points

    @functools.cached_property
    def judged(self) -> list[tuple[Trial, float]]:
        """The trials that have ended, each with the score that the sampler gives it."""
        return [(t, self.sign * y) for t, y in values_of(self._trials) if y is not None]

    @functools.cached_property
    def effects(self) -> "list[Effect] | None":
        from hucc_launch.results.effects import effects  # `status` otherwise needs no NumPy

        if not (self.definition.space and self.judged):
            return None
        configs = [list(map(value_in, trial.config)) for trial, _ in self.judged]
        return effects(self.definition.space, configs, [score for _, score in self.judged])

    def schedules(self) -> list[tuple[Outcome, list[Proposal]]]:
        """Returns each population's best finished run, and its line of ancestors down to itself."""
        found, runs = [], self._history.runs
        done = [run for run in runs.values() if run.state is State.DONE and run.proposal.lineage]
        done.sort(key=lambda run: (-run.score, run.proposal.rung, run.proposal.trial))
        for seeds in self.definition.seeds:
            if winner := next((run for run in done if run.proposal.seeds == seeds), None):
                line = [winner.proposal]
                while parent := runs.get(line[0].parent or ""):
                    line.insert(0, parent.proposal)
                found.append((winner, line))
        return found

    @property
    def trials_to_come(self) -> int:
        """The trials that it has yet to propose."""
        is_open = self.definition.space and not (self._confirmation or self.folder.ending())
        return max(0, self.definition.samples - len(self._trials)) if is_open else 0

    @property
    def is_complete(self) -> bool:
        return bool((ending := self.folder.ending()) and ending.is_complete)

    @property
    def is_racing(self) -> bool:
        return bool(self.contest and not self.contest.test.is_over)

    @property
    def lacks_confirmation(self) -> bool:
        """Whether it has yet to propose fresh seeds, or was stopped while it proposed them."""
        if self.contest and self._confirmation:
            return self.is_racing
        if self.is_complete or (self.folder.ending() and not self._confirmation):
            return False
        wanted = min(FINALISTS, len(self._done)) * len(self.definition.fresh_seeds)
        return sum(len(trial.runs) for trial in self._confirmation) < wanted

    def race_lines(self) -> list[str]:
        """Says how its race stands, for where no verdict does."""
        if not (self.contest and (race := self.definition.race)):
            return []
        names = {config: _text(config) for config in self.contest.configs}
        return self.contest.lines(names | dict(zip(race.configs, race.names, strict=False)))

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
        if method == "race":
            runs = f"{len(self._history.runs):,} of {samples * len(self.definition.seeds):,}"
            return [f"Race: {runs} listed runs, with {cost}"]
        states = Counter(map(_state_in_words, self._trials))
        ended = f"{len(self._trials) - states['under way']:,} of {counted(samples, 'trial')}"
        parts = ", ".join(f"{count:,} {state}" for state, count in states.most_common())
        # Without a space, the command has listed its configs, or drawn them all at its start.
        title = f"Search by {method}" if self.definition.space else "Sweep"
        lines = [f"{title}: {ended} ({parts}), with {cost}"]
        if fresh := [run.state.is_final for trial in self._confirmation for run in trial.runs]:
            lines.append(f"Confirmation: {sum(fresh)} of {len(fresh)} runs.")
        if self.definition.space and self._done:
            lines += [self._best_trial(), *self._importance(), *self._edges()]
        return lines

    def _best_trial(self) -> str:
        records = [next(same) for _, same in itertools.groupby(self.progress(), lambda p: p[1])]
        path = ", ".join(f"{number(best)} after {duration(spent)}" for spent, best in records[-4:])
        if self._confirmation:  # which the best trial may lose
            return f"Before the confirmation, the best {self.metric} was {path}."
        config = _text(self._done[0].config)
        return f"Best trial so far: {config}. The best {self.metric} was {path}."

    def _importance(self) -> list[str]:
        if not (found := self.effects):
            return []
        best, parts = self._done[: max(3, len(self._done) // 10)], []
        for index in sorted(range(len(found)), key=lambda index: -found[index].importance):
            key = self.definition.space[index]
            parts.append(f"{key.key} {found[index].importance:.0%}")
            if found[index].importance >= _MATTERS:
                values = [value_in(trial.config[index]) for trial in best]
                parts[-1] += f" (the best {len(best)} have {_extent(key, values)})"
        return [f"Importance, as a share of the variance between trials: {'; '.join(parts)}."]

    def _edges(self) -> list[str]:
        best = (_best_first(self._confirmation) or self._done)[0].config
        tried = [trial.config for trial in self._trials]
        return edge_lines(self.folder, self.definition, best, tried)

    def _population_lines(self, cost: str) -> list[str]:
        states = [run.state for run in current_members(self._history).values()]
        done = f"{states.count(State.DONE):,} of {counted(len(states), 'member')} done"
        forks = sum(bool(run.proposal.parent) for run in self._history.runs.values())
        lines = [f"Population-based training: {done}, after {counted(forks, 'fork')} and {cost}"]
        for winner, line in self.schedules():
            name = f"The best run with {_text(line[0].seeds)}" if line[0].seeds else "The best run"
            lines.append(f"{name} is {winner.id}, at {number(self.sign * winner.score)}:")
            lines += [f"  from step {each.step:,.0f}: {_text(each.config)}" for each in line]
        return lines


def _state_in_words(trial: Trial) -> str:
    is_cancelled = trial.state is State.CANCELLED
    if all(run.is_lost for run in trial.runs) or (is_cancelled and trial.has_lost_a_task):
        return "lost to the cluster"
    return trial.state.replace("running", "under way")


def _best_first(trials: Iterable[Trial]) -> list[Trial]:
    return sorted((each for each in trials if each.state is State.DONE), key=lambda t: -t.score)


def _extent(key: Dimension, values: list[str]) -> str:
    if key.is_categorical:
        return " or ".join(map(unescaped, dict.fromkeys(values)))
    return f"{min(map(float, values)):.3g} to {max(map(float, values)):.3g}"


def _text(lines: Lines) -> str:
    return " ".join(f"{key_of(line)}={unescaped(value_in(line))}" for line in lines)
