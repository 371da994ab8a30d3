"""What the attention kernels share: reading eight features at a time, and storing a result."""

from __future__ import annotations

from collections.abc import Callable

from convertkit.backends.cuda.calls import unrolled
from convertkit.backends.cuda.grid import GpuBuilder
from convertkit.ir import dims, expr
from convertkit.ir.dims import Axis, Dim
from convertkit.ir.expr import Expr, below
from convertkit.ir.nodes import Branch, Cast, Load
from convertkit.ir.rewrite import substitute
from convertkit.ir.tensor import Attention, offset
from convertkit.passes.operands import rounded

CHUNK = 8


def is_float16(source: Expr) -> bool:
    """Whether every value that it can have is stored as a float16."""
    match source:
        case Branch():
            return is_float16(source.then) and is_float16(source.otherwise)
        case Cast(dtype="float32"):
            return source.source.dtype == "float16"
    return source.dtype == "float16"


def read_chunk(
    b: GpuBuilder, source: Expr, axis: Axis, first: Dim, copy: Callable[[str, Load], None]
) -> None:
    """Reads `source` at eight positions from `first` on, which is within the axis.

    `copy` is given the name of a function of chunks.cuh, and the element to start from. That is the
    tensor's own if all eight are consecutive, as in a cache on either side of a join. Otherwise
    they are computed, with zeros past the end of the axis.
    """
    match source:
        case Branch() if axis not in source.condition.free:
            b.either(
                source.condition,
                lambda: read_chunk(b, source.then, axis, first, copy),
                lambda: read_chunk(b, source.otherwise, axis, first, copy),
            )
        case Cast(dtype="float32", source=inner) if inner.dtype == "float16":
            read_chunk(b, inner, axis, first, copy)
        case Load() if dims.stride(offset(source), axis) == 1 and axis.extent % CHUNK == 0:
            copy("copy_chunk", substitute(source, {axis: first}))
        case _:
            chunk = b.scratch([CHUNK])
            with unrolled(b, CHUNK) as n:
                element = expr.cast(substitute(source, {axis: first + n}), "float32")
                b.store(chunk[n], expr.branch(below(first + n, axis.extent), element, 0))
            copy("put_chunk", chunk.load([0]))


def store_result(b: GpuBuilder, op: Attention, i: Dim, e: Dim, value: Expr) -> None:
    """In the output's dtype. Float16 saturates."""
    b.store(substitute(b.result(op.place), {op.i: i, op.e: e}), rounded(value, b.output.dtype))
