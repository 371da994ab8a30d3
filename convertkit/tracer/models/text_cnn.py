"""The text CNN of GluonNLP 0.x, whose convolutions also read ELMo's characters."""

from __future__ import annotations

from typing import Any

from mxnet import np, npx
from mxnet.gluon import HybridBlock, Parameter, nn

from ..exports import Rejected
from . import parts
from .parts import Array, Input, Model, dense, group, stacked


class _Filters(HybridBlock):
    """A Conv1D whose weight has a shape before it first runs, so that it can be loaded."""

    def __init__(self, count: int, channels: int, width: int) -> None:
        super().__init__()
        self.weight = Parameter("weight", shape=(count, channels, width))
        self.bias = Parameter("bias", shape=(count,))

    def forward(self, x: Array) -> Array:
        count, _, width = self.weight.shape
        return npx.convolution(
            x,
            self.weight.data(),
            self.bias.data(),
            kernel=(width,),
            stride=(1,),
            dilate=(1,),
            pad=(0,),
            num_filter=count,
            layout="NCW",
        )


def convolutions(channels: int, counts: list[int], widths: list[int]) -> Any:
    if not counts or len(counts) != len(widths):
        raise Rejected(f"the filters' counts {counts} and widths {widths} do not pair up")
    return stacked(
        stacked([_Filters(count, channels, width)]) for count, width in zip(counts, widths)
    )


def strongest(x: Array, filters: Any, activation: str) -> Array:
    """Convolves `x`, which is (batch, channels, time), and max-pools over time."""
    responses = [np.max(convolution(x), axis=2) for convolution in filters]
    return parts.ACTIVATIONS[activation](np.concatenate(responses, axis=1))


class SentimentNet(Model):
    def __init__(self, config: Any, head: str) -> None:
        super().__init__(config, head)
        self.time_first = True
        stated = config.model_mode and config.model_mode == "multichannel"
        self.multichannel = stated if config.multichannel is None else config.multichannel
        if stated not in (None, self.multichannel):
            raise Rejected(f"the weights contradict model_mode={config.model_mode}")
        self.embedding = nn.Embedding(config.vocab_size, config.embed_size)
        if self.multichannel:
            self.embedding_extend = nn.Embedding(config.vocab_size, config.embed_size)
        channels = config.embed_size * (2 if self.multichannel else 1)
        filters = convolutions(channels, config.num_filters, config.ngram_filter_sizes)
        self.encoder = group(_convs=filters)
        self.output = stacked([dense(sum(config.num_filters), config.output_size)])
        self.least_sizes["seq"] = widest = max(config.ngram_filter_sizes)
        if config.max_len is not None and config.max_len < widest:
            raise Rejected(f"max_len={config.max_len} is less than the widest filter, {widest}")

    def signature(self, function: str) -> tuple[list[Input], list[str]]:
        return [Input("data", ("seq", "batch"), "int32", "ids", self.config.vocab_size)], ["logits"]

    def main(self, data: Array) -> Array:
        x = self.embedding(data)
        if self.multichannel:
            x = np.concatenate([x, self.embedding_extend(data)], axis=2)
        return self.output(strongest(np.transpose(x, (1, 2, 0)), self.encoder._convs, "relu"))
