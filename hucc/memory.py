"""What a run will need of memory, worked out before it takes any."""

import logging
from collections.abc import Mapping

from torch import nn

from hucc.config import Config
from hucc.errors import ConfigError
from hucc.replay.writers import MAIN, ItemLayout
from hucc_launch.running.machine import resident_bytes, usable_memory
from hucc_launch.text import size

log = logging.getLogger(__name__)

# Weights, gradients, Adam's two moments, a target network, and what the actors hold.
_MODEL_COPIES = 8
_SPARE_SLOTS = 1 + 1 / 64


def check_memory(
    config: Config,
    layouts: Mapping[str, ItemLayout],
    model: nn.Module,
    env_bytes: int,
    working_bytes: int,
) -> None:
    """Logs the estimate, and raises if it is more than the machine or the job has.

    `env_bytes` are for the envs that are still to be built, and `working_bytes` the agent's.
    """
    layout, replay = layouts[MAIN], layouts[MAIN].settings(config.replay)
    # What a short run never fills takes no memory.
    steps = config.max_steps * layout.lanes
    filled = min(replay.capacity, steps) * layout.item_bytes
    filled += min(replay.capacity * layout.stride, steps) * layout.step_bytes
    filled = int(filled * _SPARE_SLOTS)
    batches = (replay.prefetch + 2) * replay.batch_size * layout.sampled_bytes
    others = sum(
        each.settings(config.replay).capacity * each.stored_bytes
        for name, each in layouts.items()
        if name != MAIN
    )
    weights = _MODEL_COPIES * sum(parameter.nbytes for parameter in model.parameters())
    rest = resident_bytes() + env_bytes + working_bytes + batches + weights
    limit, owner = usable_memory()
    total = filled + others + rest
    estimate = f"about {size(total)} ({size(filled + others)} of it replay)"
    log.info("%-10s%s, of %s's %s", "memory", estimate, owner, size(limit))
    if total <= limit:
        return
    fitting = (
        int(0.95 * (limit - rest - others) / _SPARE_SLOTS / layout.stored_bytes) * layout.players
    )
    key = "replay.capacity" if fitting >= replay.batch_size else "replay.batch_size"
    remedy = f"Lower it to {fitting:,}" if fitting >= replay.batch_size else "Lower it"
    if others > filled:
        key, remedy = "agent", f"Lower the capacity of its {[*layouts][-1]} replay"
    more = ", or raise hydra.launcher.mem_gb" if owner == "this job" else ""
    raise ConfigError(
        f"{key}: this run needs {estimate}, and {owner} has {size(limit)}. {remedy}{more}."
    )
