"""Finds the folder of each requested run among those that a sweep already has."""

from collections.abc import Mapping, Sequence
from typing import Any

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.interpolation import dotted
from hucc_launch.common.rules import Config, Rules
from hucc_launch.common.settings import digest
from hucc_launch.common.text import listed
from hucc_launch.folders.record import Followed, Proposal, Record
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.folders.stages import current_after
from hucc_launch.jobs.status import RunStatus
from hucc_launch.planning.planned_run import PlannedRun


def identity_of(after: Mapping[str, Followed]) -> dict[str, Any]:
    """Returns the part of a run's id that says which runs it follows, wherever both are moved."""
    return {key: [each["relative"], each["budget"]] for key, each in after.items()}


class EarlierRuns:
    """Gives each run the id of a folder that holds the same experiment, or else a new id.

    A folder's name may differ from its run's hash: a key was added since, an earlier release has
    hashed other values, or that name was taken by a run that could not get this one's budget.
    """

    def __init__(self, config_name: str, own_arguments: Sequence[str]) -> None:
        self._command = config_name, list(own_arguments)
        self._seen: set[str] = set()
        self._by_lineage: dict[str, dict[str, Config]] = {}  # the configs that were seen, by id

    def match(
        self, rules: Rules, wanted: Sequence[PlannedRun], present: Mapping[str, RunFolder]
    ) -> list[str]:
        """Sets the ids of the wanted runs. Returns notes on those that may surprise."""
        self._rules, self._present = rules, present
        self._added, self._changed = set[str](), set[str]()
        holders: dict[str, PlannedRun] = {}
        reasons: dict[str, None] = {}
        found = [(run, self._candidates(run)) for run in wanted]
        # A folder goes first to the run whose budget it has.
        found.sort(key=lambda pair: not any(_has_budget(pair[0], r) for r in pair[1].values()))
        for run, records in found:
            objections = []
            for run_id in sorted(records, key=lambda each: not _has_budget(run, records[each])):
                why = self._clash(run, holders.get(run_id))
                if not (why := why or self._objection(run, present[run_id], records[run_id])):
                    run.id = run_id
                    break
                objections.append(why)
            else:
                if objections and run.proposal and run.proposal.lineage:
                    raise LaunchError(
                        f"This population cannot be continued, because {objections[0]}. Give it "
                        "its earlier budget, or choose a new hydra.sweep.dir."
                    )
                reasons |= dict.fromkeys(objections[:1])
                while run.id in present or self._clash(run, holders.get(run.id)):
                    run.id = digest([run.id, run.budget])
            holders.setdefault(run.id, run)
        return self._notes(list(reasons))

    def _candidates(self, run: PlannedRun) -> dict[str, Record]:
        """Returns the records of the folders that differ from the run in their budgets at most."""
        records = {}
        if folder := self._present.get(run.id):
            records[run.id] = record = folder.record_or_fault()
            if record.budget in ({}, run.budget) and not record.resumed_from:
                return records
        self._read_new_folders()
        if not self._by_lineage:
            return records
        unstable = [*run.composed.template.timestamped, *map(dotted, run.composed.unstable)]
        ignored = unstable + run.unused
        now, differing = self._rules.identity(run.config, ignored), set[str]()
        lineage = self._lineage(
            run.composed.config, run.overrides, run.proposal, run.composed.after
        )
        for run_id, config in self._by_lineage.get(lineage, {}).items():
            earlier = self._rules.identity(config, ignored)
            differing = {k for k in earlier if k not in now or digest(earlier[k]) != digest(now[k])}
            if not self._rules.knows_new_keys:
                differing |= now.keys() - earlier.keys()
            if not differing and run_id in self._present:
                records[run_id] = self._present[run_id].record_or_fault()
                self._added |= now.keys() - earlier.keys()
        if not records:
            self._changed |= differing
        return records

    def _read_new_folders(self) -> None:
        if len(self._seen) == len(self._present):
            return
        for run_id in sorted(self._present.keys() - self._seen):
            status = RunStatus(self._present[run_id])
            record, entry = status.record, status.array.plan["entry"] if status.array else {}
            if (record.config_name, entry.get("own_arguments", [])) == self._command:
                config = status.folder.config()
                after = current_after(status.folder, record)
                lineage = self._lineage(config, record.overrides, record.search, after)
                self._by_lineage.setdefault(lineage, {})[run_id] = config
        self._seen = set(self._present)

    def _lineage(
        self,
        config: Config,
        overrides: Sequence[str],
        proposal: Proposal | None,
        after: Mapping[str, Followed],
    ) -> str:
        own = self._rules.lineage(config, overrides)
        return digest([own, proposal and proposal.lineage, identity_of(after)])

    def _clash(self, run: PlannedRun, other: PlannedRun | None) -> str | None:
        """Returns why two runs of this command cannot share a folder."""
        if other and other.budget != run.budget and self._rules.compares_budgets:
            return "the command lists several budgets"
        return None

    def _objection(self, run: PlannedRun, folder: RunFolder, record: Record) -> str | None:
        if record.resumed_from:
            return "the earlier run was resumed with other settings"
        budget = record.budget or run.budget
        is_raised_in_time = record.attempts == 0 and self._rules.extends(run.budget, budget)
        if budget == run.budget or is_raised_in_time:
            return None
        return self._rules.why_another_run(run.composed.config, folder.path)

    def _notes(self, reasons: Sequence[str]) -> list[str]:
        notes = [
            f"Some runs are new, and do not continue earlier ones, because {reason}."
            for reason in reasons
        ]
        if added := ", ".join(sorted(self._added)):
            notes.append(f"Runs from before {added} existed are treated as the same runs.")
        if self._changed:
            notes.append(
                f"Some runs are new, although earlier ones have the same overrides, because "
                f"{listed(sorted(self._changed))} changed. If a key does not affect the result, "
                "name it in hydra.launcher.ignored_keys."
            )
        return notes


def _has_budget(run: PlannedRun, record: Record) -> bool:
    return all(run.budget.get(key) == value for key, value in record.budget.items())
