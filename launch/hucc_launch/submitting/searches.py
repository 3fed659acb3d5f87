"""Starts a search, or continues it: finds its earlier runs, and makes enough to fill its slots."""

import functools
from collections.abc import Sequence

from omegaconf import DictConfig

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.files import atomic_file, has_locks
from hucc_launch.common.settings import digest, key_of
from hucc_launch.folders import config_files
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.folders.sweep_folder import Sweep
from hucc_launch.planning.plan import STARTED, Plan, Planner
from hucc_launch.planning.searches import SearchPlan
from hucc_launch.planning.wanted import Wanted
from hucc_launch.results.runs import shown
from hucc_launch.results.status import RunStatus, recorded
from hucc_launch.search.decisions import next_runs
from hucc_launch.search.definition import (
    CONFIRMATION,
    GRID,
    PBT,
    TRIAL,
    Definition,
    Ending,
    Role,
    SearchFolder,
)
from hucc_launch.search.forks import prepare_member
from hucc_launch.search.history import History, Outcome, outcome_of
from hucc_launch.search.space import Lines, value_in
from hucc_launch.submitting.submission import Entry

_MAX_INVALID = 100  # the number of invalid configs that the command skips while it fills the slots


def invalid_run_id(search: Definition, role: Role) -> str:
    """Returns the id of the folder that records a config which does not pass the app's checks."""
    return digest([search.overrides(role), role.salt])


def add_search_fields(
    entries: Sequence[Entry], folder: SearchFolder, search: Definition, runs: Sequence[Wanted]
) -> None:
    """Gives the entries of `runs` their cohort, or their place in a population."""
    roles = {run.id: run.role for run in runs if run.role}
    siblings: dict[Lines, list[str]] = {}
    for run_id, role in roles.items():
        if role.stage == TRIAL:
            siblings.setdefault(role.config, []).append(run_id)
    for entry in entries:
        role = roles[entry.folder.path.name]
        if role.stage != TRIAL:
            entry.fields["pruning"] = None
        elif search.method != GRID:
            entry.fields["pruning"] = search.pruning
            entry.fields |= {"siblings": siblings[role.config]} if search.pruning else {}
        if role.salt:
            entry.prepare = functools.partial(prepare_member, folder, search, role, entry.folder)


