"""Every use of torch's private API, each with its reason. Check these when torch is upgraded."""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks
from torch.utils._python_dispatch import TorchDispatchMode

# These work on a list of tensors in one call, and on a GPU in one kernel launch. torch's public
# functions that use them either round differently, as clip_grad_norm_ does, or do not exist.
foreach_copy = torch._foreach_copy_
foreach_lerp = torch._foreach_lerp_
foreach_multiply = torch._foreach_mul_
foreach_norm = torch._foreach_norm

# The kernels of Adam and AdamW with fused=True. Their public callers import torch's compiler, which
# adds over a second to each run, and their checks take longer than a small network's whole update.
fused_adam, fused_adamw = torch._fused_adam_, torch._fused_adamw_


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


class DispatchMode(TorchDispatchMode):
    """While entered, receives each of this thread's operations, those of backward passes included.

    torch documents this class, but in a private module.
    """

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise its first operation would import torch's compiler


# Within this context, no TorchFunctionMode is called. torch has no public way to suspend one.
without_function_modes = torch._C.DisableTorchFunction


class OperationInfo(NamedTuple):
    namespace: str
    name: str
    overload: str
    is_view: bool
    is_random: bool
    is_composite: bool  # torch defines it in terms of other operations
    has_dynamic_shape: bool  # the shape of its result may depend on the data
    changes_layout: bool  # it gives its first argument another shape, or other memory
    written: dict[int, str]  # the positions and names of the arguments that it changes


@functools.cache
def operation_info(operation: Any) -> OperationInfo:
    """Describes an operation that a DispatchMode has received."""
    namespace, name = operation._schema.name.split("::")
    # Batch normalisation changes its running statistics without declaring that.
    written = {
        position: each.name
        for position, each in enumerate(operation._schema.arguments)
        if each.is_write or (name == "native_batch_norm" and each.name.startswith("running_"))
    }
    return OperationInfo(
        namespace,
        name,
        operation._overloadname,
        operation.is_view,
        torch.Tag.nondeterministic_seeded in operation.tags,
        torch._C._dispatch_has_kernel(operation.name())
        and operation.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd),
        torch.Tag.dynamic_output_shape in operation.tags,
        torch.Tag.inplace_view in operation.tags,
        written,
    )


def assert_in_operation(condition: torch.Tensor, message: str) -> None:
    """Raises unless the condition is true. It is an operation, and reads no value in Python."""
    torch.ops.aten._assert_async.msg(condition, message)


# torch has no public way to list hooks. Compiled code would skip them, so it must know of them.
_MODULE_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
GLOBAL_MODULE_HOOKS = [getattr(torch.nn.modules.module, f"_global{name}") for name in _MODULE_HOOKS]
GLOBAL_OPTIMIZER_HOOKS: list[Any] = [_global_optimizer_pre_hooks, _global_optimizer_post_hooks]
_hook_tables = operator.attrgetter(*_MODULE_HOOKS)
tensor_hook_tables = operator.attrgetter("_backward_hooks", "_post_accumulate_grad_hooks")


def module_hooks(module: torch.nn.Module) -> list[Any]:
    """Returns the hooks that run when this module is called, the global ones included."""
    tables = (*_hook_tables(module), *GLOBAL_MODULE_HOOKS)
    return [hook for table in filter(None, tables) for hook in table.values()]


def non_persistent_buffers(module: torch.nn.Module) -> list[str]:
    return sorted(module._non_persistent_buffers_set)


def optimizer_hooks(optimizer: Any) -> list[Any]:
    """Returns the hooks that run around this optimiser's step, the global ones included."""
    own: Any = optimizer._optimizer_step_pre_hooks, optimizer._optimizer_step_post_hooks
    return [hook for table in (*own, *GLOBAL_OPTIMIZER_HOOKS) for hook in table.values()]


def generator_address(generator: torch.Generator) -> int:
    """Identifies a generator. An operation gets a new Python object for it at each call."""
    return int(generator._cdata)  # type: ignore[attr-defined]
