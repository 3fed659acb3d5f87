"""Chooses whether the learner runs in torch or in compiled kernels, and on how many threads."""

import os

import torch
from torch import nn

from hucc import _native
from hucc.config import Config
from hucc.core.devices import learner_threads
from hucc.models.backprop import Kernels
from hucc.models.compiling import compile_networks
from hucc.models.mlp import Mlp
from hucc.models.precision import add_precision_hooks, require_autocast
from hucc.models.tree import leaves

# The kernels split a batch's rows among their threads, which scales to only a few threads.
MAX_KERNEL_THREADS = 4


def configure_learner(config: Config, model: nn.Module, device: torch.device) -> Kernels | None:
    """Configures torch. Returns the compiled kernels that train the MLPs, or None if torch does."""
    settings = config.learner
    _native.keep_freed_memory()
    if device.type == "cuda" and config.deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
    if settings.precision != "float32":
        require_autocast(device, settings.precision, "learner.precision")
        add_precision_hooks(model, compiled=bool(settings.torch_compile))
    if settings.torch_compile:
        compile_networks(model, settings.torch_compile)

    ray = config.actors.ray
    acting = 1 if ray and ray.address else config.actors.all_threads  # on this machine
    spare = learner_threads(parameter_count(model), acting)
    # Floating-point sums depend on the number of threads, so a deterministic run must not derive
    # that number from the node's CPUs.
    threads = settings.threads or (1 if config.deterministic else spare)
    # The threads go either to the kernels or to torch, never to both.
    is_plain = device.type == "cpu" and settings.precision == "float32"
    if settings.torch_compile or not (settings.compiled and is_plain):
        compiled = False
    elif threads == 1:
        compiled = any(map(_learns_compiled, model.modules()))
    else:
        compiled = threads <= MAX_KERNEL_THREADS and all(
            _learns_compiled(module) for _, module in leaves(model)
        )
    torch.set_num_threads(1 if compiled else threads)
    return Kernels(_native.instruction_sets()[0], _native.ThreadPool(threads)) if compiled else None


def parameter_count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def _learns_compiled(module: nn.Module) -> bool:
    return type(module) is Mlp and module.has_compiled_backprop()
