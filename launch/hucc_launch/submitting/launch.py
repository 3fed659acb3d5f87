"""Turns a batch of overrides into jobs. Both launcher plugins use this."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.utils import JobReturn
from omegaconf import DictConfig, OmegaConf, read_write

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.settings import (
    digest,
    flat_items,
    is_seed,
    is_task,
    key_of,
    with_known_keys,
)
from hucc_launch.common.text import varying
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.folders.snapshot import Snapshot, changed_code, git_commit, read_manifest
from hucc_launch.folders.sources import Sources
from hucc_launch.folders.sweep_folder import Sweep
from hucc_launch.options import Options, Profile
from hucc_launch.planning.app import entry_of, whitelist_entry
from hucc_launch.planning.plan import STARTED, Plan, Planner
from hucc_launch.planning.searches import SearchPlan
from hucc_launch.planning.shapes import MAX_RUNS
from hucc_launch.planning.wanted import Wanted
from hucc_launch.results.runs import settings_of
from hucc_launch.search.definition import GRID, TRIAL
from hucc_launch.search.successive_halving import write_cohort
from hucc_launch.slurm.flags import has_private_defaults
from hucc_launch.submitting import announce
from hucc_launch.submitting.objectives import objective_notes, rescore
from hucc_launch.submitting.returns import job_return
from hucc_launch.submitting.searches import SearchSubmission, add_search_fields
from hucc_launch.submitting.submission import (
    Entry,
    Group,
    Submitted,
    entry_for,
    merge_groups,
    rewrite,
    submit,
    write_templates,
)
from hucc_launch.submitting.waiting import has_succeeded, wait

_REWRITTEN = ("extend", "update")  # these get a new config but no new job
_sweeps_in_this_process = itertools.count()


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
        self.sweep, self._needs_results = Sweep(_sweep_dir(master)), needs_results
        self._planner = Planner(loader, master, task, self.sweep)
        self._entry, self._master = entry_of(task, next(_sweeps_in_this_process)), master
        self._entry |= whitelist_entry(whitelist)
        self._planner.own_arguments = self._entry.get("own_arguments", [])
        self._snapshot: Snapshot | None = None  # shared by all batches of a search
        self._other_modules: list[str] = []
        self._search: SearchSubmission | None = None

    def also_freeze(self, module: str) -> None:
        """Freezes this module's package with the app, even if it is installed."""
        self._other_modules.append(module)

    def run(
        self,
        batch: Sequence[Sequence[str]],
        first_number: int = 0,
        search: SearchPlan | None = None,
    ) -> list[JobReturn]:
        """Submits the runs of `batch`, or else the `search` that it belongs to."""
        wanted = self._planner.wanted(batch)
        if not self._needs_results:  # otherwise this batch is only a part of the command
            self._planner.check_command(wanted)
        if search:
            self._search = SearchSubmission(search, self._planner, self.sweep, wanted)
        options = wanted[0].options
        waits = options.waits or (self._needs_results and options.wait is None)
        if self._needs_results and (options.dry_run or not waits):
            raise LaunchError(
                "This sweeper needs each run's result. Remove wait=false and dry_run=true."
            )
        if options.prune:
            self._check_pruning(wanted[0])
        files = sorted(
            {file for run in wanted for file in self._planner.rules.code_files(run.config)}
        )
        if self._snapshot is None or {*files} - {*self._snapshot.manifest["sources"]["files"]}:
            sources = Sources.of(self._entry, options.snapshot_exclude, files, self._other_modules)
            sources.add_config_folders(_config_folders(self._master))
            self._snapshot = Snapshot(sources, options.snapshot_max_mb, self.sweep.path)
        snapshot = self._snapshot

        if options.dry_run:
            plan = self._plan(wanted, waits)
            groups = self._groups(plan, snapshot, first_number)
            announce.dry_run(self.sweep, plan, groups, snapshot, self._planner.rules)
            return [job_return(run, None) for run in plan.requested]
        with self.sweep.submitting():
            plan = self._plan(wanted, waits)
            if notes := rescore(plan, self._planner.rules):
                plan = self._plan(wanted, waits)
                plan.notes += notes
            submitted = self._submit(plan, snapshot, first_number)
            self._describe(plan)
        announce.submitted(self.sweep, plan, submitted, snapshot, detached=not waits)
        if not waits:
            return [job_return(run, None) for run in plan.requested]
        folders = [RunFolder(self.sweep.path / run.id) for run in plan.runs]
        searches = [self._search.folder] if self._search else []
        statuses = wait(folders, submitted.processes, searches)
        ended = {run.folder.path.name: run for run in statuses}
        if self._search and not has_succeeded(statuses, searches):
            raise SystemExit("The search did not finish.")
        return [job_return(run, ended[run.id]) for run in plan.requested]

    def _plan(self, wanted: list[Wanted], waits: bool) -> Plan:
        plan = self._search.plan() if self._search else self._planner.plan(self.sweep, wanted)
        if len(plan.survey.runs) + plan.counts()["new"] > MAX_RUNS:
            raise LaunchError(
                f"{self.sweep.path} would hold more than {MAX_RUNS:,} runs, which is the limit. "
                "Choose another hydra.sweep.dir."
            )
        plan.notes += objective_notes(plan.runs[0], self._planner.rules)
        plan.notes += _differences_from_hydra(self._master, waits)
        return plan

    def _submit(self, plan: Plan, snapshot: Snapshot, first_number: int) -> Submitted:
        private = _has_private_sources(plan.runs, snapshot)
        written = [run for run in plan.runs if run.action in (*STARTED, *_REWRITTEN)]
        write_templates(self.sweep, written, private)
        for run in plan.runs:
            if run.action not in _REWRITTEN:
                continue
            if not rewrite(self._in_place(run, snapshot, plan.notes), wait_s=0):
                run.action = "running on its old budget"
        groups = self._groups(plan, snapshot, first_number)
        entries = [entry for group in groups for entry in group.entries]
        cohorts = self._write_cohorts(plan) if groups or self._search else {}
        if groups:
            snapshot.write(self.sweep.code)
        for entry in entries:
            entry.fields["pruning"] = cohorts.get(entry.folder.path.name)
        if search := self._search:
            cohort = next(iter(cohorts.values()), None)
            private |= any(run.composed.secrets for run in plan.runs)
            search.write(self._master, snapshot.name if groups else None, cohort, private)
            add_search_fields(entries, search.folder, search.definition, plan.runs)
        announce.requests(groups)
        return submit(self.sweep, groups, plan.survey.live_jobs, self._planner.site)

    def _describe(self, plan: Plan) -> None:
        if not (describe := self._planner.rules.describe_sweep) or not plan.counts()["new"]:
            return
        shown = (run.secrets.labelled(self.sweep.key).with_labels(run.config) for run in plan.runs)
        settings = [dict(flat_items(config)) for config in shown]
        overrides = [run.overrides for run in plan.runs]
        for run in plan.survey.runs:
            with contextlib.suppress(OSError, LaunchError):  # the run shows its own damage
                settings.append(settings_of(run.folder, run.record))
                overrides.append(run.record.get("overrides", []))
        space = self._search.definition.space if self._search else []
        swept = [*(each.key for each in space), *varying(overrides)[0]]
        describe(self.sweep.app_files, settings, swept)

    def _check_pruning(self, run: Wanted) -> None:
        if next(iter(run.budget.values()), None) is None and min(run.options.prune_at) < 1:
            raise LaunchError(
                "hydra.launcher.prune_at: fractions need a step budget. Give step counts instead, "
                "or name the budget's key in budget_keys."
            )
        if run.options.metric is None and not self._planner.rules.declares_objective:
            raise LaunchError(
                "hydra.launcher.metric: pruning needs a metric to compare runs by. Set one."
            )

    def _write_cohorts(self, plan: Plan) -> dict[str, str]:
        """If pruning is on, makes a cohort of each task's runs. Returns their names, by run id."""
        if not (options := plan.runs[0].options).prune:
            return {}
        steps = next(iter(plan.runs[0].budget.values()), None)
        rungs = sorted(
            {round(at if at >= 1 else at * float(steps or 0)) for at in options.prune_at}
        )
        if self._search and (search := self._search.definition).method != GRID:
            name = write_cohort(self.sweep, search.name, rungs, options.prune_keep)
            return dict.fromkeys((run.id for run in plan.runs), name)
        tasks: dict[str, dict[str, list[str]]] = {}
        for run in (each for each in plan.runs if not each.role or each.role.stage == TRIAL):
            others = sorted(line for line in run.overrides if not is_seed(key_of(line)))
            keys = [*((key_of(line), line) for line in others), *flat_items(run.config)]
            task = digest([value for key, value in keys if is_task(key)])
            tasks.setdefault(task, {}).setdefault(digest(others), []).append(run.id)
        names: dict[str, str] = {}
        for configs in tasks.values():
            name = write_cohort(self.sweep, configs, rungs, options.prune_keep)
            names |= dict.fromkeys(itertools.chain(*configs.values()), name)
        return names

    def _groups(self, plan: Plan, snapshot: Snapshot, first_number: int) -> list[Group]:
        entry = self._entry
        if any(each.config.hydra.job.env_set for each in {run.template for run in plan.runs}):
            # Hydra sets these variables just before the task, so nothing may be imported early.
            entry = entry | {"preloads": False}
        shared = {
            "snapshot": snapshot.name,
            "sources": snapshot.manifest["sources"],
            "entry": entry,
            "cwd": str(Path.cwd()),
            "commit": git_commit(),
            "private": _has_private_sources(plan.runs, snapshot),
        }
        if self._search:
            shared["search"] = self._search.definition.name
        groups: dict[int, Group] = {}  # runs with equal needs share one Request object
        number = max(first_number, len(plan.survey.runs))
        for run in (each for each in plan.runs if each.action in STARTED):
            group = groups.setdefault(id(run.request), Group(run.request, shared, []))
            group.entries.append(entry_for(self._planner, self.sweep, run, number))
            number += run.action == "new"
        return merge_groups(groups.values())

    def _in_place(self, run: Wanted, snapshot: Snapshot, notes: list[str]) -> Entry:
        """Returns the entry for a run that gets a new config, but keeps its job and frozen code."""
        entry = entry_for(self._planner, self.sweep, run, 0)
        frozen = run.existing and run.existing.place and run.existing.place[0].snapshot
        if frozen and frozen.exists() and changed_code(read_manifest(frozen), snapshot.manifest):
            del entry.fields["template"]  # the new one may name modules that the old code lacks
            entry.config = with_known_keys(run.config, entry.folder.config() or run.config)
            entry.secrets = (entry.folder.secrets() | entry.secrets).within(entry.config)
            entry.fields["hidden"] = entry.secrets.shown(entry.config)
            lacked = dict(flat_items(run.config)).keys() - dict(flat_items(entry.config)).keys()
            left_out = [line for line in run.overrides if key_of(line) in lacked]
            entry.fields["overrides"] = [line for line in run.overrides if line not in left_out]
            for line in left_out:
                note = f"Runs whose frozen code is older than {key_of(line)} do not get that key."
                notes += [note] * (note not in notes)
        return entry


def _has_private_sources(runs: Sequence[Wanted], snapshot: Snapshot) -> bool:
    """Whether a launcher key may be from the environment, or a file that not everyone may read."""
    if snapshot.has_private_files or any(run.composed.launcher_secrets.entries for run in runs):
        return True
    return runs[0].options.on_slurm and has_private_defaults()


def _config_folders(master: DictConfig) -> list[str]:
    return [each.path for each in master.hydra.runtime.config_sources if each.schema == "file"]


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


def _sweep_dir(master: DictConfig) -> Path:
    """Returns the sweep folder. On SLURM, Hydra's default moves under the profile's `scratch`."""
    written: Any = OmegaConf.to_container(master.hydra.sweep)
    path = Path(master.hydra.sweep.dir)
    on_slurm = Options(_target_=master.hydra.launcher._target_).on_slurm
    if (
        on_slurm
        and written["dir"].startswith("multirun/${now:")
        and (scratch := Profile.load().scratch)
    ):
        path = scratch / path
        with read_write(master.hydra.sweep):
            master.hydra.sweep.dir = str(path)  # for the sweeper
    return path.resolve()
