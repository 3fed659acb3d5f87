"""Estimates a run's memory before the run allocates it. Does not import torch."""

import logging
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from hucc.config import Config
from hucc.core.errors import ConfigError
from hucc.replay.episodes import Dataset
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
# While a dataset is read, the episodes in play take this share of its size, or else these bytes.
_PLAYED_SHARE, _PLAYED_BYTES, _MAX_LANES = 1 / 32, 8_000_000, 256


def replay_bytes(config: Config, layouts: Mapping[str, ItemLayout]) -> dict[str, int]:
    """Returns each replay's size at the end of the run, without capacity that is never filled."""
    if steps := layouts[MAIN].rollout_steps:  # with a copy that joins the actors' parts
        return {MAIN: 2 * steps * config.actors.envs * layouts[MAIN].sampled_bytes}
    if config.replay.is_offline:
        return {MAIN: 0}
    sizes = {
        name: each.settings(config.replay).capacity * each.stored_bytes
        for name, each in layouts.items()
    }
    layout = layouts[MAIN]
    capacity, steps = layout.settings(config.replay).capacity, config.max_steps * layout.lanes
    filled = min(capacity, steps) * layout.item_bytes
    filled += min(capacity * layout.stride, steps) * layout.step_bytes
    return sizes | {MAIN: int(filled * _SPARE_SLOTS)}


def playback_lanes(dataset: Dataset) -> int:
    """Returns how many of a dataset's episodes are turned into items side by side."""
    row = sum(field.bytes for field in dataset.fields.values())
    rows = max(_PLAYED_SHARE * dataset.steps, _PLAYED_BYTES / row)
    return int(max(1, min(rows // dataset.lengths.max(), len(dataset.lengths), _MAX_LANES)))


def dataset_rows(dataset: Dataset, layout: ItemLayout) -> tuple[int, int]:
    """Returns the most items and the most stored steps that a dataset makes."""
    lanes = playback_lanes(dataset)
    ends = (len(dataset.lengths) + lanes) * layout.depth  # a first stack, and a last observation
    idle = (lanes - 1) * int(dataset.lengths.max())  # lanes wait for the last episode to end
    return layout.lanes * dataset.steps, layout.lanes * (dataset.steps + ends + idle)


def dataset_bytes(config: Config, dataset: Dataset, layout: ItemLayout) -> int:
    """Returns the size of a dataset's items, plus the episodes that are in memory as it is read."""
    items, steps = dataset_rows(dataset, layout)
    sum_tree = 12 * items if config.replay.alpha else 0
    episode = int(dataset.lengths.max()) * sum(field.bytes for field in dataset.fields.values())
    stored = items * layout.item_bytes // layout.stride + steps * layout.step_bytes
    return stored + sum_tree + (playback_lanes(dataset) + 3) * episode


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


def check_memory(
    config: Config, layouts: Mapping[str, ItemLayout], rest: int, dataset: Dataset | None = None
) -> None:
    """Logs the estimate, and raises ConfigError if it exceeds the memory that the run may use.

    `rest` is the size in bytes of everything but replays and dataset, over all the run's processes.
    """
    replays, limit = replay_bytes(config, layouts), usable_memory()
    recorded = dataset_bytes(config, dataset, layouts[MAIN]) if dataset else 0
    rest += recorded
    total, others = sum(replays.values()) + rest, sum(replays.values()) - replays[MAIN]
    store = "rollout" if layouts[MAIN].rollout_steps else "replay"
    parts = {store: total - rest, "dataset": recorded}
    shown = ", ".join(f"{size(count)} of it {name}" for name, count in parts.items() if count)
    estimate = f"about {size(total)} ({shown})"
    log.info("%-10s%s; %s", "memory", estimate, limit)
    if total <= limit.size:
        return
    layout = layouts[MAIN]
    room = 0.95 * (limit.size - rest - others) / _SPARE_SLOTS
    capacity = int(room / layout.stored_bytes) * layout.players
    if layout.rollout_steps:
        key, remedies = "actors.envs_per_thread", ["Lower it", "use shorter rollouts"]
    elif recorded > total - rest:
        key, remedies = "replay.dataset", ["Use a smaller one"]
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
