"""Prints the summary of a submission or a dry run."""

import os
import shlex
import sys
from collections.abc import Sequence

from hucc_launch.common.rules import Rules
from hucc_launch.common.text import PROGRAM, counted, listed, printable, size, table, varying
from hucc_launch.folders.snapshot import Snapshot, changed_code, read_manifest
from hucc_launch.folders.sweep_folder import Sweep
from hucc_launch.planning.plan import Plan
from hucc_launch.planning.resources import shortfalls
from hucc_launch.slurm import flags
from hucc_launch.slurm.commands import ArrayId
from hucc_launch.slurm.script import batch_script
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


def submitted(
    sweep: Sweep, plan: Plan, jobs: Submitted, snapshot: Snapshot, detached: bool
) -> None:
    _overview(sweep, plan, snapshot)
    jobs_taken(sweep, jobs, detached)


def requests(groups: Sequence[Group]) -> None:
    """Warns if SLURM jobs get less than their runs need, and notes the SBATCH_* variables."""
    lines = []
    for group in (each for each in groups if each.options.on_slurm):
        lines += [f"warning: {text}" for text in shortfalls(group.request)]
        notes = flags.describe_variables(flags.option_flags(group.options))
        lines += [f"note: {text}" for text in notes]
    for line in dict.fromkeys(lines):
        print(printable(line), file=sys.stderr)


def jobs_taken(sweep: Sweep, jobs: Submitted, detached: bool) -> None:
    receipts = [receipt for array in jobs.arrays for receipt in array.receipts()]
    taken = sum(len(receipt.tasks) for receipt in receipts)
    folder = shlex.quote(str(sweep.path))
    if receipts:
        ids = [str(ArrayId(receipt.job_id, receipt.cluster)) for receipt in receipts]
        print(f"Submitted {counted(taken, 'job')} to SLURM: {listed(ids)}")
        asked = [flags.describe_request(a.options) for a in jobs.arrays if a.options.on_slurm]
        for request in list(dict.fromkeys(asked))[:_MAX_REQUESTS]:
            print(
                f"Each job has {request}." if len(set(asked)) == 1 else f"Some jobs have {request}."
            )
    if jobs.refusal:
        left = sum(len(array.tasks) for array in jobs.arrays) - taken
        print(f"SLURM has no room for {counted(left, 'more job')} ({jobs.refusal}).")
        print(f"`{PROGRAM} wait {folder}` submits them as room appears.")
    if detached:
        print(f"To follow it: {PROGRAM} status {folder}")


def dry_run(
    sweep: Sweep, plan: Plan, groups: Sequence[Group], snapshot: Snapshot, rules: Rules
) -> None:
    keys, values = varying([run.overrides for run in plan.runs])
    rows = [[run.id, *row, run.action] for run, row in zip(plan.runs, values, strict=True)]
    print(table(["id", *keys, "action"], rows[:_MAX_ROWS]))
    if len(rows) > _MAX_ROWS:
        print(f"and {len(rows) - _MAX_ROWS:,} more")
    print()
    _overview(sweep, plan, snapshot)
    gpu_hours = 0.0
    for group in groups:
        jobs = len(group.packs())
        gpus = group.options.nodes * flags.gpus_per_node(flags.effective_flags(group.options))
        gpu_hours += jobs * gpus * group.options.timeout_min / 60
        kind = "worker" if group.options.workers and group.options.on_slurm else "job"
        print(f"{counted(jobs, kind)} of {flags.describe_request(group.options)}")
    print(f"GPU-hours: {gpu_hours:,.1f} if every job runs to its time limit once")
    print(f"Frozen code: {counted(snapshot.files, 'file')}, {size(snapshot.bytes)}")
    disk = [rules.disk_bytes(entry.config or {}) for group in groups for entry in group.entries]
    if known := [each for each in disk if each]:
        most, left = (size(sum(part) + snapshot.bytes) for part in zip(*known, strict=True))
        print(f"Disk: about {most} if all run at once, and {left} when they are done")
    else:
        print(f"Disk: {size(snapshot.bytes + 30_000 * len(disk))}, and whatever the app writes")
    for group in (each for each in groups[:3] if each.options.on_slurm):
        array, code = sweep.array("NNNN").path, sweep.code / snapshot.name
        print(
            "\n"
            + batch_script(group.options, array, code, group.plan["cwd"], "search" in group.plan)
        )
    requests(groups)
    print("This was a dry run: nothing was submitted.")


def _overview(sweep: Sweep, plan: Plan, snapshot: Snapshot) -> None:
    if plan.headline:
        print(plan.headline)
    parts = [f"{count:,} {_ACTIONS.get(action, action)}" for action, count in plan.counts().items()]
    print(f"{counted(len(plan.runs), 'run')} in {sweep.path}: {', '.join(parts)}")
    for note in (*plan.notes, *snapshot.notes, *_other_code(sweep, plan, snapshot)):
        print(f"note: {note}")


def _other_code(sweep: Sweep, plan: Plan, snapshot: Snapshot) -> list[str]:
    started = [run.record for run in plan.survey.runs if run.record.get("attempts")]
    names = [record.get("code", {}).get("snapshot") for record in started]
    notes = []
    for name in set(names) - {None, snapshot.name}:
        known = os.access(sweep.code / name / "manifest.json", os.R_OK)
        changes = (
            changed_code(read_manifest(sweep.code / name), snapshot.manifest)
            if known
            else ["unknown"]
        )
        if changes:
            runs = counted(names.count(name), "earlier run")
            notes.append(f"{runs} here came from other code. Changed since: {listed(changes)}")
    return notes
