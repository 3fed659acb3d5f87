"""SLURM as a scheduler."""

import dataclasses
import os
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from hucc_launch.common.needs import Needs
from hucc_launch.jobs.array import JobArray
from hucc_launch.jobs.scheduler import Capacity, Job, Request, Scheduler, Tasks
from hucc_launch.jobs.slots import Slot
from hucc_launch.options import Options, Profile
from hucc_launch.slurm import commands, flags, resources
from hucc_launch.slurm.commands import ArrayTask
from hucc_launch.slurm.endings import read_ending
from hucc_launch.slurm.feeding import feed, receipts
from hucc_launch.slurm.limits import remedy
from hucc_launch.slurm.script import batch_script
from hucc_launch.slurm.site import Site, clusters_for


class Slurm(Scheduler):
    title = "SLURM"
    submit = staticmethod(feed)
    ending = staticmethod(read_ending)
    describe = staticmethod(flags.describe_request)
    script = staticmethod(batch_script)

    def __init__(self) -> None:
        self._site = Site()

    def query(self, tasks: Tasks) -> dict[JobArray, dict[int, Job]]:
        """Calls squeue once for each cluster, and then sacct for the jobs that have left it."""
        # The receipts are read first, so that a job submitted meanwhile does not seem to be lost.
        ids = {(a, task): r.array_id for a in tasks for r in receipts(a) for task in r.tasks}
        # A submitter that was killed may have left a job without a receipt, on any cluster.
        clusters = {array_id.cluster for array_id in ids.values()}
        clusters.update(*(clusters_for(array.options) for array in tasks))
        queue = commands.queue({array.plan["user"] for array in tasks}, sorted(clusters))
        by_id = {(job.array, job.task): job for job in queue}
        by_script = {(job.script, job.task): job for job in queue if job.is_live}
        jobs: dict[JobArray, dict[int, Job]] = {array: {} for array in tasks}
        forgotten = {}
        for array, task in ((each, task) for each, own in tasks.items() for task in own):
            if job := by_script.get((str(array.script), task)):
                jobs[array][task] = _job(job, array)
            elif (array_id := ids.get((array, task))) and (array_id, task) in by_id:
                jobs[array][task] = _job(by_id[array_id, task], array)
            elif array_id:
                jobs[array][task], forgotten[array_id, task] = Job(is_live=False), array
        for job in commands.history({array_id for array_id, _ in forgotten}):
            if not job.is_live and (owner := forgotten.get((job.array, job.task))):
                jobs[owner][job.task] = _job(job, owner)
        return jobs

    def cancel(self, jobs: Iterable[Job]) -> None:
        commands.cancel(job.details for job in jobs)

    def submitted(self, array: JobArray) -> dict[str, int]:
        return {str(each.array_id): len(each.tasks) for each in receipts(array)}

    def profile(self) -> Profile:
        profile = Profile.load()
        # The shell's variables set flags as a profile does, and no other user can read them.
        return dataclasses.replace(profile, is_private=True) if flags.shell_variables() else profile

    def sizes_memory(self, options: Options) -> bool:
        return not resources.sets_memory(options)

    def request(self, options: Options, needs: Needs | None) -> Request:
        return resources.request_for(options, needs, self._site)

    def changed(self, options: Options, changes: Mapping[str, Any]) -> Options:
        return super().changed(flags.without_conflicts(options, changes), changes)

    def capacity(self, request: Request, most_runs: int) -> Capacity:
        asked, runs = flags.effective_flags(request.options), request.options.runs_per_job
        cpus, gpus = flags.cpus_per_node(asked) / runs, flags.gpus_per_node(asked) / runs
        return super().capacity(request, most_runs)._replace(cpus=cpus, gpus=gpus)

    def max_array_size(self, options: Options) -> int:
        commands.require_sbatch()
        return self._site.max_array_size(options)

    def remarks(self, request: Request) -> list[str]:
        warnings = [f"warning: {text}" for text in resources.shortfalls(request)]
        notes = flags.describe_variables(flags.option_flags(request.options))
        return warnings + [f"note: {text}" for text in notes]

    def start_job(
        self, arrays: Sequence[JobArray], runs: int, time_left: str
    ) -> tuple[list[Slot], float]:
        os.environ["HUCC_TASK_RANK"] = os.environ.get("SLURM_PROCID", "0")
        slots, deadline = super().start_job(arrays, runs, time_left)
        # squeue gives [days-][hours:]minutes:seconds, unless it has failed or there is no limit.
        if parts := re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", time_left.strip()):
            days, hours, minutes, seconds = map(int, parts.groups("0"))
            if left_s := 86400 * days + 3600 * hours + 60 * minutes + seconds:
                deadline = min(deadline, time.monotonic() + left_s)
        return slots, deadline

    def node(self) -> str:
        return os.environ.get("SLURMD_NODENAME") or super().node()

    def start_run(self, array: JobArray, task: int, number: int) -> str:
        name = f"{os.environ.get('SLURM_ARRAY_JOB_ID')}_{task}"
        is_alone = not array.is_shared and len(array.queue.held_by(task)) == 1
        return name if is_alone else f"{name}_{number}"


def _job(known: ArrayTask, array: JobArray) -> Job:
    if not known.is_live or known.state in ("RUNNING", "COMPLETING", "SUSPENDED"):
        return Job(known.is_live, known.name, details=known)
    queued = "queued" if known.reason == "None" else f"queued: {known.reason}"
    if advice := remedy(known.reason, known.array, array.sweep_dir):
        queued += f", so it cannot start. {advice}"
    return Job(True, known.name, queued, bool(advice), known)
