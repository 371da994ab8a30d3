"""Operators whose data says where to read. Every index is clipped or wrapped into range."""

from __future__ import annotations

from typing import Literal

from convertkit.graph.attributes import DType
from convertkit.ir import build, expr
from convertkit.ir.build import axis_of, bounded_index, insert, put
from convertkit.ir.dims import Shape
from convertkit.ir.expr import Expr
from convertkit.ir.nodes import Branch
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Map, Tensor
from convertkit.ops.common.shapes import at_least_1d
from convertkit.ops.registry import at_least, converter


@converter("take", "_npi_take")
def take(
    data: Tensor, indices: Tensor, *, axis: int = 0, mode: Literal["clip", "wrap", "raise"] = "clip"
) -> Tensor:
    """Where `raise` would stop MXNet, the index wraps."""
    axis = axis_of(axis, data.ndim)
    stop = axis + indices.ndim

    def element(at: Shape) -> Expr:
        index = bounded_index(indices[at[axis:stop]], data.shape[axis], mode, indices.count)
        return data[*at[:axis], index, *at[stop:]]

    return build.compute(put(data.shape, axis, *indices.shape), element)


@converter("Embedding", "_npx_embedding", ignore=["sparse_grad", "dtype"])
def embedding(data: Tensor, weight: Tensor, *, input_dim: int, output_dim: int) -> Tensor:
    build.expect_shape(weight, [input_dim, output_dim])
    return take(weight, data)


@converter("gather_nd", "_npi_gather_nd", "_npx_gather_nd")
def gather_nd(data: Tensor, indices: Tensor) -> Tensor:
    depth = indices.shape[axis_of(0, indices.ndim)]
    if not isinstance(depth, int) or not 0 < depth <= data.ndim:
        raise Refusal(f"the first size of {indices} must be a constant from 1 to {data.ndim}")
    lead, uses = indices.ndim - 1, indices.count
    # Reading through a stack of indices lets passes see what each index is.
    stacked = isinstance(indices.op, Map) and isinstance(indices.op.body, Branch)
    read = indices.inlined if stacked else indices.__getitem__

    def element(at: Shape) -> Expr:
        where = [
            bounded_index(read((n, *at[:lead])), data.shape[n], "raise", uses) for n in range(depth)
        ]
        return data[*where, *at[lead:]]

    return build.compute(indices.shape[1:] + data.shape[depth:], element)


def _check_index_dtype(indices: Tensor) -> None:
    if expr.is_float(indices.dtype) or indices.dtype == "bool":
        raise Refusal(f"index arrays must hold integers, not {indices.dtype}")


@converter("_npi_advanced_indexing_multiple")
def index_by_several(data: Tensor, indices: Tensor) -> Tensor:
    """`a[i, j]`, whose index arrays arrive stacked."""
    _check_index_dtype(indices)
    return gather_nd(data, indices)


@converter("_npi_advanced_indexing")
def index_by_one(data: Tensor, indices: Tensor) -> Tensor:
    """`a[i]`, or `a[mask]`."""
    if indices.dtype == "bool":
        return boolean_mask(data, indices)
    _check_index_dtype(indices)
    return take(data, indices, mode="raise")


@converter("_contrib_boolean_mask", "_npi_boolean_mask")
def boolean_mask(data: Tensor, mask: Tensor, *, axis: Literal[0] = 0) -> Tensor:
    build.expect_shape(mask, [data.shape[axis_of(0, data.ndim)]])
    return take(data, build.true_positions(build.cast(mask, "bool")))


@converter("pick", "_npx_pick", "choose_element_0index")
def pick(
    data: Tensor,
    index: Tensor,
    *,
    axis: int = -1,
    keepdims: bool = False,
    mode: Literal["clip", "wrap"] = "clip",
) -> Tensor:
    axis = axis_of(axis, data.ndim)
    rows = put(data.shape, axis)
    index = build.reshape(index, rows)

    def element(at: Shape) -> Expr:
        return data[insert(at, axis, bounded_index(index[at], data.shape[axis], mode, index.count))]

    picked = build.compute(rows, element)
    return build.reshape(picked, put(data.shape, axis, 1)) if keepdims else at_least_1d(picked)


@converter("one_hot", "_npx_one_hot", check=at_least(0, "depth"))
def one_hot(
    indices: Tensor,
    *,
    depth: int,
    on_value: float = 1.0,
    off_value: float = 0.0,
    dtype: DType = DType("float32"),
) -> Tensor:
    def element(at: Shape) -> Expr:
        hot = expr.equal(expr.number(expr.to_dim(indices[at[:-1]])), expr.number(at[-1]))
        return expr.select(hot, expr.const(on_value, dtype), off_value)

    return build.compute((*indices.shape, depth), element)


@converter("batch_take")
def batch_take(data: Tensor, indices: Tensor) -> Tensor:
    """One element of each row. With more axes than 2, MXNet reads past the end of the data."""
    build.expect_ndim(data, 2)
    return build.reshape(pick(data, indices), indices.shape)
