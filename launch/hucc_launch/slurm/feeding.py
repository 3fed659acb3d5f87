"""Submits as many tasks as SLURM has room for, within the sweep's limit on concurrent jobs.

SLURM can limit concurrency only per array, and a sweep may have many arrays. So each sbatch call
takes a share of the sweep's limit and starts a chain of arrays that run one after another. When no
share is left, a call joins a chain and waits for the arrays ahead of it.
"""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from hucc_launch.common.files import read_bytes, write_json, write_text
from hucc_launch.common.text import PROGRAM
from hucc_launch.jobs.array import JobArray
from hucc_launch.jobs.scheduler import NoAnswerError, SchedulerError, Tasks
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.slurm import commands
from hucc_launch.slurm.commands import ArrayId, NoRoomError
from hucc_launch.slurm.flags import describe_request
from hucc_launch.slurm.limits import retry_command
from hucc_launch.slurm.site import clusters_for


class Receipt(NamedTuple):
    """The record of one sbatch call."""

    job_id: str
    tasks: list[int]
    share: int  # how many of these tasks may run at once
    lane: str  # the first job id of its chain
    cluster: str = ""  # the one that sbatch chose, if it was given --clusters

    @property
    def array_id(self) -> ArrayId:
        return ArrayId(self.job_id, self.cluster)


def receipts(array: JobArray) -> list[Receipt]:
    try:
        return [Receipt(**each) for each in json.loads(read_bytes(array.path / "receipts.json"))]
    except FileNotFoundError:
        return []


@dataclass
class _Chain:
    share: int = 0
    tasks: int = 0
    job_ids: list[str] = field(default_factory=list)

    def add(self, receipt: Receipt, live_tasks: int) -> None:
        self.share = max(self.share, min(receipt.share, live_tasks))
        self.tasks += live_tasks
        self.job_ids.append(receipt.job_id)


_Chains = dict[ArrayId, _Chain]  # by each chain's first array


def feed(sweep: Sweep, tasks: Tasks) -> str | None:
    """Submits the tasks. Returns SLURM's message if it had no room for all of them.

    If SLURM rejects an array permanently, raises SchedulerError after submitting the other arrays.
    """
    chains, refusals, no_room = _live_chains(sweep), [], None
    left = {array: sorted(own) for array, own in tasks.items()}
    for array in tasks:
        try:
            _submit_array(array, left, chains)
        except (NoRoomError, NoAnswerError) as error:
            note = f"not submitted ({PROGRAM} wait submits it): {error}"
            for each in left:
                write_text(each.refusal, note, durable=False)
            if isinstance(error, NoAnswerError):
                raise
            no_room = str(error)
            break
        except SchedulerError as error:
            advice = f"Change that with `{retry_command(str(error), sweep.path)}`"
            write_text(array.refusal, f"refused by SLURM. {advice}: {error}", durable=False)
            refusals.append(
                f"{str(error).rstrip('.')}.\nEach job asks for {describe_request(array.options)}. "
                f"Waiting will not help. {advice}, or repeat the sweep's command with other keys."
            )
        del left[array]
    if refusals:
        raise SchedulerError(refusals[0])
    return no_room


def _live_chains(sweep: Sweep) -> _Chains:
    chains: _Chains = defaultdict(_Chain)
    arrays = (array for array in sweep.arrays() if not array.original)
    if earlier := [(array.plan["user"], each) for array in arrays for each in receipts(array)]:
        jobs = commands.queue({user for user, _ in earlier}, {each.cluster for _, each in earlier})
        live = Counter(job.array for job in jobs if job.is_live)
        for _, receipt in earlier:
            if live[receipt.array_id]:
                chains[ArrayId(receipt.lane, receipt.cluster)].add(receipt, live[receipt.array_id])
    return chains


def _submit_array(array: JobArray, left: dict[JobArray, list[int]], chains: _Chains) -> None:
    """Submits an array's tasks, and removes from `left` those that SLURM accepts."""
    tasks = left[array]
    size = len(tasks)
    while tasks:
        try:
            _submit(array, tasks[:size], sum(map(len, left.values())), chains)
        except NoRoomError:
            if (size := min(size, len(tasks))) == 1:
                raise
            size = (size + 1) // 2  # SLURM takes all of an array or none
        else:
            del tasks[:size]
    array.refusal.unlink(missing_ok=True)


def _submit(array: JobArray, tasks: list[int], left: int, chains: _Chains) -> None:
    free = array.options.jobs_at_once - sum(chain.share for chain in chains.values())
    conditions = [array.options.additional_parameters.get("dependency")]
    clusters = clusters_for(array.options)
    # A job can wait only for jobs of its own cluster.
    joinable = [first for first in chains if first.cluster in clusters]
    if free > 0 or not joinable:
        name, share = None, max(1, free * len(tasks) // left)
    else:
        first = min(joinable, key=lambda each: chains[each].tasks / chains[each].share)
        name, share, clusters = first.number, chains[first].share, [first.cluster]
        conditions.append(f"afterany:{':'.join(chains[first].job_ids)}")
    dependency = ",".join(filter(None, conditions))
    job_id, cluster = commands.submit(array.script, tasks, share, dependency, clusters)
    receipt, earlier = Receipt(job_id, tasks, share, name or job_id, cluster), receipts(array)
    write_json(array.path / "receipts.json", [each._asdict() for each in (*earlier, receipt)])
    chains[ArrayId(receipt.lane, cluster)].add(receipt, len(tasks))
    # Left in place, a marker would make a job that cannot start look like one to submit again.
    for task in {task for each in earlier for task in each.tasks}.intersection(tasks):
        array.requeue_marker(task).unlink(missing_ok=True)
