"""The translation Transformer of GluonNLP 0.8 to 0.10."""

from __future__ import annotations

import math
from typing import Any, Callable

from mxnet import np
from mxnet.gluon import HybridBlock, Parameter

from . import parts
from .nmt_v0 import NmtModel
from .parts import Array, Attend, dense, group, layer_norm, stacked
from .seq2seq import Cross, Seq2Seq

_EPS = 1e-5


def _projections(units: int) -> Any:
    names = ("proj_query", "proj_key", "proj_value")
    return group(**{name: dense(units, units, bias=False) for name in names})


def _attended(x: Array, cell: Any, attend: Attend) -> Array:
    return attend(*parts.jointly(x, cell.proj_query, cell.proj_key, cell.proj_value))


class _Cell(HybridBlock):
    def __init__(self, config: Any) -> None:
        super().__init__()
        units, hidden, self.use_residual = config.units, config.hidden_size, config.use_residual
        self.ffn = group(
            ffn_1=dense(units, hidden),
            ffn_2=dense(hidden, units),
            layer_norm=layer_norm(units, _EPS),
        )

    def _changed(self, x: Array, change: Array, norm: Callable[[Array], Array]) -> Array:
        return norm(change + x if self.use_residual else change)

    def _fed_forward(self, x: Array) -> Array:
        change = self.ffn.ffn_2(parts.ACTIVATIONS["relu"](self.ffn.ffn_1(x)))
        return self._changed(x, change, self.ffn.layer_norm)


class _EncoderCell(_Cell):
    def __init__(self, config: Any) -> None:
        super().__init__(config)
        units = config.units
        self.attention_cell, self.proj = _projections(units), dense(units, units, bias=False)
        self.layer_norm = layer_norm(units, _EPS)

    def apply_to(self, x: Array, attend: Attend) -> Array:
        change = self.proj(_attended(x, self.attention_cell, attend))
        return self._fed_forward(self._changed(x, change, self.layer_norm))


class _DecoderCell(_Cell):
    def __init__(self, config: Any) -> None:
        super().__init__(config)
        units = config.units
        self.attention_cell_in, self.attention_cell_inter = _projections(units), _projections(units)
        self.proj_in, self.proj_inter = (dense(units, units, bias=False) for _ in range(2))
        self.layer_norm_in, self.layer_norm_inter = (layer_norm(units, _EPS) for _ in range(2))

    def apply_to(self, x: Array, attend: Attend, cross: Cross) -> Array:
        change = self.proj_in(_attended(x, self.attention_cell_in, attend))
        x = self._changed(x, change, self.layer_norm_in)
        change = self.proj_inter(cross(self.attention_cell_inter.proj_query(x)))
        return self._fed_forward(self._changed(x, change, self.layer_norm_inter))


class Transformer(NmtModel, Seq2Seq):
    def __init__(self, config: Any, head: str) -> None:
        super().__init__(config, head)
        self.layers, self.heads = config.num_decoder_layers, config.num_heads
        self.head_size, self.scaled = parts.head_size(config.units, self.heads), config.scaled
        self.add_words(config.units, config.units)
        self.encoder = self._stack(_EncoderCell, config.num_layers, config.max_src_length)
        self.decoder = self._stack(_DecoderCell, self.layers, config.max_tgt_length)

    def _stack(self, cell: Any, layers: int, positions: int) -> Any:
        config = self.config
        return group(
            position_weight=Parameter("position_weight", shape=(positions, config.units)),
            transformer_cells=stacked(cell(config) for _ in range(layers)),
            **({"layer_norm": layer_norm(config.units, _EPS)} if config.norm_inputs else {}),
        )

    def _placed(self, stack: Any, words: Array, steps: Array) -> Array:
        x = words * math.sqrt(self.config.units) if self.config.scale_embed else words
        x = x + np.take(stack.position_weight.data(), steps, 0, mode="clip")
        return stack.layer_norm(x) if self.config.norm_inputs else x

    def encoded(self, tokens: Array, mask: Array) -> Array:
        x = self._placed(self.encoder, self.src_embed(tokens), parts.positions(tokens))
        for cell in self.encoder.transformer_cells:
            x = cell.apply_to(x, Attend(self.heads, mask, self.scaled))
        return x

    def memory(self, encoded: Array) -> list[Array]:
        layers = (cell.attention_cell_inter for cell in self.decoder.transformer_cells)
        return [project(encoded) for x in layers for project in (x.proj_key, x.proj_value)]

    def decoded(self, tokens: Array, steps: Array, attend: Attend, crosses: list[Cross]) -> Array:
        x = self._placed(self.decoder, self.target_embedding()(tokens), steps)
        for cell, cross in zip(self.decoder.transformer_cells, crosses):
            x = cell.apply_to(x, attend, cross)
        return x

    def main(self, *inputs: Array) -> Any:
        source, target, source_length, length = inputs
        return self.masked_logits(self.target_states(source, source_length, target, length), length)

    def bounds(self) -> dict[str, int]:
        return {"src": self.config.max_src_length, "tgt": self.config.max_tgt_length}
