"""The sliding buffer of streaming models, which Relay's frontend read and no MXNet release has."""

from __future__ import annotations

from convertkit.ir import build
from convertkit.ir.program import require
from convertkit.ir.tensor import Constant, Tensor
from convertkit.ops import codes, dtypes
from convertkit.ops.registry import converter


@converter("ring_buffer")
def ring_buffer(data: Tensor, buffer: Tensor, *, axis: int) -> Tensor:
    """The buffer, with `data` pushed in at its end and as much dropped from its start."""
    dtypes.shared(data, buffer)
    axis = build.axis_of(axis, buffer.ndim)
    joined = build.concatenate([buffer, data], axis)
    require(buffer.shape[axis] - data.shape[axis], f"{data} must fit into {buffer}")
    return build.window(joined, axis, data.shape[axis], buffer.shape[axis])


@converter("_contrib_quantized_ring_buffer")
def quantized_ring_buffer(
    data: Tensor, buffer: Tensor, lo: Tensor, hi: Tensor, *, axis: int
) -> list[Tensor]:
    """As in Relay, a buffer among the weights gives only its shape, and holds zeros."""
    codes.expect_dtype(data, *codes.BYTES)
    if isinstance(buffer.op, Constant):
        buffer = build.full(buffer.shape, 0, data.dtype)
    return [ring_buffer(data, buffer, axis=axis), *codes.Range.of(lo, hi)]
