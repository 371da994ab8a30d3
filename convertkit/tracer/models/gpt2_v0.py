"""GPT-2 of GluonNLP 0.x's text generation script."""

from __future__ import annotations

from typing import Any

from mxnet import np
from mxnet.gluon import nn

from . import parts
from .gpt2 import Causal
from .parts import Array, Attend, Input, dense, group, layer_norm, stacked

_EPS = 1e-5


class _Keeping(Attend):
    """Keeps each layer's keys and values."""

    def __init__(self, heads: int, mask: Array) -> None:
        super().__init__(heads, mask)
        self.kept: list[Array] = []

    def over(self, query: Array, keys: Array, values: Array) -> Array:
        self.kept += [keys, values]
        return super().over(query, keys, values)


class Gpt2(Causal):
    def __init__(self, config: Any, head: str) -> None:
        super().__init__(config, head)
        units, layers = config.units, range(config.num_layers)
        parts.head_size(units, config.num_heads)
        self._embed = nn.Embedding(config.vocab_size, units)
        self._pos_embed = nn.Embedding(config.max_length, units)
        self._self_attention_layers = stacked(
            group(_multi_head_qkv_proj=dense(units, 3 * units), _out_proj=dense(units, units))
            for _ in layers
        )
        self._ffn_layers = stacked(
            group(_hidden_map=dense(units, 4 * units), _out_map=dense(4 * units, units))
            for _ in layers
        )
        self._attn_ln = stacked(layer_norm(units, _EPS) for _ in layers)
        self._ffn_ln = stacked(layer_norm(units, _EPS) for _ in layers)
        self._final_ln = layer_norm(units, _EPS)
        self.tied["_logits_proj.weight"] = "_embed.weight"

    def signature(self, function: str) -> tuple[list[Input], list[str]]:
        if function == "step":
            return self.step_inputs(), ["logits"]
        tokens = Input("data", ("batch", "seq"), role="ids", bound=self.config.vocab_size)
        layers = range(self.config.num_layers if self.head == "lm" else 0)
        return [tokens], ["logits", *(f"{x}{n}" for n in layers for x in ("key", "value"))]

    def bounds(self) -> dict[str, int]:
        return {"seq": self.config.max_length}

    def _run(self, tokens: Array, steps: Array, attend: Attend) -> Array:
        x = self._embed(tokens) + self._pos_embed(steps)
        activation = parts.ACTIVATIONS[self.config.activation]
        for number, (attention, ffn) in enumerate(
            zip(self._self_attention_layers, self._ffn_layers)
        ):
            packed = attention._multi_head_qkv_proj(self._attn_ln[number](x))
            x = x + attention._out_proj(attend(*np.split(packed, 3, axis=-1)))
            x = x + ffn._out_map(activation(ffn._hidden_map(self._ffn_ln[number](x))))
        return self._final_ln(x)

    def main(self, tokens: Array) -> Any:
        steps = parts.positions(tokens)
        attend = _Keeping(self.config.num_heads, parts.causal_mask(steps, steps))
        logits = parts.tied_logits(self._run(tokens, steps, attend), self._embed)
        return [logits, *attend.kept] if self.head == "lm" else logits
