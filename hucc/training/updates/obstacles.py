"""The reasons not to capture an update that can be seen without running it."""

import sys

import torch

from hucc.capture.python_state import PythonState
from hucc.config import Config
from hucc.core.devices import is_gpu
from hucc.core.rank_info import rank_info
from hucc.core.torch_private import optimizer_hooks, tensor_hook_tables
from hucc.models.optimizers import GradientClipper
from hucc.models.precision import has_no_user_hooks
from hucc.training.engine import MAX_KERNEL_THREADS
from hucc.training.setup import TrainingSetup


def obstacle_in_config(config: Config, device: torch.device) -> str | None:
    """Returns a clause that says why this run's settings rule a capture out, if they do."""
    settings, on_cpu = config.learner, device.type == "cpu"
    if settings.graph is False:
        return "learner.graph is false"
    if rank_info().world_size > 1:
        return "several ranks must average their gradients"
    if settings.torch_compile:
        return "learner.torch_compile is set"
    if not (on_cpu or is_gpu(device)):
        return f"the device is {device}"
    if on_cpu and settings.precision != "float32":
        return f"learner.precision is {settings.precision}"
    if settings.graph is True:
        return None
    if not on_cpu:
        return "CUDA graphs are used only with learner.graph=true"
    if not settings.compiled:
        return "learner.compiled is false"
    if (threads := torch.get_num_threads()) > MAX_KERNEL_THREADS:
        return f"torch is faster on {threads} threads"
    return None


def obstacle_in_objects(setup: TrainingSetup, state: PythonState) -> str | None:
    """Returns a clause that says why a record should not replace this learner's code, if so."""
    if sys.gettrace() or sys.getprofile():
        return "a debugger or a profiler is running"
    preference: str | None = getattr(setup.learner, "prefers_torch", None)
    if preference and setup.config.learner.graph is not True:
        return preference
    if "update" in getattr(setup.learner, "__dict__", ()):
        return "the learner's update has been replaced"
    for path, module in state.modules.items():
        if not has_no_user_hooks(module):
            return f"{path} has a hook"
    for path, optimizer in state.optimizers.items():
        if not all(isinstance(hook, GradientClipper) for hook in optimizer_hooks(optimizer)):
            return f"{path} has a hook"
    for path, tensor in state.tensors.items():
        if any(tensor_hook_tables(tensor)):
            return f"{path} has a hook"
    return state.hazard
