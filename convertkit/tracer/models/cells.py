"""Recurrent cells under Gluon's parameter names. In a sequence, time is the first axis."""

from __future__ import annotations

from typing import Any, Sequence

from mxnet import np, npx
from mxnet.gluon import HybridBlock, Parameter

from ..exports import Rejected
from .loops import scan
from .parts import Array, Input, linear

GATES = {"lstm": 4, "gru": 3, "rnn_relu": 1, "rnn_tanh": 1}


def cell_mode(setting: str, stated: str | None, names: dict[str, str], gates: int | None) -> str:
    """The fused operator's mode. `names` gives it for each value that `setting` can have."""
    fitting = [name for name, mode in names.items() if gates in (None, GATES[mode])]
    if not fitting:
        raise Rejected(f"its cells have {gates} gates, which no {setting} has")
    if stated is None and gates is not None and len(fitting) > 1:
        raise Rejected(
            f"the weights cannot tell the {setting}: set it to {' or '.join(fitting)} "
            "in --model-config"
        )
    if stated not in (None, *fitting):
        raise Rejected(f"{setting}={stated} is set, and the weights have {' or '.join(fitting)}")
    return names[stated or fitting[0]]


def _affine(x: Array, weight: Any, bias: Any) -> Array:
    return linear(x, weight.data(), bias.data())


def zero_state(lengths: Array, size: int) -> Array:
    """A row of zeros for each element of a vector."""
    return np.tile(np.expand_dims(np.zeros_like(lengths).astype("float32"), 1), (1, size))


def state_inputs(sizes: Sequence[int]) -> list[Input]:
    """The inputs that carry each beam's recurrent states from step to step."""
    return [Input(f"state{n}", ("rows", size), "float32", "state") for n, size in enumerate(sizes)]


class Cell(HybridBlock):
    """One recurrent cell. Its states are [output], or [output, memory cell] for an LSTM."""

    def __init__(self, mode: str, inputs: int, size: int) -> None:
        super().__init__()
        self.mode, self.size, width = mode, size, GATES[mode] * size
        self.state_sizes = [size, size] if mode == "lstm" else [size]
        self.i2h_weight = Parameter("i2h_weight", shape=(width, inputs))
        self.h2h_weight = Parameter("h2h_weight", shape=(width, size))
        self.i2h_bias = Parameter("i2h_bias", shape=(width,))
        self.h2h_bias = Parameter("h2h_bias", shape=(width,))

    def advance(self, x: Array, states: Sequence[Array]) -> list[Array]:
        return self._gated(_affine(x, self.i2h_weight, self.i2h_bias), states)

    def _gated(self, fresh: Array, states: Sequence[Array]) -> list[Array]:
        carried = _affine(states[0], self.h2h_weight, self.h2h_bias)
        if self.mode == "lstm":
            admit, keep, candidate, emit = np.split(fresh + carried, 4, axis=1)
            memory = npx.sigmoid(keep) * states[1] + npx.sigmoid(admit) * np.tanh(candidate)
            return [npx.sigmoid(emit) * np.tanh(memory), memory]
        if self.mode == "gru":
            new, old = np.split(fresh, 3, axis=1), np.split(carried, 3, axis=1)
            reset, keep = npx.sigmoid(new[0] + old[0]), npx.sigmoid(new[1] + old[1])
            return [(1 - keep) * np.tanh(new[2] + reset * old[2]) + keep * states[0]]
        return [npx.activation(fresh + carried, "relu" if self.mode == "rnn_relu" else "tanh")]

    def unrolled(self, x: Array, live: Array, lengths: Array) -> tuple[Array, list[Array]]:
        """The outputs and the last states, from zeros. Steps at which `live` is 0 are skipped.

        On a CPU, MXNet's fused operator cannot skip steps.
        """

        def body(now: list[Array], states: list[Array]) -> tuple[Array, list[Array]]:
            fresh, counts = now
            new = self._gated(fresh, states)
            kept = [counts * after + (1 - counts) * before for after, before in zip(new, states)]
            return counts * new[0], kept

        initial = [zero_state(lengths, size) for size in self.state_sizes]
        return scan(body, [_affine(x, self.i2h_weight, self.i2h_bias), live], initial, self)


def fused(cells: Sequence[Cell], x: Array, states: Sequence[Array]) -> list[Array]:
    """A stack of equal cells as one operator: the outputs, then the last states."""
    matrices = [matrix for cell in cells for matrix in (cell.i2h_weight, cell.h2h_weight)]
    biases = [bias for cell in cells for bias in (cell.i2h_bias, cell.h2h_bias)]
    packed = np.concatenate([np.reshape(part.data(), (-1,)) for part in (*matrices, *biases)])
    sizes = {"state_size": cells[0].size, "num_layers": len(cells)}
    return list(npx.rnn(x, packed, *states, mode=cells[0].mode, state_outputs=True, **sizes))


def with_states(
    cells: Sequence[Cell], states: Sequence[Array]
) -> list[tuple[Cell, Sequence[Array]]]:
    """Each cell with its own part of a flat list of states."""
    count = len(cells[0].state_sizes)
    return [(cell, states[n * count : (n + 1) * count]) for n, cell in enumerate(cells)]
