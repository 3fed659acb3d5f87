"""Turns overrides into runs, and compares those with the runs that a sweep folder already has."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from hydra.core.config_loader import ConfigLoader
from omegaconf import DictConfig, OmegaConf

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.needs import Needs
from hucc_launch.common.rules import Config, Rules
from hucc_launch.common.secrets import keyed_digest
from hucc_launch.common.settings import digest, flat_items, key_of
from hucc_launch.common.text import counted, varying
from hucc_launch.folders.metrics import RESULT
from hucc_launch.folders.record import Proposal, State
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.jobs.scheduler import NotInstalledError, Request, scheduler_of
from hucc_launch.jobs.status import RunStatus, survey
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.options import Options
from hucc_launch.planning.composer import RANDOM, SLURM, Composed, Composer
from hucc_launch.planning.direction import earlier_direction, given_direction
from hucc_launch.planning.earlier_runs import EarlierRuns, identity_of
from hucc_launch.planning.planned_run import (
    Action,
    PlannedRun,
    config_notes,
    keep_drawn_values,
    unresolved_at,
)
from hucc_launch.planning.seeds import Seeds
from hucc_launch.planning.stages import Stages, stage_notes
from hucc_launch.search.definition import Search


@dataclass
class Plan:
    requested: list[PlannedRun]  # one for each list of overrides; a run may appear twice
    runs: list[PlannedRun]
    present: list[RunStatus]  # all that the folder has
    notes: list[str] = field(default_factory=list)
    headline: str = ""  # describes a search
    later_runs: int = 0  # about how many runs a search will add to these

    def counts(self) -> Counter[str]:
        return Counter(run.label for run in self.runs)


class Planner:
    """`own_arguments` are the app's flags, which Hydra never saw."""

    def __init__(
        self,
        loader: ConfigLoader,
        master: DictConfig,
        task: Callable[..., Any],
        sweep: Sweep,
        own_arguments: Sequence[str] = (),
    ) -> None:
        self.sweep, self.config_name = sweep, master.hydra.job.config_name
        self.rules: Rules = getattr(task, "rules", Rules)()
        self.rules.seed_keys = _seed_keys(master) or self.rules.seed_keys
        self.present: dict[str, RunFolder] = {}
        self.statuses: dict[str, RunStatus] = {}
        self._master = master
        self._rule_keys: tuple[list[str], list[str]] = [], []
        self._composer = Composer(loader, master, self.rules)
        self._given = {key_of(line).split(".")[-1] for line in master.hydra.overrides.hydra}
        self._own_arguments = list(own_arguments)
        self._earlier_runs = EarlierRuns(self.config_name, own_arguments)
        self._stages = Stages(sweep)
        self._options: dict[str, tuple[Options, bool]] = {}
        self._requests: dict[tuple[str, Needs | None], Request] = {}

    def validate(self, batch: Sequence[Sequence[str]]) -> Iterator[Composed]:
        """Yields every run's config. Raises LaunchError at the first one that cannot run.

        They come one by one, so that the app's rules need to remember only the last.
        """
        for overrides in batch:
            try:
                composed = self._composer.compose(overrides)
                if composed.unresolved and type(self.rules) is not Rules:
                    raise LaunchError(composed.unresolved[0])
                composed = self._stages.connect(composed, self.rules).validated(self.rules)
            except LaunchError as error:
                run = " ".join(overrides) or "with no overrides"
                message = f"{error}\nThat is the run {run}. Nothing was submitted."
                raise LaunchError(message) from error
            yield composed

    def runs(self, batch: Sequence[Sequence[str]], is_search: bool = False) -> list[PlannedRun]:
        return [self._run(c, self._request_for(c, is_search)) for c in self.validate(batch)]

    def proposed(
        self, search: Search, proposals: Sequence[Proposal], request: Request
    ) -> list[PlannedRun]:
        self._use_rules_of(request.options)
        configs = self.validate([search.overrides(each) for each in proposals])
        return [self._run(c, request, each) for c, each in zip(configs, proposals, strict=True)]

    def check_fresh_seeds(self, search: Search) -> None:
        """Raises LaunchError unless earlier stages have the seeds that a confirmation will use."""
        list(self.validate(self._stages.with_seeds(search.fresh_seeds)))

    def check_command(self, runs: Sequence[PlannedRun]) -> None:
        overrides = dict.fromkeys(line for run in runs for line in run.composed.overrides)
        for key in self.rules.seed_keys:
            if not any(key in dict(flat_items(run.config)) for run in runs):
                raise LaunchError(f"hydra.launcher.seed_keys: the config has no key {key}.")
        if runs[0].options.prune:
            swept, _ = varying([run.composed.overrides for run in runs])
            Seeds(self.rules.seed_keys).refuse_lookalikes(swept)
        try:
            self.rules.check_command([run.composed.config for run in runs], overrides)
        except LaunchError as error:
            raise LaunchError(f"{error}\nNothing was submitted.") from error

    def list_folder(self) -> None:
        self.present, self.statuses = {folder.id: folder for folder in self.sweep.runs()}, {}

    def survey_folder(self, options: Options) -> list[str]:
        """Finds the state of all runs, for a command with these options. Returns notes."""
        self.list_folder()
        found = survey(list(self.present.values()))
        self.statuses = {status.folder.id: status for status in found.runs}
        if not found.unanswered:
            return []
        silent = [run for run in found.runs if run.live and run.array not in found.workers]
        used = {run.array.options.scheduler for run in silent if run.array}
        if options.scheduler in used or not isinstance(found.unanswered, NotInstalledError):
            raise found.unanswered
        for run in silent:
            run.live = run.folder.is_owned
        return [f"{min(used)} is not installed here, so the runs queued there will run here."]

    def compare(self, runs: Sequence[PlannedRun]) -> list[str]:
        """Finds the runs that exist, and decides what to do with each. Returns notes."""
        for run in runs:  # an earlier release has hashed unstable values
            is_member = run.proposal and run.proposal.lineage
            if run.id not in self.present and run.composed.unstable and not is_member:
                by_value = digest(self._identity(run.composed, run.composed.config, run.unused))
                run.id = by_value if by_value in self.present else run.id
        notes = self._earlier_runs.match(self.rules, runs, self.present)
        unknown = {run.id for run in runs if run.id in self.present} - self.statuses.keys()
        self.statuses |= {s.folder.id: s for s in survey([self.present[k] for k in unknown]).runs}
        for run in runs:
            if status := self.statuses.get(run.id):
                keep_drawn_values(run)
                run.existing, run.action = status, _action(run, status)
        return notes

    def plan(self, requested: list[PlannedRun]) -> Plan:
        notes = config_notes(requested) + self.compare(requested)
        runs: dict[str, PlannedRun] = {}
        apart: set[str] = set()
        for run in requested:
            first = runs.setdefault(run.id, run)
            apart |= {key_of(line) for line in set(run.overrides) ^ set(first.overrides)}
            if self.rules.extends(run.budget, first.budget):
                runs[run.id] = run
        if apart:
            notes.append(
                f"Runs that differ only in {', '.join(sorted(apart))} are one run, with the "
                "largest budget. To compare them, give each value a hydra.sweep.dir of its own."
            )
        if any(map(_keeps_other_keys, runs.values())):
            notes.append(
                "Queued and running runs keep their launcher keys. Cancel them to change the keys."
            )
        notes += stage_notes(list(runs.values()))
        in_order = [runs[run.id] for run in requested]
        return Plan(in_order, list(runs.values()), list(self.statuses.values()), notes)

    def _run(
        self, composed: Composed, request: Request, proposal: Proposal | None = None
    ) -> PlannedRun:
        rules, unused = self.rules, self.rules.unused_keys(composed.config)
        run_id = digest(self._identity(composed, unresolved_at(composed, RANDOM, SLURM), unused))
        if proposal and proposal.lineage:
            run_id = digest([run_id, proposal.lineage])
        # Nobody may test guesses at a secret against an id. An earlier release's run keeps its id.
        if composed.secrets and not (self.sweep.path / run_id).exists():
            run_id = keyed_digest(self.sweep.key(), run_id)
        run = PlannedRun(run_id, self.sweep, rules, composed, request, unused, proposal)
        run.search_follows = self._stages.matched
        return run

    def _identity(self, composed: Composed, config: Config, unused: list[str]) -> dict[str, Any]:
        left_out = [*composed.template.timestamped, *unused, *composed.after]
        identity = self.rules.identity(config, left_out) | identity_of(composed.after)
        return identity | ({"--": self._own_arguments} if self._own_arguments else {})

    def _use_rules_of(self, options: Options) -> None:
        if (keys := (options.budget_keys, options.ignored_keys)) != self._rule_keys:
            seed_keys = self.rules.seed_keys
            self.rules, self._rule_keys = type(self.rules)(*keys), keys
            self.rules.seed_keys = seed_keys

    def _request_for(self, composed: Composed, is_search: bool) -> Request:
        key = json.dumps(composed.launcher, default=str)
        if key not in self._options:
            scheduler = scheduler_of(options := Options(**composed.launcher))
            options = scheduler.profile().fill(options, self._given)
            options.check()
            if options.warm_start is None:
                options.warm_start = self.rules.warm_start
            options.maximize = given_direction(options, self._master, self.rules)
            if options.maximize is None and (metric := self._chooses_by(options, is_search)):
                options.maximize = earlier_direction(metric, self.sweep.runs())
            self._options[key] = options, scheduler.sizes_memory(options)
            self._use_rules_of(options)
        options, sizes_memory = self._options[key]
        needs = composed.needs(self.rules, sizes_memory)
        if (key, needs) not in self._requests:
            self._requests[key, needs] = scheduler_of(options).request(options, needs)
        return self._requests[key, needs]

    def _chooses_by(self, options: Options, is_search: bool) -> str | None:
        """Returns the metric by which the command chooses among runs, unless the app names it."""
        if options.metric:
            return options.metric if is_search or options.prune else None
        return RESULT if is_search and not self.rules.declares_objective else None


