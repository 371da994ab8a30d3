"""A tensor's operation as a callable unit, with a key that is equal for equal code."""

from __future__ import annotations

import hashlib
from functools import cached_property
from typing import Literal

from convertkit.ir import dims
from convertkit.ir.dims import Axis, Dim, Symbol
from convertkit.ir.nodes import Convolve, Dot, Reduce, Winograd
from convertkit.ir.printer import standalone, standalone_loop
from convertkit.ir.rewrite import find, walk
from convertkit.ir.tensor import (
    Attention,
    Input,
    Loop,
    Map,
    MultiMap,
    Scan,
    Tensor,
    TopK,
    extents,
    row_ranges,
)

# Manifests and `bench --profile` show these, so a top-k keeps the name `rank` there.
Kind = Literal["map", "reduce", "dense", "convolution", "attention", "rank", "scan", "loop"]
_KINDS: dict[type, Kind] = {
    MultiMap: "dense",
    Attention: "attention",
    TopK: "rank",
    Scan: "scan",
    Loop: "loop",
}


class Kernel:
    """Called with the flat arrays `reads`, then the flat `writes`, then the values of `symbols`.

    `key` is a hash of `text`, the printed definition with its tensors and sizes numbered. Layers
    that compute alike thus share one kernel, and tuning records find it in any model. `tensor` is
    the first of `writes`.
    """

    text: str
    reads: list[Tensor]
    symbols: list[Symbol]

    def __init__(self, tensor: Tensor) -> None:
        self.op = tensor.op
        if isinstance(self.op, MultiMap):
            self.writes = list(self.op.results)
        else:
            self.writes = [tensor, *row_ranges(tensor)]
        self.tensor = self.writes[0]
        self.text, self.reads, self.symbols = standalone(tensor)

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()[:12]

    @cached_property
    def kind(self) -> Kind:
        """The family of the kernel, which also starts its name."""
        if not isinstance(self.op, Map):
            return _KINDS[type(self.op)]
        if find(Dot, self.op.body):
            return "dense"
        if find(Convolve, self.op.body):
            return "convolution"
        return "reduce" if self.op.body.reduces else "map"

    @property
    def name(self) -> str:
        return f"{self.kind}_{self.key}"

    def work(self) -> Dim:
        """Roughly the number of inner steps."""
        if isinstance(self.op, MultiMap):
            return sum(Kernel(result).work() for result in self.op.results)
        parts = list(self.op.parts())
        inner = [x.axes for x in find(Reduce, *parts)] + [(x.axis,) for x in find(Dot, *parts)]
        inner += [x.axes for x in walk(*parts) if isinstance(x, Convolve | Winograd)]
        outer = [part for part in parts if isinstance(part, Axis)]
        return dims.product(extents([*outer, *(inner[0] if inner else ())]))


class LoopKernel(Kernel):
    """A fused loop. It writes the stacked emits and the final states."""

    def __init__(self, loop: Loop, body: list[Tensor], name: str) -> None:
        self.op = self.loop = loop
        self.body = body
        self.stacks = [Tensor((loop.count, *x.shape), x.dtype, Input(), name) for x in loop.emits]
        self.finals = [Tensor(x.shape, x.dtype, Input(), name) for x in loop.states]
        self.writes = [*self.stacks, *self.finals]
        self.tensor = self.writes[0]
        self.text, self.reads, self.symbols = standalone_loop(loop, body)

    def work(self) -> Dim:
        return self.loop.count * sum(Kernel(tensor).work() for tensor in self.body)
