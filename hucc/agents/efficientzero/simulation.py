"""The network's part in a tree search: one step of the learnt model, from a node of each tree."""

import logging
import sys

import torch
from torch import Tensor

from hucc.agents.efficientzero.losses import expectation
from hucc.agents.efficientzero.networks import Network
from hucc.capture.driver import Record, may_capture, record_call
from hucc.capture.trace import NotCapturableError
from hucc.core.spaces import Array, Arrays
from hucc.core.tensors import Tensors
from hucc.core.torch_private import module_hooks

log = logging.getLogger(__name__)


class Simulator:
    """Holds the hidden state and the LSTM memory of each node, for up to `trees` trees at once.

    Node n of tree t is in row `n * size + t`, where `size` is the number of trees in this search.
    """

    def __init__(
        self, network: Network, simulations: int, trees: int, device: torch.device
    ) -> None:
        self.network, self._simulations, self.trees = network, simulations, trees
        # The last simulation's node is never expanded, so it needs no row.
        self._states = torch.empty(simulations * trees, *network.shape, device=device)
        self._memories = torch.empty(simulations * trees, network.memory_width, device=device)

    def start(self, roots: Tensor) -> None:
        self._size = size = len(roots)
        self._states[:size], self._memories[:size] = roots, 0

    def simulate(self, simulation: int, request: Arrays) -> Array:
        """Makes the node that the forest requests in each tree, and returns its `pack_outputs`."""
        results, size = self._results(request), self._size
        if simulation < self._simulations:
            rows = slice(simulation * size, (simulation + 1) * size)
            self._states[rows], self._memories[rows] = (
                results["state"][:size],
                results["memory"][:size],
            )
        return results["outputs"][:size].numpy(force=True)

    def _results(self, request: Arrays) -> Tensors:
        return self._step(
            *(torch.from_numpy(each).to(self._states.device) for each in request.values())
        )

    def _step(self, parents: Tensor, actions: Tensor, continues_prefix: Tensor) -> Tensors:
        network = self.network
        state = network.dynamics(self._states.index_select(0, parents), actions)
        seen, memory = network.step_lstm(
            network.features(state), self._memories.index_select(0, parents)
        )
        outputs = pack_outputs(expectation(network.prefix_head(seen)), *network.predict(state))
        return {"state": state, "memory": memory * continues_prefix, "outputs": outputs}


class CapturedSimulator(Simulator):
    """Runs a record of the step on the CPU, always for the full number of trees."""

    def __init__(self, network: Network, simulations: int, trees: int) -> None:
        super().__init__(network, simulations, trees, torch.device("cpu"))
        self._states.zero_(), self._memories.zero_()  # unused trees read these
        self._request = torch.zeros(trees).long(), torch.zeros(trees).long(), torch.zeros(trees, 1)
        self._record: Record[Tensors] | None = None
        self.refusal: str | None = None  # why it runs in torch, once that is known

    def _results(self, request: Arrays) -> Tensors:
        for tensor, array in zip(self._request, request.values(), strict=True):
            tensor.numpy()[: len(array)] = array
        if self._record:
            self._record.run()
            return self._record.outputs
        modules = list(self.network.modules())
        if sys.gettrace() or sys.getprofile() or any(map(module_hooks, modules)):
            self.refusal = "a hook, a debugger or a profiler would be skipped"
        if self.refusal:
            return self._step(*self._request)
        recording = record_call(lambda: self._step(*self._request), modules)
        try:
            self._record = Record(recording, self.network.parameters)
        except NotCapturableError as error:
            self.refusal = str(error)
        return recording.outputs


class SimulatorCache:
    """Keeps a captured simulator while one network is searched with. It is not thread-safe."""

    def __init__(self, purpose: str, simulations: int) -> None:
        self._purpose, self._simulations, self._is_refused = purpose, simulations, False
        self._simulator: CapturedSimulator | None = None

    def get(self, network: Network, trees: int) -> Simulator | None:
        """Returns a simulator for up to this many trees, or None if the search must use torch."""
        held = self._simulator
        if held and held.refusal:
            log.info("%s runs in torch, because %s.", self._purpose, held.refusal)
            self._is_refused, self._simulator = True, None
        is_suitable = held and held.network is network and held.trees >= trees
        if may_capture() and not (self._is_refused or is_suitable):
            self._simulator = CapturedSimulator(network, self._simulations, trees)
        return self._simulator


def pack_outputs(prefix: Tensor, value_logits: Tensor, policy_logits: Tensor) -> Tensor:
    """Joins the model's outputs, so that a simulation waits for the device once: [B, 2 + A]."""
    return torch.cat(
        [prefix.unsqueeze(1), expectation(value_logits).unsqueeze(1), policy_logits], 1
    )
