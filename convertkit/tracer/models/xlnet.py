"""XLNet of GluonNLP 0.10's scripts, bare or under run_glue.py's classifier."""

from __future__ import annotations

from typing import Any

from mxnet import np, npx
from mxnet.gluon import nn

from ..exports import Rejected
from . import parts, relative
from .parts import Array, Input, Model, dense, stacked

_EPSILON = 1e-12
_SEGMENTS = 5  # types are only compared with each other, and the scripts pad with 4


class XLNet(Model):
    other_heads = ("mask_embed", "decoder.", "pooler.", "classifier.")

    def __init__(self, config: Any, head: str) -> None:
        super().__init__(config, head)
        units = config.units
        if (config.clamp_len or 0) < 0:
            raise Rejected("XLNet's clamp_len cannot be negative; null turns it off")
        self.remembers = head != "classify" and config.use_memory is not False
        self.word_embed = nn.Embedding(config.vocab_size, units)
        self.pos_embed = relative.Frequencies(units)
        self.transformer_cells = stacked(
            relative.Cell(config, self.pos_embed.width, config.activation, _EPSILON, segments=True)
            for _ in range(config.num_layers)
        )
        if not config.saves_embedding:
            self.tied["decoder.weight"] = "word_embed.weight"
        if head == "lm":
            own = config.saves_embedding
            self.decoder = (
                dense(units, config.vocab_size) if own else parts.bias_only(config.vocab_size)
            )
        elif head == "classify":
            self.pooler = dense(units, units)
            self.classifier = stacked([dense(units, config.num_classes)])

    def signature(self, function: str) -> tuple[list[Input], list[str]]:
        config, shape = self.config, ("batch", "seq")
        name = "inputs" if self.head == "classify" else "step_input"
        inputs = [
            Input(name, shape, role="ids", bound=config.vocab_size),
            Input("token_types", shape, role="types", bound=_SEGMENTS),
        ]
        result = "states" if self.head == "features" else "logits"
        if not self.remembers:
            return [*inputs, Input("valid_length", ("batch",), role="length", bound="seq")], [
                result
            ]
        memories = relative.memory_inputs(config.num_layers, ("batch", "memory"), config.units)
        return inputs + memories, [result, *(f"new_{x.name}" for x in memories)]

    def main(self, tokens: Array, types: Array, *others: Array) -> Any:
        config, x = self.config, self.word_embed(tokens)
        memories = others if self.remembers else [None] * config.num_layers
        distances = relative.Distances(x, memories[0], config.clamp_len or None, ahead=True)
        key_types = types
        if self.remembers:
            mask = npx.reshape(distances.keys, (1, 1, 1, -1)) >= 0
            # The memory counts as segment 0.
            blank = np.zeros_like(np.sum(memories[0], axis=2)).astype("int32")
            key_types = np.concatenate([blank, types], axis=1)
        else:
            mask = parts.key_mask(distances.keys, others[0])
        apart = np.expand_dims(np.expand_dims(types, 2) != np.expand_dims(key_types, 1), 1)
        sinusoids, updated = self.pos_embed(distances.values), []
        for cell, memory in zip(self.transformer_cells, memories):
            if self.remembers:
                updated.append(relative.moved_on(memory, x))
            x = cell.apply_to(x, memory, distances, sinusoids, mask, apart)
        if self.head == "classify":
            last = np.expand_dims(others[0] - np.ones_like(others[0]), 1)
            # The script's classifier applies its pooler twice.
            pooled = np.tanh(self.pooler(np.squeeze(parts.at_positions(x, last), 1)))
            return self.classifier(np.tanh(self.pooler(pooled)))
        if self.head == "lm":
            table = self.decoder if config.saves_embedding else self.word_embed
            x = parts.tied_logits(x, table, self.decoder.bias.data())
        return [x, *updated]
