"""GNMT, the recurrent translation model of GluonNLP 0.x's scripts."""

from __future__ import annotations

from typing import Any, Callable, Sequence

from mxnet import np, npx
from mxnet.gluon import HybridBlock, Parameter

from ..exports import Rejected
from . import cells, parts
from .cells import Cell
from .loops import ModelWithLoops, scan
from .nmt_v0 import NmtModel
from .parts import Array, Attend, Input, dense, group, stacked

_MODES = {"lstm": "lstm", "gru": "gru", "relu_rnn": "rnn_relu", "tanh_rnn": "rnn_tanh"}


def _attention_kind(config: Any) -> str:
    if config.has_mlp_attention:
        fitting = ["normed_mlp" if config.has_normed_score else "mlp"]
    else:
        fitting = ["scaled_dot", "dot", "cosine"] if config.has_key_proj else ["scaled_luong"]
    stated, choices = config.attention_cell, " or ".join(fitting)
    if stated is None and len(fitting) > 1:
        raise Rejected(
            f"the weights cannot tell the attention_cell: set it to {choices} in --model-config"
        )
    if stated not in (None, *fitting) and config.gate_size:  # random weights fit any
        raise Rejected(f"attention_cell={stated} is set, and the weights have {choices}")
    return stated or fitting[0]


class _DotAttention(HybridBlock):
    """Dot-product attention over a memory of [keys, values], or of one tensor for both."""

    def __init__(self, kind: str, units: int, width: int) -> None:
        super().__init__()
        self.kind, self._proj_query = kind, dense(units, units, bias=False)
        if kind != "scaled_luong":
            self._proj_key = dense(width, units, bias=False)
        elif width != units:
            raise Rejected("scaled_luong attention needs num_bi_layers below num_layers")
        self.memory_sizes = [width] if kind == "scaled_luong" else [units, width]

    def _normalized(self, x: Array) -> Array:
        if self.kind != "cosine":
            return x
        return x / (np.sqrt(np.sum(x * x, axis=-1, keepdims=True)) + 1e-6)

    def memory(self, x: Array) -> list[Array]:
        return [x] if self.kind == "scaled_luong" else [self._normalized(self._proj_key(x)), x]

    def read(self, queries: Array, mask: Array, memory: Sequence[Array]) -> Array:
        attend = Attend(1, mask, scaled=self.kind.startswith("scaled"))
        return attend.over(self._normalized(self._proj_query(queries)), memory[0], memory[-1])


class _MlpAttention(HybridBlock):
    def __init__(self, kind: str, units: int, width: int) -> None:
        super().__init__()
        self.normed, self.memory_sizes = kind == "normed_mlp", [units, width]
        self._query_mid_layer = dense(units, units)
        self._key_mid_layer = dense(width, units, bias=False)
        self._attention_score = (
            group(g=Parameter("g", shape=(1,)), v=Parameter("v", shape=(1, units)))
            if self.normed
            else dense(units, 1, bias=False)
        )

    def memory(self, x: Array) -> list[Array]:
        return [self._key_mid_layer(x), x]

    def _score_weight(self) -> Array:
        score = self._attention_score
        if not self.normed:
            return score.weight.data()
        direction = score.v.data()
        return score.g.data() * (direction / np.sqrt(np.sum(direction * direction)))

    def read(self, queries: Array, mask: Array, memory: Sequence[Array]) -> Array:
        keys, values = memory
        mixed = np.tanh(np.expand_dims(self._query_mid_layer(queries), 2) + keys)
        scores = np.expand_dims(np.sum(mixed * self._score_weight(), axis=-1), 1)
        return np.squeeze(npx.batch_dot(npx.masked_softmax(scores, mask, axis=-1), values), 1)


