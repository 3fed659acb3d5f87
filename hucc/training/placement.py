"""Decides where a run with `device=auto` learns, on a machine that has a GPU."""

import logging

import torch
from torch import nn

from hucc.config import Config
from hucc.replay.writers import ItemLayout, Rollouts
from hucc_launch.common.machine import job_has_gpus

log = logging.getLogger(__name__)

# Parameters times the samples of a batch. A core makes such an update in a few milliseconds, which
# is about what torch needs just to start an update's kernels on a GPU.
_SMALL_UPDATE = 100_000_000
# These use each weight many times for one sample.
_HEAVY_LAYERS = nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.MultiheadAttention


def samples_per_update(config: Config, layout: ItemLayout, rollouts: Rollouts | None) -> int:
    """Counts each step of a sequence, and each player of a team."""
    if rollouts:
        return rollouts.steps * config.actors.envs // rollouts.minibatches
    return layout.settings(config.replay).batch_size * layout.players * max(1, layout.window - 1)


def automatic_device(
    config: Config, gpu: torch.device, model: nn.Module, samples: int, earlier: str | None
) -> torch.device:
    """Returns `gpu` or the CPU. Nothing here differs between ranks, so they all choose alike.

    Args:
        config: The run's settings.
        gpu: The GPU that this rank would use.
        model: The networks.
        samples: What `samples_per_update` returns.
        earlier: The type of the device on which the run has learnt so far, if it is resumed.
    """
    if earlier == gpu.type or any(name != "cpu" for name in config.actors.devices or ()):
        return gpu
    is_small = samples * sum(each.numel() for each in model.parameters()) <= _SMALL_UPDATE
    if is_small and not any(isinstance(each, _HEAVY_LAYERS) for each in model.modules()):
        reason = "this model is too small to gain from a GPU"
    elif earlier == "cpu" and config.deterministic:
        reason = "this deterministic run has learnt there so far"
    else:
        return gpu
    level = logging.WARNING if job_has_gpus() else logging.INFO  # others may be waiting for it
    log.log(level, "%-10sthe CPU, because %s. device=cuda would use the GPU.", "device", reason)
    return torch.device("cpu")
