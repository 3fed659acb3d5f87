"""A captured update that the compiled core runs."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hucc import _native
from hucc.capture.driver import Record, Recording
from hucc.capture.noise import NoiseRows
from hucc.capture.torch_calls import describe_torch_calls
from hucc.capture.trace import tensor_bytes
from hucc.core.spaces import Array
from hucc.core.watchdog import POLL_S
from hucc.training.experience.source import Buffers
from hucc.training.parts import TrainingSetup
from hucc.training.prefetcher import DeviceBatch
from hucc.training.updates.rates import Rates
from hucc.training.updates.recording import Outputs, RecordedUpdate

# A burst has at most this many updates, and about this many multiplications.
_MAX_BURST, _BURST_WORK = 128, 5_000_000_000


class BurstLog(NamedTuple):
    """What happened in a burst of updates. Each array has a row for each update."""

    names: Sequence[str]
    metrics: Array  # float32 [updates, names]
    ids: Array  # int64 [updates, batch]
    new_weights: Mapping[int, int]  # `items_produced` after each row whose weights were published
    seconds: float  # spent on updates, and not on waiting for batches


def bfloat16_in(setup: TrainingSetup) -> bool:
    return setup.config.learner.precision == "bfloat16"


class CpuGraph(Record[Outputs]):
    """The record of an update, which the core can also repeat on a source's batches."""

    def __init__(self, setup: TrainingSetup, recorded: RecordedUpdate, rates: Rates) -> None:
        self._setup, self._batch, self._rates = setup, recorded.inputs, rates
        inputs = functools.partial(_batch_and_weights, setup, recorded.inputs)
        super().__init__(recorded, inputs, setup.kernels, bfloat16=bfloat16_in(setup))
        program = self.program
        self.description = (
            f"{len(recorded.trace.calls):,} operations, run by the compiled core "
            f"({setup.kernels[0]})"
        ) + describe_torch_calls(program.torch_calls)
        self._rows = rows = min(_MAX_BURST, 1 + _BURST_WORK // max(program.multiplications, 1))
        self._noise = NoiseRows(recorded.trace, rows)
        self._rate_rows = torch.zeros(rows, len(rates.tensor))
        varying = [
            *zip((each.drawn for each in program.noise), self._noise.tensors, strict=True),
            (rates.tensor, self._rate_rows),
        ]
        self._schedules = []
        for schedule, value in setup.clock.changing_in_bursts():
            self._schedules.append((schedule, values := value.new_zeros(rows)))
            varying.append((value, values))
        self._burst = _native.Burst(
            program.native,
            [(tensor_bytes(target), tensor_bytes(values)) for target, values in varying],
            tensor_bytes(self.outputs.means),
            len(recorded.inputs.ids),
            rows,
        )
        self._log = self._burst.log()
        self._open_feeder()

    def repeat(self, recording: Recording[Outputs]) -> str | None:
        if not (difference := super().repeat(recording)):
            self._open_feeder()  # anew, as the weights to publish may have moved
        return difference

    def _open_feeder(self) -> None:
        self._rows_to_draw = self._rows  # the leading rows of noise, which are used up
        buffers = Buffers(
            self._batch.data, self._batch.weights, self.outputs.priorities, self._rows
        )
        prepares = self._setup.learner.prepare or self._setup.learner._reward_scale
        self._feeder = None if prepares else self._setup.source.open_feeder(buffers)

    def prepare_burst(self, updates: int, most: int | None, computes_targets: bool) -> int:
        """Returns the most updates that a burst could make now, which may be none."""
        most = self._rows if most is None else min(most, self._rows)
        return self._feeder.prepare(updates, most, computes_targets) if self._feeder and most else 0

    def burst(
        self, updates: int, limit: int, max_steps: int, targets: _native.Program | None
    ) -> BurstLog:
        """Makes up to `limit` updates.

        Args:
            updates: How many the run has made.
            limit: What `prepare_burst` has just returned.
            max_steps: It stops once the source has taken this many steps.
            targets: Computes a rollout's targets.
        """
        assert self._feeder
        self._noise.draw(min(limit, self._rows_to_draw))
        counts = range(updates, updates + limit)
        if len(self._rates.tensor):
            self._rate_rows.numpy()[:limit] = self._rates.values(counts)
        for schedule, values in self._schedules:
            values.numpy()[:limit] = self._setup.clock.numbers_of(schedule, counts)
        # A deterministic run must make all the updates that it has drawn noise for.
        waits = not self._setup.config.deterministic
        limits = limit, max_steps, POLL_S if waits else np.inf
        made = self._burst.run(self._feeder.native, targets, updates, *limits, waits)
        self._rows_to_draw = made if limit >= self._rows_to_draw else self._rows_to_draw
        log = self._log
        published = enumerate(log["published"][:made].tolist())
        return BurstLog(
            self.outputs.names,
            log["metrics"][:made],
            log["ids"][:made],
            {row: items for row, items in published if items >= 0},
            sum(log["seconds"][:made].tolist()),
        )


def _batch_and_weights(setup: TrainingSetup, batch: DeviceBatch) -> Iterator[Tensor]:
    yield from batch.data.values()
    for module in setup.named_modules().values():
        yield from module.parameters(recurse=False)
