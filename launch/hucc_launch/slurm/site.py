"""Reads a site's limits and defaults from its SLURM configuration."""

import functools
import math
import re

from hucc_launch.jobs.scheduler import SchedulerError
from hucc_launch.options import Options
from hucc_launch.slurm import commands
from hucc_launch.slurm.flags import Flags, cpus_per_node, effective_flags, gpus_per_node

# These are assumed when SLURM is unavailable, for example in a dry run on a laptop.
_MAX_ARRAY_SIZE = 1001
_UNKNOWN_SITE = "DefMemPerCPU=1000"


def clusters_for(options: Options) -> list[str]:
    """The clusters that a job with these options may be sent to."""
    names = str(effective_flags(options).get("clusters", "")).split(",")
    return commands.all_clusters() if "all" in names else names


class Site:
    """Asks SLURM for each fact once, when it is first needed."""

    def __init__(self) -> None:
        self._show = functools.cache(commands.show)

    def max_array_size(self, options: Options) -> int:
        text = "\n".join(self._show("config", cluster) for cluster in clusters_for(options))
        limits = re.findall(r"(?:MaxArraySize\s*=\s*|max_array_tasks=)(\d+)", text)
        if (size := min(map(int, limits), default=_MAX_ARRAY_SIZE)) == 0:
            raise SchedulerError(
                "This cluster has job arrays turned off. Use hydra/launcher=submitit_slurm."
            )
        return size

    def default_memory(self, options: Options) -> float:
        """Returns the bytes that a job gets on each node if it asks for no memory.

        With several partitions or clusters, this is the smallest of their defaults.
        """
        flags, defaults = effective_flags(options), []
        for cluster in clusters_for(options):
            config = self._show("config", cluster) or _UNKNOWN_SITE
            partitions = _chosen_partitions(self._show("partition", cluster), flags)
            defaults += [_default_memory(f"{each}\n{config}", flags) for each in partitions or [""]]
        return min(defaults)


def _chosen_partitions(listing: str, flags: Flags) -> list[str]:
    """Returns the lines of `scontrol show partition` for the partitions that the job may use."""
    names = str(flags["partition"]).split(",") if "partition" in flags else None
    signs = {f"PartitionName={name}" for name in names} if names else {"Default=YES"}
    return [line for line in listing.splitlines() if signs & set(line.split())]


def _default_memory(settings: str, flags: Flags) -> float:
    """Returns the default in bytes. Partition settings come first, and override the cluster's."""
    counts = {"GPU": gpus_per_node(flags), "CPU": cpus_per_node(flags), "Node": 1}
    found = re.findall(r"DefMemPer(GPU|CPU|Node)\s*=\s*([1-9]\d*)", settings)
    found.sort(key=lambda each: each[0] != "GPU")  # DefMemPerGPU takes precedence if a job has GPUs
    sizes = (int(megabytes) * counts[unit] << 20 for unit, megabytes in found if counts[unit])
    return next(sizes, math.inf)  # without a default, a job may use the whole node
