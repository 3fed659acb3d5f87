"""Wrappers for SLURM's commands. Each makes one call per cluster, however many jobs there are.

A cluster is named as for `--clusters`. The empty name means this machine's cluster.
"""

import contextlib
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from hucc_launch.common.files import read_bytes
from hucc_launch.jobs.scheduler import NoAnswerError, NotInstalledError, SchedulerError
from hucc_launch.slurm.flags import overridden_variables, script_flags

_TIMEOUT_S, _POLL_S = 60, 0.1
_AGAIN = "It is safe to try again."
_ELSEWHERE = "Use a SLURM login node, or run the sweep's command with the local launcher."
_ENDED = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"}
_ENDED |= {"OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}
# "job submit limit" is left out, because SLURM prints it for every QOS or association limit.
_NO_ROOM = re.compile(r"MaxSubmit|GrpSubmit|queue full|temporarily (una|disabled)", re.I)
# At MaxJobCount, sbatch says this and then tries again for two minutes, first after a second.
_RETRYING = re.compile(rb"(sleeping and|temporarily disabled,) retrying")
_NO_ANSWER = re.compile(
    r"Unable to contact|Unable to establish control|timed out|Connection (refused|reset|failure)"
    r"|Zero Bytes|in standby mode",
    re.I,
)
# Inside a job, SLURM's variables would leak into new jobs. Others would filter a command's output.
_UNSET = ("SLURM_", "SRUN_", "SQUEUE_", "SACCT_", "SCANCEL_", "SCONTROL_", "SUBMITIT_")
_UNSET_TOO = ("HUCC_CPUS", "HUCC_MEMORY_SHARES")
_KEPT = ("SLURM_CONF", "SLURM_JWT")


class NoRoomError(SchedulerError):
    """The limit on queued jobs is reached. Room appears as jobs end."""


class ArrayId(NamedTuple):
    """Identifies a job array. Job numbers are unique only within a cluster."""

    number: str
    cluster: str = ""

    def __str__(self) -> str:
        return f"{self.number} on {self.cluster}" if self.cluster else self.number


class ArrayTask(NamedTuple):
    array: ArrayId
    task: int
    state: str
    reason: str = ""
    script: str = ""

    @property
    def name(self) -> str:
        """ARRAY_TASK. A bare job id is unsafe: the last task's id means the whole array."""
        return f"{self.array.number}_{self.task}"

    @property
    def is_live(self) -> bool:
        return self.state not in _ENDED


def queue(users: Collection[str], clusters: Iterable[str]) -> list[ArrayTask]:
    """Returns these users' array tasks, including those that ended in the last few minutes."""
    options = ["--noheader", "--array", "--all", "--states=all", f"--user={','.join(users)}"]
    jobs = []
    for cluster in clusters:
        text = _call("squeue", *_on(cluster), *options, "--format=%F|%K|%T|%r|%o")
        for row in (line.split("|", 4) for line in text.splitlines()):
            if len(row) == 5 and row[1].isdigit():
                jobs.append(ArrayTask(ArrayId(row[0], cluster), int(row[1]), *row[2:]))
    return jobs


def history(arrays: Collection[ArrayId]) -> list[ArrayTask]:
    """Returns the arrays' tasks from SLURM's accounting, or none if a site has no accounting."""
    options = ["--noheader", "--parsable2", "--allocations", "--format=JobID,State"]
    jobs = []
    for cluster in {array.cluster for array in arrays}:
        numbers = ",".join(array.number for array in arrays if array.cluster == cluster)
        try:
            text = _call("sacct", *_on(cluster), *options, f"--jobs={numbers}")
        except SchedulerError:
            continue
        for number, task, state in re.findall(r"^(\d+)_(\d+)\|(\w+)", text, re.MULTILINE):
            jobs.append(ArrayTask(ArrayId(number, cluster), int(task), state))
    return jobs


def show(subject: str, cluster: str) -> str:
    """Returns the output of `scontrol show`, or "" if it fails."""
    try:
        return _call("scontrol", *_on(cluster), "--oneliner", "show", subject)
    except SchedulerError:
        return ""


def all_clusters() -> list[str]:
    listing = _call("sacctmgr", "--noheader", "--parsable2", "list", "clusters", "format=Cluster")
    return listing.split()


def submit(
    script: Path, tasks: Sequence[int], at_once: int, dependency: str, clusters: Sequence[str]
) -> ArrayId:
    """Submits these tasks of a batch script to one of the `clusters`, which SLURM chooses."""
    options = [f"--array={_ranges(tasks)}%{at_once}", *_on(",".join(clusters))]
    if dependency:
        options.append(f"--dependency={dependency}")
    unset = overridden_variables(script_flags(read_bytes(script).decode()))
    try:
        output = _call("sbatch", "--parsable", *options, str(script), unset=unset)
    except SchedulerError as error:
        raise NoRoomError(str(error)) if _NO_ROOM.search(str(error)) else error from None
    if not (found := re.search(r"^(\d+)(?:;(\S+))?$", output, re.MULTILINE)):
        raise SchedulerError(f"sbatch gave no job id: {output.strip()}")
    return ArrayId(found[1], found[2] or (clusters[0] if len(clusters) == 1 else ""))


def cancel(jobs: Iterable[ArrayTask], signal: str | None = None) -> None:
    tasks: dict[ArrayId, list[int]] = {}
    for job in jobs:
        tasks.setdefault(job.array, []).append(job.task)
    options = ["--quiet", *([f"--signal={signal}"] if signal else [])]
    for cluster in {array.cluster for array in tasks}:
        own = {array.number: some for array, some in tasks.items() if array.cluster == cluster}
        names = (f"{number}_[{_ranges(sorted(some))}]" for number, some in own.items())
        _call("scancel", *_on(cluster), *options, *names)


def require_sbatch() -> None:
    if not shutil.which("sbatch"):
        raise NotInstalledError(f"sbatch was not found. {_ELSEWHERE}")


def _on(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


def _ranges(numbers: Sequence[int]) -> str:
    """Formats 0, 1, 2, 5 as "0-2,5"."""
    present = set(numbers)
    firsts = [number for number in numbers if number - 1 not in present]
    lasts = [number for number in numbers if number + 1 not in present]
    return ",".join(f"{a}-{b}" if a < b else str(a) for a, b in zip(firsts, lasts, strict=True))


def _call(*command: str, unset: Collection[str] = ()) -> str:
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in (*unset, *_UNSET_TOO)
        and (name.startswith(_KEPT) or not name.startswith(_UNSET))
    }
    try:  # It gets its own process group, because a site's command may be a wrapper script.
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            command, stdout=pipe, stderr=pipe, env=environment, process_group=0
        )
    except FileNotFoundError:
        raise NotInstalledError(f"{command[0]} was not found. {_ELSEWHERE}") from None
    with process:
        try:
            output, errors = _output_of(process)
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    if process.returncode == 0:
        return output.decode(errors="replace")
    lines = errors.decode(errors="replace").strip().splitlines()
    said = "; ".join(line.split("error: ")[-1] for line in lines)
    if _NO_ANSWER.search(said):
        raise NoAnswerError(f"{command[0]} got no answer from SLURM: {said}. {_AGAIN}")
    if process.returncode == -signal.SIGKILL and not _RETRYING.search(errors):
        detail = f" ({said})" if said else ""
        raise NoAnswerError(f"{command[0]} did not answer in {_TIMEOUT_S} s{detail}. {_AGAIN}")
    raise SchedulerError(f"{command[0]} failed: {said}")


def _output_of(process: subprocess.Popen[bytes]) -> tuple[bytes, bytes]:
    """Returns stdout and stderr once a command has ended, is overdue, or has found no room."""
    errors = b""
    for _ in range(round(_TIMEOUT_S / _POLL_S)):
        try:
            return process.communicate(timeout=_POLL_S)
        except subprocess.TimeoutExpired as unfinished:
            if _RETRYING.search(errors := unfinished.stderr or b""):
                break
    return b"", errors
