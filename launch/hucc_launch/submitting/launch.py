"""Turns a batch of overrides into jobs, for the launcher plugin."""

import contextlib
import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.utils import JobReturn
from omegaconf import DictConfig, OmegaConf, read_write

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.files import LockedError, atomic_file
from hucc_launch.common.machine import git_commit
from hucc_launch.common.settings import flat_items
from hucc_launch.common.text import varying
from hucc_launch.folders.run_folder import app_files
from hucc_launch.jobs import config_files
from hucc_launch.jobs.array import Program
from hucc_launch.jobs.scheduler import scheduler_named, scheduler_of
from hucc_launch.jobs.snapshot import Snapshot
from hucc_launch.jobs.sources import Sources
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.planning.app import entry_of, program_for_one_run, whitelist_entry
from hucc_launch.planning.cohorts import join_cohorts
from hucc_launch.planning.planned_run import Action, PlannedRun
from hucc_launch.planning.planner import Plan, Planner
from hucc_launch.planning.search_plan import SearchPlan
from hucc_launch.planning.searches import RequestedSearch
from hucc_launch.planning.shapes import MAX_RUNS
from hucc_launch.planning.tasks import Tasks
from hucc_launch.planning.top_up import connect
from hucc_launch.search.pruning import Cohort
from hucc_launch.search.suite import Suite
from hucc_launch.submitting import announce, submission
from hucc_launch.submitting.objectives import objective_notes, rescore
from hucc_launch.submitting.returns import job_return
from hucc_launch.submitting.submission import Group, Submitted
from hucc_launch.submitting.waiting import has_succeeded, wait

_sweeps_in_this_process = itertools.count()
# Where a command from another machine notes its sweeps' folders. Its jobs must not inherit that.
_COMMAND_NOTE = os.environ.pop("HUCC_COMMAND", None)


