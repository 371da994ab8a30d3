"""Maps on a GPU: a thread for each element, or a block for each row that has a reduction."""

from __future__ import annotations

from convertkit.backends.cuda.grid import GpuBuilder
from convertkit.codegen.backend import Choices, Knobs, Match
from convertkit.codegen.builder import assigned, split_axes
from convertkit.ir import dims
from convertkit.ir.nodes import Load, Reduce
from convertkit.ir.rewrite import find, substitute
from convertkit.ir.tensor import Map, extents, offset

_LONG_ROW = 8192  # from here on, a reduction keeps the largest block busy


def any_map(b: GpuBuilder) -> Match | None:
    op = b.kernel.op
    if not isinstance(op, Map):
        return None
    built_in = int(_wants_block_per_row(op))
    _, inner = split_axes(op)
    either_works = op.body.reduces and not inner
    terms = (dims.interval(dims.product(extents(x.axes)))[0] for x in find(Reduce, op.body))
    is_long = built_in and max(terms) >= _LONG_ROW
    knobs: Knobs = {
        "threads": [1024, 512, 256, 128] if is_long else [128, 32, 64, 256, 512],
        "block_per_row": [built_in, 1 - built_in] if either_works else [built_in],
    }
    return Match(b, lambda choices: _write(b, op, choices), knobs)


def _wants_block_per_row(op: Map) -> bool:
    """Whether a block should share each reduction: a norm, a softmax, or a long contiguous sum."""
    outer, inner = split_axes(op)
    reductions = find(Reduce, op.body)
    if not reductions or inner:
        return bool(reductions)
    axes, loads = reductions[0].axes, find(Load, reductions[0])
    long = dims.interval(dims.product(extents(axes)))[1] >= 256
    contiguous = all(dims.stride(offset(x), axes[-1]) == 1 for x in loads)
    return long and contiguous and all(x.free >= set(outer) for x in loads)


def _write(b: GpuBuilder, op: Map, choices: Choices) -> None:
    if not choices["block_per_row"]:
        with b.each(dims.product(extents(op.axes)), choices["threads"]) as number:
            at = assigned(op.axes, number)
            b.store(
                substitute(b.target(op), at), b.resolved(substitute(op.body, at), b.serial_reduce)
            )
        return
    outer, inner = split_axes(op)
    with b.blocks(dims.product(extents(outer)), choices["threads"]) as row:
        at = assigned(outer, row)
        body = b.resolved(substitute(op.body, at), b.block_reduce)
        with b.together(dims.product(extents(inner))) as number:
            at |= assigned(inner, number)
            b.store(substitute(b.target(op), at), substitute(body, at))
