"""BART."""

from __future__ import annotations

import math
from typing import Any

from mxnet import np, npx
from mxnet.gluon import HybridBlock, nn

from . import parts
from .parts import Array, Attend, Input, dense, group, layer_norm, residual
from .seq2seq import Cross, Seq2Seq


class _DecoderLayer(HybridBlock):
    def __init__(self, sizes: Any, memory_units: int, eps: float) -> None:
        super().__init__()
        units, bias, self.pre_norm = sizes.units, sizes.use_qkv_bias, sizes.pre_norm
        self.attn_in_qkv, self.attn_inter_q = (
            dense(units, 3 * units, bias),
            dense(units, units, bias),
        )
        self.attn_inter_k, self.attn_inter_v = (dense(memory_units, units, bias) for _ in "kv")
        self.proj_in, self.proj_inter = dense(units, units), dense(units, units)
        self.ln_in, self.ln_inter = layer_norm(units, eps), layer_norm(units, eps)
        self.ffn = parts.FeedForward(
            units, sizes.hidden_size, sizes.activation, layer_norm(units, eps), self.pre_norm
        )

    def apply_to(self, x: Array, attend: Attend, cross: Cross) -> Array:
        x = residual(
            x,
            self.ln_in,
            self.pre_norm,
            lambda y: self.proj_in(attend(*np.split(self.attn_in_qkv(y), 3, axis=-1))),
        )
        x = residual(
            x, self.ln_inter, self.pre_norm, lambda y: self.proj_inter(cross(self.attn_inter_q(y)))
        )
        return self.ffn(x)


class Bart(Seq2Seq):
    other_heads: tuple[str, ...] = ("pooler.", "out_proj.", "tgt_final_layer.")

    def __init__(self, config: Any, head: str) -> None:
        super().__init__(config, head)
        encoder, decoder, eps = config.ENCODER, config.DECODER, config.layer_norm_eps
        self.vocabulary, self.layers, self.heads = (
            config.vocab_size,
            decoder.num_layers,
            decoder.num_heads,
        )
        self.head_size = decoder.units // self.heads
        self.tgt_embed_layer = nn.Embedding(self.vocabulary, decoder.units)
        if config.shared_embed:
            self.tied["src_embed_layer.weight"] = "tgt_embed_layer.weight"
        else:
            self.src_embed_layer = nn.Embedding(self.vocabulary_of("src"), encoder.units)
        if config.tie_weights:
            self.tied["tgt_final_layer.weight"] = "tgt_embed_layer.weight"
        elif head in ("lm", "generate"):
            self.tgt_final_layer = dense(decoder.units, self.vocabulary, bias=False)
        self.src_pos_embed_layer = self._places(config.max_src_length, encoder.units)
        self.tgt_pos_embed_layer = self._places(config.max_tgt_length, decoder.units)
        self.encoder = self._stack(encoder, lambda: parts.EncoderLayer(encoder, eps))
        self.decoder = self._stack(decoder, lambda: _DecoderLayer(decoder, encoder.units, eps))
        pools = config.pooler and head in ("features", "classify")
        self.pooler = dense(decoder.units, decoder.units) if pools else None
        if head == "classify":
            self.out_proj = dense(decoder.units, config.num_classes)

    def _places(self, count: int, units: int) -> Any:
        """The block that embeds positions, or None."""
        return parts.Positions(count, units)

    def _stack(self, sizes: Any, layer: Any) -> Any:
        wanted = {"ln_data": self.config.data_norm, "ln_final": sizes.pre_norm}
        norms = {
            name: layer_norm(sizes.units, self.config.layer_norm_eps)
            for name in wanted
            if wanted[name]
        }
        count = 1 if sizes.recurrent else sizes.num_layers
        return group(layers=parts.stacked(layer() for _ in range(count)), **norms)

    def _run(self, stack: Any, sizes: Any, words: Array, places: Array, apply: Any) -> Array:
        x = words * math.sqrt(sizes.units) if self.config.scale_embed else words
        x = x if places is None else x + places
        x = stack.ln_data(x) if self.config.data_norm else x
        for number in range(sizes.num_layers):
            x = apply(stack.layers[number % len(stack.layers)], x, number)
        return stack.ln_final(x) if sizes.pre_norm else x

    def encoded(self, tokens: Array, mask: Array) -> Array:
        words = (self.tgt_embed_layer if self.config.shared_embed else self.src_embed_layer)(tokens)
        table, sizes = self.src_pos_embed_layer, self.config.ENCODER
        places = None if table is None else table(parts.positions(tokens))
        attend = Attend(sizes.num_heads, mask)
        return self._run(
            self.encoder, sizes, words, places, lambda layer, x, _: layer.apply_to(x, attend)
        )

    def memory(self, encoded: Array) -> list[Array]:
        layers = (self.decoder.layers[n % len(self.decoder.layers)] for n in range(self.layers))
        return [
            project(encoded)
            for layer in layers
            for project in (layer.attn_inter_k, layer.attn_inter_v)
        ]

    def decoded(self, tokens: Array, steps: Array, attend: Attend, crosses: list[Cross]) -> Array:
        words, table = self.tgt_embed_layer(tokens), self.tgt_pos_embed_layer
        places = None if table is None else table(steps)
        return self._run(
            self.decoder,
            self.config.DECODER,
            words,
            places,
            lambda layer, x, n: layer.apply_to(x, attend, crosses[n]),
        )

    def logits(self, states: Array) -> Array:
        return parts.tied_logits(
            states, self.tgt_embed_layer if self.config.tie_weights else self.tgt_final_layer
        )

    def finish(self, states: Array, length: Array) -> Any:
        pooled = states[npx.arange_like(states, axis=0).astype("int32"), length - 1]
        if self.pooler is not None:
            pooled = parts.ACTIVATIONS[self.config.pooler_activation](self.pooler(pooled))
        return self.out_proj(pooled) if self.head == "classify" else (self.laid_out(states), pooled)

    def signature(self, function: str) -> tuple[list[Input], list[str]]:
        inputs, outputs = super().signature(function)
        return inputs, [*outputs, "pooled"] if self.head == "features" else outputs

    def bounds(self) -> dict[str, int]:
        target = self.config.max_tgt_length
        return {"src": self.config.max_src_length, "tgt": target, "past+new": target}