class Launch:
    """Submits a sweep's batches. `needs_results` is true for a sweeper that searches, and waits."""

    def __init__(
        self,
        loader: ConfigLoader,
        master: DictConfig,
        task: Callable[..., Any],
        needs_results: bool,
        whitelist: object = None,
    ) -> None:
        number = next(_sweeps_in_this_process)
        self.sweep, self._needs_results = Sweep(_sweep_dir(master, number)), needs_results
        self._entry, self._master = entry_of(task, number), master
        self._entry |= whitelist_entry(whitelist)
        self._loader = loader
        own_arguments = self._entry.get("own_arguments", [])
        self._planner = Planner(loader, master, task, self.sweep, own_arguments)
        self.other_modules: list[str] = []  # their packages are frozen too, even if installed
        self._snapshot: Snapshot | None = None  # shared by all of a sweeper's batches
        self._search: SearchPlan | None = None
        self.tasks: Tasks | None = None  # the sweeper sets them, unless it makes a search
        self._suite: Suite | None = None

    @property
    def seed_keys(self) -> Sequence[str]:
        return self._planner.rules.seed_keys

    def run(
        self,
        batch: Sequence[Sequence[str]],
        first_number: int = 0,
        search: RequestedSearch | None = None,
    ) -> list[JobReturn]:
        """Submits the runs of `batch`, or else the `search` that it belongs to."""
        runs = self._planner.runs(batch, is_search=search is not None)
        if not self._needs_results:  # otherwise this batch is only a part of the command
            self._planner.check_command(runs)
        if search:
            search.complete(self._planner, runs)
            search.search.program = program_for_one_run(
                self._loader, self._master, runs[0].overrides
            )
            self._suite = search.search.suite
        elif self.tasks:
            self._suite = self.tasks.suite(runs)
        options = runs[0].options
        waits = self._needs_results or scheduler_of(options).waits(options)
        if self._needs_results and (options.dry_run or options.wait is False):
            raise LaunchError(
                "This sweeper needs each run's result. Remove wait=false and dry_run=true."
            )
        cohort = Cohort.empty(options, runs[0].rules, runs[0].config) if options.prune else None
        snapshot = self._freeze(runs)

        if options.dry_run:
            plan = self._plan(runs, search, waits)
            announce.dry_run(self.sweep, plan, self._groups(plan, snapshot), snapshot)
            return [job_return(run, None) for run in plan.requested]
        with self.sweep.submitting():
            plan = self._plan(runs, search, waits)
            if note := rescore(plan.runs):
                plan = self._plan(runs, search, waits)
                plan.notes.append(note)
            submitted = self._submit(plan, snapshot, cohort, first_number)
            self._describe(plan)
        announce.overview(self.sweep, plan, snapshot)
        announce.jobs_taken(self.sweep, submitted, detached=not waits)
        if not waits:
            return [job_return(run, None) for run in plan.requested]
        searches = [search.method.folder] if search else []
        statuses = wait([run.folder for run in plan.runs], searches)
        if search and not has_succeeded(statuses, searches):
            raise SystemExit("The search did not finish.")
        ended = {run.folder.id: run for run in statuses}
        return [job_return(run, ended[run.id]) for run in plan.requested]

    def _freeze(self, runs: Sequence[PlannedRun]) -> Snapshot:
        options = runs[0].options
        files = {file for run in runs for file in run.rules.code_files(run.config)}
        if self._snapshot is None or files - {*self._snapshot.manifest["sources"]["files"]}:
            sources = Sources.of(
                self._entry, options.snapshot_exclude, sorted(files), self.other_modules
            )
            for each in self._master.hydra.runtime.config_sources:
                if each.schema == "file":
                    sources.config_folders.append(str(Path(each.path).resolve()))
            self._snapshot = Snapshot(sources, options.snapshot_max_mb, self.sweep.path)
        return self._snapshot

    def _plan(self, runs: list[PlannedRun], search: RequestedSearch | None, waits: bool) -> Plan:
        notes = self._planner.survey_folder(runs[0].options)
        self._search = SearchPlan(search, self._planner) if search else None
        plan = self._search.plan if self._search else self._planner.plan(runs)
        if len(plan.present) + plan.counts()[Action.NEW] > MAX_RUNS:
            raise LaunchError(
                f"{self.sweep.path} would hold more than {MAX_RUNS:,} runs, which is the limit. "
                "Choose another hydra.sweep.dir."
            )
        plan.notes += notes + objective_notes(plan.runs[0])
        plan.notes += _differences_from_hydra(self._master, waits)
        return plan

    def _submit(
        self, plan: Plan, snapshot: Snapshot, cohort: Cohort | None, first: int
    ) -> Submitted:
        private = _has_private_sources(plan.runs, snapshot)
        in_place = [run for run in plan.runs if run.action in (Action.EXTEND, Action.UPDATE)]
        started = [run for run in plan.runs if run.action.gives_job]
        submission.write_templates(self.sweep, started + in_place, private)
        for run in in_place:
            try:
                with run.folder.owned(), run.folder.editing() as record:
                    run.write(record)
            except LockedError:
                run.action = Action.TOO_LATE
        if started:
            snapshot.write(self.sweep.code)
        if self._suite:
            self._suite.write(self.sweep.suite)
        elif self._search:
            Suite.remove(self.sweep.suite)
        if cohort:
            search = self._search.method.search if self._search else None
            join_cohorts(plan, cohort, search, self._suite)
        next_number = submission.number_new_runs(plan.runs, max(first, len(plan.present)))
        if self._search:
            private |= any(run.composed.secrets for run in plan.runs)
            new_code = snapshot.name if started else None
            self._write_search(self._search, new_code, private, next_number)
        groups = self._groups(plan, snapshot)
        announce.remarks(groups)
        return submission.submit(self.sweep, groups)

    def _write_search(
        self, planned: SearchPlan, snapshot: str | None, private: bool, number: int
    ) -> None:
        """`snapshot` is None if the command starts no workers."""
        folder, search = planned.method.folder, planned.method.search
        if not snapshot and (arrays := folder.arrays()):
            snapshot = arrays[-1].plan["snapshot"]
        search.snapshot = snapshot or ""
        folder.path.mkdir(parents=True, exist_ok=True)
        with atomic_file(folder.master, private=private) as file:
            file.write(config_files.dumps(self._master))
        folder.write(search)
        submission.write_invalid(self.sweep, search, planned.added.invalid, number)
        if planned.added.ending:
            folder.end(planned.added.ending)
        connect(planned.plan.runs, planned.method, planned.history)

    def _groups(self, plan: Plan, snapshot: Snapshot) -> list[Group]:
        entry = self._entry
        if any(each.config.hydra.job.env_set for each in {r.composed.template for r in plan.runs}):
            # Hydra sets these variables just before the task, so nothing may be imported early.
            entry = entry | {"preloads": False}
        program = Program(
            snapshot=snapshot.name,
            sources=snapshot.manifest["sources"],
            entry=entry,
            cwd=str(Path.cwd()),
            commit=git_commit(),
            private=_has_private_sources(plan.runs, snapshot),
            search=self._search.method.search.name if self._search else None,
        )
        groups: dict[int, Group] = {}  # runs with equal needs share one Request object
        for run in plan.runs:
            if run.action.gives_job:
                group = groups.setdefault(id(run.request), Group(run.request, program, {}))
                group.runs[run.id] = run
        return submission.merge_groups(groups.values())

    def _describe(self, plan: Plan) -> None:
        if not (describe := self._planner.rules.describe_sweep) or not plan.counts()[Action.NEW]:
            return
        settings = [dict(flat_items(run.secrets.with_labels(run.config))) for run in plan.runs]
        overrides = [run.overrides for run in plan.runs]
        for run in plan.present:
            with contextlib.suppress(OSError, LaunchError):  # the run shows its own damage
                settings.append(run.folder.shown_settings(run.record))
                overrides.append(run.record.overrides)
        space = self._search.method.search.space if self._search else []
        swept = [*(each.key for each in space), *varying(overrides)[0]]
        describe(app_files(self.sweep.path), settings, swept)


