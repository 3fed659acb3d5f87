"""Submits as many tasks as SLURM has room for, within the sweep's limit on concurrent jobs.

SLURM can limit concurrency only per array, and a sweep may have many arrays. So each sbatch call
takes a share of the sweep's limit and starts a lane: a chain of arrays that run one after another.
When no share is left, a call joins an existing lane and waits for the arrays ahead of it.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from hucc_launch.common.files import write_text
from hucc_launch.common.text import PROGRAM
from hucc_launch.folders.sweep_folder import JobArray, Receipt, Sweep
from hucc_launch.slurm import commands
from hucc_launch.slurm.commands import ArrayId, Job, NoAnswerError, NoRoomError, SlurmError
from hucc_launch.slurm.flags import describe_request
from hucc_launch.slurm.limits import retry_command
from hucc_launch.slurm.site import clusters_for


@dataclass
class _Lane:
    share: int = 0
    tasks: int = 0
    job_ids: list[str] = field(default_factory=list)


_Lanes = dict[ArrayId, _Lane]  # keyed by each lane's first array


def feed(
    sweep: Sweep, waiting: Mapping[JobArray, Sequence[int]], live: Sequence[Job]
) -> str | None:
    """Submits the `waiting` tasks. Returns SLURM's message if it had no room for all of them.

    If SLURM rejects an array permanently, raises SlurmError after submitting the other arrays.
    """
    lanes = _lanes(sweep, Counter(job.array for job in live))
    left = {array: list(tasks) for array, tasks in waiting.items()}
    refusals, no_room = [], None
    for array in waiting:
        try:
            _submit_array(array, left, lanes)
        except (NoRoomError, NoAnswerError) as error:
            for each in left:
                _note_refusal(each, f"not submitted ({PROGRAM} wait submits it): {error}")
            if isinstance(error, NoAnswerError):
                raise
            no_room = str(error)
            break
        except SlurmError as error:
            advice = f"Change that with `{retry_command(str(error), sweep.path)}`"
            _note_refusal(array, f"refused by SLURM. {advice}: {error}")
            refusals.append(
                f"{str(error).rstrip('.')}.\nEach job asks for {describe_request(array.options)}. "
                f"Waiting will not help. {advice}, or repeat the sweep's command with other keys."
            )
        del left[array]
    if refusals:
        raise SlurmError(refusals[0])
    return no_room


def _note_refusal(array: JobArray, note: str) -> None:
    write_text(array.refusal, note, durable=False)


def _submit_array(array: JobArray, left: dict[JobArray, list[int]], lanes: _Lanes) -> None:
    """Submits an array's tasks, and removes from `left` those that SLURM accepts."""
    tasks = left[array]
    size = len(tasks)
    while tasks:
        try:
            _submit(array, tasks[:size], sum(map(len, left.values())), lanes)
        except NoRoomError:
            if (size := min(size, len(tasks))) == 1:
                raise
            size = (size + 1) // 2  # SLURM takes all of an array or none
        else:
            del tasks[:size]
    array.refusal.unlink(missing_ok=True)


def _lanes(sweep: Sweep, live: Counter[ArrayId]) -> _Lanes:
    lanes: _Lanes = defaultdict(_Lane)
    for receipt in (each for array in sweep.arrays() for each in array.receipts()):
        if count := live[ArrayId(receipt.job_id, receipt.cluster)]:
            _join(lanes, receipt, count)
    return lanes


def _join(lanes: _Lanes, receipt: Receipt, tasks: int) -> None:
    lane = lanes[ArrayId(receipt.lane, receipt.cluster)]
    lane.share = max(lane.share, min(receipt.share, tasks))
    lane.tasks += tasks
    lane.job_ids.append(receipt.job_id)


def _submit(array: JobArray, tasks: list[int], left: int, lanes: _Lanes) -> None:
    free = array.options.jobs_at_once - sum(lane.share for lane in lanes.values())
    conditions = [array.options.additional_parameters.get("dependency")]
    clusters = clusters_for(array.options)
    # A job can wait only for jobs of its own cluster.
    joinable = [first for first in lanes if first.cluster in clusters]
    if free > 0 or not joinable:
        name, share = None, max(1, free * len(tasks) // left)
    else:
        first = min(joinable, key=lambda each: lanes[each].tasks / lanes[each].share)
        name, share, clusters = first.number, lanes[first].share, [first.cluster]
        conditions.append(f"afterany:{':'.join(lanes[first].job_ids)}")
    dependency = ",".join(filter(None, conditions))
    job_id, cluster = commands.submit(array.script, tasks, share, dependency, clusters)
    receipt = Receipt(job_id, tasks, share, name or job_id, cluster)
    array.add_receipt(receipt)
    for task in tasks if array.is_shared else ():
        # Left in place, it would make a worker that cannot start look like one to submit again.
        array.requeue_marker(task).unlink(missing_ok=True)
    _join(lanes, receipt, len(tasks))
