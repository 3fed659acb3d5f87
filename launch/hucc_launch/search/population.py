"""Population-based training: random configs at first, and then forks of the strong members."""

import math
import random
import shutil
from collections.abc import Iterable, Sequence

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.rules import Config, Rules
from hucc_launch.common.text import counted
from hucc_launch.folders.metrics import last_row
from hucc_launch.folders.record import Lines, Proposal, Record, Stage, State
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.options import Options
from hucc_launch.search.definition import SearchEnding, SearchFolder
from hucc_launch.search.failures import all_failed
from hucc_launch.search.history import History, Outcome, Trial
from hucc_launch.search.keys import SweeperKeys, refuse
from hucc_launch.search.members import Member, Population
from hucc_launch.search.space import Dimension, draw, value_in
from hucc_launch.search.strategy import Judge, Method

_INTERVALS = 10  # in the budget, by default
_TRIES = 20  # to find a valid config for one member
# A fork draws each key afresh with this probability. Otherwise a number moves up or down by this
# share of its range.
_REDRAW, _STEP = 0.25, 0.1


class PopulationTraining(Method):
    family = "pbt"
    takes_turns = True

    @classmethod
    def check(cls, keys: SweeperKeys) -> None:
        if keys.confirm:
            refuse("confirm", "cannot repeat a schedule. List more seeds, for more populations.")
        if cap := min(keys.caps, default=None):
            refuse(cap, "does not apply to search=pbt, which costs `samples` whole runs.")
        if (keys.samples or 0) < 2:
            refuse("samples", "a population needs at least 2 members.")

    def configure(self, keys: SweeperKeys, options: Options, rules: Rules, config: Config) -> None:
        if options.prune:
            raise LaunchError("hydra.launcher.prune: search=pbt stops weak runs itself. Remove it.")
        if options.metric is None and not rules.declares_objective:
            raise LaunchError("hydra.launcher.metric: search=pbt needs a logged metric. Set one.")
        if not (steps := next(iter(rules.budget(config).values()), None)):
            raise LaunchError(
                "hydra.launcher.budget_keys: search=pbt needs the key that holds a run's steps."
            )
        interval = round(steps / _INTERVALS if keys.pbt_interval is None else keys.pbt_interval)
        if not 1 <= interval < steps:
            refuse("pbt_interval", f"should be from 1 step to below the budget, {steps:,}.")
        rules.check_population(config, [each.key for each in self.search.space], interval)
        self.search.rungs = list(range(interval, math.ceil(steps), interval))
        self.search.immutable_files = list(rules.immutable_files)

    def describe(self, seeds: str) -> str:
        members, interval = counted(self.search.samples, "member"), self.search.rungs[0]
        return f"Population-based training: {members} x {seeds}, compared every {interval:,} steps"

    def propose(self, history: History) -> list[Proposal]:
        """Returns a run for the first place that is empty, or whose run is pruned or failed.

        A member that the cluster has failed keeps its place, for a retry.
        """
        search, members = self.search, current_members(history)
        for seeds in search.seeds:
            for place in range(search.samples):
                first = Proposal(search.name, search.token, Stage.POPULATION, place, (), seeds)
                candidates: Iterable[Proposal] = ()
                if (run := members.get((seeds, place))) is None:
                    draws = range(place, _TRIES * search.samples, search.samples)
                    configs = (draw(search.space, search.seed, index) for index in draws)
                    candidates = (first._replace(config=config) for config in configs)
                elif run.state in (State.PRUNED, State.FAILED) and not run.is_lost:
                    candidates = self._forks(history, run)
                for proposal in candidates:
                    if proposal.config not in history.rejected:
                        return [proposal]
        return []

    def ending(self, history: History) -> SearchEnding:
        runs = current_members(history).values() or history.runs.values()
        members = [Trial(run.proposal.trial, run.proposal.config, [run]) for run in runs]
        return all_failed(self.folder, members) or SearchEnding("its members have ended")

    @classmethod
    def judge(cls, run: RunFolder, record: Record) -> Judge | None:
        if not ((proposal := record.search) and proposal.stage is Stage.POPULATION):
            return None
        folder = SearchFolder(Sweep(run.path.parent), proposal.name)
        return Member(run, proposal, Population(folder, folder.read(), proposal.seeds))

    def adopt(self, run: RunFolder, record: Record, config: Lines | None) -> list[Proposal]:
        search, member = self.search, record.search
        if not (member and member.name == search.name and member.seeds in search.seeds):
            return []
        if config is None and record.job:
            raise LaunchError(
                f"{run.path} is a member of this population, and its values are outside this "
                "command's ranges. Widen them again, or choose a new hydra.sweep.dir."
            )
        return [member] if member.trial < search.samples else []

    def prepare(self, run: RunFolder, proposal: Proposal) -> None:
        population = self._population(proposal.seeds)
        if proposal.parent:
            population.copy_state(population.file(proposal.rung, proposal.parent, "copy"), run.path)
        population.set_member(proposal.trial, run.id)

    def is_replaced(self, run: RunFolder, proposal: Proposal) -> bool:
        return self._population(proposal.seeds).member(proposal.trial) != run.id

    def tidy(self, history: History) -> None:
        """Deletes the copies at the rungs that every member has left behind."""
        members = current_members(history)
        for seeds in self.search.seeds:
            population = self._population(seeds)
            own = [run for (each, _), run in members.items() if each == seeds]
            active = [run for run in own if run.state not in (State.DONE, State.FAILED)]
            for copy in population.path.glob("*/*.copy"):
                rung = int(copy.parent.name)
                is_passed = all(
                    rung <= max(run.proposal.rung, run.proposal.step)
                    or population.file(rung, run.id, "passed").exists()
                    for run in active
                )
                # A member that fails is forked from the newest rung that has a copy.
                later = (population.parents(each) for each in self.search.rungs if each > rung)
                if is_passed and (not active or any(later)):
                    shutil.rmtree(copy.rename(copy.with_suffix(".deleted")))

    def _population(self, seeds: Lines) -> Population:
        return Population(self.folder, self.search, seeds)

    def _forks(self, history: History, weak: Outcome) -> Iterable[Proposal]:
        population = self._population(weak.proposal.seeds)
        rungs = [rung for rung in reversed(self.search.rungs) if rung > weak.proposal.rung]
        # A run that lost at a rung gets a parent from that rung, and one that failed the newest.
        rungs.sort(key=lambda rung: not population.file(rung, weak.id, "replaced").exists())
        for rung in rungs:
            others = (each.run for each in population.parents(rung) if each.run != weak.id)
            if not (parents := [run_id for run_id in others if run_id in history.runs]):
                continue
            rng = random.Random(f"{self.search.seed}/{weak.id}")
            for _ in range(_TRIES):
                parent = rng.choice(parents)
                config = perturbed(self.search.space, history.runs[parent].proposal.config, rng)
                step = last_row(population.file(rung, parent, "copy")).get("step", rung)
                yield weak.proposal._replace(
                    token=self.search.token, config=config, parent=parent, rung=rung, step=step
                )


def current_members(history: History) -> dict[tuple[Lines, int], Outcome]:
    """Returns the latest run in each place of each population."""
    ordered = sorted(history.runs.values(), key=lambda run: run.proposal.rung)
    return {(run.proposal.seeds, run.proposal.trial): run for run in ordered if not run.is_invalid}


def perturbed(space: Sequence[Dimension], config: Lines, rng: random.Random) -> Lines:
    lines = []
    for key, text in zip(space, map(value_in, config), strict=True):
        if rng.random() < _REDRAW:
            text = key.at(rng.random())
        elif not key.is_categorical:
            sign = rng.choice((-1, 1))
            moved = key.at(min(max(key.fraction_of(text) + sign * _STEP, 0), 1 - 1e-9))
            if key.is_whole and sign * (int(moved) - int(text)) < 1:
                moved = str(int(min(max(int(text) + sign, key.low), key.high)))
            text = moved
        lines.append(key.line(text))
    return tuple(lines)
