"""Divides a job's CPUs, memory and GPUs among its concurrent runs."""

import os

from hucc_launch.common.needs import Needs

THREAD_VARIABLES = ("HUCC_CPUS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"

Slot = dict[str, str]  # the environment variables that give one run its share


def make_slots(runs: int, cpus: int, needs: Needs | None = None, tasks: int = 1) -> list[Slot]:
    """Returns a slot for each run, dividing the CPUs and the GPUs in CUDA_VISIBLE_DEVICES.

    `tasks` is the number of the job's tasks on this node, which also share the job's memory.
    """
    slot = dict.fromkeys(THREAD_VARIABLES, str(max(1, cpus // max(1, runs))))
    slot["HUCC_MEMORY_SHARES"] = str(runs * tasks)
    gpus = [gpu for gpu in os.environ.get(VISIBLE_GPUS, "").split(",") if gpu]
    return with_gpus([slot] * runs, gpus, needs or Needs())


def with_gpus(slots: list[Slot], gpus: list[str], needs: Needs) -> list[Slot]:
    if not gpus:
        return slots
    groups = needs.gpu_groups(len(gpus), len(slots))
    return [
        slot | {VISIBLE_GPUS: ",".join(gpus[i % groups :: groups])} for i, slot in enumerate(slots)
    ]
