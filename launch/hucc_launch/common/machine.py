"""The CPUs, GPUs and memory that this process may use, and the code that it runs."""

import math
import os
import re
import resource
import subprocess
from pathlib import Path
from typing import NamedTuple

from hucc_launch.common.text import size

_FULL_BYTES = 1 << 18  # a write that finds no room may leave this much


class MemoryLimit(NamedTuple):
    size: int  # the most bytes that this run can have
    owner: str  # whose limit it is: "this machine", "this container" or "this job"
    shares: int = 1  # how many runs or ranks divide that limit evenly

    def __str__(self) -> str:
        whole = f"{self.owner} has {size(self.size * self.shares)}"
        if self.shares == 1:
            return whole
        return f"{whole}, which is {size(self.size)} for each of its {self.shares} runs or ranks"


def usable_cpus() -> int:
    """Returns this run's share of the CPUs if the launcher started it, or else all usable CPUs."""
    if share := os.environ.get("HUCC_CPUS") or os.environ.get("SLURM_CPUS_PER_TASK"):
        return int(share)
    cpus = len(os.sched_getaffinity(0))
    # A container's quota may be far fewer CPUs than it sees.
    for file in _cgroup_files("cpu", "cpu.cfs_quota_us", "cpu.max"):
        for folder in file.parents:
            words = f"{_read(folder / file.name)} {_read(folder / 'cpu.cfs_period_us')}".split()
            if len(words) == 2 and words[0].isdigit():
                cpus = min(cpus, math.ceil(int(words[0]) / int(words[1])))
    return max(1, cpus // _local_ranks())


def _local_ranks() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))  # set by torchrun


def git_commit() -> str | None:
    """Returns the current folder's git commit, with "-dirty" if it has uncommitted changes."""
    if "HUCC_COMMIT" in os.environ:  # the project was copied from another machine, without .git
        return os.environ["HUCC_COMMIT"] or None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout.strip() or None


def frozen_file(path: Path) -> Path:
    """Returns the snapshot's copy of a file in a launched run, or `path` if there is no copy."""
    copy = Path(os.environ.get("HUCC_TREE", "") + str(path))
    return copy if copy.exists() else path


def job_has_gpus() -> bool:
    named = any(os.environ.get(name) for name in ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS"))
    counted = any(os.environ.get(name, "0") != "0" for name in ("SLURM_GPUS_ON_NODE", "SLURM_GPUS"))
    return named or counted


def usable_memory() -> MemoryLimit:
    """Returns the memory limit, divided among the runs and torchrun ranks that share it."""
    limits = [(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), "this machine")]
    granted_mb = int(os.environ.get("SLURM_MEM_PER_NODE") or 0)
    per_cpu_mb = int(os.environ.get("SLURM_MEM_PER_CPU") or 0)
    if granted_mb := granted_mb or per_cpu_mb * int(os.environ.get("SLURM_CPUS_ON_NODE") or 0):
        limits.append((granted_mb << 20, "this job"))
    owner = "this job" if "SLURM_JOB_ID" in os.environ else "this container"
    for file in _cgroup_files("memory", "memory.limit_in_bytes", "memory.max"):
        found = (_read(folder / file.name).strip() for folder in file.parents)
        limits += [(int(limit), owner) for limit in found if limit.isdigit()]
    shares = int(os.environ.get("HUCC_MEMORY_SHARES", 1)) * _local_ranks()
    limit, owner = min(limits)
    return MemoryLimit(limit // shares, owner, shares)


def resident_bytes(private: bool = False) -> int:
    """Returns this process's resident memory. `private` leaves out shared libraries."""
    _, resident, shared, *_ = map(int, Path("/proc/self/statm").read_text().split())
    return (resident - shared if private else resident) * resource.getpagesize()


def is_disk_full(folder: Path) -> bool:
    try:
        disk = os.statvfs(folder)
    except OSError:
        return False
    # Some file systems count no blocks, or no files.
    lacks_space = disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < _FULL_BYTES
    return lacks_space or (disk.f_files > 0 and disk.f_favail == 0)


def out_of_memory_kills() -> int:
    """Returns the kernel's count of out-of-memory kills in this cgroup, or else on the node."""
    of_cgroup = _cgroup_files("memory", "memory.oom_control", "memory.events")
    for file in (*of_cgroup, Path("/proc/vmstat")):
        if found := re.search(r"^oom_kill (\d+)$", _read(file), re.MULTILINE):
            return int(found[1])
    return 0


def _cgroup_files(controller: str, version_1: str, version_2: str) -> list[Path]:
    """Returns the paths of a file of this process's cgroup, given its cgroup v1 and v2 names."""
    files = []
    for line in _read(Path("/proc/self/cgroup")).splitlines():
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            files.append(Path(f"/sys/fs/cgroup/{controller}{group}/{version_1}"))
        elif not controllers:
            files.append(Path(f"/sys/fs/cgroup{group}/{version_2}"))
    return files


def _read(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:
        return ""
