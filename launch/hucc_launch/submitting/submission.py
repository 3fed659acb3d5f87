"""Packs runs into jobs and submits them.

A submission can be interrupted at any step and repeated, because it writes the array's plan first,
then each run's ticket, and only then calls the scheduler.
"""

import contextlib
import dataclasses
import getpass
import itertools
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from hucc_launch.common.files import LockedError, atomic_file, make_private, write_text
from hucc_launch.common.needs import Needs
from hucc_launch.folders.record import Event, Record, State
from hucc_launch.jobs.array import ArrayPlan, JobArray, Program, Work, awaited
from hucc_launch.jobs.followers import add_follower
from hucc_launch.jobs.scheduler import Request, Tasks, by_scheduler, scheduler_named, scheduler_of
from hucc_launch.jobs.slots import VISIBLE_GPUS
from hucc_launch.jobs.snapshot import launcher_version
from hucc_launch.jobs.status import RunStatus, Survey
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.jobs.variables import HARDWARE, digests
from hucc_launch.planning.planned_run import Action, PlannedRun
from hucc_launch.search.definition import Search
from hucc_launch.search.history import Outcome
from hucc_launch.submitting.deferred import hardware_of, note_other_variables, shares

# A run whose job has just ended may still be saving.
_OWNER_WAIT_S = 30


@dataclasses.dataclass
class Group:
    """Runs that share their resources and their code."""

    request: Request
    program: Program
    runs: dict[str, PlannedRun | None]  # by id; None keeps the config that the folder has
    original: JobArray | None = None  # the deferred array that had them, whose script they keep
    gpus: str | None = None  # see `Share`

    def packs(self) -> list[list[str]]:
        return scheduler_of(self.request.options).packs(self.request.options, list(self.runs))

    def script(self, sweep: Sweep, array: Path) -> str:
        options, code = self.request.options, sweep.code / self.program["snapshot"]
        cwd, is_search = self.program["cwd"], bool(self.program["search"])
        return scheduler_of(options).script(options, array, code, cwd, is_search)

    @property
    def is_shared(self) -> bool:
        return bool(self.program["search"] or self.request.options.workers)


class Submitted(NamedTuple):
    arrays: list[JobArray]
    refusal: str | None  # why the scheduler did not take every job


def merge_groups(groups: Iterable[Group]) -> list[Group]:
    """Joins the groups whose jobs ask for the same resources and run the same code."""
    merged: dict[str, Group] = {}
    for group in groups:
        options, needs, derived = group.request
        key = repr((options, needs and needs._replace(memory=0), derived, group.program))
        joined = merged.setdefault(key, dataclasses.replace(group, runs={}))
        joined.request = joined.request._replace(needs=Needs.largest([needs, joined.request.needs]))
        joined.runs |= group.runs
    return list(merged.values())


def submit(sweep: Sweep, groups: Sequence[Group]) -> Submitted:
    """Creates job arrays for the groups and submits them. Call it inside `sweep.submitting()`."""
    requests = (group.request.options for group in groups)
    sizes = [scheduler_of(options).max_array_size(options) for options in requests]  # may raise
    arrays = []
    for group, size in zip(groups, sizes, strict=True):
        ready, waiting = _split(sweep, group)
        arrays += [_add_array(sweep, ready, packs) for packs in _batches(ready, size)]
        if waiting.runs:
            arrays.append(_add_array(sweep, waiting, [list(waiting.runs)], is_deferred=True))
    tasks = {array: array.tasks for array in arrays if not array.is_deferred}
    return Submitted(arrays, _submit_tasks(sweep, tasks))


def _batches(group: Group, size: int | None) -> list[list[list[str]]]:
    """Returns the packs of each array, which may have `size` jobs."""
    packs = group.packs() if group.runs else []
    size = size or len(packs) or 1
    return [packs[first : first + size] for first in range(0, len(packs), size)]


def _split(sweep: Sweep, group: Group) -> tuple[Group, Group]:
    """Returns the runs that can start, and those that must wait for runs of earlier sweeps."""
    program, planned = group.program, next(filter(None, group.runs.values()), None)
    if program["search"] and planned and planned.search_follows:
        program = program | {"after": list(planned.search_follows.values())}
    ready, waiting = Group(group.request, program, {}), Group(group.request, program, {})
    is_done: dict[Path, bool] = {}
    for run_id, run in group.runs.items():
        after = run.composed.after if run else sweep.run(run_id).record().after
        earlier = awaited(sweep.path, program, after.values())
        for folder in (each for each in earlier if each.path not in is_done):
            add_follower(folder.path.parent, sweep.path)
            is_done[folder.path] = folder.record_or_fault().state is State.DONE
        (ready if all(is_done[each.path] for each in earlier) else waiting).runs[run_id] = run
    if waiting.runs and not scheduler_of(group.request.options).has_queue:
        add_follower(sweep.path, sweep.path)  # a run that ends makes room for one that is ready
    return ready, waiting


def _start_ready(sweep: Sweep, deferred: JobArray, runs: Sequence[RunStatus]) -> str | None:
    """Moves deferred runs to arrays of their own, and submits those."""
    ids = [run.folder.id for run in sorted(runs, key=lambda run: run.record.number)]
    refusal = None
    note_other_variables(deferred)
    with hardware_of(deferred):
        size = scheduler_of(deferred.options).max_array_size(deferred.options)
        for request, own, gpus in shares(sweep, deferred, ids):
            if gpus is not None:
                os.environ[VISIBLE_GPUS] = gpus
            group = Group(request, deferred.program, dict.fromkeys(own), deferred, gpus)
            arrays = [_add_array(sweep, group, packs) for packs in _batches(group, size)]
            refusal = _submit_tasks(sweep, {array: array.tasks for array in arrays})
    return refusal


