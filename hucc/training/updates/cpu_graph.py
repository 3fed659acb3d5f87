"""A captured update that the compiled core runs."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hucc import _native
from hucc.capture.checking import Result, repeat_and_compare, restore
from hucc.capture.noise import NoiseRows
from hucc.capture.program import Program, build_program
from hucc.capture.torch_calls import describe_torch_calls
from hucc.capture.trace import NotCapturableError, Trace, first_difference, tensor_bytes
from hucc.core.spaces import Array
from hucc.core.watchdog import POLL_S
from hucc.training.experience.source import Buffers, Feeder
from hucc.training.parts import TrainingSetup
from hucc.training.updates.rates import Rates
from hucc.training.updates.recording import RecordedUpdate
from hucc_launch.common.errors import one_line

# A burst has at most this many updates, and about this many multiplications.
_MAX_BURST, _BURST_WORK = 128, 2_000_000_000


class BurstLog(NamedTuple):
    """What happened in a burst of updates. Each array has a row for each update."""

    names: Sequence[str]
    metrics: Array  # float32 [updates, names]
    ids: Array  # int64 [updates, batch]
    new_weights: Mapping[int, int]  # `items_produced` after each row whose weights were published
    seconds: float  # spent on updates, and not on waiting for batches


def program_for(setup: TrainingSetup, trace: Trace) -> Program:
    """Builds a program of the learner's, with its kernels, threads and precision."""
    bfloat16 = setup.config.learner.precision == "bfloat16"
    return build_program(trace, *setup.kernels, bfloat16=bfloat16)


class CpuGraph:
    """Builds a program from a recorded update, and repeats that update with it as a check.

    Raises:
        NotCapturableError: If the core cannot run the update. Then torch's result remains.
    """

    def __init__(self, setup: TrainingSetup, recorded: RecordedUpdate, rates: Rates) -> None:
        self._setup, self._recorded, self._rates = setup, recorded, rates
        self.outputs, self.signature = recorded.outputs, recorded.trace.signature()
        self._program = program = program_for(setup, recorded.trace)
        self.description = (
            f"{len(recorded.trace.calls):,} operations, run by the compiled core "
            f"({setup.kernels[0]})"
        ) + describe_torch_calls(program.torch_calls)
        self._rows = rows = min(_MAX_BURST, 1 + _BURST_WORK // max(program.multiplications, 1))
        self._noise = NoiseRows(recorded.trace, rows)
        self._rate_rows = torch.zeros(rows, len(rates.tensor))
        inputs = zip(
            (*(each.drawn for each in program.noise), rates.tensor),
            (*self._noise.tensors, self._rate_rows),
            strict=True,
        )
        self._burst = _native.Burst(
            program.native,
            [(tensor_bytes(target), tensor_bytes(values)) for target, values in inputs],
            tensor_bytes(self.outputs.means),
            len(recorded.inputs.ids),
            rows,
        )
        self._log = self._burst.log()
        if difference := self.repeat(recorded):
            raise NotCapturableError(difference)
        recorded.trace.before.clear()  # frees the copies

    def repeat(self, recorded: RecordedUpdate) -> str | None:
        """Makes again the update that torch has just made, which has this graph's signature.

        Returns None if the results agree, and then the graph's remain. Otherwise it returns a
        clause about the difference, and torch's remain.
        """
        difference = self._compare(recorded)
        if not difference:
            for own, other in zip(self._recorded.gradients, recorded.gradients, strict=False):
                if own.parameter.grad is other.values:
                    own.parameter.grad = own.values
            self._rows_to_draw = self._rows  # the leading rows of noise, which are used up
            self._feeder = self._open_feeder()  # anew, as the weights to publish may have moved
        return difference

    def _compare(self, recorded: RecordedUpdate) -> str | None:
        theirs, ours = recorded.outputs, self.outputs
        if theirs.names != ours.names or (theirs.priorities is None) != (ours.priorities is None):
            return "the record and torch gave different metrics"
        results = [*map(Result, ours.names, theirs.means, ours.means)]
        if theirs.priorities is not None and ours.priorities is not None:
            results.append(Result("the priorities", theirs.priorities, ours.priorities))
        results += [
            Result(f"the gradient of {own.name}", other.values, own.values, own.parameter)
            for own, other in zip(self._recorded.gradients, recorded.gradients, strict=False)
            if own.parameter is other.parameter
        ]
        self._rates.load()
        difference = repeat_and_compare(recorded.trace, self._program, results, self._inputs())
        return difference and f"the record and torch disagreed on {difference}"

    def _inputs(self) -> Iterator[Tensor]:
        yield from self._recorded.inputs.data.values()
        for module in self._setup.named_modules().values():
            yield from module.parameters(recurse=False)

    def rehearse(self, record: Callable[[], RecordedUpdate]) -> str | None:
        """Lets torch and the program each make an update, and undoes it. Returns any difference."""
        with self._undoing() as undo:
            try:
                recorded = record()
            except NotCapturableError as error:
                return str(error)
            except Exception as error:
                undo()
                return None if self._raises() else f"torch raised an error ({one_line(error)})"
            try:
                if line := first_difference(self.signature, recorded.trace.signature()):
                    return f"{line} no longer does what was recorded"
                return self._compare(recorded)
            finally:
                restore(recorded.trace.before)

    def _raises(self) -> bool:
        try:
            self.run()
        except Exception:
            return True
        return False

    @contextlib.contextmanager
    def _undoing(self) -> Iterator[Callable[[], None]]:
        lasting = self._recorded.trace.lasting
        memory = {each: each.memory.copy() for each in lasting if each.memory is not None}
        gradients = {each: each.grad for each in self._setup.named_parameters().values()}
        states = [(each, each.get_state()) for each, _ in self._recorded.trace.generators.values()]

        def undo() -> None:
            restore(memory)
            for parameter, gradient in gradients.items():
                parameter.grad = gradient
            for generator, state in states:
                generator.set_state(state)

        try:
            yield undo
        finally:
            undo()

    def run(self) -> None:
        """Makes one update from the batch that is in the record's inputs."""
        self._program.draw_noise()
        self._program.native.run()

    def _open_feeder(self) -> Feeder | None:
        if getattr(self._setup.learner, "prepare", None):
            return None
        inputs = self._recorded.inputs
        buffers = Buffers(inputs.data, inputs.weights, self.outputs.priorities, self._rows)
        return self._setup.source.open_feeder(buffers)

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
        if len(self._rates.tensor):
            self._rate_rows.numpy()[:limit] = self._rates.values(range(updates, updates + limit))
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
