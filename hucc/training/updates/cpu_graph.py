"""A captured update that the compiled core runs."""

import time

import torch

from hucc import _native
from hucc.capture.checking import repeat_and_compare
from hucc.capture.program import build_program
from hucc.capture.trace import NotCapturableError, tensor_bytes
from hucc.core.watchdog import POLL_S
from hucc.training.engine import MAX_KERNEL_THREADS
from hucc.training.experience.source import BurstLog, UpdateMemory
from hucc.training.setup import TrainingSetup
from hucc.training.updates.rates import Rates
from hucc.training.updates.recording import RecordedUpdate

# A burst has at most this many updates, and about this many multiplications.
_MAX_BURST, _BURST_WORK = 128, 2_000_000_000
# In an update with more multiplications than this, torch loses no time between operations.
_LARGE_UPDATE = 5_000_000_000


class CpuGraph:
    """Builds a program from a recorded update, and repeats that update with it as a check.

    Raises:
        NotCapturableError: If the core cannot run the update. Then torch's result remains.
    """

    def __init__(self, setup: TrainingSetup, recorded: RecordedUpdate, rates: Rates) -> None:
        trace, inputs, outputs = recorded.trace, recorded.inputs, recorded.outputs
        threads = min(torch.get_num_threads(), MAX_KERNEL_THREADS)
        kernels = setup.kernels or (_native.instruction_sets()[0], _native.ThreadPool(threads))
        self._program = program = build_program(trace, *kernels)
        if program.multiplications > _LARGE_UPDATE and setup.config.learner.graph is not True:
            raise NotCapturableError("it is so large that torch is as fast")
        results = dict(zip(outputs.names, outputs.means, strict=True))
        results |= {} if outputs.priorities is None else {"the priorities": outputs.priorities}
        if difference := repeat_and_compare(trace, program, results):
            raise NotCapturableError(f"the record and torch disagreed on {difference}")
        self.description = (
            f"{len(trace.calls):,} operations, run by the compiled core ({kernels[0]})"
        )
        self._ticking, self._rates, self._names = trace.ticking, rates, outputs.names

        self._rows = rows = min(_MAX_BURST, 1 + _BURST_WORK // max(program.multiplications, 1))
        noise = [each.drawn.new_empty(rows, *each.drawn.shape) for each in program.noise]
        self._noise_by_row = list(zip(*noise, strict=True))
        self._rows_to_draw = rows  # the leading rows of noise, which are used up
        self._rate_rows = torch.zeros(rows, len(rates.tensor))
        targets = [*(each.drawn for each in program.noise), rates.tensor]
        feeds = zip(
            map(tensor_bytes, targets), map(tensor_bytes, (*noise, self._rate_rows)), strict=True
        )
        memory = UpdateMemory(
            program.native, inputs.data, inputs.weights, [*feeds], outputs.means, outputs.priorities
        )
        self._bursts = (
            None
            if getattr(setup.learner, "prepare", None)
            else setup.source.open_bursts(memory, rows)
        )

    def run(self) -> None:
        """Makes one update from the batch that is in the record's inputs."""
        self._program.draw_noise()
        self._program.native.run()

    def burst_limit(self, most: int) -> int:
        """Returns the most updates that a burst could make now, which may be none."""
        return self._bursts.limit(min(most, self._rows)) if self._bursts and most else 0

    def burst(self, updates: int, limit: int, max_steps: int) -> BurstLog:
        """Makes up to `limit` updates, and advances what ticks.

        Args:
            updates: How many the run has made.
            limit: What `burst_limit` has just returned.
            max_steps: It stops once the source has taken this many steps.
        """
        assert self._bursts
        for row in self._noise_by_row[: min(limit, self._rows_to_draw)]:
            self._program.draw_noise(row)
        if self._rates.groups:
            self._rate_rows.numpy()[:limit] = self._rates.values(range(updates, updates + limit))
        made, deadline = 0, time.monotonic() + POLL_S
        while made < limit:
            wanted = min([limit - made, *(each.remaining for each in self._ticking)])
            left_s = max(0.0, deadline - time.monotonic())
            count, may_continue = self._bursts.run(made, updates + made, wanted, max_steps, left_s)
            made += count
            for each in self._ticking:
                each.advance(count)
            if not may_continue:
                break
        self._rows_to_draw = made if limit >= self._rows_to_draw else self._rows_to_draw
        return self._bursts.log(self._names, updates, made)
