"""Which devices and how many threads a run gets."""

import logging
from collections.abc import Sequence

import torch

from hucc.errors import ConfigError
from hucc.learning.ranks import place
from hucc_launch.running.machine import job_has_gpus, usable_cpus

log = logging.getLogger(__name__)

# Below this many parameters, torch's threads cost more than they save.
_SMALL_MODEL = 500_000


def resolve_device(name: str, key: str = "device") -> torch.device:
    """A missing GPU is no reason to stop on a laptop, but it is in a job that pays for one."""
    if name == "auto":
        if not torch.cuda.is_available():
            if job_has_gpus():
                log.warning("This job was given GPUs, but torch finds no CUDA. Using the CPU.")
            return torch.device("cpu")
        name = "cuda"
    try:
        device = torch.device(name)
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
    if device.type != "cuda":
        return device
    count = torch.cuda.device_count()
    index = place().local % count if device.index is None else device.index
    if index >= count:
        raise ConfigError(f"{key}: there is no {name}. The last GPU here is cuda:{count - 1}.")
    return torch.device("cuda", index)


def spare_devices(learner: torch.device) -> list[torch.device]:
    """The GPUs that the learner doesn't use, or else its own device. With several learners, the
    others may be theirs."""
    count = torch.cuda.device_count() if learner.type == "cuda" and place().ranks == 1 else 0
    return [torch.device("cuda", i) for i in range(count) if i != learner.index] or [learner]


def actor_devices(names: Sequence[str] | None, learner: torch.device) -> list[torch.device]:
    found: list[torch.device] = []
    for name in names or ():
        is_spare = name == "spare"
        found += spare_devices(learner) if is_spare else [resolve_device(name, "actors.devices")]
    return found


def learner_threads(parameters: int, actor_threads: int) -> int:
    return 1 if parameters < _SMALL_MODEL else max(1, usable_cpus() - actor_threads)


def adopt_thread_limit() -> None:
    """Call on a new thread. Until torch is asked there, its BLAS spins on every core."""
    torch.get_num_threads()
