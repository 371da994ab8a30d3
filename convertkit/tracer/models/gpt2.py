"""GPT-2."""

from __future__ import annotations

from typing import Any

from mxnet import np, npx
from mxnet.gluon import nn

from . import parts
from .parts import Array, Attend, AttendWithPast, Input, Model, dense, group, layer_norm


class Causal(Model):
    """A decoder-only transformer whose output layer is its embedding, `_embed`."""

    def _run(self, tokens: Array, steps: Array, attend: Attend) -> Array:
        raise NotImplementedError

    def functions(self) -> list[str]:
        return ["main", "step"] if self.head == "generate" else ["main"]

    def step_inputs(self) -> list[Input]:
        config = self.config
        sizes = config.num_layers, config.num_heads, config.units // config.num_heads
        past = parts.cache_inputs("past", "rows", "past", *sizes)
        return [Input("tokens", ("batch", "beams", "new")), Input("padding", ("batch",)), *past]

    def step(self, tokens: Array, padding: Array, *past: Array) -> list[Array]:
        """One decoding step. Prompts are padded on the left, each by `padding` tokens."""
        rows = npx.reshape(tokens, (-5, -2))
        start = npx.reshape(
            npx.broadcast_like(np.expand_dims(padding, 1), tokens, lhs_axes=1, rhs_axes=1), (-5,)
        )
        steps, keys = parts.continued_positions(past[0], rows)
        begun = npx.reshape(keys, (1, 1, 1, -1)) >= npx.reshape(start, (-2, 1, 1, 1))
        attend = AttendWithPast(
            past, self.config.num_heads, np.logical_and(parts.causal_mask(steps, keys), begun)
        )
        x = self._run(rows, np.expand_dims(steps, 0) - np.expand_dims(start, 1), attend)
        return [parts.tied_logits(x[:, -1, :], self._embed), *attend.fresh]


class Gpt2(Causal):
    def __init__(self, config: Any, head: str) -> None:
        super().__init__(config, head)
        units, eps = config.units, config.layer_norm_eps
        self._embed, self._pos_embed = (
            nn.Embedding(config.vocab_size, units),
            parts.Positions(config.max_length, units),
        )
        self._layers = parts.stacked(
            group(
                atten=group(
                    ln=layer_norm(units, eps),
                    qkv=dense(units, 3 * units),
                    out_proj=dense(units, units),
                ),
                ffn=parts.FeedForward(
                    units,
                    config.hidden_size or 4 * units,
                    config.activation,
                    layer_norm(units, eps),
                    pre_norm=True,
                ),
            )
            for _ in range(config.num_layers)
        )
        self._final_ln = layer_norm(units, eps)
        self.tied["_lm_head.weight"] = "_embed.weight"

    def signature(self, function: str) -> tuple[list[Input], list[str]]:
        config = self.config
        tokens = Input(
            "inputs" if self.head == "lm" else "x",
            self.sequence("seq"),
            role="ids",
            bound=config.vocab_size,
        )
        if function == "step":
            return self.step_inputs(), ["logits"]
        if self.head == "generate":
            return [tokens], ["logits"]
        states = Input(
            "states", (config.num_layers, 2, *self.sequence("past"), config.units), "float32"
        )
        return [tokens, states], ["logits" if self.head == "lm" else "states", "new_states"]

    def bounds(self) -> dict[str, int]:
        # A step is not bounded: padding on the left takes up no positions.
        return {"seq" if self.head == "generate" else "past+seq": self.config.max_length}

    def _run(self, tokens: Array, steps: Array, attend: Attend) -> Array:
        x = self._embed(tokens) + self._pos_embed(steps)
        for layer in self._layers:
            packed = layer.atten.qkv(layer.atten.ln(x))
            x = layer.ffn(x + layer.atten.out_proj(attend(*np.split(packed, 3, axis=-1))))
        return self._final_ln(x)

    def main(self, tokens: Array, states: Array = None) -> Any:
        tokens, heads = self.laid_out(tokens), self.config.num_heads
        if states is None:
            steps = parts.positions(tokens)
            return parts.tied_logits(
                self._run(tokens, steps, Attend(heads, parts.causal_mask(steps, steps))),
                self._embed,
            )
        pieces = np.split(npx.reshape(states, (-5, -4)), 2 * self.config.num_layers)
        past = [parts.split_heads(self.laid_out(np.squeeze(piece, 0)), heads) for piece in pieces]
        steps, keys = parts.continued_positions(past[0], tokens)
        attend = AttendWithPast(past, heads, parts.causal_mask(steps, keys))
        x = self.laid_out(self._run(tokens, steps, attend))
        joined = np.stack(
            [self.laid_out(npx.reshape(np.swapaxes(y, 1, 2), (-2, -2, -5))) for y in attend.whole]
        )
        return parts.tied_logits(x, self._embed) if self.head == "lm" else x, npx.reshape(
            joined, (-6, -1, 2, -4)
        )
