"""The translation Transformer of Sockeye 2, with the parameters' names and layout of 2.1.7."""

from __future__ import annotations

import math
from typing import Any

from mxnet import np, npx
from mxnet.gluon import HybridBlock, Parameter, nn

from ..exports import Rejected
from . import parts
from .parts import Array, Attend, dense, group, layer_norm, stacked
from .seq2seq import Cross, Seq2Seq

_EPS = 1e-6
_ACTIVATIONS = {**parts.ACTIVATIONS, "swish1": lambda x: x * npx.sigmoid(x)}


class _Process(HybridBlock):
    """The steps before or after a sublayer: n normalises, r adds the residual, d is dropout."""

    def __init__(self, sequence: str, units: int) -> None:
        super().__init__()
        self.sequence = sequence
        if "n" in sequence:
            self.layer_norm = layer_norm(units, _EPS)

    def apply_to(self, x: Array, residual: Array = None) -> Array:
        for step in self.sequence:
            if step == "n":
                x = self.layer_norm(x)
            elif step == "r":
                x = x + residual
        return x


def _processes(stack: Any) -> tuple[_Process, _Process]:
    return (
        _Process(stack.preprocess_sequence, stack.model_size),
        _Process(stack.postprocess_sequence, stack.model_size),
    )


class _Layer(HybridBlock):
    """A layer of the encoder, or with `memory_units` one of the decoder."""

    def __init__(self, stack: Any, memory_units: int | None) -> None:
        super().__init__()
        units, hidden, self.stack = stack.model_size, stack.feed_forward_num_hidden, stack
        self.pre_self_attention, self.post_self_attention = _processes(stack)
        self.self_attention = group(
            ff_in=dense(units, 3 * units, bias=False), ff_out=dense(units, units, bias=False)
        )
        if memory_units:
            self.pre_enc_attention, self.post_enc_attention = _processes(stack)
            self.enc_attention = group(
                ff_q=dense(units, units, bias=False),
                ff_k=dense(memory_units, units, bias=False),
                ff_v=dense(memory_units, units, bias=False),
                ff_out=dense(units, units, bias=False),
            )
        self.pre_ff, self.post_ff = _processes(stack)
        self.ff = group(ff1=dense(units, hidden), ff2=dense(hidden, units))
        if stack.use_glu:
            self.ff.linear = dense(units, hidden)
        if stack.use_lhuc:
            self.lhuc = group(weight=Parameter("weight", shape=(units,)))

    def _fed_forward(self, x: Array) -> Array:
        hidden = _ACTIVATIONS[self.stack.act_type](self.ff.ff1(x))
        return self.ff.ff2(hidden * self.ff.linear(x) if self.stack.use_glu else hidden)

    def apply_to(self, x: Array, attend: Attend, cross: Cross | None = None) -> Array:
        packed = self.self_attention.ff_in(self.pre_self_attention.apply_to(x))
        change = self.self_attention.ff_out(attend(*np.split(packed, 3, axis=-1)))
        x = self.post_self_attention.apply_to(change, x)
        if cross:
            query = self.enc_attention.ff_q(self.pre_enc_attention.apply_to(x))
            x = self.post_enc_attention.apply_to(self.enc_attention.ff_out(cross(query)), x)
        x = self.post_ff.apply_to(self._fed_forward(self.pre_ff.apply_to(x)), x)
        return x * (2 * npx.sigmoid(self.lhuc.weight.data())) if self.stack.use_lhuc else x


def _check(stack: Any) -> None:
    if stack.attention_heads < 1 or stack.model_size % stack.attention_heads:
        raise Rejected(
            f"model_size={stack.model_size} does not split into "
            f"attention_heads={stack.attention_heads}"
        )
    for name, steps in (("preprocess_sequence", "dn"), ("postprocess_sequence", "dnr")):
        if set(getattr(stack, name)) - set(steps):
            raise Rejected(f"{name}={getattr(stack, name)} may hold only {', '.join(steps)}")


