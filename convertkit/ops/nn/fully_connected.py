"""`FullyConnected`, the dense layer."""

from __future__ import annotations

import operator

from convertkit.ir import build
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.linalg.dot import axis_product
from convertkit.ops.registry import converter
from convertkit.ops.tensor.reshape import flatten as plain_flatten


def dense(data: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    result = axis_product(data, -1, weight, 1)
    if bias is None:
        return result
    dtypes.shared(data, bias)
    return build.elementwise(operator.add, result, bias)


@converter("FullyConnected", "_npx_fully_connected")
def fully_connected(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    num_hidden: int,
    no_bias: bool = False,
    flatten: bool = True,
) -> Tensor:
    rows = plain_flatten(data) if flatten else data
    build.expect_shape(weight, [num_hidden, rows.shape[build.axis_of(-1, rows.ndim)]])
    return dense(rows, weight, optional_bias(bias, no_bias, num_hidden))


def optional_bias(bias: Tensor | None, no_bias: bool, size: int) -> Tensor | None:
    if no_bias:
        return None
    if bias is None:
        raise Refusal("it has no bias input, and no_bias is not set")
    build.expect_shape(bias, [size, 1][: max(bias.ndim, 1)])
    return build.reshape(bias, [size])
