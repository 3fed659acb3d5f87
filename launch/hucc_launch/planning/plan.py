"""Compares the runs that a command requests with those already in its sweep folder."""

import dataclasses
import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from hydra.core.config_loader import ConfigLoader
from omegaconf import DictConfig

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.needs import Needs
from hucc_launch.common.rules import Config, Rules
from hucc_launch.common.settings import digest, key_of
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.folders.sweep_folder import Sweep
from hucc_launch.options import Options, Profile
from hucc_launch.planning.app import rules_of
from hucc_launch.planning.composer import Composed, Composer, Template
from hucc_launch.planning.resources import Request, request_for, sets_memory
from hucc_launch.results.status import RunStatus, Survey, survey
from hucc_launch.slurm.site import Site


@dataclass
class Wanted:
    """One run that a command requests."""

    id: str
    overrides: list[str]
    config: Config
    identity: dict[str, Any]
    budget: dict[str, Any]
    request: Request
    template: Template
    existing: RunStatus | None = None
    # One of new, resume, continue, extend and update, or the run's state if it is left alone.
    action: str = "new"

    @property
    def options(self) -> Options:
        return self.request.options


@dataclass
class Plan:
    requested: list[Wanted]  # one for each list of overrides; a run may appear twice
    runs: list[Wanted]
    survey: Survey
    notes: list[str] = field(default_factory=list)

    def counts(self) -> Counter[str]:
        return Counter(run.action for run in self.runs)


class Planner:
    def __init__(self, loader: ConfigLoader, master: DictConfig, task: Callable[..., Any]) -> None:
        self.rules: Rules = rules_of(task, Options())
        self._composer, self._task = Composer(loader, master, self.rules), task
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
                checked.append(composed._replace(config=self.rules.validate(composed.config)))
            except LaunchError as error:
                run = " ".join(overrides) or "with no overrides"
                raise LaunchError(
                    f"{error}\nThat is the run {run}. Nothing was submitted."
                ) from error
        return checked

    def wanted(self, batch: Sequence[Sequence[str]]) -> list[Wanted]:
        runs = []
        for composed in self.validate(batch):
            request = self._request_for(composed)
            identity = self.rules.identity(composed.config, composed.timestamped)
            if self.own_arguments:
                identity["--"] = self.own_arguments
            budget = self.rules.budget(composed.config)
            runs.append(
                Wanted(
                    digest(identity),
                    composed.overrides,
                    composed.config,
                    identity,
                    budget,
                    request,
                    composed.template,
                )
            )
        return runs

    def plan(self, sweep: Sweep, wanted: list[Wanted]) -> Plan:
        notes: list[str] = []
        present = {folder.path.name: folder for folder in sweep.runs()}
        self._adopt_older_ids(wanted, present, notes)
        runs = self._without_repeats(wanted, notes)
        # Survey all of the sweep's runs, because the limit on concurrent jobs covers the whole
        # sweep.
        found = survey(list(present.values()))
        if found.unanswered:
            raise found.unanswered
        for status in found.runs:
            if run := runs.get(status.folder.path.name):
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
            # Locally, the memory estimate decides how many runs execute at once.
            at_once = options.max_parallel or options.workers
            is_given = sets_memory(options) if options.on_slurm else at_once
            self._options[key] = options, not is_given
            self.rules = rules_of(self._task, options)
        options, sizes_memory = self._options[key]
        needs = self.rules.needs(composed.config, sizes_memory)
        if (key, needs) not in self._requests:
            self._requests[key, needs] = request_for(options, needs, self.site)
        return self._requests[key, needs]

    def _action(self, run: Wanted, status: RunStatus) -> str:
        larger = self.rules.extends(run.budget, status.record.get("budget", {}))
        if status.state == "done":
            return "continue" if larger else "done"
        if status.state == "pruned" and not run.options.prune:
            return "resume"
        if status.state == "failed" and digest(status.folder.config()) != digest(run.config):
            return "update"
        if status.stranded or status.state == "cancelled":
            return "resume"
        return "extend" if larger and status.live else status.state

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

    def _adopt_older_ids(
        self, wanted: list[Wanted], present: dict[str, RunFolder], notes: list[str]
    ) -> None:
        """Reuses the ids of existing runs whose hash differs only because a key was added since."""
        if not (new := [run for run in wanted if run.id not in present]):
            return
        older: dict[str, list[tuple[str, Config]]] = {}
        for run_id in present.keys() - {run.id for run in wanted}:
            config, record = present[run_id].config(), present[run_id].record()
            lineage = self.rules.lineage(config, record.get("overrides", []))
            if record.get("config_name") == self.config_name and not self.own_arguments:
                older.setdefault(lineage, []).append((run_id, config))
        added: set[str] = set()
        for run in new if older else []:
            for run_id, config in older.get(self.rules.lineage(run.config, run.overrides), []):
                earlier = self.rules.identity(config, run.template.timestamped)
                shared = {key: run.identity[key] for key in earlier.keys() & run.identity.keys()}
                if digest(earlier) == digest(shared):
                    run.id = run_id
                    added |= run.identity.keys() - earlier.keys()
        if added:
            notes.append(
                f"Runs from before {', '.join(sorted(added))} existed are treated as the same runs."
            )


def _resources(options: Options) -> Options:
    return dataclasses.replace(options, wait=None, dry_run=False)