class Gnmt(NmtModel, ModelWithLoops):
    """The decoder's states are those of each cell in turn, and then the last attention vector."""

    def __init__(self, config: Any, head: str) -> None:
        super().__init__(config, head)
        units, width = config.hidden_size, config.embed_size
        gates = config.gate_size and config.gate_size // units
        mode = cells.cell_mode("cell_type", config.cell_type, _MODES, gates)
        self.add_words(config.embed_size, units)
        layers = []
        for number in range(config.num_layers):
            both_ways = number < config.num_bi_layers
            cell = Cell(mode, width, units)
            layers.append(
                group(l_cell=cell, r_cell=Cell(mode, width, units)) if both_ways else cell
            )
            width = 2 * units if both_ways else units
        self.encoder, self.width = group(rnn_cells=stacked(layers)), width
        kind = _attention_kind(config)
        attention = _MlpAttention if kind.endswith("mlp") else _DotAttention
        inputs = [config.embed_size] + [units] * (config.num_layers - 1)
        self.decoder = group(
            attention_cell=attention(kind, units, width),
            rnn_cells=stacked(Cell(mode, size + width, units) for size in inputs),
        )

    def signature(self, function: str) -> tuple[list[Input], list[str]]:
        if function == "main":
            return self.main_inputs(), ["logits"]
        memory = [
            Input(f"memory{n}", ("batch", 1, "src", size), "float32", "memory")
            for n, size in enumerate(self.decoder.attention_cell.memory_sizes)
        ]
        sizes = [size for cell in self.decoder.rnn_cells for size in cell.state_sizes]
        carried, source = [*memory, *cells.state_inputs([*sizes, self.width])], self.side("src")
        if function == "encode":
            return source, [x.name for x in carried]
        return [Input("tokens", ("batch", "beams")), source[1], *carried], ["logits"]

    def encode(self, source: Array, length: Array) -> list[Array]:
        """The attention memory, then the decoder's first states.

        Of a bidirectional layer, those are the states of the backward cell.
        """
        config, states = self.config, []
        live = npx.reshape(parts.positions(source), (-1, 1, 1)) < npx.reshape(length, (1, -1, 1))
        x, live = self.src_embed(np.swapaxes(source, 0, 1)), live.astype("float32")
        for number, layer in enumerate(self.encoder.rnn_cells):
            if number < config.num_bi_layers:
                onward, _ = layer.l_cell.unrolled(x, live, length)
                backward, last = layer.r_cell.unrolled(np.flip(x, 0), np.flip(live, 0), length)
                x = np.concatenate([onward, np.flip(backward, 0)], axis=2)
            else:
                outputs, last = layer.unrolled(x, live, length)
                x = (
                    outputs + x
                    if config.use_residual and number > config.num_bi_layers
                    else outputs
                )
            states += last
        memory = self.decoder.attention_cell.memory(np.swapaxes(x, 0, 1))
        return [
            *(np.expand_dims(part, 1) for part in memory),
            *states,
            cells.zero_state(length, self.width),
        ]

    def _split(self, carried: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        count = len(self.decoder.attention_cell.memory_sizes)
        return list(carried[:count]), list(carried[count:])

    def _read(self, queries: Array, length: Array, memory: Sequence[Array]) -> Array:
        """An attention vector for each beam, given queries of (texts, beams, units)."""
        mask = parts.key_mask(parts.positions(memory[0], 2), length)
        return npx.reshape(self.decoder.attention_cell.read(queries, mask, memory), (-5, -2))

    def _advance(
        self, words: Array, states: Sequence[Array], read: Callable[[Array], Array]
    ) -> tuple[Array, list[Array]]:
        (first, own), *others = cells.with_states(list(self.decoder.rnn_cells), states)
        new = first.advance(np.concatenate([words, states[-1]], axis=1), own)
        x, attention = new[0], read(new[0])
        for cell, own in others:
            after = cell.advance(np.concatenate([x, attention], axis=1), own)
            x, new = after[0] + x if self.config.use_residual else after[0], new + after
        return x, [*new, attention]

    def main(self, source: Array, target: Array, source_length: Array, length: Array) -> Any:
        def body(words: Array, states: list[Array], length: Array, *memory: Array) -> Any:
            return self._advance(
                words, states, lambda x: self._read(np.expand_dims(x, 1), length, memory)
            )

        memory, initial = self._split(self.encode(source, source_length))
        words = self.target_embedding()(np.swapaxes(target, 0, 1))
        outputs, _ = scan(body, words, initial, self.decoder, [source_length, *memory])
        return self.masked_logits(np.swapaxes(outputs, 0, 1), length)

    def step(self, tokens: Array, source_length: Array, *carried: Array) -> list[Array]:
        memory, states = self._split(carried)

        def read(x: Array) -> Array:
            by_text = npx.reshape_like(x, tokens, lhs_begin=0, lhs_end=1, rhs_begin=0, rhs_end=2)
            return self._read(by_text, source_length, memory)

        x, new = self._advance(self.target_embedding()(npx.reshape(tokens, (-5,))), states, read)
        return [self.logits(x), *new]