class SearchSubmission:
    """What a search adds to a submission. `wanted` are the runs of the plan's `batch`."""

    def __init__(
        self, search: SearchPlan, planner: Planner, sweep: Sweep, wanted: list[Wanted]
    ) -> None:
        self._search, self._planner, self._sweep = search, planner, sweep
        self._request = search.complete(planner, wanted)
        self.definition, self._probes = search.definition, wanted
        self.folder = SearchFolder(sweep, self.definition.name)
        self._ending: Ending | None = None
        options = self._request.options
        if options.on_slurm and options.jobs_at_once > 1 and not has_locks(sweep.path):
            raise LaunchError(
                f"{sweep.path} is on a file system without locks, which a search's workers need. "
                "Choose another hydra.sweep.dir, or set hydra.launcher.workers=1."
            )

    def plan(self) -> Plan:
        """Returns the runs to submit, with all earlier runs of the search."""
        search, present = self.definition, [recorded(folder) for folder in self._sweep.runs()]
        others = (run for run in present if not _is_confirmation(run))
        self._search.choose_fresh_seeds([x for r in others for x in r.record.get("overrides", [])])
        history, self._ending = History(self._sweep), None
        runs = self._grid() if search.method == GRID else self._earlier(present, history)
        runs += self._earlier_confirmations(present, runs)
        for run in self._planner.plan(self._sweep, runs).runs if runs else ():
            history.add(_outcome(run))
        found = len(history.trials(TRIAL))
        runs = self._with_new_runs([run for run in runs if run.id in history.runs], history)
        plan = self._planner.plan(self._sweep, runs)
        search.earlier = {run_id: run.role._asdict() for run_id, run in history.runs.items()}
        plan.notes += self._notes(present, history)
        plan.headline = self._search.describe(found)
        return plan

    def write(
        self, master: DictConfig, snapshot: str | None, cohort: str | None, private: bool
    ) -> None:
        """Writes the definition. `snapshot` is None if the command starts no workers."""
        if not snapshot and (arrays := self.folder.arrays()):
            snapshot = arrays[-1].plan["snapshot"]
        self.definition.snapshot, self.definition.pruning = snapshot or "", cohort
        self.folder.path.mkdir(parents=True, exist_ok=True)
        with atomic_file(self.folder.master, private=private) as file:
            file.write(config_files.dumps(master))
        self.folder.define(self.definition)
        if self._ending:
            self.folder.end(self._ending)

    def _grid(self) -> list[Wanted]:
        numbers: dict[Lines, int] = {}
        for run, (config, seeds) in zip(self._probes, self._search.configs, strict=True):
            number = numbers.setdefault(config, len(numbers))
            run.role, run.request = (
                self.definition.role(TRIAL, number, config, seeds),
                self._request,
            )
        return list(self._probes)

    def _earlier(self, present: list[RunStatus], history: History) -> list[Wanted]:
        """Returns the runs of every trial that the folder has, whichever command made it."""
        search, runs = self.definition, []
        present = sorted(present, key=lambda run: run.record.get("number", 0))
        trials: dict[object, list[Role]] = {}
        for run in present:
            role = Role.of(run.record.get("search"))
            if search.method == PBT:
                if role and role.name == search.name and role.seeds in search.seeds:
                    self._check_member(run)
                    trials[run.folder.path] = [role] * (role.trial < search.samples)
            elif not (role and role.salt) and (config := self._config_of(run)) is not None:
                trials[config] = [search.role(TRIAL, 0, config, seeds) for seeds in search.seeds]
        for roles in filter(None, trials.values()):
            try:
                runs += self._planner.playing(search, roles, self._request)
            except LaunchError:
                if (
                    folder := RunFolder(self._sweep.path / invalid_run_id(search, roles[0]))
                ).record():
                    role = roles[0]._replace(token="", trial=folder.record()["search"]["trial"])
                    history.add(outcome_of(folder, role, folder.record()))
                    history.rejected.add(role.config)
        return self._numbered(self._those_present(runs)) if runs else []

    def _check_member(self, run: RunStatus) -> None:
        if self._config_of(run) is None:
            raise LaunchError(
                f"{run.folder.path} is a member of this population, and its values are outside "
                "this command's ranges. Widen them again, or choose a new hydra.sweep.dir."
            )

    def _those_present(self, runs: list[Wanted]) -> list[Wanted]:
        """Keeps the trials that have a run here. The others differ in some other setting."""
        planned = self._planner.plan(self._sweep, runs).runs
        here = {
            (run.role.config, repr(run.role.salt)) for run in planned if run.role and run.existing
        }
        return [r for r in planned if r.role and (r.role.config, repr(r.role.salt)) in here]

    def _numbered(self, runs: list[Wanted]) -> list[Wanted]:
        numbers: dict[Lines, int] = {}
        for run in runs:
            if run.role and not run.role.salt:
                number = numbers.setdefault(run.role.config, len(numbers))
                run.role = run.role._replace(trial=number)
        return runs

    def _config_of(self, run: RunStatus) -> Lines | None:
        """Returns a run's values for the searched keys, or None if one is outside the space."""
        texts = {key_of(line): value_in(line) for line in run.record.get("overrides", [])}
        if any(each.key not in texts for each in self.definition.space):
            texts = {
                key: shown(value) for key, value in run.folder.shown_settings().items()
            } | texts
        own = [(each, each.matching(texts.get(each.key, ""))) for each in self.definition.space]
        if any(text is None for _, text in own):
            return None
        return tuple(each.line(str(text)) for each, text in own)

    def _earlier_confirmations(
        self, present: list[RunStatus], trials: list[Wanted]
    ) -> list[Wanted]:
        search = self.definition
        numbers = {run.role.config: run.role.trial for run in trials if run.role}
        roles = [
            role._replace(trial=numbers[role.config])
            for run in present
            if _is_confirmation(run) and (role := Role.of(run.record["search"]))
            if role.name == search.name
            and role.config in numbers
            and role.seeds in search.fresh_seeds
        ]
        runs = self._planner.playing(search, list(dict.fromkeys(roles)), self._request)
        self._planner.locate(runs, [run.folder for run in present])
        return [run for run in runs if (self._sweep.path / run.id).exists()]

    def _with_new_runs(self, runs: list[Wanted], history: History) -> list[Wanted]:
        search, elapsed_s = self.definition, self.folder.elapsed_s()
        folders = self._sweep.runs()
        while sum(not run.is_final for run in history.runs.values()) < search.slots:
            if isinstance(roles := next_runs(self.folder, search, history, elapsed_s), Ending):
                is_over = all(run.is_final for run in history.runs.values())
                self._ending = roles if is_over else None
                break
            try:
                proposed = self._planner.playing(search, roles, self._request)
            except LaunchError:
                if len(history.rejected) > _MAX_INVALID:
                    raise
                proposed = []
            self._planner.locate(proposed, folders)
            if new := [run for run in proposed if run.id not in history.runs]:
                runs += new
                for run in (
                    self._planner.plan(self._sweep, new).runs
                    if _any_exist(self._sweep, new)
                    else new
                ):
                    history.add(_outcome(run))
            else:
                history.rejected.add(roles[0].config)
        if not runs:
            raise LaunchError("The search has no valid config to start with. Check its ranges.")
        return runs

    def _notes(self, present: list[RunStatus], history: History) -> list[str]:
        notes = []
        roles = {r.folder.path.name: Role.of(r.record.get("search")) for r in present}
        own = {k for k, role in roles.items() if role and role.name == self.definition.name}
        if left := len(own - history.runs.keys()):
            notes.append(
                f"{left:,} earlier runs of this search no longer count, because their values, "
                "seeds or other settings differ from this command's. The report still ranks them."
            )
        if self._ending:
            notes.append(f"The search has nothing more to run: {self._ending.reason}.")
        return notes


def _is_confirmation(run: RunStatus) -> bool:
    return bool(run.record.get("search", {}).get("stage") == CONFIRMATION)


def _any_exist(sweep: Sweep, runs: Sequence[Wanted]) -> bool:
    return any((sweep.path / run.id / "run.json").exists() for run in runs)


def _outcome(run: Wanted) -> Outcome:
    """Returns a planned run's outcome, as it will be once the command has submitted it."""
    assert run.role
    if not run.existing or run.action in STARTED:
        return Outcome(run.id, run.role)
    record = run.existing.record | {"state": run.existing.state, "error": run.existing.error}
    return outcome_of(run.existing.folder, run.role._replace(token=""), record)
