"""Cancels and retries runs."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.files import LockedError
from hucc_launch.common.machine import git_commit
from hucc_launch.common.text import PROGRAM
from hucc_launch.folders.record import Event, State
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.jobs.array import JobArray
from hucc_launch.jobs.scheduler import Job, Scheduler, scheduler_of
from hucc_launch.jobs.snapshot import Snapshot
from hucc_launch.jobs.sources import Sources
from hucc_launch.jobs.status import RunStatus, Survey, obstacle, survey
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.search.definition import SearchEnding, SearchFolder, searches_in
from hucc_launch.search.history import History
from hucc_launch.search.methods import method_of
from hucc_launch.search.pruning import SuccessiveHalving
from hucc_launch.submitting import announce
from hucc_launch.submitting.submission import (
    Group,
    Submitted,
    merge_groups,
    submit,
)

# Longer than a supervisor waits before it kills a run.
_SAVE_WAIT_S = 40


def cancel(sweep: Sweep, folders: Sequence[RunFolder], with_searches: bool = False) -> int:
    """Cancels the unfinished runs, waits for running ones to save, and returns the count.

    `with_searches` ends the sweep's searches too, and includes any runs that they have just added.
    """
    with sweep.submitting():
        searches = [s for s in searches_in([sweep.path]) if with_searches and not s.ending()]
        arrays = [array for search in searches for array in search.arrays()]
        found = _survey_or_raise(sweep.runs() if searches else folders, arrays)
        unfinished = [(run.folder, run.array) for run in found.runs if not run.state.is_final]
        runs = [folder for folder, array in unfinished if array and not array.original]
        if originals := [array.original for _, array in unfinished if array and array.original]:
            elsewhere = f"were submitted from {originals[0]}, and their jobs are left alone"
            if not runs:
                raise LaunchError(
                    f"The unfinished runs of {sweep.path} {elsewhere}. Cancel that folder, or use "
                    "scancel. Nothing was changed."
                )
            print(f"note: some runs {elsewhere}.")
        for search in searches:
            search.end(SearchEnding("it was cancelled. Repeat its command to continue it", False))
        for run in runs:
            run.cancel_marker.touch()
        for scheduler, jobs in _jobs_without_work(found).items():
            scheduler.cancel(jobs)
        for run in runs:  # if one stays locked, its marker still applies
            with contextlib.suppress(LockedError), run.owned(_SAVE_WAIT_S):
                record = run.record()
                if record.state not in (State.DONE, State.PRUNED, State.CANCELLED):
                    record.apply(Event.CANCEL)
                    run.write_record(record, durable=False)
    return len(runs)


def _jobs_without_work(found: Survey) -> dict[Scheduler, list[Job]]:
    """The supervisor of any other job sees the markers, and stops just the runs that have one."""
    idle: dict[Scheduler, list[Job]] = {}
    for array, workers in found.workers.items():
        is_searching = array.search and not SearchFolder.of(array).ending()
        if is_searching or any(array.work(0, run_id).is_due for run_id in array.queue.waiting()):
            continue
        for task, job in workers.live.items():
            if not any(work.is_due for work in array.held_by(task)):
                idle.setdefault(scheduler_of(array.options), []).append(job)
    return idle


def retry(
    sweep: Sweep, folders: Sequence[RunFolder], changes: Mapping[str, Any], todays_code: bool
) -> tuple[list[RunFolder], Submitted]:
    """Resubmits the runs that failed, were cancelled or have no job, and those that stop a search.

    `changes` overrides their launcher keys. Returns the resubmitted runs and their jobs.
    """
    if changes.get("dry_run"):
        raise LaunchError(
            f"retry has no dry run. `{PROGRAM} status` shows which runs have failed or stopped."
        )
    with sweep.submitting():
        found = _survey_or_raise(folders)
        budgets = {key for run in found.runs for key in run.record.budget}
        if refused := changes.keys() & {
            "metric",
            "maximize",
            "seed_keys",
            "after",
            "after_where",
            *budgets,
        }:
            raise LaunchError(
                f"retry: to change {min(refused)}, repeat the sweep's command with it."
            )
        groups: dict[JobArray, Group] = {}
        retried, scoreless = [], _scoreless_runs(sweep)
        for run in sorted(found.runs, key=lambda each: each.record.number):
            if (array := run.array) and (run.folder.id in scoreless or _wants_retry(sweep, run)):
                array.check_restart(run.folder, "retry", todays_code)
                if array not in groups:
                    groups[array] = _group_like(sweep, array, changes, todays_code)
                groups[array].runs[run.folder.id] = None
                retried.append(run.folder)
        for folder in (each for each in retried if each.id in scoreless):
            _start_afresh(folder)
        merged = merge_groups(groups.values())
        for group in merged:
            if name := group.program["search"]:
                search = SearchFolder(sweep, name)
                search.write(dataclasses.replace(search.read(), snapshot=group.program["snapshot"]))
        announce.remarks(merged)
        return retried, submit(sweep, merged)


def held_up_by(folders: Sequence[RunFolder]) -> list[RunFolder]:
    """Returns the runs of earlier stages that must be retried before these can start."""
    earlier = {each.folder.path: each for run in survey(folders).runs for each in run.earlier}
    return [run.folder for run in earlier.values() if obstacle(run) and run.array]


def parse_changes(lines: Sequence[str]) -> dict[str, Any]:
    """Parses `key=value` arguments, with or without the `hydra.launcher.` prefix."""
    try:
        parsed = OverridesParser.create().parse_overrides(list(lines))
    except HydraException as error:
        why = str(error).splitlines()[0]
        raise LaunchError(f"Write each launcher key as key=value: {why}") from None
    return {each.key_or_group.removeprefix("hydra.launcher."): each.value() for each in parsed}


def _survey_or_raise(folders: Sequence[RunFolder], searching: Sequence[JobArray] = ()) -> Survey:
    if (found := survey(folders, searching=searching)).unanswered:
        raise LaunchError(f"{found.unanswered} Nothing was changed.")
    return found


def _scoreless_runs(sweep: Sweep) -> set[str]:
    """Returns the runs that finished without a score, in searches that failures have stopped."""
    found = set()
    for folder in searches_in([sweep.path]):
        method, history = method_of(folder), History()
        history.refresh(sweep, method.search)
        if not method.ending(history).is_complete:
            found |= {run.id for run in history.runs.values() if run.is_scoreless and run.can_retry}
    return found


def _start_afresh(run: RunFolder) -> None:
    """Resuming would only end again in the state that has no score."""
    with run.owned(_SAVE_WAIT_S):
        if (record := run.record()).pruning:
            SuccessiveHalving(run, record).forget()
        run.start_afresh()


def _wants_retry(sweep: Sweep, run: RunStatus) -> bool:
    if run.state is State.FAILED and (proposal := run.record.search):
        return not method_of(SearchFolder(sweep, proposal.name)).is_replaced(run.folder, proposal)
    return run.state in (State.FAILED, State.CANCELLED) or run.stranded


def _group_like(
    sweep: Sweep, array: JobArray, changes: Mapping[str, Any], todays_code: bool
) -> Group:
    # The job is sized again, since a change such as runs_per_job changes what it needs.
    unsized = dataclasses.replace(array.options, **array.plan["derived"])
    (options := scheduler_of(unsized).changed(unsized, changes)).check()
    scheduler, old = scheduler_of(options), array.plan
    if not Path(old["cwd"]).is_dir():
        raise LaunchError(
            f"retry: these runs work in {old['cwd']}, which no longer exists. Repeat the sweep's "
            "command from where the project is now. Nothing was changed."
        )
    program = array.program
    # An earlier release did not record where its keys came from.
    program["private"] = old["private"] is not False or scheduler.profile().is_private
    if todays_code:
        sources = Sources(**old["sources"]).in_this_install()
        snapshot = Snapshot(sources, options.snapshot_max_mb, sweep.path)
        snapshot.write(sweep.code)
        program["snapshot"], program["sources"] = snapshot.name, snapshot.manifest["sources"]
        program["commit"] = git_commit()
    return Group(scheduler.request(options, array.needs), program, {})
