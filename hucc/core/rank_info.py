"""The rank of this process among a run's learner processes."""

import os
from typing import NamedTuple


class RankInfo(NamedTuple):
    rank: int = 0
    world_size: int = 1  # the number of ranks
    local_rank: int = 0  # the index among the ranks on the same node


def rank_info() -> RankInfo:
    """Reads the variables that hucc's launcher or torchrun has set for this process."""
    if "HUCC_TASK_RANK" in os.environ:
        names = "HUCC_TASK_RANK", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"
    elif "MASTER_ADDR" in os.environ:
        names = "RANK", "WORLD_SIZE", "LOCAL_RANK"
    else:
        return RankInfo()
    defaults = zip(names, RankInfo(), strict=True)
    return RankInfo(*(int(os.environ.get(name, default)) for name, default in defaults))
