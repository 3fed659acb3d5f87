"""torch's fused Adam and AdamW, with less Python overhead per step."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hucc.core.torch_private import (
    adam_step_without_hooks,
    fused_adam,
    fused_adamw,
    without_compiler_import,
)

# torch's own step runs if a parameter group enables one of these options, or disables `fused`.
_UNUSUAL_OPTIONS = ("amsgrad", "maximize", "differentiable")


class _CachedState(NamedTuple):
    """The state of parameters that have all taken the same number of steps."""

    exp_avgs: list[Tensor]
    exp_avg_sqs: list[Tensor]
    step: Tensor  # the step count, shared by all the parameters
    one: Tensor  # adding a tensor is quicker than adding a number


class Adam(torch.optim.Adam):
    """Behaves like `torch.optim.Adam(..., fused=True)`, hooks included.

    In the usual case it calls the fused kernel directly: one parameter group, default options, and
    a gradient for every parameter. In any other case it runs torch's own step.
    """

    add_param_group = without_compiler_import(torch.optim.Adam.add_param_group)
    state_dict = without_compiler_import(torch.optim.Adam.state_dict)

    _cached: _CachedState | None = None

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options, fused=True)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        without_compiler_import(torch.optim.Adam.load_state_dict)(self, state_dict)
        parameters = self.param_groups[0]["params"]
        if len(self.param_groups) == 1 and len(self.state) == len(parameters):
            # Compare the step counts here, because doing so in an update would force a GPU sync.
            self._cached = self._cache(parameters, compares_steps=True)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        group = self.param_groups[0]
        gradients = [parameter.grad for parameter in group["params"]]
        is_usual = closure is None and self._is_usual(group, gradients)
        self._cached = self._cache(group["params"]) if is_usual else None
        if self._cached is None:
            states = [*filter(None, self.state.values())]
            if len({id(each["step"]) for each in states}) < len(states):
                for state in states:  # torch adds to each count, so they must not be shared
                    state["step"] = state["step"].clone()
            return adam_step_without_hooks()(self, closure)
        exp_avgs, exp_avg_sqs, step, one = self._cached
        step.add_(one)
        kernel = fused_adamw if group.get("decoupled_weight_decay") else fused_adam
        with torch.set_grad_enabled(False):
            kernel(
                group["params"],
                gradients,
                exp_avgs,
                exp_avg_sqs,
                [],
                [step] * len(exp_avgs),
                lr=group["lr"],
                beta1=group["betas"][0],
                beta2=group["betas"][1],
                weight_decay=group["weight_decay"],
                eps=group["eps"],
                amsgrad=False,
                maximize=False,
            )
        return None

    def _is_usual(self, group: dict[str, Any], gradients: Sequence[Tensor | None]) -> bool:
        return (
            len(self.param_groups) == 1
            and group["fused"]
            and not any(map(group.get, _UNUSUAL_OPTIONS))
            and not (isinstance(group["lr"], Tensor) and group["lr"].is_cpu)
            and not hasattr(self, "found_inf")  # a GradScaler sets this during the step
            and not any(gradient is None or gradient.is_sparse for gradient in gradients)
        )

    def _cache(
        self, parameters: Sequence[Tensor], compares_steps: bool = False
    ) -> _CachedState | None:
        """Returns None if the parameters may have taken different numbers of steps."""
        step = self._cached and self._cached.step
        held = [id(each.get("exp_avg")) for each in self.state.values() if each.get("step") is step]
        is_unchanged = self._cached and held == list(map(id, self._cached.exp_avgs))
        if is_unchanged and len(held) == len(parameters):
            return self._cached
        states = [self.state[parameter] for parameter in parameters]
        is_new = not any(states)  # if so, skip reading the step counts, which syncs the GPU
        for state, parameter in zip(states, parameters, strict=True):
            if not state:
                state["step"] = torch.zeros((), dtype=torch.float32, device=parameter.device)
                state["exp_avg"] = torch.zeros_like(parameter)
                state["exp_avg_sq"] = torch.zeros_like(parameter)
        step = states[0]["step"]
        apart = [each["step"] for each in states if each["step"] is not step]
        if apart and not (is_new or (compares_steps and all(each == step for each in apart))):
            return None
        for state in states:
            state["step"] = step
        exp_avgs, squares = ([state[key] for state in states] for key in ("exp_avg", "exp_avg_sq"))
        return _CachedState(exp_avgs, squares, step, torch.ones_like(step))
