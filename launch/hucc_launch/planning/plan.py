"""Compares the runs that a command requests with those already in its sweep folder."""

import dataclasses
import functools
import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra.core.config_loader import ConfigLoader
from omegaconf import DictConfig

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.needs import Needs
from hucc_launch.common.rules import Config, Rules
from hucc_launch.common.settings import digest, is_under, key_of
from hucc_launch.common.text import counted
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.folders.sweep_folder import Sweep
from hucc_launch.options import Options, Profile
from hucc_launch.planning.app import rules_of
from hucc_launch.planning.composer import Composed, Composer
from hucc_launch.planning.earlier_runs import EarlierRuns
from hucc_launch.planning.resolver_watch import RANDOM, SLURM
from hucc_launch.planning.resources import Request, request_for, sets_memory
from hucc_launch.planning.wanted import (
    Wanted,
    config_notes,
    keep_drawn_values,
    kept_secret,
    unresolved_at,
)
from hucc_launch.results.status import RunStatus, Survey, survey
from hucc_launch.search.definition import POPULATION, Definition, Role
from hucc_launch.slurm.commands import NoSlurmError
from hucc_launch.slurm.site import Site

STARTED = ("new", "resume", "continue")  # the actions that give a run a new job


@dataclass
class Plan:
    requested: list[Wanted]  # one for each list of overrides; a run may appear twice
    runs: list[Wanted]
    survey: Survey
    notes: list[str] = field(default_factory=list)
    headline: str = ""  # describes a search

    def counts(self) -> Counter[str]:
        return Counter(run.action for run in self.runs)


