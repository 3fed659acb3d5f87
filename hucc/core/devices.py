"""Which devices and how many threads a run gets."""

import logging
import os
import socket
from collections.abc import Sequence
from typing import Any

import torch

from hucc.core.errors import ConfigError
from hucc.core.rank_info import rank_info
from hucc_launch.interface import job_has_gpus, usable_cpus

log = logging.getLogger(__name__)

# Below this many parameters, torch's threads cost more than they save.
_SMALL_MODEL = 500_000
# The device type that `cuda` in a config stands for. Tests put a stand-in accelerator here.
GPU_TYPE = "cuda"


def gpu_module() -> Any:
    """torch.cuda, which has the GPUs' streams and the current GPU of each thread."""
    return getattr(torch, GPU_TYPE)


def is_gpu(device: torch.device) -> bool:
    return device.type == GPU_TYPE


def resolve_device(name: str, key: str = "device") -> torch.device:
    """A missing GPU is no reason to stop on a laptop, but it is in a job that pays for one."""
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
    """Text that is equal in two processes only if they use the same GPU. None for other devices."""
    if not is_gpu(device):
        return None
    # Numbers cannot tell: SLURM may show each task a different GPU, and call each of them 0.
    if uuid := getattr(gpu_module().get_device_properties(device), "uuid", None):
        return str(uuid)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")  # torch 2.4 has no UUIDs
    return f"{socket.gethostname()}:{visible[device.index] if visible[0] else device.index}"


def spare_devices(learner: torch.device) -> list[torch.device]:
    """The GPUs that the learner doesn't use, or else its own device. With several learners, the
    others may be theirs."""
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
    """Call on each thread before it uses torch on this device."""
    torch.get_num_threads()  # until torch is asked on a thread, its BLAS spins on every core there
    if is_gpu(device):
        gpu_module().set_device(device)  # or the thread would open a CUDA context on GPU 0 too


def device_of(model: torch.nn.Module) -> torch.device:
    return next(model.parameters()).device
