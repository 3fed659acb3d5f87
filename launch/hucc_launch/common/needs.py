"""What an app tells the launcher about the resources of one run."""

from collections.abc import Iterable
from typing import NamedTuple


class Needs(NamedTuple):
    """The needs of one task of a run. A job asks for them unless the user says otherwise."""

    cpus: int = 1
    memory: int = 0  # in bytes; 0 if it is not known
    unknown_memory: str = ""  # why it could not be estimated, worded to follow "as"
    memory_if_given_gpu: int = 0  # what it adds to `memory` on a GPU that it did not ask for
    gpus_per_task: int = 0  # GPUs that the task takes for itself, whichever they are
    numbered_gpus: int = 0  # GPUs that it must see because it names them: 2 for cuda:1
    # Set if it also uses whatever further GPUs it sees: the CPUs that each of those needs.
    cpus_per_spare_gpu: int | None = None
    gpu_advice: str = ""  # set if it asks for no GPU but is sized for one: how to ask

    @staticmethod
    def largest(several: Iterable["Needs | None"]) -> "Needs | None":
        """Needs that cover each of these, or None if none of them is declared."""
        if not (declared := [each for each in several if each]):
            return None
        columns = (
            [value for value in each if value is not None] for each in zip(*declared, strict=True)
        )
        return Needs._make(max(values, default=None) for values in columns)

    def gpu_groups(self, gpus: int, runs: int) -> int:
        """Into how many groups `gpus` can be split for this many runs, which take them in turn."""
        own = max(1, self.gpus_per_task, self.numbered_gpus)
        return max(1, min(runs, gpus // (own + (self.cpus_per_spare_gpu is not None))))
