"""Converts a policy to ONNX, and checks the result against the policy itself."""

import contextlib
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hucc.core.errors import HuccError, check_writable
from hucc.core.extras import require_extra
from hucc.core.spaces import Arrays, Layout
from hucc.evaluation.policy import Policy, Trained
from hucc.tools.onnx_export.examples import random_observations
from hucc.tools.onnx_export.graph import NEXT_STATE, STATE, PolicyGraph
from hucc_launch.common.errors import one_line
from hucc_launch.common.files import atomic_file

# The oldest that torch writes reliably. ONNX Runtime reads them from version 1.14.
_OPSET, _IR_VERSION = 18, 8
_TRACED_ROWS = 5  # torch takes a size of 0 or 1 for a constant
_CHECKED_ROWS, _CHECKED_STEPS = (1, 32), 4
_MIN_AGREEMENT = 0.95  # rounding can tip a near tie between two actions


def export_onnx(trained: Trained, path: Path) -> list[tuple[str, str, str]]:
    """Writes the model. Returns "input" or "output", the name and the type of each of its arrays.

    Raises:
        HuccError: If the policy cannot be exported, or the model's actions differ from its own.
    """
    for module in ("onnxscript", "onnxruntime"):
        require_extra(module, "onnx", "--onnx")
    check_writable(path)
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    if getattr(settings := trained.config.agent, "eval_epsilon", 0):  # a model draws nothing
        greedy = settings.model_copy(update={"eval_epsilon": 0})
        trained = trained._replace(agent=greedy.build(trained.wrapping.spaces))
    graph = PolicyGraph(trained).eval()
    content = _converted(graph)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        agreement = np.mean(np.concatenate([_agreement(graph, session, n) for n in _CHECKED_ROWS]))
    except Exception as error:  # ONNX Runtime's errors have no base class of their own
        raise _refusal(f"ONNX Runtime cannot run the model ({one_line(error)})") from error
    if agreement < _MIN_AGREEMENT:
        raise _refusal(f"only {agreement:.0%} of the model's actions equal the policy's")
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(path) as file:
        file.write(content)
    sides = {"input": session.get_inputs(), "output": session.get_outputs()}
    return [
        (
            side,
            each.name,
            f"{each.type[len('tensor(') : -1]} {['batch', *each.shape[1:]]}".replace("'", ""),
        )
        for side, arrays in sides.items()
        for each in arrays
    ]


def _refusal(why: str) -> HuccError:
    return HuccError(
        f"--onnx: {why}, so nothing was written. In a model or a `greedy` of your own, write "
        "x.shape[0] for len(x), draw no random numbers, and don't branch on a tensor's values."
    )


def _start(graph: PolicyGraph, rows: int) -> Arrays:
    return {STATE + k: np.zeros((rows, *f.shape), f.dtype) for k, f in graph.state.items()}


@torch.no_grad()
def _converted(graph: PolicyGraph) -> bytes:
    inputs = random_observations(graph.layout, _TRACED_ROWS) | _start(graph, _TRACED_ROWS)
    arguments = tuple(map(torch.from_numpy, inputs.values()))
    graph(*arguments)  # fills the caches of constants with real tensors
    batch = {0: torch.export.Dim("batch")}
    try:
        with _quietly(), _with_lstm_states_mended(graph):
            program: Any = torch.onnx.export(
                graph,
                arguments,
                input_names=list(graph.inputs),
                output_names=graph.outputs,
                dynamic_shapes=(tuple(batch for _ in arguments),),
                opset_version=_OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = one_line(error.__cause__ or error)[:300]
        raise _refusal(f"torch cannot export this policy ({cause})") from error
    model = program.model_proto
    model.ir_version = _IR_VERSION
    # That version lacks these notes, which also hold stack traces with the paths of this machine.
    body = model.graph
    for part in (body, *body.node, *body.input, *body.output, *body.value_info, *body.initializer):
        part.ClearField("metadata_props")
    return bytes(model.SerializeToString())


@contextlib.contextmanager
def _with_lstm_states_mended(graph: PolicyGraph) -> Iterator[None]:
    """While torch 2.11 traces an LSTM with a batch of any size, its state gets an axis too many."""

    def mended(_: object, __: object, result: Any) -> Any:
        output, state = result
        return output, tuple(x.reshape(-1, *x.shape[2:]) if x.dim() == 4 else x for x in state)

    with contextlib.ExitStack() as hooks:
        for module in graph.modules():
            if type(module).forward is torch.nn.LSTM.forward:
                hooks.enter_context(module.register_forward_hook(mended))
        yield


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own internals, which a user cannot act on."""
    earlier = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(earlier)


def _agreement(graph: PolicyGraph, session: Any, rows: int) -> Any:
    """Returns, for each row of some steps, whether the model and the policy act alike."""
    policy, state, alike = Policy(graph.agent, graph.model, graph.wrapping), _start(graph, rows), []
    action = Layout(graph.wrapping.inner.action, "action")
    taken = {each.name for each in session.get_inputs()}
    for step in range(_CHECKED_STEPS):
        flat = random_observations(graph.layout, rows, step)
        given = {name: array for name, array in (flat | state).items() if name in taken}
        results = dict(zip(graph.outputs, session.run(graph.outputs, given), strict=True))
        state = {STATE + name: results[NEXT_STATE + name] for name in graph.state}
        expected = action.flatten(policy(graph.layout.nest(flat))).items()
        close = [
            np.isclose(results[k], rows_, 1e-3, 1e-4).reshape(rows, -1) for k, rows_ in expected
        ]
        alike.append(np.concatenate(close, 1).all(1))
    return np.concatenate(alike)
