"""Operators that join arrays: `Concat`, the stacks, and `ring_buffer`.

The ring buffer is that of streaming models. Relay's frontend read it, and no MXNet release has it.
"""

from __future__ import annotations

from convertkit.ir import build
from convertkit.ir.build import axis_of
from convertkit.ir.program import require
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.common.shapes import at_least_1d
from convertkit.ops.registry import converter
from convertkit.ops.tensor.reshape import at_least_2d, at_least_3d, expand_dims


@converter("Concat", "concat", "_rnn_param_concat", "_npi_rnn_param_concat", ignore=["num_args"])
def concat(first: Tensor, *rest: Tensor, dim: int | None = 1) -> Tensor:
    dtypes.shared(first, *rest)
    if dim is None:
        return build.concatenate([build.ravel(x) for x in (first, *rest)], 0)
    return build.concatenate([first, *rest], axis_of(dim, first.ndim))


@converter("_npi_concatenate", ignore=["num_args"])
def concatenate(first: Tensor, *rest: Tensor, axis: int | None = 0, dim: int | None = 0) -> Tensor:
    """Releases differ in which of the two names they save the axis under."""
    return concat(first, *rest, dim=None if axis is None else axis or dim)


@converter("stack", "_npi_stack", ignore=["num_args"])
def stack(first: Tensor, *rest: Tensor, axis: int = 0) -> Tensor:
    axis = axis_of(axis, first.ndim + 1)
    for other in rest:
        build.expect_shape(other, first.shape)
    return concat(*(expand_dims(x, axis=axis) for x in (first, *rest)), dim=axis)


# hstack and dstack share Concat's attributes, but never read `dim`.
@converter("_npi_hstack", ignore=["num_args", "dim"])
def hstack(first: Tensor, *rest: Tensor) -> Tensor:
    return concat(*map(at_least_1d, (first, *rest)), dim=int(first.ndim > 1))


@converter("_npi_vstack", ignore=["num_args"])
def vstack(first: Tensor, *rest: Tensor) -> Tensor:
    return concat(*map(at_least_2d, (first, *rest)), dim=0)


@converter("_npi_dstack", ignore=["num_args", "dim"])
def dstack(first: Tensor, *rest: Tensor) -> Tensor:
    return concat(*map(at_least_3d, (first, *rest)), dim=2)


@converter("_npi_column_stack", ignore=["num_args"])
def column_stack(first: Tensor, *rest: Tensor) -> Tensor:
    columns = (x if x.ndim >= 2 else build.reshape(x, [x.count, 1]) for x in (first, *rest))
    return concat(*columns, dim=1)


@converter("ring_buffer")
def ring_buffer(data: Tensor, buffer: Tensor, *, axis: int) -> Tensor:
    """The buffer, with `data` pushed in at its end and as much dropped from its start."""
    dtypes.shared(data, buffer)
    axis = build.axis_of(axis, buffer.ndim)
    joined = build.concatenate([buffer, data], axis)
    require(buffer.shape[axis] - data.shape[axis], f"{data} must fit into {buffer}")
    return build.window(joined, axis, data.shape[axis], buffer.shape[axis])