def _seed_keys(master: DictConfig) -> list[str]:
    """They are read from the command's own config, because they decide which runs it makes."""
    return list(OmegaConf.select(master, "hydra.launcher.seed_keys", default=[]))


def _action(run: PlannedRun, status: RunStatus) -> Action:
    array, is_larger = status.array, run.rules.extends(run.budget, status.record.budget)
    if status.record.unreadable:
        raise LaunchError(f"{status.folder.path}: {status.error}. Nothing was submitted.")
    match status.state:
        case State.DONE:
            tasks = run.options.tasks_per_run
            if run.rules.tasks_change_result and array and array.options.tasks_per_run != tasks:
                raise LaunchError(
                    f"hydra.launcher.nodes: {status.folder.path} ran as "
                    f"{counted(array.options.tasks_per_run, 'task')}, and {tasks} would give "
                    "another result. Choose a new hydra.sweep.dir."
                )
            return Action.CONTINUE if is_larger else Action.LEAVE
        case State.PRUNED if run.proposal and run.proposal.lineage:
            return Action.REPLACED
        case State.PRUNED:
            return Action.LEAVE if run.options.prune else Action.RESUME
        case State.FAILED:
            # `retry` needs the job's files, and the folder in which it worked.
            can_retry = array and array.has_all_keys and array.cwd.is_dir()
            if status.record.job and not can_retry:
                return Action.RESUME
            is_same = digest(status.folder.config()) == digest(run.config)
            return Action.LEAVE if is_same else Action.UPDATE
    if not status.live:
        return Action.RESUME
    if not is_larger:
        return Action.LEAVE
    if status.state is State.RUNNING:
        return Action.TOO_LATE
    # Another version's frozen code may not understand this one's config.
    return Action.EXTEND if array and array.is_of_this_version else Action.RESUME


def _keeps_other_keys(run: PlannedRun) -> bool:
    if not (array := run.kept_array):
        return False
    inert = dict.fromkeys(("_target_", "wait", "dry_run", "warm_start", "maximize", "seed_keys"))
    inert |= dict.fromkeys(("after", "after_where"))
    return vars(array.options) | inert != vars(run.options) | inert
