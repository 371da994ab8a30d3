"""The fused `RNN` operator: plain, LSTM and GRU layers, as loops over time.

Its parameters are one vector. First come the matrices of each layer and direction (input, hidden,
then the projection if there is one), and after all of them the two biases of each.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from convertkit.graph import limits
from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Dim, Shape
from convertkit.ir.expr import Expr, call
from convertkit.ir.program import Refusal, same_size
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.nn.activation import relu, sigmoid
from convertkit.ops.nn.fully_connected import dense
from convertkit.ops.registry import Attributes, at_least, converter
from convertkit.ops.tensor.concat import stack
from convertkit.ops.tensor.transpose import reverse

_GATES = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}


@dataclass
class _Cursor:
    """Reads one weight after another from the vector of parameters."""

    vector: Tensor
    position: Dim

    def take(self, *shape: Dim) -> Tensor:
        start, self.position = self.position, self.position + dims.product(shape)
        return build.view(shape, lambda at: self.vector[start + dims.flatten(at, shape)])

    def copy(self, size: Dim) -> Tensor:
        """Like `take`, but stored apart, so that a bundle need not keep the vector for a bias."""
        return build.compute([size], self.take(size).__getitem__)


def _cell(mode: str, from_input: Tensor, from_state: Tensor, states: list[Tensor]) -> list[Tensor]:
    """New states from the two halves of the gates: the input's, and the previous state's."""
    shape = states[-1].shape

    def part(x: Tensor, gate: int, at: Shape) -> Expr:
        return x[at[0], gate * shape[1] + at[1]]

    def both(gate: int, at: Shape) -> Expr:
        return part(from_input, gate, at) + part(from_state, gate, at)

    def gru(at: Shape) -> Expr:
        candidate = call(
            "tanh", part(from_input, 2, at) + sigmoid(both(0, at)) * part(from_state, 2, at)
        )
        keep = sigmoid(both(1, at))
        return (1 - keep) * candidate + keep * states[0][at]

    def memory(at: Shape) -> Expr:
        return sigmoid(both(1, at)) * states[1][at] + sigmoid(both(0, at)) * call(
            "tanh", both(2, at)
        )

    if mode == "lstm":
        cell = build.compute(shape, memory)
        return [
            build.compute(shape, lambda at: sigmoid(both(3, at)) * call("tanh", cell[at])),
            cell,
        ]
    if mode == "gru":
        return [build.compute(shape, gru)]
    squash = relu if mode == "rnn_relu" else lambda x: call("tanh", x)
    return [build.compute(shape, lambda at: squash(both(0, at)))]


def _direction(
    mode: str,
    inputs: Tensor,
    weights: tuple[Tensor, Tensor, Tensor | None],
    initial: list[Tensor],
    lengths: Tensor | None,
    backward: bool,
) -> tuple[Tensor, list[Tensor]]:
    hidden, bias, projection = weights
    steps = inputs.shape[0]

    def body(step: Dim, states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        time = steps - 1 - step if backward else step
        new = _cell(mode, build.row(inputs, time), dense(states[0], hidden, bias), states)
        if projection is not None:
            new[0] = dense(new[0], projection)
        if lengths is None:
            return new[:1], new

        def while_live(now: Tensor, after: Tensor) -> Tensor:
            return build.compute(
                now.shape,
                lambda at: expr.select(
                    expr.below(time, expr.to_dim(lengths[at[0]])), now[at], after[at]
                ),
            )

        blank = build.full(new[0].shape, 0, new[0].dtype)
        return [while_live(new[0], blank)], list(map(while_live, new, states))

    (outputs,), final = build.loop(steps, initial, body)
    return reverse(outputs, axis=(0,)) if backward else outputs, final


def _check(values: Attributes) -> None:
    at_least(1, "state_size", "num_layers", "projection_size")(values)
    if values["num_layers"] > limits.PARTS:
        raise Refusal(f"num_layers is over the limit of {limits.PARTS:,}")
    if values["projection_size"] and values["mode"] != "lstm":
        raise Refusal("only an LSTM has a projection")
    if values["lstm_state_clip_min"] is not None or values["lstm_state_clip_max"] is not None:
        raise Refusal("state clipping is defined by cuDNN alone, so it cannot be checked")


@converter("RNN", "_npx_rnn", ignore=["p", "lstm_state_clip_nan", "state_outputs"], check=_check)
def rnn(
    data: Tensor,
    parameters: Tensor,
    *rest: Tensor,
    state_size: int,
    num_layers: int,
    mode: Literal["rnn_relu", "rnn_tanh", "lstm", "gru"],
    bidirectional: bool = False,
    projection_size: int | None = None,
    use_sequence_length: bool = False,
    lstm_state_clip_min: float | None = None,
    lstm_state_clip_max: float | None = None,
) -> list[Tensor]:
    build.expect_ndim(data, 3)
    ways, gates, width = 1 + bidirectional, _GATES[mode] * state_size, projection_size or state_size
    widths = [width, state_size] if mode == "lstm" else [width]
    if len(rest) != len(widths) + use_sequence_length:
        raise Refusal(f"it needs {2 + len(widths) + use_sequence_length} inputs")
    states, lengths = rest[: len(widths)], rest[-1] if use_sequence_length else None
    dtypes.floating(data, parameters, *states)
    for state, size in zip(states, widths, strict=True):
        build.expect_shape(state, [num_layers * ways, data.shape[1], size])
    if lengths is not None:
        build.expect_shape(lengths, [data.shape[1]])

    parameters = build.ravel(parameters)
    first_bias = parameters.count - num_layers * ways * 2 * gates
    matrices, biases = _Cursor(parameters, 0), _Cursor(parameters, first_bias)
    finals = []
    for layer in range(num_layers):
        outputs = []
        for way in range(ways):
            inputs = dense(data, matrices.take(gates, data.shape[2]), biases.copy(gates))
            hidden = matrices.take(gates, width)
            projection = matrices.take(width, state_size) if projection_size else None
            initial = [build.row(state, layer * ways + way) for state in states]
            weights = (hidden, biases.copy(gates), projection)
            output, final = _direction(mode, inputs, weights, initial, lengths, bool(way))
            outputs.append(output)
            finals.append(final)
        data = build.concatenate(outputs, 2)
    same_size(matrices.position, first_bias)
    return [data, *(stack(*group) for group in zip(*finals, strict=True))]
