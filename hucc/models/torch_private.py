"""Every use of torch's private API, each with its reason. Check these when torch is upgraded."""

import inspect
from collections.abc import Callable
from typing import Any

import torch

# These work on a list of tensors in one call, and on a GPU in one kernel launch. torch's public
# functions that use them either round differently, as clip_grad_norm_ does, or do not exist.
foreach_copy = torch._foreach_copy_
foreach_lerp = torch._foreach_lerp_
foreach_multiply = torch._foreach_mul_
foreach_norm = torch._foreach_norm

# The kernel of torch.optim.Adam(fused=True). Its public callers import torch's compiler, which adds
# over a second to each run, and their checks take longer than a small network's whole update.
fused_adam = torch._fused_adam_


def without_compiler_import(method: Callable[..., Any]) -> Callable[..., Any]:
    """Returns an Optimizer method without the decorator that imports torch's compiler."""
    unwrapped: Callable[..., Any] = inspect.unwrap(method)
    return unwrapped


def adam_step_without_hooks() -> Callable[..., Any]:
    """Returns torch.optim.Adam.step, for a subclass whose `step` has already run the hooks.

    torch wraps that method to run the hooks as soon as any plain Adam is created.
    """
    step: Any = torch.optim.Adam.step
    unhooked: Callable[..., Any] = step.__wrapped__ if getattr(step, "hooked", False) else step
    return unhooked
