"""A captured update that runs as a CUDA graph."""

from collections.abc import Callable
from typing import Any

import torch

from hucc.capture.trace import NotCapturableError, Signature, first_difference
from hucc.core.devices import gpu_module
from hucc.training.experience.source import ShouldCancel
from hucc.training.parts import TrainingSetup
from hucc.training.updates.rates import Rates
from hucc.training.updates.recording import RecordedUpdate, record_update
from hucc_launch.common.errors import one_line


class CudaGraph:
    """Captures an update that has just been recorded, and has thus been found to be repeatable.

    A capture runs the update's Python code once more, but none of its kernels. It leaves the
    source paused.

    Raises:
        NotCapturableError: If CUDA refuses.
    """

    def __init__(
        self,
        setup: TrainingSetup,
        recorded: RecordedUpdate,
        rates: Rates,
        should_cancel: ShouldCancel,
    ) -> None:
        self._should_cancel = should_cancel
        self._setup, self._inputs, self._rates = setup, recorded.inputs, rates
        self.outputs, self.signature = recorded.outputs, recorded.trace.signature()
        gradients = [(each, each.grad) for each in setup.named_parameters().values()]
        self._graph, self._captured = self._capture()
        with torch.no_grad():  # the graph's own gradients hold nothing until it runs
            for parameter, gradient in gradients:
                if parameter.grad is not None and gradient is not None:
                    parameter.grad.copy_(gradient)
        self.description = f"{len(recorded.trace.calls):,} operations, run as a CUDA graph"

    def _capture(self) -> tuple[Any, Signature]:
        graph = gpu_module().CUDAGraph()
        # A capture takes over the GPU's generator, so a draw on another thread would raise.
        self._setup.source.pause(self._should_cancel)
        self._setup.prefetcher.wait(self._should_cancel)
        try:
            with (
                self._rates.replaced_by(list(self._rates.tensor)),
                gpu_module().graph(graph, capture_error_mode="thread_local"),
            ):
                recorded = record_update(self._setup, self._inputs, True)
                outputs = recorded.outputs
                self.outputs.means.copy_(outputs.means)
                if self.outputs.priorities is not None and outputs.priorities is not None:
                    self.outputs.priorities.copy_(outputs.priorities)
        except RuntimeError as error:
            raise NotCapturableError(f"CUDA could not capture it: {one_line(error)}") from error
        return graph, recorded.trace.signature()

    def rehearse(self, _: Callable[[], RecordedUpdate]) -> str | None:
        """Captures the update again, and returns a clause about any difference.

        The graph runs torch's own kernels, so only the operations need comparing.
        """
        try:
            line = first_difference(self._captured, self._capture()[1])
        except NotCapturableError as error:
            return str(error)
        return line and f"{line} no longer does what was recorded"

    def run(self) -> None:
        """Makes one update from the batch that is in the record's inputs."""
        self._graph.replay()
