"""Random operations, expressed as fills that depend on no tensor.

A program gets its noise from torch's own generator, drawn before it runs. These rewrites follow
torch's implementations, so they give the same numbers as the operations that they replace. If
a call has any other random operation, the program draws all its noise as it runs, in torch's order.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from hucc.capture.trace import Call, Noise, Trace
from hucc.capture.values import Builder
from hucc.core.torch_private import assert_in_operation, generator_address

# These overwrite their first argument, and take only numbers besides.
_FILLS = {"normal_", "uniform_", "exponential_", "random_", "bernoulli_.float", "cauchy_"}
_FILLS |= {"log_normal_", "geometric_"}


def is_fill(name: str, keywords: dict[str, Any]) -> bool:
    """Whether the numbers of this "name.overload" can be drawn before a program runs."""
    if name.startswith("randperm"):
        return "out" not in keywords
    return name in _FILLS or name.partition(".")[0] in _FILLS


def describe_fill(
    operation: Any, name: str, arguments: Any, keywords: Any, result: Tensor
) -> Noise:
    """Describes a fill that has just given this result."""
    if name.startswith("randperm"):

        def draw(tensor: Tensor) -> object:
            return tensor.copy_(operation(*arguments, **keywords))

        numbers = arguments
    else:

        def draw(tensor: Tensor) -> object:
            return fill(tensor.as_strided(*layout), *numbers, **keywords)

        # torch's numbers depend on the layout of the tensor that it fills.
        layout = result.shape, result.stride()
        fill, numbers = getattr(Tensor, name.partition(".")[0]), arguments[1:]
    with torch.inference_mode(False):  # so that it can be filled again later
        like = torch.empty_strided(result.shape, result.stride(), dtype=result.dtype)
        size = like.untyped_storage().nbytes() // like.itemsize
        drawn = like.copy_(result.detach()).as_strided([size], [1])
    generator = keywords.get("generator")
    options = keywords | {"generator": generator and generator_address(generator)}
    return Noise(
        draw, drawn, f"{name}{numbers}{options}", generator, name.partition(".")[0], numbers
    )


class NoiseRows:
    """The noise of many runs of a program. It is what torch would draw for one after another.

    Attributes:
        tensors: For each of the trace's fills, [runs, elements].
    """

    def __init__(self, trace: Trace, runs: int) -> None:
        self._noise = noise = trace.noise
        self.tensors = [each.drawn.new_empty(runs, len(each.drawn)) for each in noise]
        filled = [Builder().of(call.result) for call in trace.calls if call.name == "noise"]
        # torch makes normal numbers in blocks of 16, so one long draw equals many short ones.
        self._is_one_draw = len({each.description for each in noise}) == 1 and all(
            each.fill == "normal_"
            and x.dtype is torch.float32
            and x.is_contiguous
            and x.count % 16 == 0
            for each, x in zip(noise, filled, strict=True)
        )

    def draw(self, runs: int) -> None:
        """Fills that many leading rows."""
        if self._is_one_draw:
            first, sizes = self._noise[0], [len(each.drawn) for each in self._noise]
            drawn = first.drawn.new_empty(runs, sum(sizes))
            drawn.normal_(*first.numbers, generator=first.generator)
            for tensor, part in zip(self.tensors, drawn.split_with_sizes(sizes, 1), strict=True):
                tensor[:runs] = part
        elif self._noise:
            for run in range(runs):
                for each, tensor in zip(self._noise, self.tensors, strict=True):
                    each.draw(tensor[run])


def drawing_as_it_runs(call: Call) -> Call:
    """Turns a fill into a call to torch."""
    if call.name != "noise":
        return call
    noise, layout = call.arguments[0], (call.result.shape, call.result.strides)
    with torch.inference_mode(False):
        vector = torch.empty_like(noise.drawn)

    def draw(_description: str) -> Tensor:
        noise.draw(vector)
        return vector.as_strided(*layout)

    drawn = [noise.drawn.as_strided(*layout)]
    return call._replace(
        name=noise.fill, arguments=(noise.description,), operation=draw, drawn=drawn
    )


def _filling(allocate: Callable[..., Tensor], fill: str) -> Callable[..., Tensor]:
    def make(size_or_tensor: Any, generator: Any = None, **options: Any) -> Tensor:
        filled: Tensor = getattr(allocate(size_or_tensor, **options), fill)(generator=generator)
        return filled

    return make


def _randint(*arguments: Any, generator: Any = None, **options: Any) -> Tensor:
    *bounds, size = arguments
    options.setdefault("dtype", torch.int64)
    return torch.empty(size, **options).random_(*bounds, generator=generator)


def _randint_like(like: Tensor, *bounds: int, generator: Any = None, **options: Any) -> Tensor:
    return torch.empty_like(like, **options).random_(*bounds, generator=generator)


def _normal(
    mean: Any, std: Any = 1.0, size: Any = None, generator: Any = None, **options: Any
) -> Any:
    if size is not None:
        return torch.empty(size, **options).normal_(mean, std, generator=generator)
    if isinstance(std, Tensor):
        assert_in_operation((std >= 0).all(), "a standard deviation must not be negative")
    elif not std >= 0:
        return NotImplemented  # so that torch raises its own error
    tensors = [each for each in (mean, std) if isinstance(each, Tensor)]
    empty = tensors[0].new_empty(torch.broadcast_shapes(*(each.shape for each in tensors)))
    return empty.normal_(generator=generator).mul_(std).add_(mean)


def _bernoulli(like: Tensor, p: Any = None, generator: Any = None) -> Any:
    if isinstance(p, float):
        return torch.empty_like(like).bernoulli_(p, generator=generator)
    p = like if p is None else p
    if p.dtype is not torch.float32:
        return NotImplemented
    assert_in_operation(((p >= 0) & (p <= 1)).all(), "the probabilities must be from 0 to 1")
    return torch.empty(like.shape).uniform_(generator=generator).lt(p).to(like.dtype)


def _fill_with_bernoulli(x: Tensor, p: Tensor, generator: Any = None) -> Any:
    drawn = _bernoulli(x, p, generator)
    return drawn if drawn is NotImplemented else x.copy_(drawn)


def _multinomial(p: Tensor, count: int, replacement: bool = False, generator: Any = None) -> Any:
    if count != 1 or p.dim() not in (1, 2) or not p.is_floating_point():
        return NotImplemented
    assert_in_operation(
        ((p >= 0) & (p < torch.inf)).all(), "the probabilities must be finite and not negative"
    )
    assert_in_operation((p.sum(-1) > 0).all(), "the probabilities of a draw must not all be zero")
    return (p / torch.empty_like(p).exponential_(generator=generator)).argmax(-1, keepdim=True)


REWRITES: dict[str, Callable[..., Any]] = {
    "randn": _filling(torch.empty, "normal_"),
    "rand": _filling(torch.empty, "uniform_"),
    "randn_like": _filling(torch.empty_like, "normal_"),
    "rand_like": _filling(torch.empty_like, "uniform_"),
    "randint": _randint,
    "randint_like": _randint_like,
    "normal": _normal,
    "bernoulli": _bernoulli,
    "bernoulli_.Tensor": _fill_with_bernoulli,
    "multinomial": _multinomial,
    # torch's default sort leaves the order of ties open. The core's is stable.
    "sort.default": lambda x, dim=-1, descending=False: x.sort(
        stable=True, dim=dim, descending=descending
    ),
}
