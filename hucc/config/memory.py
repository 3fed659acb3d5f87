"""Estimates a run's memory before the run allocates it. Does not import torch."""

import logging
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from hucc.config import Config
from hucc.core.errors import ConfigError
from hucc.replay.writers import MAIN, ItemLayout
from hucc_launch.common.machine import usable_memory
from hucc_launch.common.text import size

if TYPE_CHECKING:
    from torch import nn

log = logging.getLogger(__name__)

# Weights, gradients, Adam's two moments, a target network, and the actors' copies.
MODEL_COPIES = 8
_SPARE_SLOTS = 1 + 1 / 64
# The daemons of a private Ray, plus the part of its object store that experience in transit fills.
_RAY_BYTES = 600_000_000


def replay_bytes(config: Config, layouts: Mapping[str, ItemLayout]) -> dict[str, int]:
    """Returns each replay's size at the end of the run, without capacity that is never filled."""
    if steps := layouts[MAIN].rollout_steps:  # with a copy that joins the actors' parts
        return {MAIN: 2 * steps * config.actors.envs * layouts[MAIN].sampled_bytes}
    sizes = {
        name: each.settings(config.replay).capacity * each.stored_bytes
        for name, each in layouts.items()
    }
    layout = layouts[MAIN]
    capacity, steps = layout.settings(config.replay).capacity, config.max_steps * layout.lanes
    filled = min(capacity, steps) * layout.item_bytes
    filled += min(capacity * layout.stride, steps) * layout.step_bytes
    return sizes | {MAIN: int(filled * _SPARE_SLOTS)}


def learner_bytes(config: Config, layout: ItemLayout, model: "nn.Module") -> int:
    """Returns the size of the batches that are in flight, plus the copies of the model."""
    replay = layout.settings(config.replay)
    batches = (replay.prefetch + 2) * replay.batch_size * layout.sampled_bytes
    if layout.rollout_steps:
        batches = layout.rollout_steps * config.actors.envs * layout.sampled_bytes
    return batches + MODEL_COPIES * sum(parameter.nbytes for parameter in model.parameters())


def ray_bytes(config: Config, each_worker: int) -> int:
    """Returns the memory of a private Ray and its workers, or 0 if the run does not start one."""
    ray = config.actors.ray
    return _RAY_BYTES + ray.workers * each_worker if ray and not ray.address else 0


def check_memory(config: Config, layouts: Mapping[str, ItemLayout], rest: int) -> None:
    """Logs the estimate, and raises ConfigError if it exceeds the memory that the run may use.

    `rest` is the size in bytes of everything except the replays, summed over the run's processes.
    """
    replays, limit = replay_bytes(config, layouts), usable_memory()
    total, others = sum(replays.values()) + rest, sum(replays.values()) - replays[MAIN]
    store = "rollout" if layouts[MAIN].rollout_steps else "replay"
    estimate = f"about {size(total)} ({size(total - rest)} of it {store})"
    log.info("%-10s%s; %s", "memory", estimate, limit)
    if total <= limit.size:
        return
    layout = layouts[MAIN]
    room = 0.95 * (limit.size - rest - others) / _SPARE_SLOTS
    capacity = int(room / layout.stored_bytes) * layout.players
    if layout.rollout_steps:
        key, remedies = "actors.envs_per_thread", ["Lower it", "use shorter rollouts"]
    elif others > replays[MAIN]:
        key, remedies = "agent", [f"Lower the capacity of its {[*layouts][-1]} replay"]
    elif capacity >= config.replay.batch_size:
        key, remedies = "replay.capacity", [f"Lower it to {capacity:,}"]
    else:
        key, remedies = "replay.batch_size", ["Lower it", "use fewer workers or a smaller model"]
    if limit.owner == "this job":
        remedies.append(f"raise hydra.launcher.mem_gb to {math.ceil(total * limit.shares / 2**30)}")
    elif limit.shares > 1:
        remedies.append("start fewer runs at once with hydra.launcher.max_parallel")
    raise ConfigError(f"{key}: this run needs {estimate}, and {limit}. {', or '.join(remedies)}.")
