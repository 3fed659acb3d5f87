"""Makes an update's graph from recordings, and checks it against further ones."""

from collections.abc import Callable

from hucc.capture.checking import restore, snapshot
from hucc.capture.trace import NotCapturableError, first_difference
from hucc.training.experience.source import ShouldCancel
from hucc.training.parts import TrainingSetup
from hucc.training.prefetcher import DeviceBatch
from hucc.training.ranks.sync import RankSync
from hucc.training.updates import recording
from hucc.training.updates.contract import PythonValues
from hucc.training.updates.cpu_graph import CpuGraph
from hucc.training.updates.cuda_graph import CudaGraph
from hucc.training.updates.inputs import load_inputs
from hucc.training.updates.rates import Rates
from hucc.training.updates.recording import RecordedUpdate

# The most recordings in a row that may differ, although no user's code has run between them.
_MAX_ATTEMPTS = 6
OTHER_RANK = "another rank's does"

Graph = CpuGraph | CudaGraph


class Capture:
    """A graph, and the fixed tensors that it reads.

    Attributes:
        inputs: They hold the batch.
        graph: That of the last recording.
        is_steady: Whether the graph has also been right for the update after its own.
    """

    def __init__(
        self, setup: TrainingSetup, should_cancel: ShouldCancel, sync: RankSync | None
    ) -> None:
        self._setup, self._should_cancel, self._sync = setup, should_cancel, sync
        self.inputs: DeviceBatch | None = None
        self.graph: Graph | None = None
        self.rates, self.is_steady, self._attempts = Rates(setup), False, 0

    def record(self, batch: DeviceBatch) -> RecordedUpdate:
        """Makes an update in torch."""
        if len(self.rates.groups) != len(self.rates.tensor):
            self.rates, self.graph = Rates(self._setup), None
        self.inputs = load_inputs(batch, self.inputs)
        return self._run_recorded(is_rehearsal=False)

    def adopt(
        self, recorded: RecordedUpdate, follows_user_code: bool, error: Callable[[str], Exception]
    ) -> Graph:
        """Returns a graph that has made this update again.

        Raises:
            NotCapturableError: If no graph should be used.
            Exception: The `error` for a difference between torch and the earlier graph.
        """
        if not self._sync:
            return self._adopt(recorded, follows_user_code, error)
        # Each rank checks its graph alone. Then all keep torch's result, or all their graphs'.
        after = snapshot(recorded.trace.lasting, recorded.trace.before)
        try:
            with self._sync.ranks.alone():
                graph = self._adopt(recorded, follows_user_code, error)
        except NotCapturableError:
            self._sync.all_gather(ready=False)
            restore(after)
            raise
        if not self._sync.all_gather():
            restore(after)
            raise NotCapturableError(OTHER_RANK)
        recorded.undo()
        self.rates.load()
        graph.run()
        return graph

    def _adopt(
        self, recorded: RecordedUpdate, follows_user_code: bool, error: Callable[[str], Exception]
    ) -> Graph:
        self._raising_refusal(recorded)
        graph, was_steady = self.graph, self.is_steady
        line = graph and first_difference(graph.signature, recorded.trace.signature())
        is_same = graph is not None and not line
        self.is_steady = is_same and (was_steady or not follows_user_code)
        self._attempts = 0 if is_same or follows_user_code else self._attempts + 1
        if self._attempts > _MAX_ATTEMPTS:
            what = f"the operation at {line}" if line else "the fields or the shapes of its batches"
            raise NotCapturableError(f"something keeps changing: {what}")
        if not (is_same and isinstance(graph, CpuGraph)):
            graph = self.graph = None  # frees its memory first
            if self._setup.device.type == "cpu":
                self.graph = CpuGraph(self._setup, recorded, self.rates)
            else:
                self.graph = CudaGraph(self._setup, recorded, self.rates, self._should_cancel)
            return self.graph
        if difference := graph.repeat(recorded):
            raise error(difference)
        if self.is_steady and not was_steady and self.rates.groups:
            self._require_substituted_rates(graph)
        return graph

    def _require_substituted_rates(self, graph: CpuGraph) -> None:
        """With other rates, the update must have the same record."""
        others = [0.5 * group["lr"] + 1e-5 for _, group in self.rates.groups]
        with self.rates.replaced_by(others):
            if self.rehearse(graph):
                raise NotCapturableError("it reads a learning rate that has a schedule")

    def rehearse(self, graph: Graph) -> str | None:
        gradients = {each: each.grad for each in self._setup.named_parameters().values()}
        try:
            return graph.rehearse(
                lambda: self._raising_refusal(self._run_recorded(is_rehearsal=True))
            )
        finally:
            for parameter, gradient in gradients.items():
                parameter.grad = gradient

    def _run_recorded(self, is_rehearsal: bool) -> RecordedUpdate:
        setup, declared = self._setup, self._setup.user_code.declared
        assert self.inputs
        values = PythonValues(setup, declared, self._should_cancel, is_rehearsal)
        declares_all = is_rehearsal or setup.config.learner.graph is True
        recorded = recording.record_update(setup, self.inputs, declares_all)
        recorded.trace.refusal = recorded.trace.refusal or values.change()
        return recorded

    def _raising_refusal(self, recorded: RecordedUpdate) -> RecordedUpdate:
        if recorded.trace.refusal:
            raise NotCapturableError(recorded.trace.refusal)
        self.rates.substitute(recorded)
        self.rates.load()
        return recorded
