"""BERT and BART in plain PyTorch, to be timed: packed projections and fused attention.

The weights are random, which costs the same time as trained ones. There are no padding masks, so
that PyTorch can choose its fastest attention. In float32 it keeps its default, which is no TF32.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

Call = Callable[[], Any]

_POSITIONS = 512


def select(device: int) -> bool:
    if not torch.cuda.is_available():
        return False
    torch.cuda.set_device(device)
    torch.set_grad_enabled(False)
    return True


class Attention(nn.Module):
    """With its residual and norm. Keys and values are (batch, heads, time, size)."""

    def __init__(self, units: int, heads: int, cross: bool) -> None:
        super().__init__()
        self.heads, self.units = heads, units
        self.inward = nn.Linear(units, units if cross else 3 * units)
        self.memory = nn.Linear(units, 2 * units) if cross else None
        self.outward, self.norm = nn.Linear(units, units), nn.LayerNorm(units)

    def split(self, packed: Tensor) -> list[Tensor]:
        parts = packed.split(self.units, dim=2)
        return [x.reshape(*x.shape[:2], self.heads, -1).transpose(1, 2) for x in parts]

    def forward(self, x: Tensor, known: Any = None, causal: bool = False) -> Tensor:
        """`known` is the encoder's keys and values, or a cache whose last position is `x`'s."""
        query, *fresh = self.split(self.inward(x))
        if known is not None and fresh:
            for cache, new in zip(known, fresh, strict=True):
                cache[:, :, -1:] = new
        mixed = functional.scaled_dot_product_attention(query, *(known or fresh), is_causal=causal)
        return self.norm(x + self.outward(mixed.transpose(1, 2).reshape(x.shape)))


class Block(nn.Module):
    def __init__(self, units: int, hidden: int, heads: int, decodes: bool) -> None:
        super().__init__()
        self.own = Attention(units, heads, cross=False)
        self.cross = Attention(units, heads, cross=True) if decodes else None
        self.feed = nn.Sequential(nn.Linear(units, hidden), nn.GELU(), nn.Linear(hidden, units))
        self.norm = nn.LayerNorm(units)

    def forward(self, x: Tensor, memory: Any = None, cache: Any = None) -> Tensor:
        x = self.own(x, cache, causal=memory is not None and cache is None)
        if memory is not None:  # the beams of a text are queries of one attention
            x = self.cross(x.reshape(len(memory[0]), -1, x.shape[2]), memory).reshape(x.shape)
        return self.norm(x + self.feed(x))


class Transformer(nn.Module):
    def __init__(
        self,
        units: int,
        hidden_size: int,
        num_heads: int,
        num_layers: int,
        words: int,
        decoder: bool,
        dtype: str,
        device: str = "cuda",
    ) -> None:
        super().__init__()
        sizes, layers = (units, hidden_size, num_heads), range(num_layers)
        # A vocabulary of odd size would keep cuBLAS off its fast kernels.
        self.words = nn.Embedding(words + -words % 64, units)
        self.positions, self.norm = nn.Embedding(_POSITIONS, units), nn.LayerNorm(units)
        self.encoder = nn.Sequential(*(Block(*sizes, decodes=False) for _ in layers))
        self.decoder = nn.ModuleList([Block(*sizes, decodes=True) for _ in layers if decoder])
        self.pooler, self.device = nn.Linear(units, units), device
        self.to(device, getattr(torch, dtype))

    def _embedded(self, ids: Tensor) -> Tensor:
        return self.norm(self.words(ids) + self.positions.weight[: ids.shape[1]])

    def _memories(self, encoded: Tensor) -> list[list[Tensor]]:
        return [block.cross.split(block.cross.memory(encoded)) for block in self.decoder]

    def whole_call(self, array: np.ndarray) -> Call:
        ids = torch.tensor(array, device=self.device)

        def call() -> Any:
            encoded = self.encoder(self._embedded(ids))
            if not self.decoder:
                return encoded, torch.tanh(self.pooler(encoded[:, 0]))
            x = self._embedded(ids)
            for block, memory in zip(self.decoder, self._memories(encoded), strict=True):
                x = block(x, memory)
            return functional.linear(x, self.words.weight)

        return call

    def decoding_step(self, beams: int, source: int, past: int) -> Call:
        """One token for each beam over a static cache, down to the best log-probabilities."""
        ids = torch.zeros((beams, 1), dtype=torch.int32, device=self.device)
        memories = self._memories(self._embedded(ids.new_zeros((1, source))))
        _, heads, _, size = memories[0][0].shape
        shape = beams, heads, past + 1, size
        caches = [[x.new_zeros(shape) for x in memory] for memory in memories]

        def call() -> Any:
            x = self._embedded(ids)
            for block, memory, cache in zip(self.decoder, memories, caches, strict=True):
                x = block(x, memory, cache)
            logits = functional.linear(x[:, 0], self.words.weight)
            return logits.log_softmax(1, dtype=torch.float32).topk(2 * beams)

        return call


def contestants(call: Call) -> dict[str, Call]:
    """`call` as it is, and as a CUDA graph. Each waits for its result."""
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):  # cuBLAS must have set itself up before a capture
        for _ in range(3):
            call()
    side.synchronize()
    with torch.cuda.graph(graph):
        call()
    wait = torch.cuda.current_stream().synchronize
    return {
        "torch_eager": lambda: (call(), wait()),
        "torch_graph": lambda: (graph.replay(), wait()),
    }


def call_on_busy_stream(function: Callable[..., Any], arrays: list[np.ndarray]) -> list[np.ndarray]:
    """Calls `function` on tensors that are filled only after long work on a side stream."""
    sources = [torch.tensor(x, device="cuda") for x in arrays]
    tensors = [torch.zeros_like(x) for x in sources]
    square = torch.zeros((4096, 4096), device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(20):
            square = square @ square
        for tensor, source in zip(tensors, sources, strict=True):
            tensor.copy_(source)
        return [torch.from_dlpack(x).cpu().numpy() for x in function(*tensors)]
