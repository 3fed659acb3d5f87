"""The CPUs, GPUs and memory that this process may use."""

import math
import os
import re
import resource
import sys
from pathlib import Path
from typing import NamedTuple

from hucc_launch.common.text import size


class MemoryLimit(NamedTuple):
    size: int  # the most bytes that this run can have
    owner: str  # whose limit it is: "this machine", "this container" or "this job"
    shares: int = 1  # how many runs or ranks divide that limit evenly

    def __str__(self) -> str:
        whole = f"{self.owner} has {size(self.size * self.shares)}"
        each = f", which is {size(self.size)} for each of its {self.shares} runs or ranks"
        return whole + each * (self.shares > 1)


def usable_cpus() -> int:
    """This run's share if the launcher started it, or else all that this process may use."""
    if share := os.environ.get("HUCC_CPUS") or os.environ.get("SLURM_CPUS_PER_TASK"):
        return int(share)
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cpus = min(cpus or 1, _cpu_quota())
    return max(1, cpus // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))  # torchrun's


def _cpu_quota() -> int:
    """A container may see every CPU of its host, and have the time of only a few."""
    quotas = [sys.maxsize]
    for file in _cgroup_files("cpu", "cpu.cfs_quota_us", "cpu.max"):
        for folder in file.parents:
            words = f"{_read(folder / file.name)} {_read(folder / 'cpu.cfs_period_us')}".split()
            if len(words) == 2 and words[0].isdigit():
                quotas.append(math.ceil(int(words[0]) / int(words[1])))
    return min(quotas)


def frozen_file(path: Path) -> Path:
    """A launched run's copy of a file that its app's rules had frozen, or else the file itself."""
    copy = Path(os.environ.get("HUCC_TREE", "") + str(path))
    return copy if copy.exists() else path


def job_has_gpus() -> bool:
    named = any(os.environ.get(name) for name in ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS"))
    counted = any(os.environ.get(name, "0") != "0" for name in ("SLURM_GPUS_ON_NODE", "SLURM_GPUS"))
    return named or counted


def usable_memory() -> MemoryLimit:
    """This run's share if the launcher or torchrun started it, or else the whole limit."""
    limits = [(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), "this machine")]
    granted_mb = int(os.environ.get("SLURM_MEM_PER_NODE") or 0)
    per_cpu_mb = int(os.environ.get("SLURM_MEM_PER_CPU") or 0)
    if granted_mb := granted_mb or per_cpu_mb * int(os.environ.get("SLURM_CPUS_ON_NODE") or 0):
        limits.append((granted_mb << 20, "this job"))
    owner = "this job" if "SLURM_JOB_ID" in os.environ else "this container"
    for file in _cgroup_files("memory", "memory.limit_in_bytes", "memory.max"):
        found = (_read(folder / file.name).strip() for folder in file.parents)
        limits += [(int(limit), owner) for limit in found if limit.isdigit()]
    shares = int(os.environ.get("HUCC_MEMORY_SHARES", 1))
    shares *= int(os.environ.get("LOCAL_WORLD_SIZE", 1))  # torchrun's
    limit, owner = min(limits)
    return MemoryLimit(limit // shares, owner, shares)


def resident_bytes(private: bool = False) -> int:
    """This process's memory. `private` leaves out libraries, which processes share."""
    pages = _read(Path("/proc/self/statm")).split()
    return (int(pages[1]) - private * int(pages[2])) * resource.getpagesize() if pages else 0


def out_of_memory_kills() -> int:
    """How many processes the kernel has killed for memory: in our cgroup, or else on the node."""
    for file in (
        *_cgroup_files("memory", "memory.oom_control", "memory.events"),
        Path("/proc/vmstat"),
    ):
        if found := re.search(r"^oom_kill (\d+)$", _read(file), re.MULTILINE):
            return int(found[1])
    return 0


def _cgroup_files(controller: str, version_1: str, version_2: str) -> list[Path]:
    """A file of our cgroup, by its names in the two versions."""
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
