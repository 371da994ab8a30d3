"""Dense layers on a GPU. A block computes one tile of the result.

Weights are in panels of 32 columns, one for each thread of a warp. The product is in product.cuh;
this finds a tile's rows, and applies the epilogue.
"""

from __future__ import annotations

from tvm import tirx

from convertkit.backends.cuda.grid import GpuBuilder
from convertkit.codegen.backend import Choices, Knobs, Match
from convertkit.codegen.builder import assigned
from convertkit.codegen.emit import Emitter
from convertkit.codegen.tir import Tir
from convertkit.ir import dims, expr
from convertkit.ir.nodes import Dot, Intrinsic
from convertkit.ir.rewrite import find, replace, substitute
from convertkit.ir.tensor import Map, extents, offset

# Up to here, small tiles are needed to give every multiprocessor a block.
_FEW_ROWS = 512
_KNOBS: Knobs = {
    "few_height": [32, 64],
    "few_width": [32, 64, 128],
    "height": [64, 32],
    "width": [128, 64],
}


def dense_layer(b: GpuBuilder) -> Match | None:
    """A map that holds a `Dot`. The rest of its body is the epilogue."""
    op = b.kernel.op
    if not isinstance(op, Map) or not find(Dot, op.body):
        return None
    return Match(b, lambda choices: _write(b, op, choices), _KNOBS)


def _write(b: GpuBuilder, op: Map, choices: Choices) -> None:
    (dot,) = find(Dot, op.body)
    depth, row_load, packed = dot.axis, dot.row, dot.weights
    *row_axes, n = op.axes
    rows = dims.product(extents(row_axes))

    def launch(height: int, width: int) -> None:
        tile, down = f"convertkit::Tile<{height}, {width}>", dims.ceil_div(rows, height)

        def read_sum(emit: Emitter, *at: dims.Dim) -> Tir:
            return tirx.call_extern("float32", f"{tile}::sum", *map(emit.dim, at))

        with b.blocks(down * dims.ceil_div(n.extent, width)) as block:
            top, left = b.hold_dim(block % down * height), b.hold_dim(block // down * width)
            starts = b.scratch([height], "int64", "shared")
            with b.together(height) as row:
                at = assigned(row_axes, dims.minimum(top + row, rows - 1))
                b.store(starts[row], expr.number(offset(substitute(row_load, {**at, depth: 0}))))
            b.barrier()
            inputs = row_load.tensor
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
                    total = b.hold(Intrinsic("float32", read_sum, (row, column)))
                    b.store(
                        substitute(b.target(op), at), substitute(replace(op.body, {dot: total}), at)
                    )

    b.either(
        expr.below(rows, _FEW_ROWS + 1),
        lambda: launch(choices["few_height"], choices["few_width"]),
        lambda: launch(choices["height"], choices["width"]),
    )
