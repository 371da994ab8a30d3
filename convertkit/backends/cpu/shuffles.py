"""Moves values between the lanes of vectors, in registers."""

from __future__ import annotations

from tvm import tirx

from convertkit.backends.cpu.vectors import CpuBuilder
from convertkit.codegen.emit import Emitter
from convertkit.codegen.tir import Tir
from convertkit.ir import expr
from convertkit.ir.nodes import BinaryKind, Expr, Intrinsic


def _swapped(emit: Emitter, upper: Expr, lower: Expr, bit: int, row: int) -> Tir:
    """Row `row` after one stage, given the two rows whose numbers differ in `bit`."""
    lanes = emit.lanes
    sources = [(lanes if n & bit else 0) + (n & ~bit | row & bit) for n in range(lanes)]
    return tirx.Shuffle([emit.spread(upper), emit.spread(lower)], sources)


def transposed(b: CpuBuilder, rows: list[Expr]) -> list[Expr]:
    """The columns of as many vectors as there are lanes.

    Each stage swaps one bit of the row's number with that bit of the lane's.
    """
    for stage in range(b.lanes.bit_length() - 1):
        bit = 2**stage
        pairs = [(rows[n & ~bit], rows[n | bit], bit, n) for n in range(b.lanes)]
        rows = [b.hold(Intrinsic(rows[0].dtype, _swapped, pair), b.lane) for pair in pairs]
    return rows


def _partners(emit: Emitter, vector: Expr, bit: int) -> Tir:
    return tirx.Shuffle([emit.value(vector)], [n ^ bit for n in range(emit.lanes)])


def in_every_lane(b: CpuBuilder, kind: BinaryKind, vector: Expr) -> Expr:
    """A horizontal reduction, with its result in every lane. A maximum may drop a NaN."""
    for stage in reversed(range(b.lanes.bit_length() - 1)):
        partners = Intrinsic(vector.dtype, _partners, (vector, 2**stage))
        vector = b.hold(expr.binary(kind, vector, partners), b.lane)
    return vector
