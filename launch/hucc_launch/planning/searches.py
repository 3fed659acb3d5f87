"""Turns a command's overrides and sweeper keys into a search, and checks its space."""

import dataclasses
import os
from collections.abc import Mapping, Sequence

from hydra.core.override_parser.types import Override

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.needs import Needs
from hucc_launch.common.settings import digest, flat_items, is_seed, is_under, key_of
from hucc_launch.common.text import counted
from hucc_launch.folders.record import Lines, Proposal, Stage
from hucc_launch.jobs.scheduler import Request, scheduler_of
from hucc_launch.planning.planned_run import PlannedRun
from hucc_launch.planning.planner import Planner
from hucc_launch.planning.races import check_confirmation, enter, with_winners
from hucc_launch.planning.seeds import Seeds
from hucc_launch.planning.shapes import dimension_of, drawn_keys, expand
from hucc_launch.planning.tasks import Tasks
from hucc_launch.search.definition import RaceTerms, Search, SearchFolder
from hucc_launch.search.keys import SweeperKeys, refuse
from hucc_launch.search.methods import METHODS, method_of
from hucc_launch.search.space import Dimension, value_in


class RequestedSearch:
    """A search as the command describes it, before any look at its folder.

    Attributes:
        batch: Runs that show whether the space is valid, and what it needs. A grid's are all here.
        method: Set by `complete`, like the rest.
        request: What each of its workers asks for.
        listed: A grid's runs, or those of a race's first group.

    `winners` has the overrides of other sweeps' winners, by name. Each gets the command's too.
    """

    def __init__(
        self,
        keys: SweeperKeys,
        overrides: Sequence[Override],
        seed_keys: Sequence[str] = (),
        winners: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self._keys, self._grid = keys, list[tuple[Lines, Lines]]()
        self._seeds, self._tasks = Seeds(seed_keys), Tasks(keys, overrides, seed_keys)
        # This checks the shape and the size of an adaptive search too.
        self.batch = expand(
            overrides,
            keys.zipped,
            keys.samples,
            keys.seed,
            seed_keys,
            keys.is_adaptive,
            keys.task_keys,
        )
        self._names = list(winners or ())
        if winners:
            self.batch = with_winners(self.batch, winners.values())
        self._seeds.refuse_lookalikes(e.key_or_group for e in overrides if e.is_sweep_override())
        if keys.is_adaptive:
            space, fixed, seeds = self._split(overrides)
            method, samples, varied = keys.search, keys.samples or 0, [each.key for each in space]
            self.batch = [[*fixed, *config, *seeds[0]] for config in _probes(space)]
            self.batch += [[*fixed, *_centre(space), *each] for each in seeds[1:]]
        else:
            common = set(self.batch[0]).intersection(*self.batch)
            fixed = [line for line in self._settings(self.batch[0]) if line in common]
            for run in self.batch:
                config = tuple(line for line in self._settings(run) if line not in common)
                self._grid.append((config, self._seed_and_task(run)))
            space, seeds = [], list(dict.fromkeys(each for _, each in self._grid))
            method = "race" if keys.search == "race" else "grid"
            samples = len({config for config, _ in self._grid})
            varied = list(map(key_of, self._grid[0][0]))
        self._varied, token = varied, os.urandom(4).hex()
        self.search = Search("", token, method, samples, fixed, space, seeds, seed=keys.seed)

    def _settings(self, overrides: Sequence[str]) -> list[str]:
        return self._tasks.without(self._seeds.without(overrides))

    def _seed_and_task(self, overrides: Sequence[str]) -> Lines:
        return *self._seeds.among(overrides), *self._tasks.among(overrides)

    def _split(
        self, overrides: Sequence[Override]
    ) -> tuple[list[Dimension], list[str], list[Lines]]:
        last = list({each.get_key_element().lstrip("+"): each for each in overrides}.values())
        seed_keys = self._seeds.named
        drawn = drawn_keys(last, self._keys.samples, seed_keys, True, self._keys.task_keys).values()
        for each in last:
            key, is_drawn = each.key_or_group, each in drawn
            if is_drawn and is_seed(key, seed_keys):
                raise LaunchError(
                    f"{each.input_line}: a search would only find a lucky seed. List the seeds, as "
                    f"in {key}=0,1,2, and each trial is scored by their mean."
                )
            is_listed = is_seed(key, seed_keys) or self._tasks.among([each.get_key_element()])
            if each.is_sweep_override() and not (is_drawn or is_listed):
                raise LaunchError(
                    f"{each.input_line}: a trial is one config on several seeds. To search among "
                    "these values, write choice(...). To search with each, give each a command. "
                    f"If they are seeds, set 'hydra.launcher.seed_keys=[{key}]', and if they are "
                    f"tasks, 'hydra.sweeper.task_keys=[{key}]'."
                )
        runs = expand([each for each in last if each not in drawn], self._keys.zipped)
        space = [dimension_of(each) for each in drawn]
        if empty := [each.key for each in space if not each.choices and each.low >= each.high]:
            raise LaunchError(f"{empty[0]}: an interval's first end should be below its second.")
        seeds = list(dict.fromkeys(map(self._seed_and_task, runs)))
        return space, self._settings(runs[0]), seeds

    def complete(self, planner: Planner, runs: list[PlannedRun]) -> None:
        """Checks the runs of `batch`, and fills in what depends on them."""
        search, keys, rules, first = self.search, self._keys, planner.rules, runs[0]
        inert = [*rules.budget_keys, *rules.ignored_keys]
        if idle := [each.key for each in search.space if is_under(each.key, inert)]:
            raise LaunchError(f"{idle[0]}: is no part of a run's id, so a search cannot vary it.")
        steady = sorted(line for line in search.fixed if not is_under(key_of(line), inert))
        family = METHODS[search.method].family
        search.suite = self._tasks.suite(runs)
        varied = sorted([*self._varied, *self._tasks.varied])
        search.name = digest([family, planner.config_name, steady, varied])
        vars(search).update(keys.caps)
        self.listed, numbers = runs[: len(self._grid)], dict[Lines, int]()
        if search.method == "race":
            search.name = digest(family)  # a folder holds one race
        for run, (config, seeds) in zip(self.listed, self._grid, strict=True):
            number = numbers.setdefault(config, len(numbers))
            run.proposal = Proposal(search.name, search.token, Stage.TRIAL, number, config, seeds)
        if search.method == "race":
            self.listed = enter(search, self.listed, self._names)
        elif keys.races:
            check_confirmation(keys.confirm)
            search.race = RaceTerms(Stage.CONFIRMATION)
        self.method = method_of(SearchFolder(planner.sweep, search.name), search)
        self.method.configure(keys, first.options, rules, first.config)
        self.request = self._workers_request(runs)
        if search.max_gpu_hours and not search.gpus:
            refuse("max_gpu_hours", "these runs ask for no GPU. Use max_cpu_hours.")

        settings = flat_items(first.config)
        self._own_seeds = [f"{k}={v}" for k, v in settings if is_seed(k, self._seeds.named)]
        listed_seeds = list(map(self._seeds.among, search.seeds))
        self._changing = self._seeds.to_change(listed_seeds, first.composed) if keys.confirm else []
        for run in self.listed:
            run.request = self.request

    def choose_fresh_seeds(self, used: Sequence[str]) -> None:
        """Takes seeds from the next thousand above the search's own and those in `used`."""
        search, changing = self.search, list(map(key_of, self._changing))
        lines = [*used, *self._own_seeds, *(line for each in search.seeds for line in each)]
        values = (value_in(line) for line in lines if key_of(line) in changing)
        first = (max((int(v) for v in values if v.isdigit()), default=0) // 1000 + 1) * 1000
        steady = [
            line for line in self._seeds.among(search.seeds[0]) if key_of(line) not in changing
        ]
        search.fresh_seeds = [
            (*(f"{key}={seed}" for key in self._changing), *steady, *task)
            for seed in range(first, first + self._keys.confirm)
            for task in dict.fromkeys(map(self._tasks.among, search.seeds))
        ]

    def describe(self, found: int) -> str:
        search = self.search
        each = counted(len(set(map(self._seeds.among, search.seeds))), "seed")
        if search.suite and search.suite.keys:
            each = f"{counted(len(search.suite.tasks), 'task')} x {each}"
        text = self.method.describe(each)
        text += f", {counted(search.slots, 'run')} at a time."
        if found and not self.listed:
            text += f" {found:,} of the trials {'is' if found == 1 else 'are'} already here."
        if fresh := [value_in(seeds[0]) for seeds in search.fresh_seeds]:
            verb = "race" if search.race else "run"
            text += f" The best three then {verb} on the seeds {fresh[0]} to {fresh[-1]}."
        return text

    def _workers_request(self, runs: list[PlannedRun]) -> Request:
        """Returns one request for all runs, because any worker may get any of them."""
        search = self.search
        options, *others = (dataclasses.replace(r.options, **r.request.derived) for r in runs)
        if any(each != options for each in others):
            raise LaunchError(
                "hydra.launcher: a search's runs share their workers, so its keys cannot depend "
                "on a key that varies."
            )
        if options.tasks_per_run > 1:
            raise LaunchError(
                "hydra.launcher: a search or a confirmation needs workers, which cannot run "
                "several tasks. Use a grid or search=random, without confirm and caps."
            )
        scheduler = scheduler_of(options)
        options = scheduler.with_workers(options, self.method.trials_at_once * len(search.seeds))
        request = scheduler.request(options, Needs.largest(run.request.needs for run in runs))
        _, search.slots, search.cpus, search.gpus = scheduler.capacity(request, search.most_runs)
        return request


def _centre(space: Sequence[Dimension]) -> list[str]:
    return [key.line(key.choices[0] if key.is_categorical else key.at(0.5)) for key in space]


def _probes(space: Sequence[Dimension]) -> list[list[str]]:
    """Returns the centre of the space, and from there each key's every choice or both ends."""
    probes = [centre := _centre(space)]
    for index, key in enumerate(space):
        for text in key.choices if key.is_categorical else (key.at(1e-3), key.at(1 - 1e-3)):
            probes.append([*centre[:index], key.line(text), *centre[index + 1 :]])
    return probes
