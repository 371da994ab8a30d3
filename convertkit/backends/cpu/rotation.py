"""Rotates the input of an int8 dense layer and quantizes it, reading it from memory once.

A task copies one row to scratch memory, which stays in the first-level cache. It rotates each block
of 64 in registers, by the six stages of the fast Walsh-Hadamard transform, and keeps the least and
greatest values. A second sweep over the scratch row then writes the codes. The stages have the
same order at every vector width. `passes/rotation.py` explains the method.
"""

from __future__ import annotations

import functools

from tvm import tirx

from convertkit.backends.cpu.vectors import CpuBuilder
from convertkit.codegen.backend import Match
from convertkit.codegen.builder import assigned
from convertkit.codegen.emit import Emitter
from convertkit.codegen.tir import Tir
from convertkit.ir import dims, expr
from convertkit.ir.dims import Axis, Dim
from convertkit.ir.nodes import Expr, Intrinsic, Rotated
from convertkit.ir.rewrite import substitute
from convertkit.ir.tensor import Map, Tensor, extents
from convertkit.passes.operands import quantized
from convertkit.passes.rotation import BLOCK, block_count


def rotated_rows(b: CpuBuilder) -> Match | None:
    """A map whose body is a `Rotated`."""
    op = b.kernel.op
    if not isinstance(op, Map) or not isinstance(rotated := op.body, Rotated):
        return None
    return Match(b, lambda _: _write(b, op, rotated))


def _butterflies_within(emit: Emitter, vector: Expr, distance: int) -> Tir:
    """Each two lanes that are `distance` apart become their sum and their difference."""
    lanes, value = range(emit.lanes), emit.value(vector)
    partners = tirx.Shuffle([value], [n ^ distance for n in lanes])
    signs = [tirx.FloatImm("float32", -1 if n & distance else 1) for n in lanes]
    operands = value, tirx.Shuffle(signs, list(lanes)), partners
    return tirx.call_llvm_pure_intrin(f"float32x{emit.lanes}", "llvm.fmuladd", *operands)


def _hadamard(b: CpuBuilder, vectors: list[Expr]) -> list[Expr]:
    """The transform of one block, which is given as consecutive vectors."""
    for stage in range(BLOCK.bit_length() - 1):
        distance = 2**stage
        if distance < b.lanes:
            results: list[Expr] = [
                Intrinsic("float32", _butterflies_within, (x, distance)) for x in vectors
            ]
        else:
            apart = distance // b.lanes
            results = [
                vectors[n - apart] - x if n & apart else x + vectors[n + apart]
                for n, x in enumerate(vectors)
            ]
        vectors = [b.hold(x, b.lane) for x in results]
    return vectors


def _rotate_block(b: CpuBuilder, row: Tensor, factors: Tensor, block: Dim) -> list[Expr]:
    """Rotates one block of `row` in place, and gives its vectors."""
    start = b.hold_dim(dims.minimum(block * BLOCK, row.count - BLOCK))
    places = [first + b.lane.dim for first in range(0, BLOCK, b.lanes)]
    vectors = _hadamard(b, [b.hold(row[start + at] * factors[block, at], b.lane) for at in places])
    for at, vector in zip(places, vectors, strict=True):
        b.store(row[start + at], vector, b.lane)
    return vectors


class _Range:
    """The least and greatest values of a row so far. Both are NaN if any value is not finite."""

    def __init__(self, b: CpuBuilder) -> None:
        self.b = b
        self.least = b.variable(expr.identity("min", "float32"), b.lane)
        self.greatest = b.variable(expr.identity("max", "float32"), b.lane)
        self.nan_or_zero = b.variable(expr.const(0, "float32"), b.lane)

    def include(self, block: list[Expr]) -> None:
        b = self.b
        least = functools.reduce(lambda x, y: expr.binary("min", x, y), [*block, self.least])
        greatest = functools.reduce(lambda x, y: expr.binary("max", x, y), [*block, self.greatest])
        b.store(self.least, least, b.lane)
        b.store(self.greatest, greatest, b.lane)
        # Those two may drop a NaN. But an input that is not finite reaches all of its block.
        b.store(self.nan_or_zero, self.nan_or_zero + (block[0] - block[0]), b.lane)

    def ends(self) -> tuple[Expr, Expr]:
        b = self.b
        nan_or_zero = b.hold(b.across("sum", self.nan_or_zero))
        least, greatest = b.across("min", self.least), b.across("max", self.greatest)
        return b.hold(least + nan_or_zero), b.hold(greatest + nan_or_zero)


def _write(b: CpuBuilder, op: Map, rotated: Rotated) -> None:
    *rows, column = op.axes
    size, depth = dims.fixed(extents([rotated.axis, column]))
    with b.tasks(dims.product(extents(rows))) as task:
        at = {axis: b.hold_dim(index) for axis, index in assigned(rows, task).items()}
        row, target = b.scratch([size]), substitute(b.target(op), at)
        b.assign(rotated.axis, row[rotated.axis.index], substitute(rotated.term, at))
        extremes = _Range(b) if rotated.levels else None
        with b.loop(block_count(size)) as block:
            vectors = _rotate_block(b, row, rotated.factors, block)
            if extremes:
                extremes.include(vectors)
        k = Axis(size)
        value = row[k.index]
        if extremes:
            least, greatest = extremes.ends()
            step = b.hold((greatest - least) / rotated.levels)
            for tensor, result in zip(b.kernel.writes[1:], (least, step), strict=True):
                b.store(tensor.load(target.indices[:-1]), result)
            value = quantized(value, least, step, rotated.dtype)
        b.assign(k, substitute(target, {column: k.index}), value)
        for padding in range(size, depth):
            b.store(substitute(target, {column: padding}), expr.const(0, rotated.dtype))
