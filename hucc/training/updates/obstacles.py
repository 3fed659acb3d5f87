"""The reasons not to capture an update that can be seen without running it."""

import inspect
import sys
from collections.abc import Iterator
from typing import Any

import torch

from hucc.capture.sources import is_users
from hucc.config import Config
from hucc.core.devices import is_gpu
from hucc.core.rank_info import rank_info
from hucc.core.torch_private import module_hooks, optimizer_hooks, tensor_hook_tables
from hucc.models.tree import leaves
from hucc.training.parts import TrainingSetup

# A recording takes about as long as this many calls in torch. After this many recordings, a run
# whose records are repeated less often than that goes on in torch.
_RECORDING_COST, _MIN_RECORDINGS = 12, 20


def is_wasteful(config: Config, recordings: int, repeats: int) -> bool:
    """Whether to give up on records, which have so far been made and repeated this often."""
    # A record rounds differently, and the count of recordings depends on where a run resumes.
    may_give_up = not (config.learner.graph is True or config.deterministic)
    return may_give_up and recordings >= _MIN_RECORDINGS and repeats < _RECORDING_COST * recordings


def obstacle_in_config(config: Config, device: torch.device) -> str | None:
    """Returns a clause that says why this run's settings rule a capture out, if they do."""
    settings, on_cpu = config.learner, device.type == "cpu"
    if settings.graph is False:
        return "learner.graph is false"
    if rank_info().world_size > 1 and not on_cpu:
        return "a CUDA graph cannot average the gradients of several ranks"
    if settings.torch_compile:
        return "learner.torch_compile is set"
    if not (on_cpu or is_gpu(device)):
        return f"the device is {device}"
    if settings.graph is True:
        return None
    if not on_cpu:
        return "CUDA graphs are used only with learner.graph=true"
    if not settings.compiled:
        return "learner.compiled is false"
    return None


def obstacle_in_objects(setup: TrainingSetup) -> str | None:
    """Returns a clause that says why a record should not replace this learner's code, if so."""
    if sys.gettrace() or sys.getprofile():
        return "a debugger or a profiler is running"
    if any(each.multiplies_users_rate for each in setup.rate_schedules):
        return "your code sets a learning rate that also has a schedule"
    if setup.config.learner.graph is True:
        return None
    learner = setup.learner
    if not getattr(learner, "capturable", True):
        return f"{type(learner).__name__}.capturable is false"
    if preference := getattr(learner, "prefers_torch", None):
        return str(preference)
    if is_users(getattr(learner, "prepare", None)):
        return f"{type(learner).__name__}.prepare could change it before each batch"
    for name, hook in _hooks(setup):
        # A built-in function, such as a list's `append`, runs no Python that could be watched.
        if is_users(hook) or inspect.isbuiltin(hook):
            return f"{name} has a hook"
    return None


def _hooks(setup: TrainingSetup) -> Iterator[tuple[str, Any]]:
    for name, module in setup.named_modules().items():
        yield from ((name, hook) for hook in module_hooks(module))
    for name, optimizer in leaves(setup.optimizers, "optimizers."):
        yield from ((name, hook) for hook in optimizer_hooks(optimizer))
    for name, parameter in setup.named_parameters().items():
        for table in filter(None, tensor_hook_tables(parameter)):
            yield from ((name, hook) for hook in table.values())
