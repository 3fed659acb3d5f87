"""Chooses a run's devices and thread counts."""

import logging
import os
import socket
from collections.abc import Sequence
from typing import Any

import torch

from hucc.core.errors import ConfigError
from hucc.core.rank_info import rank_info
from hucc_launch.common.machine import job_has_gpus, usable_cpus

log = logging.getLogger(__name__)

# Below this many parameters, torch's threads cost more than they save.
_SMALL_MODEL = 500_000
# The device type that `cuda` in a config stands for. Tests put a stand-in accelerator here.
GPU_TYPE = "cuda"


def gpu_module() -> Any:
    """Returns torch.cuda, or the module of the stand-in accelerator that `GPU_TYPE` names."""
    return getattr(torch, GPU_TYPE)


def is_gpu(device: torch.device) -> bool:
    return device.type == GPU_TYPE


def resolve_device(name: str, key: str = "device") -> torch.device:
    """Returns the torch device for `name`, the value of the config key `key`.

    If the requested accelerator is unavailable, this warns and falls back to the CPU. In a job that
    was allocated GPUs it raises ConfigError instead, unless `name` is "auto".
    """
    if name == "auto":
        if not gpu_module().is_available():
            if job_has_gpus():
                log.warning("This job was given GPUs, but torch finds no CUDA. Using the CPU.")
            return torch.device("cpu")
        name = "cuda"
    try:
        device = torch.device(name.replace("cuda", GPU_TYPE))
    except RuntimeError:
        raise ConfigError(
            f"{key}: should be auto, cpu, cuda, cuda:N or mps, not {name!r}."
        ) from None
    if device.type == "cpu":
        return device
    if not getattr(torch, device.type).is_available():
        fault = f"{key}: torch {torch.__version__} finds no {device.type.upper()} device"
        if job_has_gpus():
            raise ConfigError(
                f"{fault}, though this job was given GPUs. Install a CUDA build of torch that "
                f"suits the node's driver, or set {key}=cpu."
            )
        log.warning("%s. Falling back to the CPU.", fault)
        return torch.device("cpu")
    if not is_gpu(device):
        return device
    count = gpu_module().device_count()
    index = rank_info().local_rank % count if device.index is None else device.index
    if index >= count:
        raise ConfigError(f"{key}: there is no {name}. The last GPU here is cuda:{count - 1}.")
    return torch.device(GPU_TYPE, index)


def gpu_identity(device: torch.device) -> str | None:
    """Returns an id that is equal in two processes only for the same GPU, or None if not a GPU."""
    if not is_gpu(device):
        return None
    # The index is not enough, because SLURM may give each task a different GPU with index 0.
    if uuid := getattr(gpu_module().get_device_properties(device), "uuid", None):
        return str(uuid)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")  # torch 2.4 has no UUIDs
    return f"{socket.gethostname()}:{visible[device.index] if visible[0] else device.index}"


def spare_devices(learner: torch.device) -> list[torch.device]:
    """Returns the GPUs that the learner does not use, or the learner's device if there are none.

    With several ranks no GPU counts as spare, because other learners may be using the other GPUs.
    """
    count = gpu_module().device_count() if is_gpu(learner) and rank_info().world_size == 1 else 0
    return [torch.device(GPU_TYPE, i) for i in range(count) if i != learner.index] or [learner]


def actor_devices(names: Sequence[str] | None, learner: torch.device) -> list[torch.device]:
    found: list[torch.device] = []
    for name in names or ():
        is_spare = name == "spare"
        found += spare_devices(learner) if is_spare else [resolve_device(name, "actors.devices")]
    return found


def learner_threads(parameters: int, actor_threads: int) -> int:
    return 1 if parameters < _SMALL_MODEL else max(1, usable_cpus() - actor_threads)


def prepare_thread(device: torch.device) -> None:
    """Sets up the calling thread for `device`. Call it on each thread before using torch there."""
    # This call applies torch's thread limit to this thread. Until then, BLAS spins on every core.
    torch.get_num_threads()
    if is_gpu(device):
        gpu_module().set_device(device)  # avoids opening an extra CUDA context on GPU 0


def device_of(model: torch.nn.Module) -> torch.device:
    return next(model.parameters()).device
