"""The config keys that set a run's budget, and those that cannot change what it learns."""

from hucc_launch.common.settings import is_under

BUDGET_KEYS = ("max_steps", "final_updates", "max_time_s", "stop_at_return")
# Keys for resources and reporting. A run's id in a sweep ignores them and all keys under them.
# `continuing.budget_of` has the settings with which some of them do matter.
RESOURCE_KEYS = (
    "device",
    "inference",
    "actors.devices",
    "actors.copies_per_device",
    "actors.ray.address",
    "actors.ray.gpus",
    "actors.max_batch",
    "actors.stuck_after_s",
    "learner.graph",
    "learner.compiled",
    "learner.torch_compile",
    "learner.threads",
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
_FREE_ON_RESUME = (
    *(*BUDGET_KEYS, *RESOURCE_KEYS, "actors", "eval", "env.info", "callbacks"),
    "replay.dataset",  # it may move, as a checkpoint knows it by its checksum
)
FORKABLE_AGENT_KEYS = (
    *("gamma", "gae_lambda", "clip", "entropy_weight", "value_weight", "epochs", "minibatches"),
    *("epsilon", "epsilon_spread", "target_interval", "polyak", "target_entropy", "noise"),
    *("target_noise", "target_noise_clip", "learner_args"),
)
_FREE_IN_FORK = ("state_count_bonus", *(f"agent.{name}" for name in FORKABLE_AGENT_KEYS))


def may_change_on_resume(key: str) -> bool:
    """Returns whether this key may change when a run is resumed."""
    return is_under(key, _FREE_ON_RESUME)


def changes_training(key: str) -> bool:
    """Returns whether a run learns otherwise once this key, which may change on resume, does."""
    return is_under(key, ("actors", "callbacks")) and not is_under(key, RESOURCE_KEYS)


def may_change_in_fork(key: str, is_built_in_agent: bool) -> bool:
    """Returns whether a run that continues another's state uses its own value of this key.

    Other keys shape that state, or only give it its first value.
    """
    group, name = key.partition(".")[0], key.rpartition(".")[2]
    if group == "optim":
        return name not in ("optim", "kind", "centered", "amsgrad")
    if group == "agent" and not is_built_in_agent:
        return name not in ("agent", "kind")
    return is_under(key, _FREE_IN_FORK)
