"""What GluonNLP 0.x's NMTModel puts around an encoder and a decoder."""

from __future__ import annotations

from typing import Any

from mxnet import npx
from mxnet.gluon import nn

from ..exports import Rejected
from . import parts
from .parts import Array, Input, Model, dense, stacked


class NmtModel(Model):
    """The embeddings and the output layer, for a decoder whose states have `units`."""

    def add_words(self, embed_size: int, units: int) -> None:
        # An averaged checkpoint has a shared weight once, and the others have it under each name.
        config = self.config
        self.share = not config.has_tgt_embed if config.share_embed is None else config.share_embed
        self.tie = not config.has_tgt_proj if config.tie_weights is None else config.tie_weights
        if self.share and config.src_vocab_size != config.tgt_vocab_size:
            raise Rejected("share_embed is set, and the two vocabularies differ in size")
        self.src_embed = stacked([nn.Embedding(config.src_vocab_size, embed_size)])
        if self.share:
            self.tied["tgt_embed.0.weight"] = "src_embed.0.weight"
        else:
            self.tgt_embed = stacked([nn.Embedding(config.tgt_vocab_size, embed_size)])
        if self.tie:
            self.tied["tgt_proj.weight"] = f"{'src' if self.share else 'tgt'}_embed.0.weight"
        size = config.tgt_vocab_size
        self.tgt_proj = parts.bias_only(size) if self.tie else dense(units, size)

    def target_embedding(self) -> Any:
        return (self.src_embed if self.share else self.tgt_embed)[0]

    def logits(self, states: Array) -> Array:
        weights = self.target_embedding() if self.tie else self.tgt_proj
        return parts.tied_logits(states, weights, self.tgt_proj.bias.data())

    def masked_logits(self, states: Array, length: Array) -> Array:
        return self.logits(npx.sequence_mask(states, length, use_sequence_length=True, axis=1))

    def side(self, name: str) -> list[Input]:
        size = getattr(self.config, f"{name}_vocab_size")
        return [
            Input(f"{name}_seq", ("batch", name), role="ids", bound=size),
            Input(f"{name}_valid_length", ("batch",), role="length", bound=name),
        ]

    def main_inputs(self) -> list[Input]:
        return [x for pair in zip(self.side("src"), self.side("tgt")) for x in pair]

    def functions(self) -> list[str]:
        return ["main", "encode", "step"] if self.head == "generate" else ["main"]
