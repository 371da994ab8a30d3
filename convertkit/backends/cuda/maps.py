"""Maps, dense layers and sorts on a GPU."""

from __future__ import annotations

from typing import Any

from tvm import tirx

from convertkit.backends.cuda.grid import GpuBuilder
from convertkit.codegen.backend import Choices
from convertkit.codegen.builder import assigned, split_axes
from convertkit.codegen.ordering import precedes
from convertkit.ir import dims, expr
from convertkit.ir.rewrite import find, replace, substitute
from convertkit.ir.tensor import Map, Rank, extents, offset

# Up to here, small tiles are needed to give every multiprocessor a block.
_FEW_ROWS = 512


def folds_rows(op: Map) -> bool:
    """Whether a block should share each fold: a norm, a softmax, or a sum of contiguous data."""
    outer, inner = split_axes(op)
    folds = find("fold", op.body)
    if not folds or inner:
        return bool(folds)
    last, loads = folds[0].args[-1], find("load", folds[0])
    long = dims.interval(dims.product(extents(folds[0].args[2:])))[1] >= 256
    return long and all(dims.stride(offset(x), last) == 1 and x.free >= set(outer) for x in loads)


def write_map(b: GpuBuilder, op: Map, choices: Choices) -> None:
    if not choices["block_per_row"]:
        with b.each(dims.product(extents(op.axes)), choices["threads"]) as number:
            at = assigned(op.axes, number)
            b.store(
                substitute(b.target(op), at), b.resolved(substitute(op.body, at), b.serial_fold)
            )
        return
    outer, inner = split_axes(op)
    with b.blocks(dims.product(extents(outer)), choices["threads"]) as row:
        at = assigned(outer, row)
        body = b.resolved(substitute(op.body, at), b.block_fold)
        with b.together(dims.product(extents(inner))) as number:
            at |= assigned(inner, number)
            b.store(substitute(b.target(op), at), substitute(body, at))


def write_dense(b: GpuBuilder, op: Map, choices: Choices) -> None:
    """The product is in product.cuh. This finds its rows, and applies the epilogue."""
    (dot,) = find("dot", op.body)
    depth, row_load, packed, _ = dot.args
    *row_axes, n = op.axes
    rows = dims.product(extents(row_axes))

    def launch(height: int, width: int) -> None:
        tile, down = f"convertkit::Tile<{height}, {width}>", dims.ceil_div(rows, height)

        def read_sum(emit: Any, *at: dims.Dim) -> Any:
            return tirx.call_extern("float32", f"{tile}::sum", *map(emit.dim, at))

        with b.blocks(down * dims.ceil_div(n.extent, width)) as block:
            top, left = b.hold_dim(block % down * height), b.hold_dim(block // down * width)
            starts = b.scratch([height], "int64", "shared")
            with b.together(height) as row:
                at = assigned(row_axes, dims.minimum(top + row, rows - 1))
                b.store(starts[row], expr.number(offset(substitute(row_load, {**at, depth: 0}))))
            b.barrier()
            inputs = row_load.args[0]
            operands = (
                inputs[(0,) * inputs.ndim],
                starts[0],
                packed[0, 0, 0],
                left,
                depth.extent,
                packed.shape[0],
            )
            b.do(lambda *args: tirx.call_extern("void", f"{tile}::multiply", *args), *operands)
            with b.together(height * width) as number:
                row, column = dims.divide(number, width)
                with b.when(expr.below(top + row, rows) & expr.below(left + column, n.extent)):
                    at = assigned(row_axes, top + row) | {n: left + column}
                    total = b.hold(expr.node("raw", "float32", read_sum, row, column))
                    b.store(
                        substitute(b.target(op), at), substitute(replace(op.body, {dot: total}), at)
                    )

    b.either(
        expr.below(rows, _FEW_ROWS + 1),
        lambda: launch(choices["few_height"], choices["few_width"]),
        lambda: launch(choices["height"], choices["width"]),
    )


def write_rank(b: GpuBuilder, op: Rank) -> None:
    """Each element counts those before it, and stops once it is out of the wanted few."""
    axes, count = (*op.rows, op.over), b.output.shape[-1]
    with b.each(dims.product(extents(axes))) as number:
        at = assigned(axes, number)
        own, position = b.hold(substitute(op.key, at)), b.hold_dim(at[op.over])
        place, other = (b.variable(expr.const(0, "int32")) for _ in range(2))
        before, j = expr.to_dim(place), expr.to_dim(other)
        with b.repeating(expr.below(j, op.over.extent) & expr.below(before, count)):
            key = b.hold(substitute(op.key, {**at, op.over: j}))
            ahead = precedes(op, key, own) | (expr.below(j, position) & ~precedes(op, own, key))
            b.store(place, place + expr.cast(ahead, "int32"))
            b.store(other, other + 1)
        with b.when(expr.below(before, count)):
            b.store(
                b.result([*(at[axis] for axis in op.rows), before]), expr.number(position, "int32")
            )
