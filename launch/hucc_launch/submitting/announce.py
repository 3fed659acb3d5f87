"""Prints the summary of a submission or a dry run."""

import math
import os
import shlex
import statistics
import sys
from collections import Counter
from collections.abc import Sequence

from hucc_launch.common.text import PROGRAM, counted, listed, printable, size, table, varying
from hucc_launch.jobs.scheduler import scheduler_of
from hucc_launch.jobs.snapshot import Snapshot, changed_code, read_manifest
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.planning.planner import Plan
from hucc_launch.submitting.submission import Group, Submitted

_ACTIONS = {
    "new": "new",
    "resume": "to resume",
    "continue": "to continue with a larger budget",
    "extend": "queued, now with a larger budget",
    "done": "already done",
    "pending": "already queued",
    "preempted": "already requeued",
    "running": "already running",
    "pruned": "pruned (they resume without prune=true)",
    "update": f"failed ({PROGRAM} retry runs those again, with these settings)",
    "failed": f"failed ({PROGRAM} retry runs those again)",
}
_MAX_ROWS, _MAX_REQUESTS = 100, 6


def overview(sweep: Sweep, plan: Plan, snapshot: Snapshot) -> None:
    if plan.headline:
        print(plan.headline)
    parts = [f"{count:,} {_ACTIONS.get(action, action)}" for action, count in plan.counts().items()]
    print(f"{counted(len(plan.runs), 'run')} in {sweep.path}: {', '.join(parts)}")
    for note in (*plan.notes, *snapshot.notes, *_other_code(sweep, plan, snapshot)):
        print(f"note: {note}")


def remarks(groups: Sequence[Group]) -> None:
    requests = (group.request for group in groups)
    for line in dict.fromkeys(x for r in requests for x in scheduler_of(r.options).remarks(r)):
        print(printable(line), file=sys.stderr)


def jobs_taken(sweep: Sweep, jobs: Submitted, detached: bool) -> None:
    schedulers = {array: scheduler_of(array.options) for array in jobs.arrays}
    taken = {k: n for array, each in schedulers.items() for k, n in each.submitted(array).items()}
    count, folder = sum(taken.values()), shlex.quote(str(sweep.path))
    title = next((each.title for each in schedulers.values()), "")
    if taken:
        print(f"Submitted {counted(count, 'job')} to {title}: {listed(list(taken))}")
        asked = list(dict.fromkeys(each.describe(a.options) for a, each in schedulers.items()))
        for request in asked[:_MAX_REQUESTS]:
            print(f"Each job has {request}." if len(asked) == 1 else f"Some jobs have {request}.")
    if jobs.refusal:
        left = sum(len(array.tasks) for array in jobs.arrays if not array.is_deferred) - count
        print(f"{title} has no room for {counted(left, 'more job')} ({jobs.refusal}).")
        print(f"`{PROGRAM} wait {folder}` submits them as room appears.")
    if detached:
        print(f"To follow it: {PROGRAM} status {folder}")


def dry_run(sweep: Sweep, plan: Plan, groups: Sequence[Group], snapshot: Snapshot) -> None:
    keys, values = varying([run.overrides for run in plan.runs])
    rows = [[run.id, *row, run.label] for run, row in zip(plan.runs, values, strict=True)]
    print(table(["id", *keys, "action"], rows[:_MAX_ROWS]))
    if len(rows) > _MAX_ROWS:
        print(f"and {len(rows) - _MAX_ROWS:,} more")
    print()
    overview(sweep, plan, snapshot)
    for group in groups:
        options, jobs = group.request.options, len(group.packs())
        kind = "worker" if options.workers else "job"
        print(f"{counted(jobs, kind)} of {scheduler_of(options).describe(options)}")
    if plan.later_runs:
        print(f"The search will add about {counted(plan.later_runs, 'run')}, counted below.")
    gpu_hours = sum(_gpu_hours(group, plan.later_runs) for group in groups)
    print(f"GPU-hours: {gpu_hours:,.1f} if every run takes as long as a job's time limit")
    print(f"Frozen code: {counted(snapshot.files, 'file')}, {size(snapshot.bytes)}")
    print(f"Disk: {_disk(plan, snapshot)}")
    for script in filter(None, (group.script(sweep, sweep.jobs / "NNNN") for group in groups[:3])):
        print(f"\n{script}")
    remarks(groups)
    print("This was a dry run: nothing was submitted.")


def _gpu_hours(group: Group, later_runs: int) -> float:
    options, runs = group.request.options, len(group.runs) + later_runs
    gpus = scheduler_of(options).capacity(group.request, runs).gpus * options.runs_per_job
    return math.ceil(runs / options.runs_per_job) * gpus * options.nodes * options.timeout_min / 60


def _disk(plan: Plan, snapshot: Snapshot) -> str:
    disk = [run.rules.disk_bytes(run.config) for run in plan.runs if run.action.gives_job]
    if not (known := [each for each in disk if each]):
        own = snapshot.bytes + 30_000 * (len(disk) + plan.later_runs)
        return f"{size(own)}, and whatever the app writes"
    # A search's later runs are like its first, and start as those end.
    later = plan.later_runs * statistics.fmean(final for _, final in known)
    most, left = (size(sum(part) + later + snapshot.bytes) for part in zip(*known, strict=True))
    peak = "at most" if plan.later_runs else "if all run at once"
    return f"about {most} {peak}, and {left} when they are done"


def _other_code(sweep: Sweep, plan: Plan, snapshot: Snapshot) -> list[str]:
    names = Counter(run.record.code.get("snapshot") for run in plan.present if run.record.attempts)
    notes = []
    for name, count in names.items():
        if name is None or name == snapshot.name:
            continue
        changes = ["unknown"]
        if os.access(sweep.code / name / "manifest.json", os.R_OK):
            changes = changed_code(read_manifest(sweep.code / name), snapshot.manifest)
        if changes:
            runs = counted(count, "earlier run")
            notes.append(f"{runs} here came from other code. Changed since: {listed(changes)}")
    return notes
