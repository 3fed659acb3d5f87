"""Records the usual uses of `x[mask]`, whose own shape depends on the data.

Those are arithmetic on it, followed by its mean or its sum, or by an assignment to `y[mask]`. The
record does that work on all the elements, and masks the result.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from hucc.capture.sources import current_origin
from hucc.capture.trace import Origin, leaves_in

if TYPE_CHECKING:
    from hucc.capture.recorder import Recorder

_ARITHMETIC = "add sub mul div truediv pow"
_ELEMENTWISE = {prefix + name for name in _ARITHMETIC.split() for prefix in ("", "i", "r")}
_ELEMENTWISE |= {"abs", "neg", "square", "sqrt", "exp", "log", "clamp", "detach", "float"}
_LOSSES = {"mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"}


class _Selection(NamedTuple):
    whole: Tensor  # has the selected values in their places
    outside: Tensor  # the inverse of the mask, with as many axes as `whole`
    origin: Origin


class Selections:
    """Keeps a recorded counterpart of each selection. The selection itself is not recorded."""

    def __init__(self, recorder: "Recorder") -> None:
        self._recorder, self._of = recorder, WeakIdKeyDictionary()
        self.has_begun = False  # until then, `apply` takes nothing but indexing

    def refuse_any_that_last(self) -> None:
        self._refuse([*self._of.values()])

    def _refuse(self, selections: list[_Selection]) -> None:
        if selections:
            self._recorder.refuse(
                f"{selections[0].origin} selects by a mask, so a shape depends on the data"
            )

    def apply(self, function: Any, arguments: Any, keywords: Any) -> Any:
        """Returns NotImplemented for a call that the caller must make itself."""
        tensors = leaves_in([arguments, [*keywords.values()]], Tensor) if self._of else []
        if selections := [self._of[each] for each in tensors if each in self._of]:
            result = self._use(function, arguments, keywords, selections)
            if result is NotImplemented:
                self._refuse(selections)
            return result
        if function is not Tensor.__getitem__ or (outside := _outside(*arguments)) is None:
            return NotImplemented
        # The filler keeps what the other elements come to out of the gradient.
        whole = arguments[0].masked_fill(outside, 1)
        return self._keep(function, arguments, {}, _Selection(whole, outside, current_origin()))

    def _keep(self, function: Any, arguments: Any, keywords: Any, selection: _Selection) -> Tensor:
        with self._recorder.paused():
            selected: Tensor = function(*arguments, **keywords)
        self._of[selected], self.has_begun = selection, True
        return selected

    def _use(self, function: Any, arguments: Any, keywords: Any, found: list[_Selection]) -> Any:
        name, (whole, outside, origin) = getattr(function, "__name__", "").strip("_"), found[0]
        if any(each.whole.shape != whole.shape for each in found) or not all(
            self._is_same(outside, each.outside) for each in found[1:]
        ):
            return NotImplemented
        if function is Tensor.__setitem__:
            target, mask, _ = arguments
            fits = (target.shape, target.dtype) == (whole.shape, whole.dtype)
            is_source = arguments[2] in self._of and len(found) == 1
            if not (fits and is_source and self._is_same(outside, _outside(target, mask))):
                return NotImplemented
            target.copy_(torch.where(outside, target, whole))
            return None
        if name in ("mean", "sum") and len(arguments) == 1 and not keywords:
            return _reduced(whole, outside, name)
        others = [x for x in leaves_in(arguments, Tensor) if x not in self._of]
        are_numbers = not any(x.dim() or x.requires_grad for x in others)
        is_in_place = name.startswith("i") or getattr(function, "__name__", "") == f"{name}_"
        if not are_numbers or leaves_in([*keywords.values()], Tensor):
            return NotImplemented
        wholes = [
            self._of[x].whole if isinstance(x, Tensor) and x in self._of else x for x in arguments
        ]
        if name in _LOSSES and len(wholes) == 2 and keywords.get("reduction") in ("mean", "sum"):
            if (keywords.get("size_average"), keywords.get("reduce")) == (None, None):
                losses = function(*wholes, **keywords | {"reduction": "none"})
                return _reduced(losses, outside, keywords["reduction"])
        elif name in _ELEMENTWISE and (not is_in_place or arguments[0] in self._of):
            selection = _Selection(function(*wholes, **keywords), outside, origin)
            return self._keep(function, arguments, keywords, selection)
        return NotImplemented

    def _is_same(self, first: Tensor, second: Tensor | None) -> bool:
        """Whether two masks are equal now. If so, the program checks that they stay equal."""
        with self._recorder.paused():
            if second is None or not first.equal(second):
                return False
        message = f"The masks at {current_origin()} now differ. Set learner.graph=false."
        self._recorder.add_assertion((first == second).all(), RuntimeError, message)
        return True


def _outside(x: Tensor, mask: Any) -> Tensor | None:
    """Returns None unless `mask` is a mask over the leading axes of a CPU tensor."""
    is_mask = isinstance(mask, Tensor) and mask.dtype is torch.bool and mask.dim() and x.is_cpu
    if not is_mask or mask.shape != x.shape[: mask.dim()]:
        return None
    inverse: Tensor = ~mask
    return inverse[(..., *[None] * (x.dim() - mask.dim()))]


def _reduced(whole: Tensor, outside: Tensor, reduction: str) -> Any:
    if reduction == "mean" and not whole.is_floating_point():
        return NotImplemented  # so that torch raises its own error
    total = whole.masked_fill(outside, 0).sum()
    return total if reduction == "sum" else total / (~outside).expand_as(whole).sum()
