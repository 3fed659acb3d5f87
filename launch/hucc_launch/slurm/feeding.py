"""Gives SLURM as many tasks as it has room for, within the sweep's cap on jobs at once.

SLURM caps each array, and a sweep may have many. So each call of sbatch takes a share of the cap,
in a lane of its own. When none is left, it joins a lane and waits for those ahead of it.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from hucc_launch.files import write_text
from hucc_launch.jobs import JobArray, Receipt, Sweep
from hucc_launch.slurm import commands
from hucc_launch.slurm.commands import Job, NoRoomError, SlurmError


@dataclass
class _Lane:
    share: int = 0
    tasks: int = 0
    job_ids: list[str] = field(default_factory=list)


def feed(
    sweep: Sweep, waiting: Mapping[JobArray, Sequence[int]], live: Sequence[Job]
) -> str | None:
    """Submits these tasks. Returns what SLURM said if it had no room for them all."""
    lanes = _lanes(sweep, Counter(job.array_id for job in live))
    left = sum(map(len, waiting.values()))
    for array, all_tasks in waiting.items():
        tasks = list(all_tasks)
        size = len(tasks)
        while tasks:
            try:
                _submit(array, tasks[:size], left, lanes)
            except SlurmError as refusal:
                lacks_room = isinstance(refusal, NoRoomError)
                if size == 1 or not lacks_room:
                    for each in waiting:
                        write_text(each.refusal, str(refusal), durable=False)
                    if lacks_room:
                        return str(refusal)
                    raise
                size = (min(size, len(tasks)) + 1) // 2  # SLURM takes all of an array or none
            else:
                left -= len(tasks[:size])
                del tasks[:size]
    return None


def _lanes(sweep: Sweep, live: Counter[str]) -> dict[str, _Lane]:
    lanes: dict[str, _Lane] = defaultdict(_Lane)
    for receipt in (each for array in sweep.arrays() for each in array.receipts()):
        if count := live[receipt.job_id]:
            _join(lanes[receipt.lane], receipt, count)
    return lanes


def _join(lane: _Lane, receipt: Receipt, tasks: int) -> None:
    lane.share = max(lane.share, min(receipt.share, tasks))
    lane.tasks += tasks
    lane.job_ids.append(receipt.job_id)


def _submit(array: JobArray, tasks: list[int], left: int, lanes: dict[str, _Lane]) -> None:
    free = array.options.jobs_at_once - sum(lane.share for lane in lanes.values())
    conditions = [array.options.additional_parameters.get("dependency")]
    if free > 0:
        name, share = None, max(1, free * len(tasks) // left)
    else:
        name = min(lanes, key=lambda each: lanes[each].tasks / lanes[each].share)
        share = lanes[name].share
        conditions.append(f"afterany:{':'.join(lanes[name].job_ids)}")
    job_id = commands.submit(array.script, tasks, share, ",".join(filter(None, conditions)))
    receipt = Receipt(job_id, tasks, share, name or job_id)
    array.add_receipt(receipt)
    _join(lanes[receipt.lane], receipt, len(tasks))
