"""One layer of torch.nn.LSTM, which on the CPU is one operation of oneDNN's.

T is time, B the batch and H the layer's width. The gates are in torch's order: input, forget,
candidate and output.
"""

from typing import Any, NamedTuple

from hucc.capture.lowerings.products import add_product, multiply_into, product, right_operand
from hucc.capture.lowerings.registry import lowers, require
from hucc.capture.values import Value

_LSTM_MODE = 2


class _Saved(NamedTuple):
    gates: Value  # [T, B, 4H], after their activations
    hidden: Value  # [T + 1, B, H], from the initial state on
    cells: Value  # [T + 1, B, H]
    squashed: Value  # [T, B, H]: tanh of each new cell


def _split(gates: Value) -> list[Value]:
    width = gates.shape[-1] // 4
    return [gates.narrow(-1, i * width, width) for i in range(4)]


def _rows(x: Value) -> Value:
    return x.reshape(x.shape[0] * x.shape[1], x.shape[2])


@lowers("mkldnn_rnn_layer")
def lstm(x: Value, *arguments: Any) -> tuple[Value, Value, Value, None]:
    w_input, w_hidden, b_input, b_hidden, h0, c0, is_reversed, _, mode, width, _, has_biases, *_ = (
        arguments
    )
    require(mode == _LSTM_MODE and has_biases and not is_reversed, "no biases, or both directions")
    builder, (steps, batch, _) = x.builder, x.shape
    gates = add_product(b_input + b_hidden, _rows(x), w_input.transposed())
    states = (builder.empty((steps + extra, batch, width)) for extra in (1, 1, 0))
    saved = _Saved(gates.reshape(steps, batch, 4 * width), *states)
    saved.hidden.select(0, 0).copy_from(h0.reshape(batch, width))
    saved.cells.select(0, 0).copy_from(c0.reshape(batch, width))
    recurrent = right_operand(w_hidden.transposed(), is_reused=True)
    for t in range(steps):
        now = saved.gates.select(0, t)
        multiply_into(now, saved.hidden.select(0, t), recurrent, start=now)
        enter, keep, new, show = _split(now)
        for gate in (now.narrow(1, 0, 2 * width), show):
            gate.assign(gate.apply("sigmoid"))
        new.assign(new.apply("tanh"))
        cell = saved.cells.select(0, t + 1)
        cell.assign((keep * saved.cells.select(0, t)).plus_product(enter, new))
        squashed = saved.squashed.select(0, t).assign(cell.apply("tanh"))
        saved.hidden.select(0, t + 1).assign(show * squashed)
    builder.notes[x.buffer, x.offset, w_input.buffer, w_input.offset, h0.buffer] = saved
    return (
        saved.hidden.narrow(0, 1, steps),
        saved.hidden.select(0, -1),
        saved.cells.select(0, -1),
        None,
    )


@lowers("mkldnn_rnn_layer_backward")
def lstm_backward(x: Value, *arguments: Any) -> tuple[Value, ...]:
    w_input, w_hidden, _, _, h0, _, y, _, _, dy, dh, dc, *_ = arguments
    builder, (steps, batch, width) = x.builder, y.shape
    saved: Any = builder.notes.get((x.buffer, x.offset, w_input.buffer, w_input.offset, h0.buffer))
    require(saved, "a forward pass from before the update")
    dh, dc = (builder.full((batch, width), d.reshape(batch, width) if d else 0) for d in (dh, dc))
    d_gates, recurrent = builder.empty(saved.gates.shape), right_operand(w_hidden, is_reused=True)
    for t in reversed(range(steps)):
        enter, keep, new, show = _split(saved.gates.select(0, t))
        d_enter, d_keep, d_new, d_show = _split(d_gates.select(0, t))
        squashed, dh = saved.squashed.select(0, t), dh + dy.select(0, t) if dy else dh
        shown = dh * show
        d_show.assign(shown * squashed * (1.0 - show))
        dc = dc.plus_product(shown, 1.0 - squashed * squashed)
        entered = dc * enter
        d_enter.assign(entered * new * (1.0 - enter))
        d_new.assign(entered * (1.0 - new * new))
        dc = dc * keep
        d_keep.assign(dc * saved.cells.select(0, t) * (1.0 - keep))
        dh = product(d_gates.select(0, t), recurrent)
    flat = _rows(d_gates)
    dx, d_bias = product(flat, w_input).reshape(*x.shape), flat.sum([0]).squeeze([0])
    inputs = _rows(x), _rows(saved.hidden.narrow(0, 0, steps))
    return dx, *(product(flat.transposed(), each) for each in inputs), d_bias, d_bias, dh, dc