def _stack(stack: Any, positions: int, memory_units: int | None = None) -> Any:
    """The encoder or the decoder. Fixed positions are saved as a table, just as learned ones."""
    _check(stack)
    return group(
        pos_embedding=group(weight=Parameter("weight", shape=(positions, stack.model_size))),
        layers=stacked(_Layer(stack, memory_units) for _ in range(stack.num_layers)),
        final_process=_Process(stack.preprocess_sequence, stack.model_size),
    )


def _placed(stack: Any, words: Array, steps: Array) -> Array:
    """Adds the positions. A translation may outgrow their table, and then repeats its last row."""
    table = stack.pos_embedding.weight
    return words * math.sqrt(table.shape[1]) + np.take(table.data(), steps, 0, mode="clip")


class Transformer(Seq2Seq):
    other_heads = ("length_ratio.",)  # only a brevity penalty reads its prediction

    def __init__(self, config: Any, head: str) -> None:
        super().__init__(config, head)
        encoder, decoder = config.config_encoder, config.config_decoder
        self.encoder = _stack(encoder, config.max_seq_len_source)
        self.decoder = _stack(decoder, config.max_seq_len_target, encoder.model_size)
        self.vocabulary, self.layers = config.vocab_target_size, decoder.num_layers
        self.heads = decoder.attention_heads
        self.head_size = decoder.model_size // self.heads
        self._add_words(encoder.model_size, decoder.model_size)

    def _add_words(self, source_units: int, units: int) -> None:
        tying = self.config.weight_tying_type.split("_")
        self.share, self.tie = "src" in tying, "softmax" in tying
        source_shape = self.config.vocab_source_size, source_units
        if self.share and source_shape != (self.vocabulary, units):
            raise Rejected("weight_tying_type shares the embeddings, and their sizes differ")
        self.embedding_source = nn.Embedding(*source_shape)
        if not self.share:
            self.embedding_target = nn.Embedding(self.vocabulary, units)
        size = self.vocabulary
        self.output_layer = parts.bias_only(size) if self.tie else dense(units, size)

        # Each table has two names, and a tied one is saved under any of those that it has.
        source = "embedding_source.weight"
        target = source if self.share else "embedding_target.weight"
        output = target if self.tie else "output_layer.weight"
        self.tied = {
            **dict.fromkeys(("source_embed_weight", "embedding_source.embed_weight"), source),
            **dict.fromkeys(("target_embed_weight", "embedding_target.embed_weight"), target),
            **dict.fromkeys(("output_weight", "output_layer.weight"), output),
        }

    def _target_embedding(self) -> Any:
        return self.embedding_source if self.share else self.embedding_target

    def vocabulary_of(self, side: str) -> int:
        return self.config.vocab_source_size if side == "src" else self.vocabulary

    def encoded(self, tokens: Array, mask: Array) -> Array:
        x = _placed(self.encoder, self.embedding_source(tokens), parts.positions(tokens))
        for layer in self.encoder.layers:
            x = layer.apply_to(x, Attend(self.config.config_encoder.attention_heads, mask))
        return self.encoder.final_process.apply_to(x)

    def memory(self, encoded: Array) -> list[Array]:
        attentions = (layer.enc_attention for layer in self.decoder.layers)
        return [project(encoded) for x in attentions for project in (x.ff_k, x.ff_v)]

    def decoded(self, tokens: Array, steps: Array, attend: Attend, crosses: list[Cross]) -> Array:
        x = _placed(self.decoder, self._target_embedding()(tokens), steps)
        for layer, cross in zip(self.decoder.layers, crosses):
            x = layer.apply_to(x, attend, cross)
        return self.decoder.final_process.apply_to(x)

    def logits(self, states: Array) -> Array:
        weights = self._target_embedding() if self.tie else self.output_layer
        return parts.tied_logits(states, weights, self.output_layer.bias.data())

    def bounds(self) -> dict[str, int]:
        return {"src": self.config.max_seq_len_source}
