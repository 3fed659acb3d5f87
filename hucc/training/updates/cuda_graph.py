"""A captured update that runs as a CUDA graph."""

import torch

from hucc.capture.recorder import Recorder
from hucc.capture.trace import NotCapturableError
from hucc.core.devices import gpu_module
from hucc.training.setup import TrainingSetup
from hucc.training.updates.rates import Rates
from hucc.training.updates.recording import RecordedUpdate, run_update
from hucc_launch.interface import one_line


class CudaGraph:
    """Captures an update that has just been recorded, and has thus been found to be repeatable.

    A capture runs the update's Python code once more, but none of its kernels.

    Raises:
        NotCapturableError: If CUDA refuses.
    """

    def __init__(self, setup: TrainingSetup, recorded: RecordedUpdate, rates: Rates) -> None:
        gpu, self._outputs = gpu_module(), recorded.outputs
        self._graph = gpu.CUDAGraph()
        groups = rates.dicts
        numbers = [group["lr"] for group in groups]
        gradients = [(each, each.grad) for each in setup.model.parameters()]
        try:
            for group, rate in zip(groups, rates.tensor, strict=True):
                group["lr"] = rate
            # Actor threads may use the GPU meanwhile. The recorder keeps the update from ticking.
            with gpu.graph(self._graph, capture_error_mode="thread_local"):
                outputs = Recorder(setup.device).record(lambda: run_update(setup, recorded.inputs))
                self._outputs.means.copy_(outputs.means)
                if self._outputs.priorities is not None and outputs.priorities is not None:
                    self._outputs.priorities.copy_(outputs.priorities)
        except RuntimeError as error:
            raise NotCapturableError(f"CUDA could not capture it: {one_line(error)}") from error
        finally:
            for group, number in zip(groups, numbers, strict=True):
                group["lr"] = number
        with torch.no_grad():  # the graph's own gradients hold nothing until it runs
            for parameter, gradient in gradients:
                if parameter.grad is not None and gradient is not None:
                    parameter.grad.copy_(gradient)
        self.description = f"{len(recorded.trace.calls):,} operations, run as a CUDA graph"

    def run(self) -> None:
        """Makes one update from the batch that is in the record's inputs."""
        self._graph.replay()
