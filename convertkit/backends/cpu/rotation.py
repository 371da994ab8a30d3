"""Rotates the input of an int8 dense layer and quantizes it, reading it from memory once.

A task rotates one row into scratch memory, which stays in the L1 cache. A block takes two
sweeps of the fast Walsh-Hadamard transform: one within each 64 elements, which fit in registers,
and one across those parts, which also finds the row's range. A last sweep writes the codes. The
stages have the same order at every vector width. `passes/rotation.py` explains the method.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from tvm import tirx

from convertkit.backends.cpu.machine import CACHE_LINE
from convertkit.backends.cpu.shuffles import in_every_lane
from convertkit.backends.cpu.vectors import CpuBuilder
from convertkit.codegen.backend import Match
from convertkit.codegen.builder import assigned
from convertkit.codegen.emit import Emitter
from convertkit.codegen.tir import Tir
from convertkit.ir import dims, expr
from convertkit.ir.dims import Dim
from convertkit.ir.nodes import Expr, Intrinsic, Load, Rotated
from convertkit.ir.rewrite import substitute
from convertkit.ir.tensor import Map, Tensor, extents, flat, offset
from convertkit.passes.operands import quantized

_IN_REGISTERS = 64  # elements; half of the registers of AVX2 or of NEON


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


def _hadamard_within(b: CpuBuilder, vector: Expr) -> Expr:
    """The transform of the lanes of one vector."""
    for stage in range(b.lanes.bit_length() - 1):
        vector = Intrinsic("float32", _butterflies_within, (vector, 2**stage))
    return b.hold(vector, b.lane)


def _hadamard_across(b: CpuBuilder, vectors: list[Expr]) -> list[Expr]:
    """The transform of a list of vectors, in each lane by itself."""
    for stage in range(len(vectors).bit_length() - 1):
        distance = 2**stage
        vectors = [
            b.hold(vectors[n ^ distance] - x if n & distance else x + vectors[n ^ distance], b.lane)
            for n, x in enumerate(vectors)
        ]
    return vectors


class _Range:
    """The least and greatest values of a row so far. Both are NaN if any value is not finite."""

    def __init__(self, b: CpuBuilder) -> None:
        self.b = b
        self.least = b.variable(expr.identity("min", "float32"), b.lane)
        self.greatest = b.variable(expr.identity("max", "float32"), b.lane)
        self.nan_or_zero = b.variable(expr.const(0, "float32"), b.lane)

    def include(self, vectors: list[Expr]) -> None:
        b = self.b
        least = functools.reduce(lambda x, y: expr.binary("min", x, y), [*vectors, self.least])
        greatest = functools.reduce(
            lambda x, y: expr.binary("max", x, y), [*vectors, self.greatest]
        )
        b.store(self.least, least, b.lane)
        b.store(self.greatest, greatest, b.lane)
        # `min` and `max` may drop a NaN, so `x - x` is summed too. One vector is enough, because
        # the rotation spreads an input that is not finite over its whole block.
        b.store(self.nan_or_zero, self.nan_or_zero + (vectors[0] - vectors[0]), b.lane)

    def ends(self) -> tuple[Expr, Expr]:
        b = self.b
        nan_or_zero = b.hold(b.across("sum", self.nan_or_zero))
        least = substitute(in_every_lane(b, "min", self.least), {b.lane: 0})
        greatest = substitute(in_every_lane(b, "max", self.greatest), {b.lane: 0})
        return b.hold(least + nan_or_zero), b.hold(greatest + nan_or_zero)


def _prefetch_next_row(b: CpuBuilder, element: Expr, size: Dim) -> None:
    """Prefetches what lies a row after `element`. The hardware stops between a row's sweeps."""
    if isinstance(element, Load) and element.tensor in b.kernel.reads:
        b.prefetch(flat(element.tensor, offset(element) + size))


def _rotate(
    b: CpuBuilder,
    source: Callable[[Dim], Expr],
    row: Tensor,
    factors: Tensor,
    extremes: _Range | None,
) -> None:
    """Fills `row` with the rotation of what `source` gives for each position."""
    blocks, block_size = dims.fixed(factors.shape)

    def store(start: Dim, places: list[Dim], vectors: list[Expr]) -> None:
        for at, vector in zip(places, vectors, strict=True):
            b.store(row[start + at], vector, b.lane)

    with b.loop(blocks) as block:
        start = block * block_size
        if blocks * block_size != row.count:
            start = b.hold_dim(dims.minimum(start, row.count - block_size))
        with b.loop(block_size // _IN_REGISTERS) as part:
            first = part * _IN_REGISTERS + b.lane.dim
            places = [first + n for n in range(0, _IN_REGISTERS, b.lanes)]
            for n in range(0, _IN_REGISTERS, CACHE_LINE // 4):
                _prefetch_next_row(b, source(start + part * _IN_REGISTERS + n), row.count)
            scaled = (source(start + at) * factors[block, at] for at in places)
            store(start, places, _hadamard_across(b, [_hadamard_within(b, x) for x in scaled]))
        with b.loop(_IN_REGISTERS // b.lanes) as vector:
            first = vector * b.lanes + b.lane.dim
            places = [first + n for n in range(0, block_size, _IN_REGISTERS)]
            vectors = _hadamard_across(b, [b.hold(row[start + at], b.lane) for at in places])
            store(start, places, vectors)
            if extremes:
                extremes.include(vectors)


def _write(b: CpuBuilder, op: Map, rotated: Rotated) -> None:
    *rows, column = op.axes
    k = rotated.axis
    size, depth = dims.fixed(extents([k, column]))
    with b.tasks(dims.product(extents(rows))) as task:
        at = {axis: b.hold_dim(index) for axis, index in assigned(rows, task).items()}
        row, target = b.scratch([size]), substitute(b.target(op), at)
        term, value = substitute(rotated.term, at), row[k.index]
        # Copy the row first if its blocks overlap, since the last then reads what the one before
        # it wrote. Also do so if reading the row is a gather, which is faster in a loop of its own.
        if rotated.factors.count != size or not b.is_contiguous(k, term):
            b.assign(k, value, term)
            term = value
        extremes = _Range(b) if rotated.levels else None
        _rotate(b, lambda position: substitute(term, {k: position}), row, rotated.factors, extremes)
        if extremes:
            least, greatest = extremes.ends()
            scale = b.hold((greatest - least) / rotated.levels)
            for tensor, result in zip(b.kernel.writes[1:], (least, scale), strict=True):
                b.store(tensor.load(target.indices[:-1]), result)
            value = quantized(value, least, scale, rotated.dtype)
        b.assign(k, substitute(target, {column: k.index}), value)
        for padding in range(size, depth):
            b.store(substitute(target, {column: padding}), expr.const(0, rotated.dtype))