def _has_private_sources(runs: Sequence[PlannedRun], snapshot: Snapshot) -> bool:
    """Whether a launcher key may be from the environment, or a file that not everyone may read."""
    if snapshot.has_private_files or any(run.composed.launcher_secrets.entries for run in runs):
        return True
    return scheduler_of(runs[0].options).profile().is_private


def _differences_from_hydra(master: DictConfig, waits: bool) -> list[str]:
    notes = []
    written: Any = OmegaConf.to_container(master.hydra.sweep)
    if written["subdir"] != "${hydra.job.num}":
        notes.append("hydra.sweep.subdir is not used: each run's folder is named by its id.")
    if master.hydra.callbacks and not waits:
        notes.append(
            "The callbacks' on_multirun_end is called now, before the runs have ended. To call it "
            "after them, set hydra.launcher.wait=true."
        )
    return notes


def _sweep_dir(master: DictConfig, number: int) -> Path:
    """Returns the sweep folder. Hydra's default moves under the site's scratch folder."""
    written: Any = OmegaConf.to_container(master.hydra.sweep)
    path, scheduler = Path(master.hydra.sweep.dir), scheduler_named(master.hydra.launcher.scheduler)
    if written["dir"].startswith("multirun/${now:") and (scratch := scheduler.profile().scratch):
        path = scratch / path
    if _COMMAND_NOTE:  # if it is repeated after a lost connection, `${now:}` must not move it
        note = Path(f"{_COMMAND_NOTE}-{number}")
        with contextlib.suppress(FileExistsError):
            note.symlink_to(path.resolve())
        path = note.readlink()
    if path != Path(master.hydra.sweep.dir):
        with read_write(master.hydra.sweep):
            master.hydra.sweep.dir = str(path)  # for the sweeper
    return path.resolve()
