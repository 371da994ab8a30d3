"""ELMo of GluonNLP 0.x: convolutions over each word's characters, then two recurrent stacks."""

from __future__ import annotations

from typing import Any

from mxnet import np, npx
from mxnet.gluon import HybridBlock, Parameter, nn

from ..exports import Rejected
from . import parts
from .loops import ModelWithLoops, scan
from .parts import Array, Input, dense, group, stacked
from .text_cnn import convolutions, strongest

_GATES = {"lstmpc": 4, "lstm": 4, "gru": 3, "rnn_relu": 1, "rnn_tanh": 1}


def _rnn_type(config: Any) -> str:
    if config.gate_rows is None:
        return config.rnn_type or "lstmpc"
    possible = [
        name
        for name, gates in _GATES.items()
        if gates * config.hidden_size == config.gate_rows and (name == "lstmpc") == config.projects
    ]
    return parts.one_of(possible, config.rnn_type, "rnn_type")


def _clipped(x: Array, limit: float | None) -> Array:
    return x if limit is None else np.clip(x, -limit, limit)


class _Cell(HybridBlock):
    """A cell whose input projection is computed for all steps at once, before the loop."""

    def __init__(self, config: Any, kind: str, inputs: int) -> None:
        super().__init__()
        self.config, self.kind = config, kind
        hidden, rows = config.hidden_size, _GATES[kind] * config.hidden_size
        self.width = config.proj_size if kind == "lstmpc" else hidden
        self.state_sizes = {"h": self.width, "c": hidden} if "lstm" in kind else {"h": hidden}
        self.i2h_weight = Parameter("i2h_weight", shape=(rows, inputs))
        self.h2h_weight = Parameter("h2h_weight", shape=(rows, self.width))
        self.i2h_bias = Parameter("i2h_bias", shape=(rows,))
        self.h2h_bias = Parameter("h2h_bias", shape=(rows,))
        if kind == "lstmpc":
            self.h2r_weight = Parameter("h2r_weight", shape=(self.width, hidden))

    def forward(self, given: Array, states: list[Array]) -> tuple[Array, list[Array]]:
        carried = parts.linear(states[0], self.h2h_weight.data(), self.h2h_bias.data())
        if "lstm" in self.kind:
            states = self._lstm(given + carried, states[1])
        elif self.kind == "gru":
            now, before = np.split(given, 3, axis=1), np.split(carried, 3, axis=1)
            reset, update = (npx.sigmoid(now[n] + before[n]) for n in range(2))
            states = [(1 - update) * np.tanh(now[2] + reset * before[2]) + update * states[0]]
        else:
            states = [parts.ACTIVATIONS[self.kind[len("rnn_") :]](given + carried)]
        return states[0], states

    def _lstm(self, gates: Array, c: Array) -> list[Array]:
        admit, keep, candidate, emit = np.split(gates, 4, axis=1)
        c = npx.sigmoid(keep) * c + npx.sigmoid(admit) * np.tanh(candidate)
        if self.kind == "lstm":
            return [npx.sigmoid(emit) * np.tanh(c), c]
        c = _clipped(c, self.config.cell_clip)
        h = parts.linear(npx.sigmoid(emit) * np.tanh(c), self.h2r_weight.data())
        return [_clipped(h, self.config.proj_clip), c]

    def over(self, x: Array, states: list[Array]) -> tuple[Array, list[Array]]:
        given = parts.linear(x, self.i2h_weight.data(), self.i2h_bias.data())
        outputs, states = scan(self, np.swapaxes(given, 0, 1), states, self)
        return np.swapaxes(outputs, 0, 1), states


class Elmo(ModelWithLoops):
    def __init__(self, config: Any, head: str) -> None:
        super().__init__(config, head)
        counts, widths = config.num_filters, config.ngram_filter_sizes
        filters = [[width, count] for width, count in zip(widths, counts)]
        if config.filters not in (None, filters):
            raise Rejected(f"filters is set to {config.filters}, and the weights have {filters}")
        if config.max_chars_per_token < max(widths):
            raise Rejected(f"max_chars_per_token is less than the widest filter, {max(widths)}")
        if config.input_size not in (None, config.output_size):
            raise Rejected(f"input_size must be the output_size, {config.output_size}")
        size, kind = sum(counts), _rnn_type(config)
        self._elmo_char_encoder = group(
            _char_embedding=nn.Embedding(config.char_vocab_size, config.char_embed_size),
            _convolutions=group(
                _convs=convolutions(config.char_embed_size, counts, widths),
                _highways=group(
                    hnet=stacked(dense(size, 2 * size) for _ in range(config.num_highway))
                ),
                _projection=dense(size, config.output_size),
            ),
        )

        def stack() -> Any:
            first = _Cell(config, kind, config.output_size)
            others = [_Cell(config, kind, first.width) for _ in range(config.num_layers - 1)]
            return stacked([first, *others])

        self._elmo_lstm = group(forward_layers=stack(), backward_layers=stack())

    def signature(self, function: str) -> tuple[list[Input], list[str]]:
        config = self.config
        shape = ("batch", "seq", config.max_chars_per_token)
        states = [
            Input(f"{direction}_{name}{number}", ("batch", size), "float32")
            for direction in ("forward", "backward")
            for number, cell in enumerate(getattr(self._elmo_lstm, f"{direction}_layers"))
            for name, size in cell.state_sizes.items()
        ]
        inputs = [
            Input("characters", shape, role="ids", bound=config.char_vocab_size),
            *states,
            Input("mask", ("batch", "seq"), "float32", "mask"),
        ]
        layers = [f"layer{number}" for number in range(config.num_layers + 1)]
        return inputs, [*layers, *(f"new_{state.name}" for state in states)]

    def _words(self, characters: Array) -> Array:
        config, encoder = self.config, self._elmo_char_encoder._convolutions
        rows = npx.reshape(characters, (-1, config.max_chars_per_token))
        x = np.swapaxes(self._elmo_char_encoder._char_embedding(rows), 1, 2)
        x = strongest(x, encoder._convs, config.conv_layer_activation or "identity")
        for highway in encoder._highways.hnet:
            change, gate = np.split(highway(x), 2, axis=-1)
            gate = npx.sigmoid(gate)
            x = (1 - gate) * x + gate * npx.relu(change)
        return npx.reshape_like(
            encoder._projection(x), characters, lhs_begin=0, lhs_end=1, rhs_begin=0, rhs_end=2
        )

    def main(self, characters: Array, *others: Array) -> list[Array]:
        words, given, mask = self._words(characters), iter(others), others[-1]
        steps = np.expand_dims(parts.positions(mask), 0)
        length = np.sum(mask, axis=1, keepdims=True).astype("int32")
        # Each row is read backwards from its own last word. Its padding stays where it is.
        backwards = np.where(steps < length, length - steps - np.ones_like(steps), steps)
        final: list[Array] = []

        def through(cells: Any, x: Array) -> list[Array]:
            layers: list[Array] = []
            for cell in cells:
                output, states = cell.over(x, [next(given) for _ in cell.state_sizes])
                x = output + x if layers else output
                layers.append(x)
                final.extend(states)
            return layers

        ahead = through(self._elmo_lstm.forward_layers, words)
        back = through(self._elmo_lstm.backward_layers, parts.at_positions(words, backwards))
        first = np.concatenate([words, words], axis=-1) * np.expand_dims(mask, -1)
        layers = [
            np.concatenate([x, parts.at_positions(y, backwards)], axis=-1)
            for x, y in zip(ahead, back)
        ]
        return [first, *layers, *final]
