"""Steps that take the GIL and call torch's own kernel, on the program's memory."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from hucc.capture.trace import Call, View, leaves_in
from hucc.capture.values import Builder


class TorchCall:
    """The first argument of the step "call". The second has an array for each of its views.

    Attributes:
        call: The recorded operation.
        replayed: While this is set, the step copies it to its outputs and calls nothing.
    """

    def __init__(self, call: Call) -> None:
        self.call = call
        self.replayed: Sequence[Tensor] | None = None
        self._results = leaves_in(call.result, View)
        inputs = leaves_in([call.arguments, [*call.keywords.values()]], View)
        self._views = [*dict.fromkeys([*inputs, *self._results])]

    def add_to(self, builder: Builder) -> None:
        arrays = [*map(builder.of, self._views)]
        writes = [*map(builder.of, (*self._results, *self.call.written))]
        if self.call.drawn is not None:
            # This array stands for the generators, so that no draw is dropped or moved.
            state = builder.notes.setdefault("generators", builder.bound_to(torch.zeros(1)))
            arrays, writes = [*arrays, state], [*writes, state]
        builder.add("call", self, arrays, writes=writes)

    def bind(self, tensors: Sequence[Tensor]) -> Callable[[], None]:
        """Returns the function that the core calls, given a tensor for each of the arrays."""
        call, tensor_of = self.call, dict(zip(self._views, tensors, strict=False))

        def convert(value: Any) -> Any:
            if isinstance(value, View):
                return tensor_of[value]
            return [*map(convert, value)] if type(value) in (list, tuple) else value

        operation, arguments = call.operation, convert(call.arguments)
        keywords = {name: convert(each) for name, each in call.keywords.items()}
        results, written = convert(self._results), convert(call.written)

        def run() -> None:
            if self.replayed is not None:
                for target, values in zip((*results, *written), self.replayed, strict=True):
                    target.copy_(values)
                return
            torch.get_num_threads()  # applies torch's limit to this thread, which may be an actor's
            found = leaves_in(operation(*arguments, **keywords), Tensor)
            for target, values in zip(results, found, strict=True):
                if values.shape != target.shape:
                    raise RuntimeError(
                        f"The result of {call.name} at {call.origin} changed its shape, which a "
                        "record cannot follow. Set learner.graph=false."
                    )
                if values is not target:
                    target.copy_(values)

        def run_with_gradients() -> None:
            with torch.enable_grad():
                run()

        # oneDNN's LSTM keeps what its backward pass needs only if gradients are enabled.
        return run_with_gradients if call.name == "mkldnn_rnn_layer" else run


def describe_torch_calls(calls: Sequence[TorchCall]) -> str:
    """Returns a clause for the log, or nothing if no step calls torch."""
    names = dict.fromkeys(each.call.name for each in calls)
    return f", which calls torch for {', '.join(names)}" if names else ""
