"""Steps down a loss, with little of torch's time spent around the arithmetic."""

import contextlib
import inspect
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Variable
from torch.optim.optimizer import _global_optimizer_pre_hooks


def descend(losses: Tensor, *optimizers: torch.optim.Optimizer) -> None:
    """One step down their mean."""
    _step(losses, 1 / losses.numel(), optimizers)


def ascend(values: Tensor, *optimizers: torch.optim.Optimizer) -> None:
    """One step up their mean."""
    _step(values, -1 / values.numel(), optimizers)


def _step(outputs: Tensor, gradient: float, optimizers: Sequence[torch.optim.Optimizer]) -> None:
    for optimizer in optimizers:
        for parameter in _parameters(optimizer):
            parameter.grad = None
    # Not through `backward`, whose checks import SymPy and cost as much as a layer.
    Variable._execution_engine.run_backward(
        (outputs,), (torch.full_like(outputs, gradient),), False, False, (), True, True
    )
    for optimizer in optimizers:
        optimizer.step()


def clip_gradients(parameters: Sequence[Tensor], limit: float) -> None:
    """As `clip_grad_norm_` does, in a third of its time on a small network."""
    if not (gradients := [each.grad for each in parameters if each.grad is not None]):
        return
    norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
    if not norm.is_cpu:  # where reading it would wait for the device
        torch._foreach_mul_(gradients, (limit / (norm + 1e-6)).clamp_(max=1))
    elif not (share := limit / (norm.item() + 1e-6)) >= 1:
        torch._foreach_mul_(gradients, share)


@contextlib.contextmanager
def held_fixed(optimizer: torch.optim.Optimizer) -> Iterator[None]:
    """What is computed within passes gradients through its parameters, and none to them."""
    parameters = _parameters(optimizer)
    for parameter in parameters:
        parameter.requires_grad = False
    try:
        yield
    finally:
        for parameter in parameters:
            parameter.requires_grad = True


def _parameters(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


class _Gathered(NamedTuple):
    """The state of an Adam whose parameters share one count of steps."""

    means: list[Tensor]
    squares: list[Tensor]
    steps: Tensor
    one: Tensor  # quicker to add than a number


class Adam(torch.optim.Adam):
    """torch's fused Adam. It skips the checks, the sorting by device and the profiler's marks,
    which take several times as long as a small network's update."""

    # Without the wrappers that import torch's compiler, which would double a run's start-up.
    add_param_group = inspect.unwrap(torch.optim.Adam.add_param_group)
    state_dict = inspect.unwrap(torch.optim.Adam.state_dict)

    _gathered: _Gathered | None = None

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments, fused=True)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        inspect.unwrap(torch.optim.Adam.load_state_dict)(self, state_dict)
        if len(self.param_groups) == 1 and len(self.state) == len(_parameters(self)):
            self._gathered = self._gather(_parameters(self))  # now, so that no update waits

    def step(self, closure: Any = None) -> Any:
        for hook in (
            *_global_optimizer_pre_hooks.values(),
            *self._optimizer_step_pre_hooks.values(),
        ):
            hook(self, (), {})
        group, *others = self.param_groups
        gradients = [each.grad for each in group["params"]]
        is_plain = not (closure or others or any(each is None for each in gradients))
        self._gathered = self._gather(group["params"]) if is_plain else None
        if not self._gathered:
            for state in filter(None, self.state.values()):
                state["step"] = state["step"].clone()  # torch counts each apart
            return super().step(closure)
        means, squares, count, one = self._gathered
        count.add_(one)
        with torch.set_grad_enabled(False):
            torch._fused_adam_(
                group["params"],
                gradients,
                means,
                squares,
                [],
                [count] * len(means),
                lr=group["lr"],
                beta1=group["betas"][0],
                beta2=group["betas"][1],
                weight_decay=group["weight_decay"],
                eps=group["eps"],
                amsgrad=False,
                maximize=False,
            )
        return None

    step.hooked = True  # type: ignore[attr-defined]  # or torch would wrap it again

    def _gather(self, parameters: Sequence[Tensor]) -> _Gathered | None:
        """None if they have taken different numbers of steps."""
        held = [id(state.get("exp_avg")) for state in self.state.values()]
        if self._gathered and held == list(map(id, self._gathered.means)):
            return self._gathered  # no state was loaded or cleared since
        states = [self.state[each] for each in parameters]
        is_new = not any(states)  # then no count need be read, which would wait for the device
        for state, parameter in zip(states, parameters, strict=True):
            if not state:
                state["step"] = torch.zeros((), dtype=torch.float32, device=parameter.device)
                state["exp_avg"] = torch.zeros_like(parameter)
                state["exp_avg_sq"] = torch.zeros_like(parameter)
        count = states[0]["step"]
        if not is_new and any(
            state["step"] is not count and state["step"] != count for state in states
        ):
            return None
        for state in states:
            state["step"] = count
        means, squares = ([state[key] for state in states] for key in ("exp_avg", "exp_avg_sq"))
        return _Gathered(means, squares, count, torch.ones_like(count))
