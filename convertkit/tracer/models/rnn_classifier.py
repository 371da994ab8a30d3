"""SentimentNet of GluonNLP 0.x's finetune_lm.py: a language model's LSTM under one dense layer."""

from __future__ import annotations

from typing import Any

from mxnet import np
from mxnet.gluon import nn

from . import cells, parts, pooling
from .cells import Cell
from .parts import Array, Input, Model, dense, stacked


class SentimentNet(Model):
    def __init__(self, config: Any, head: str) -> None:
        super().__init__(config, head)
        self.time_first, size = True, config.hidden_size
        self.embedding = stacked([nn.Embedding(config.vocab_size, config.embed_size)])
        inputs = [config.embed_size] + [size] * (config.num_layers - 1)
        self.encoder = stacked(Cell("lstm", width, size) for width in inputs)
        self.output = stacked([dense(size, config.num_classes)])

    def signature(self, function: str) -> tuple[list[Input], list[str]]:
        tokens = Input("data", ("seq", "batch"), role="ids", bound=self.config.vocab_size)
        return [tokens, Input("valid_length", ("batch",), role="length", bound="seq")], ["logits"]

    def main(self, tokens: Array, length: Array) -> Array:
        x, stack = self.embedding(tokens), list(self.encoder)
        zeros = cells.zero_state(parts.positions(x), self.config.hidden_size)
        initial = np.stack([zeros] * len(stack))
        states = np.swapaxes(cells.fused(stack, x, [initial, initial])[0], 0, 1)
        mode = "mean" if self.config.use_mean_pool else "lasttoken"
        return self.output(pooling.pooled(mode, states, length))