def submit_missing(sweep: Sweep, found: Survey) -> str | None:
    """Submits the jobs that had no room or were not requeued, and the runs that need wait no more.

    Returns why, if some have no room. The survey must have been made under the sweep's lock, which
    the caller still holds.
    """
    for run in found.runs:
        array, has_ended = run.array, run.state.is_final and run.is_inferred
        if has_ended and array and run.worker in found.to_submit.get(array, ()):
            # It has ended with its job, whose next start must not run it again. The marker keeps
            # that job due, even if there is no room for it now.
            array.requeue_marker(run.worker or 0).touch()
            record_ending(run)
    refusals = [_submit_tasks(sweep, found.to_submit)]
    refusals += [_start_ready(sweep, array, runs) for array, runs in found.ready.items()]
    return next(filter(None, refusals), None)


def record_ending(run: RunStatus) -> None:
    """Writes the final state that a survey has found for a run whose job has ended."""
    folder = run.folder
    with contextlib.suppress(LockedError), folder.owned(), folder.editing() as record:
        if not record.state.is_final:
            record.apply(Event.FAIL if run.error else Event.CANCEL, run.error, run.cause)


def _submit_tasks(sweep: Sweep, tasks: Tasks) -> str | None:
    groups = by_scheduler(tasks).items()
    refusals = [scheduler_named(name).submit(sweep, own) for name, own in groups]
    return next(filter(None, refusals), None)


def _add_array(
    sweep: Sweep, group: Group, packs: list[list[str]], is_deferred: bool = False
) -> JobArray:
    array, (options, needs, derived) = sweep.next_array(), group.request
    script, original = group.script(sweep, array.path), group.original
    if script and original:
        old, new = (f"/.hucc/jobs/{each.path.name}" for each in (original, array))
        script = original.script.read_text().replace(old, new)
    plan: ArrayPlan = {
        **group.program,
        "launcher": original.plan["launcher"] if original else launcher_version(),
        "user": getpass.getuser(),
        "path": str(array.path) if script else None,
        "options": dataclasses.asdict(options),
        "needs": needs._asdict() if needs else None,
        "derived": dict(derived),
        "tasks": packs,
        "shared": group.is_shared and not is_deferred,
        "deferred": is_deferred,
        "executable": original.plan["executable"] if original else sys.executable,
        "gpus": group.gpus,
        "variables": original.plan.get("variables", {}) if original else digests(),
        "hardware": {name: os.environ[name] for name in HARDWARE if name in os.environ},
    }
    array.write_plan(plan)
    if array.is_shared:
        in_order = (run_id for row in itertools.zip_longest(*packs) for run_id in row if run_id)
        array.queue.create(in_order, len(packs))
    if script:
        write_text(array.script, script, private=array.is_private)
    # A shell may print its lines, and a search's log may quote a config.
    has_shell_text = options.setup or options.python or options.srun_args
    has_secrets = (
        run.secrets if run else sweep.run(k).has_secrets for k, run in group.runs.items()
    )
    if (array.is_private and has_shell_text) or any(has_secrets):
        for task in array.tasks:
            make_private(array.log(task))  # it keeps its mode when the job opens it
    for task, pack in enumerate(packs):
        for run_id in pack:
            give_ticket(array.work(task, run_id), group.runs[run_id])
    return array


def give_ticket(work: Work, run: PlannedRun | None) -> None:
    """Makes a run the job's, and writes it first if it is planned. Leaves it if it is locked."""
    folder, plan, is_new = work.run, work.array.plan, run is not None and run.action is Action.NEW
    # No other process knows of a new run, so that needs no lock.
    wait_s = 1 if run and run.existing and run.existing.live else _OWNER_WAIT_S
    try:
        with contextlib.nullcontext() if is_new else folder.owned(wait_s):
            record = Record() if is_new else folder.record()
            if run:
                run.write(record)
            record.apply(Event.SUBMIT)
            record.job, record.code = work.ticket, {k: plan[k] for k in ("snapshot", "commit")}
            if not is_new:
                folder.cancel_marker.unlink(missing_ok=True)
                folder.task_failure.unlink(missing_ok=True)
            folder.write_record(record, durable=not is_new)
    except LockedError:
        if run:
            run.action = Action.TOO_LATE


def write_templates(sweep: Sweep, runs: Sequence[PlannedRun], private: bool) -> None:
    """Writes the files that these runs share. Templates hold launcher keys, and cached values."""
    sweep.templates.mkdir(exist_ok=True)
    if has_secrets := any(run.composed.secrets for run in runs):
        sweep.keep_key()
    for template in {run.composed.template for run in runs if run.action.gives_job}:
        with atomic_file(sweep.templates / template.name, private=private or has_secrets) as file:
            file.write(template.pickled)


def write_invalid(sweep: Sweep, search: Search, invalid: Sequence[Outcome], number: int) -> None:
    """Records each config that the app has refused as a run that has failed."""
    for offset, run in enumerate(invalid):
        record = Record(overrides=search.overrides(run.proposal), search=run.proposal, hidden={})
        record.number = number + offset
        record.apply(Event.FAIL, run.error, run.cause)
        (folder := sweep.run(run.id)).path.mkdir(exist_ok=True)
        folder.write_record(record, durable=False)


def number_new_runs(runs: Sequence[PlannedRun], first: int) -> int:
    """Returns the next free number."""
    new = [run for run in runs if run.action is Action.NEW]
    for number, run in enumerate(new, first):
        run.number = number
    return first + len(new)
