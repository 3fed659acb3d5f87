"""SLURM's commands. Each function makes one call, however many jobs there are."""

import os
import re
import subprocess
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from hucc_launch.errors import LaunchError

_TIMEOUT_S = 60
_AGAIN = "It is safe to try again."
_DEFAULT_MAX_ARRAY_SIZE = 1001
_ENDED = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"}
_ENDED |= {"OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}
_NO_ROOM = re.compile(r"MaxSubmit|GrpSubmit|job submit limit|queue full|temporarily una", re.I)
_NO_ANSWER = re.compile(r"Unable to contact|timed out|Connection refused|Zero Bytes", re.I)


class SlurmError(LaunchError):
    pass


class NoAnswerError(SlurmError):
    """The controller is down or busy. What was asked may yet have been done."""


class NoRoomError(SlurmError):
    """A limit on the number of queued jobs."""


class Job(NamedTuple):
    array_id: str
    task: int
    state: str
    reason: str = ""
    script: str = ""

    @property
    def name(self) -> str:
        """Never the bare job id: the last task's is the array's own, and stands for every task."""
        return f"{self.array_id}_{self.task}"

    @property
    def is_live(self) -> bool:
        return self.state not in _ENDED


def queue(users: Collection[str]) -> list[Job]:
    """These users' array tasks, with those that ended in the last few minutes."""
    options = ["--noheader", "--array", "--all", "--states=all", f"--user={','.join(users)}"]
    rows = (
        line.split("|", 4)
        for line in _call("squeue", *options, "--format=%F|%K|%T|%r|%o").splitlines()
    )
    return [
        Job(row[0], int(row[1]), *row[2:]) for row in rows if len(row) == 5 and row[1].isdigit()
    ]


def history(array_ids: Collection[str]) -> list[Job]:
    """How older tasks ended. Nothing where there is no accounting."""
    options = ["--noheader", "--parsable2", "--allocations", "--format=JobID,State"]
    try:
        text = _call("sacct", *options, f"--jobs={','.join(array_ids)}")
    except SlurmError:
        return []
    return [Job(a, int(t), s) for a, t, s in re.findall(r"^(\d+)_(\d+)\|(\w+)", text, re.MULTILINE)]


def max_array_size() -> int:
    try:
        text = _call("scontrol", "show", "config")
    except SlurmError:
        return _DEFAULT_MAX_ARRAY_SIZE
    limits = re.findall(r"(?:MaxArraySize\s*=\s*|max_array_tasks=)(\d+)", text)
    if (size := min(map(int, limits), default=_DEFAULT_MAX_ARRAY_SIZE)) == 0:
        raise SlurmError(
            "This cluster has job arrays turned off. Use hydra/launcher=submitit_slurm."
        )
    return size


def submit(script: Path, tasks: Sequence[int], at_once: int, dependency: str | None) -> str:
    options = [f"--array={_ranges(tasks)}%{at_once}"]
    if dependency:
        options.append(f"--dependency={dependency}")
    try:
        output = _call("sbatch", "--parsable", *options, str(script))
    except SlurmError as error:
        raise NoRoomError(str(error)) if _NO_ROOM.search(str(error)) else error from None
    if not (found := re.search(r"^(\d+)(;\S+)?$", output, re.MULTILINE)):
        raise SlurmError(f"sbatch gave no job id: {output.strip()}")
    return found[1]


def cancel(jobs: Iterable[Job], signal: str | None = None) -> None:
    tasks: dict[str, list[int]] = {}
    for job in jobs:
        tasks.setdefault(job.array_id, []).append(job.task)
    if tasks:
        names = (f"{array_id}_[{_ranges(sorted(some))}]" for array_id, some in tasks.items())
        _call("scancel", "--quiet", *([f"--signal={signal}"] if signal else []), *names)


def _ranges(numbers: Sequence[int]) -> str:
    """0, 1, 2, 5 as 0-2,5."""
    present = set(numbers)
    firsts = [number for number in numbers if number - 1 not in present]
    lasts = [number for number in numbers if number + 1 not in present]
    return ",".join(f"{a}-{b}" if a < b else str(a) for a, b in zip(firsts, lasts, strict=True))


def _call(*command: str) -> str:
    # From inside a job, its own variables would leak into new jobs. squeue's would filter rows.
    environment = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(("SLURM_CONF", "SLURM_JWT", "SLURM_CLUSTERS"))
        or not name.startswith(("SLURM_", "SRUN_", "SQUEUE_", "SUBMITIT_", "HUCC_CPUS"))
    }
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, env=environment, timeout=_TIMEOUT_S
        )
    except FileNotFoundError:
        raise SlurmError(
            f"There is no {command[0]} here. Use a SLURM login node, or hydra/launcher=local."
        ) from None
    except subprocess.TimeoutExpired:
        raise NoAnswerError(f"{command[0]} did not answer in {_TIMEOUT_S} s. {_AGAIN}") from None
    if done.returncode != 0:
        said = "; ".join(line.split("error: ")[-1] for line in done.stderr.strip().splitlines())
        if _NO_ANSWER.search(said):
            raise NoAnswerError(f"{command[0]} got no answer from SLURM: {said}. {_AGAIN}")
        raise SlurmError(f"{command[0]} failed: {said}")
    return done.stdout
