"""`SequenceMask`, `SequenceLast` and `SequenceReverse`, for sequences of different lengths."""

from __future__ import annotations

from typing import Literal

from convertkit.ir import build, dims, expr
from convertkit.ir.build import axis_of, bounded_index, insert, put
from convertkit.ir.dims import Dim, Shape
from convertkit.ir.expr import Expr
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor
from convertkit.ops.registry import converter


def _length(data: Tensor, lengths: Tensor | None, used: bool, axis: int, batch: Dim) -> Dim:
    """The length of one sequence. Time runs along `axis`, and the batch along the other of 0, 1."""
    if not used:
        return data.shape[axis]
    if lengths is None:
        raise Refusal("use_sequence_length needs the lengths as a second input")
    build.expect_shape(lengths, [data.shape[1 - axis]])
    return expr.to_dim(lengths[batch])


@converter("SequenceMask", "_npx_sequence_mask")
def sequence_mask(
    data: Tensor,
    lengths: Tensor | None = None,
    *,
    use_sequence_length: bool = False,
    value: float = 0.0,
    axis: Literal[0, 1] = 0,
) -> Tensor:
    axis_of(1, data.ndim)

    def element(at: Shape) -> Expr:
        length = _length(data, lengths, use_sequence_length, axis, at[1 - axis])
        return expr.select(expr.below(at[axis], length), data[at], value)

    return build.compute(data.shape, element)


@converter("SequenceLast", "_npx_sequence_last")
def sequence_last(
    data: Tensor,
    lengths: Tensor | None = None,
    *,
    use_sequence_length: bool = False,
    axis: Literal[0, 1] = 0,
) -> Tensor:
    axis_of(1, data.ndim)

    def element(at: Shape) -> Expr:
        last = expr.number(_length(data, lengths, use_sequence_length, axis, at[0]) - 1)
        return data[insert(at, axis, bounded_index(last, data.shape[axis], "clip", 1))]

    return build.compute(put(data.shape, axis), element)


@converter("SequenceReverse", "_npx_sequence_reverse")
def sequence_reverse(
    data: Tensor,
    lengths: Tensor | None = None,
    *,
    use_sequence_length: bool = False,
    axis: Literal[0] = 0,
) -> Tensor:
    axis_of(1, data.ndim)

    def element(at: Shape) -> Expr:
        length = dims.minimum(_length(data, lengths, use_sequence_length, 0, at[1]), data.shape[0])
        return expr.branch(expr.below(at[0], length), data[length - 1 - at[0], *at[1:]], data[at])

    return build.compute(data.shape, element)
