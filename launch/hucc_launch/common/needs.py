"""The resource requirements of one run, which an app declares to the launcher."""

from collections.abc import Iterable
from typing import NamedTuple


class Needs(NamedTuple):
    """The requirements of one task of a run. A job requests them unless the user overrides them."""

    cpus: int = 1
    memory: int = 0  # in bytes; 0 if it is not known
    unknown_memory: str = ""  # why `memory` is unknown, as a clause that follows "because"
    memory_if_given_gpu: int = 0  # extra bytes if it is given a GPU that it did not request
    gpus_per_task: int = 0  # GPUs that the task uses exclusively, with any indices
    numbered_gpus: int = 0  # GPUs that must be visible because it names an index: 2 for cuda:1
    # Set only if the task also uses any extra GPUs that it sees: the CPUs needed for each one.
    cpus_per_spare_gpu: int | None = None
    gpu_advice: str = ""  # how to request a GPU, if the task is sized for one but requests none

    @staticmethod
    def largest(several: Iterable["Needs | None"]) -> "Needs | None":
        """Returns the maximum of each field, or None if all of the arguments are None."""
        if not (declared := [each for each in several if each]):
            return None
        columns = (
            [value for value in each if value is not None] for each in zip(*declared, strict=True)
        )
        return Needs._make(max(values, default=None) for values in columns)

    def gpu_groups(self, gpus: int, runs: int) -> int:
        """Returns how many groups to split `gpus` into. Runs are assigned to them round-robin."""
        own = max(1, self.gpus_per_task, self.numbered_gpus)
        return max(1, min(runs, gpus // (own + (self.cpus_per_spare_gpu is not None))))