class Planner:
    def __init__(
        self,
        loader: ConfigLoader,
        master: DictConfig,
        task: Callable[..., Any],
        sweep: Sweep | None = None,
    ) -> None:
        self._sweep = sweep
        self.rules: Rules = rules_of(task, Options())
        self._rule_keys: tuple[list[str], list[str]] = [], []
        self._composer, self._task = Composer(loader, master, self.rules), task
        # Such an app resolves its whole config at once, and so needs no interpolations in a job.
        self.checks_configs = hasattr(task, "rules")
        self._given = {key_of(line).split(".")[-1] for line in master.hydra.overrides.hydra}
        self._profile = Profile.load()
        self.config_name = master.hydra.job.config_name
        self.own_arguments: list[str] = []  # the app's flags, which Hydra never saw
        self._options: dict[str, tuple[Options, bool]] = {}
        self._requests: dict[tuple[str, Needs | None], Request] = {}
        self.site = Site()

    def validate(self, batch: Sequence[Sequence[str]]) -> list[Composed]:
        """Returns every run's config. Raises LaunchError at the first one that cannot run."""
        checked = []
        for overrides in batch:
            try:
                composed = self._composer.compose(overrides)
                if composed.unresolved and self.checks_configs:
                    raise LaunchError(composed.unresolved[0])
                checked.append(composed.validated(self.rules))
            except LaunchError as error:
                run = " ".join(overrides) or "with no overrides"
                raise LaunchError(
                    f"{error}\nThat is the run {run}. Nothing was submitted."
                ) from error
        return checked

    def wanted(self, batch: Sequence[Sequence[str]], shared: Request | None = None) -> list[Wanted]:
        """Returns the runs. Each is sized by itself, unless all have a `shared` request."""
        runs = []
        if shared:
            self._use_rules_of(shared.options)
        for composed in self.validate(batch):
            request = shared or self._request_for(composed)
            unused = self.rules.unused_keys(composed.config)
            identity = self._identity(composed, unresolved_at(composed, RANDOM, SLURM), unused)
            budget = self.rules.budget(composed.config)
            config = unresolved_at(composed, SLURM)
            overrides = [x for x in composed.overrides if not is_under(key_of(x), unused)]
            run_id = kept_secret(digest(identity), composed, self._sweep)
            run = Wanted(run_id, overrides, config, identity, budget, request, composed)
            run.unused = unused
            runs.append(run)
        return runs

    def check_command(self, wanted: Sequence[Wanted]) -> None:
        overrides = dict.fromkeys(line for run in wanted for line in run.composed.overrides)
        try:
            self.rules.check_command([run.composed.config for run in wanted], overrides)
        except LaunchError as error:
            raise LaunchError(f"{error}\nNothing was submitted.") from error

    def playing(self, search: Definition, roles: Sequence[Role], shared: Request) -> list[Wanted]:
        """Returns the runs that have these roles in a search."""
        runs = self.wanted([search.overrides(role) for role in roles], shared)
        for run, role in zip(runs, roles, strict=True):
            run.role = role
            if role.salt:
                salted = digest([digest(run.identity), role.salt])
                run.id = kept_secret(salted, run.composed, self._sweep)
        return runs

    def _use_rules_of(self, options: Options) -> None:
        if (keys := (options.budget_keys, options.ignored_keys)) != self._rule_keys:
            self.rules, self._rule_keys = rules_of(self._task, options), keys

    def _identity(self, composed: Composed, config: Config, unused: list[str]) -> dict[str, Any]:
        identity = self.rules.identity(config, [*composed.template.timestamped, *unused])
        return identity | ({"--": self.own_arguments} if self.own_arguments else {})

    def locate(self, wanted: list[Wanted], folders: Sequence[RunFolder]) -> list[str]:
        """Gives the runs that exist the ids of their folders. Returns notes for the user."""
        present = {folder.path.name: folder for folder in folders}
        for run in wanted:  # an earlier release has hashed unstable values
            if run.id not in present and run.composed.unstable and not (run.role and run.role.salt):
                by_value = digest(self._identity(run.composed, run.composed.config, run.unused))
                run.id = by_value if by_value in present else run.id
        return self._earlier_runs.match(self.rules, wanted, present)

    @functools.cached_property
    def _earlier_runs(self) -> EarlierRuns:
        return EarlierRuns(self.config_name, self.own_arguments)

    def plan(self, sweep: Sweep, wanted: list[Wanted]) -> Plan:
        present = sweep.runs()
        notes = config_notes(wanted) + self.locate(wanted, present)
        runs = self._without_repeats(wanted, notes)
        # Survey all of the sweep's runs, because the limit on concurrent jobs covers the whole
        # sweep.
        found = survey(present)
        if isinstance(found.unanswered, NoSlurmError) and not wanted[0].options.on_slurm:
            notes.append("SLURM is not installed here, so the runs queued there will run here.")
            for status in (each for each in found.runs if each.live and each.on_slurm):
                status.live = status.folder.is_owned
        elif found.unanswered:
            raise found.unanswered
        for status in found.runs:
            if run := runs.get(status.folder.path.name):
                keep_drawn_values(run, status.folder)
                run.existing, run.action = status, self._action(run, status)
        placed = (
            (run, run.existing.place) for run in runs.values() if run.existing and run.existing.live
        )
        if any(
            place and _resources(place[0].options) != _resources(run.options)
            for run, place in placed
        ):
            notes.append(
                "Queued and running runs keep their launcher keys. Cancel them to change the keys."
            )
        return Plan([runs[run.id] for run in wanted], list(runs.values()), found, notes)

    def _request_for(self, composed: Composed) -> Request:
        key = json.dumps(composed.launcher, default=str)
        if key not in self._options:
            options = Options(**composed.launcher)
            if options.on_slurm:
                options = self._profile.fill(options, self._given)
            options.check()
            if options.warm_start is None and self.rules.warm_start:
                options.warm_start = True
            # Locally, the memory estimate decides how many runs execute at once.
            at_once = options.max_parallel or options.workers
            is_given = sets_memory(options) if options.on_slurm else at_once
            self._options[key] = options, not is_given
            self._use_rules_of(options)
        options, sizes_memory = self._options[key]
        needs = composed.needs(self.rules, sizes_memory)
        if (key, needs) not in self._requests:
            self._requests[key, needs] = request_for(options, needs, self.site)
        return self._requests[key, needs]

    def _action(self, run: Wanted, status: RunStatus) -> str:
        larger = self.rules.extends(run.budget, status.record.get("budget", {}))
        if status.state == "done":
            self._refuse_other_tasks(run, status)
            return "continue" if larger else "done"
        if status.state == "pruned" and run.role and run.role.stage == POPULATION:
            return "replaced by a fork"
        if status.state == "pruned" and not run.options.prune:
            return "resume"
        if status.record.get("unreadable"):
            raise LaunchError(f"{status.folder.path}: {status.error}. Nothing was submitted.")
        if status.state == "failed" and status.record.get("job") and not _can_retry(status):
            return "resume"
        if status.state == "failed" and digest(status.folder.config()) != digest(run.config):
            return "update"
        if status.stranded or status.state == "cancelled":
            return "resume"
        return "extend" if larger and status.live else status.state

    def _refuse_other_tasks(self, run: Wanted, status: RunStatus) -> None:
        if not (self.rules.tasks_change_result and status.place and run.options.on_slurm):
            return
        then, now = (o.nodes * o.tasks_per_node for o in (status.place[0].options, run.options))
        if then != now:
            raise LaunchError(
                f"hydra.launcher.nodes: {status.folder.path} ran as {counted(then, 'task')}, and "
                f"{now} would give another result. Choose a new hydra.sweep.dir."
            )

    def _without_repeats(self, wanted: list[Wanted], notes: list[str]) -> dict[str, Wanted]:
        runs: dict[str, Wanted] = {}
        apart: set[str] = set()
        for run in wanted:
            first = runs.setdefault(run.id, run)
            apart |= {key_of(line) for line in set(run.overrides) ^ set(first.overrides)}
            if self.rules.extends(run.budget, first.budget):
                runs[run.id] = run
        if apart:
            notes.append(
                f"Runs that differ only in {', '.join(sorted(apart))} are one run, with the "
                "largest budget. To compare them, give each value a hydra.sweep.dir of its own."
            )
        return runs


def _can_retry(status: RunStatus) -> bool:
    """`hucc retry` needs the job's files, and the folder in which it worked."""
    place = status.place
    return place is not None and place[0].has_all_keys and Path(place[0].plan["cwd"]).is_dir()


def _resources(options: Options) -> Options:
    return dataclasses.replace(options, wait=None, dry_run=False, warm_start=None)
