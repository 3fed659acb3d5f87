"""Sets torch up for the learner."""

import os

import torch
from torch import nn

from hucc import _native
from hucc.config import Config
from hucc.core.devices import learner_threads
from hucc.models.compiling import compile_networks
from hucc.models.precision import add_precision_hooks, require_autocast

# If the learner samples each item this often, the actors wait for it nearly all the time.
_MANY_SAMPLES_PER_INSERT = 32


def configure_learner(
    config: Config, model: nn.Module, device: torch.device, has_rollouts: bool
) -> None:
    """A captured update takes as many threads as torch is given here."""
    settings = config.learner
    _native.keep_freed_memory()
    if device.type == "cuda" and config.deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
    place_network(config, device, model)

    ray = config.actors.ray
    acting = 1 if ray and ray.address else config.actors.all_threads  # on this machine
    acting = 0 if config.replay.is_offline else acting
    samples = config.replay.ratio or 0
    actors_wait = device.type == "cpu" and (has_rollouts or samples >= _MANY_SAMPLES_PER_INSERT)
    spare = learner_threads(parameter_count(model), 0 if actors_wait else acting)
    # Floating-point sums depend on the number of threads, so a deterministic run must not derive
    # that number from the node's CPUs.
    torch.set_num_threads(settings.threads or (1 if config.deterministic else spare))


def place_network(config: Config, device: torch.device, network: nn.Module) -> None:
    """Moves a network to the learner's device, and applies its precision and its compiler."""
    settings = config.learner
    network.to(device)
    if settings.precision != "float32":
        require_autocast(device, settings.precision, "learner.precision")
        add_precision_hooks(network, compiled=bool(settings.torch_compile))
    if settings.torch_compile:
        compile_networks(network, settings.torch_compile)


def parameter_count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
