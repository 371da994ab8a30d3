"""`dot`, `matmul`, `batch_dot` and `tensordot`."""

from __future__ import annotations

import operator

from convertkit.graph.attributes import Ints
from convertkit.ir import build
from convertkit.ir.program import Refusal, same_size
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.common.matrices import transposed
from convertkit.ops.common.shapes import at_least_1d, merged_last
from convertkit.ops.linalg.einsum import contract
from convertkit.ops.registry import at_least, converter
from convertkit.ops.tensor.transpose import swap_axes


def axis_product(a: Tensor, a_axis: int, b: Tensor, b_axis: int) -> Tensor:
    """Sums over one axis of each, and keeps the other axes of `a`, then those of `b`."""
    dtypes.shared(a, b)
    a_axis, b_axis = build.axis_of(a_axis, a.ndim), build.axis_of(b_axis, b.ndim)
    same_size(a.shape[a_axis], b.shape[b_axis])
    left: list[object] = ["k" if n == a_axis else ("a", n) for n in range(a.ndim)]
    right: list[object] = ["k" if n == b_axis else ("b", n) for n in range(b.ndim)]
    return contract(a, b, labels=[left, right], result=[n for n in left + right if n != "k"])


@converter("dot", ignore=["forward_stype"])
def dot(a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    return at_least_1d(axis_product(a, 0 if transpose_a else -1, b, -1 if transpose_b else 0))


@converter("_npi_dot", "_np_dot")
def numpy_dot(a: Tensor, b: Tensor) -> Tensor:
    if not a.ndim or not b.ndim:
        dtypes.shared(a, b)
        return build.elementwise(operator.mul, a, b)
    return axis_product(a, -1, b, max(b.ndim - 2, 0))


@converter("_npi_matmul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    dtypes.shared(a, b)
    same_size(
        a.shape[build.axis_of(-1, a.ndim)], b.shape[build.axis_of(max(b.ndim - 2, 0), b.ndim)]
    )
    left: list[object] = [*range(2 - a.ndim, 0), "i", "k"][-a.ndim :]
    right: list[object] = [*range(2 - b.ndim, 0), "k", "j"][: b.ndim]
    kept = [name for name in ("i", "j") if name in left + right]
    return contract(a, b, labels=[left, right], result=[*range(2 - max(a.ndim, b.ndim), 0), *kept])


@converter("batch_dot", "_npx_batch_dot", ignore=["forward_stype"])
def batch_dot(
    a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False
) -> Tensor:
    build.axis_of(2, a.ndim)
    build.expect_shape(b, a.shape[:-2] + b.shape[-2:])
    a = swap_axes(a, dim1=-1, dim2=-2) if transpose_a else a
    return matmul(a, swap_axes(b, dim1=-1, dim2=-2) if transpose_b else b)


@converter("_npi_tensordot")
def tensordot(a: Tensor, b: Tensor, *, a_axes_summed: Ints, b_axes_summed: Ints) -> Tensor:
    dtypes.floating(a, b)
    if not a.ndim or not b.ndim:
        return build.elementwise(operator.mul, a, b)
    if len(a_axes_summed) != len(b_axes_summed):
        raise Refusal(f"the axes {a_axes_summed} and {b_axes_summed} must be equally many")
    a_axes, b_axes = build.axes_of(a_axes_summed, a.ndim), build.axes_of(b_axes_summed, b.ndim)
    for first, second in zip(a_axes, b_axes, strict=True):
        same_size(a.shape[first], b.shape[second])
    # The dense kernels sum over only one axis.
    a, b = merged_last(a, a_axes), merged_last(b, b_axes)
    return numpy_dot(a, transposed(b) if b.ndim > 1 else b)


@converter("_npi_tensordot_int_axes", check=at_least(0, "axes"))
def tensordot_last_axes(a: Tensor, b: Tensor, *, axes: int) -> Tensor:
    count = axes if a.ndim and b.ndim else 0
    if count > min(a.ndim, b.ndim):
        raise Refusal(f"axes={axes} is more than the dimensions of an input")
    return tensordot(a, b, a_axes_summed=tuple(range(-count, 0)), b_axes_summed=tuple(range(count)))
