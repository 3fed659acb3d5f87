"""Which keys are budgets, and which cannot change what a run learns."""

from hucc_launch.interface import is_under

BUDGET_KEYS = ("max_steps", "final_updates", "max_time_s", "stop_at_return")
# Resources and reporting. They, and all under them, are no part of a run's id in a sweep.
RESOURCE_KEYS = (
    "device",
    "inference",
    "actors.devices",
    "actors.copies_per_device",
    "actors.ray.address",
    "actors.ray.gpus",
    "actors.max_batch",
    "actors.stuck_after_s",
    "learner",
    "env.workers",
    "env.threads",
    "replay.prefetch",
    "dump_state_counts",
    "eval.interval",
    "log",
    "video",
    "visdom",
    "checkpoint",
)
_FREE_ON_RESUME = (*BUDGET_KEYS, *RESOURCE_KEYS, "actors", "eval")


def free_on_resume(key: str) -> bool:
    return is_under(key, _FREE_ON_RESUME)
