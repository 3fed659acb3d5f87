"""Cancels and retries runs."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.files import LockedError
from hucc_launch.common.text import PROGRAM
from hucc_launch.folders.run_folder import FINAL_STATES, RunFolder
from hucc_launch.folders.snapshot import BOOT, Snapshot, git_commit, read_manifest
from hucc_launch.folders.sources import Sources
from hucc_launch.folders.sweep_folder import JobArray, Sweep, is_due
from hucc_launch.options import LATER_KEYS
from hucc_launch.planning.resources import request_for
from hucc_launch.results.status import RunStatus, Survey, survey
from hucc_launch.search.definition import Ending, Role, SearchFolder
from hucc_launch.search.forks import is_replaced
from hucc_launch.slurm import commands, flags
from hucc_launch.slurm.site import Site
from hucc_launch.submitting import announce
from hucc_launch.submitting.submission import Entry, Group, Submitted, merge_groups, submit

# Longer than a supervisor waits before it kills a run.
_SAVE_WAIT_S = 40
_INHERITED_PLAN_KEYS = ("snapshot", "sources", "entry", "cwd", "commit", "search")


def cancel(sweep: Sweep, folders: Sequence[RunFolder], with_searches: bool = False) -> int:
    """Cancels the unfinished runs, waits for running ones to save, and returns the count.

    `with_searches` ends the sweep's searches too, and includes any runs that they have just added.
    """
    with sweep.submitting():
        searches = [s for s in SearchFolder.all_in(sweep) if with_searches and not s.ending()]
        arrays = [array for search in searches for array in search.arrays()]
        found = _survey_or_raise(sweep.runs() if searches else folders, arrays)
        runs = [run for run in found.runs if run.state not in FINAL_STATES and run.place]
        originals = {run.place[0].original for run in runs if run.place}
        if original := next(filter(None, originals), None):
            runs = [run for run in runs if run.place and not run.place[0].original]
            elsewhere = f"were submitted from {original}, and their jobs are left alone"
            if not runs:
                raise LaunchError(
                    f"The unfinished runs of {sweep.path} {elsewhere}. Cancel that folder, or use "
                    "scancel. Nothing was changed."
                )
            print(f"note: some runs {elsewhere}.")
        for search in searches:
            search.end(Ending("it was cancelled. Repeat its command to continue it", False))
        for run in runs:
            run.folder.cancel_marker.touch()
        # A job is cancelled only if none of its runs remains. Otherwise its supervisor sees the
        # markers and stops just those runs.
        places = {run.place: [run.job] for run in runs if run.job and run.job.is_live and run.place}
        places = {place: jobs for place, jobs in places.items() if not place[0].is_shared}
        places |= {(array, 0): workers.live for array, workers in found.workers.items()}
        commands.cancel(job for place, jobs in places.items() if _is_idle(*place) for job in jobs)
        for run in runs:
            try:
                with run.folder.owned(_SAVE_WAIT_S):
                    if run.folder.record()["state"] != "done":
                        run.folder.update(durable=False, state="cancelled", error=None)
            except LockedError:
                continue  # the cancel marker still applies
    return len(runs)


def retry(
    sweep: Sweep, folders: Sequence[RunFolder], changes: Mapping[str, Any], todays_code: bool
) -> tuple[list[RunFolder], Submitted]:
    """Resubmits the runs that failed, were cancelled or have no job.

    `changes` overrides their launcher keys. Returns the resubmitted runs and their jobs.
    """
    with sweep.submitting():
        found, named = _survey_or_raise(sweep.runs()), {folder.path for folder in folders}
        for key in changes.keys() & {k for run in found.runs for k in run.record.get("budget", ())}:
            raise LaunchError(f"retry: to change {key}, repeat the sweep's command with it.")
        runs = [run for run in found.runs if run.folder.path in named and _wants_retry(run)]
        groups: dict[JobArray, Group] = {}
        site = Site()
        for run in sorted(runs, key=lambda each: each.record.get("number", 0)):
            assert run.place is not None
            (array := run.place[0]).require_access(run.folder, "retry")
            if array not in groups:
                groups[array] = _group_like(array, changes, todays_code, site)
            groups[array].entries.append(Entry(run.folder))
        merged = merge_groups(groups.values())
        for group in (each for each in merged if "search" in each.plan):
            search = SearchFolder(sweep, group.plan["search"])
            search.define(dataclasses.replace(search.definition(), snapshot=group.plan["snapshot"]))
        announce.requests(merged)
        return [run.folder for run in runs], submit(sweep, merged, found.live_jobs, site)


def parse_changes(lines: Sequence[str]) -> dict[str, Any]:
    """Parses `key=value` arguments, with or without the `hydra.launcher.` prefix."""
    try:
        parsed = OverridesParser.create().parse_overrides(list(lines))
    except HydraException as error:
        raise LaunchError(
            f"Write each launcher key as key=value: {str(error).splitlines()[0]}"
        ) from None
    return {each.key_or_group.removeprefix("hydra.launcher."): each.value() for each in parsed}


def _survey_or_raise(folders: Sequence[RunFolder], searching: Sequence[JobArray] = ()) -> Survey:
    if (found := survey(folders, searching=searching)).unanswered:
        raise LaunchError(f"{found.unanswered} Nothing was changed.")
    return found


def _is_idle(array: JobArray, task: int) -> bool:
    if array.search and not SearchFolder(array.sweep, array.search).ending():
        return False
    return not any(is_due(run, array.ticket(task)) for run in array.runs(task))


def _wants_retry(run: RunStatus) -> bool:
    if (role := Role.of(run.record.get("search"))) and role.salt and run.state == "failed":
        search = SearchFolder(Sweep(run.folder.path.parent), role.name)
        if run.place and is_replaced(search, role, run.folder):
            return False
    return run.place is not None and (run.state in ("failed", "cancelled") or run.stranded)


def _group_like(
    array: JobArray, changes: Mapping[str, Any], todays_code: bool, site: Site
) -> Group:
    if changes.get("dry_run"):
        raise LaunchError(
            f"retry has no dry run. `{PROGRAM} status` shows which runs have failed or stopped."
        )
    # The job is sized again, since a change such as runs_per_job changes what it needs.
    unsized = dataclasses.replace(array.options, **array.plan.get("derived", {}))
    options = flags.without_conflicts(unsized, changes).changed(changes, "retry")
    options.check()
    plan = {name: array.plan[name] for name in _INHERITED_PLAN_KEYS if name in array.plan}
    # An earlier release did not record where its keys came from.
    plan["private"] = array.plan.get("private", True) or flags.has_private_defaults()
    if not Path(plan["cwd"]).is_dir():
        raise LaunchError(
            f"retry: these runs work in {plan['cwd']}, which no longer exists. Repeat the sweep's "
            "command from where the project is now. Nothing was changed."
        )
    if not (todays_code or (array.snapshot / BOOT).exists()):
        raise LaunchError(
            f"retry: the frozen code in {array.snapshot} is missing. Add `--code today`. "
            "Nothing was changed."
        )
    if todays_code:
        sources = Sources(**plan["sources"]).in_this_install()
        snapshot = Snapshot(sources, options.snapshot_max_mb, array.sweep.path)
        snapshot.write(array.sweep.code)
        plan |= {
            "snapshot": snapshot.name,
            "sources": snapshot.manifest["sources"],
            "commit": git_commit(),
        }
    elif later := [name for name in LATER_KEYS if name in options.recorded()]:
        known = read_manifest(array.snapshot).get("later_keys", ())
        for name in (each for each in later if each not in known):
            raise LaunchError(
                f"retry: the frozen code of these runs is older than the key {name}. "
                "Add `--code today`, or leave the key out."
            )
    return Group(request_for(options, array.needs, site), plan, [])
