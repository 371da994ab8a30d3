"""Operators that are another one in inference, or a short formula of others."""

from __future__ import annotations

from functools import partial

import numpy as np

from convertkit.graph.attributes import DTYPES, DType, Ints
from convertkit.ir import build, expr
from convertkit.ir.expr import Expr, call, cast
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor
from convertkit.ops import dtypes
from convertkit.ops.activation import activation, sigmoid
from convertkit.ops.creation import full
from convertkit.ops.registry import Context, converter
from convertkit.ops.unary import apply, sign


@converter("log_sigmoid", "_sparse_log_sigmoid")
def log_sigmoid(data: Tensor) -> Tensor:
    """Unlike the `Activation` of this name, it is -inf once the sigmoid underflows."""
    return apply(lambda x: call("log", sigmoid(x)), data)


@converter("mish", "_sparse_mish")
def mish(data: Tensor) -> Tensor:
    return activation(data, act_type="mish")


@converter("_contrib_round_ste", "_npx_round_ste", "_sparse__contrib_round_ste")
def round_straight_through(data: Tensor) -> Tensor:
    return apply(partial(call, "round"), data)


@converter("_contrib_sign_ste", "_npx_sign_ste", "_sparse__contrib_sign_ste")
def sign_straight_through(data: Tensor) -> Tensor:
    return sign(data)


@converter("_contrib_quadratic")
def quadratic(data: Tensor, *, a: float = 0.0, b: float = 0.0, c: float = 0.0) -> Tensor:
    with np.errstate(over="ignore"):  # MXNet holds the coefficients as float32
        a, b, c = (float(np.float32(x)) for x in (a, b, c))

    def element(x: Expr) -> Expr:
        x = cast(x, expr.widened(data.dtype))
        return cast(x * (a * x + b) + c, data.dtype)

    return build.elementwise(element, data)


@converter("_grad_add")
def add_gradients(lhs: Tensor, rhs: Tensor) -> Tensor:
    dtypes.shared(lhs, rhs)
    return build.compute(build.expect_shape(rhs, lhs.shape), lambda at: lhs[at] + rhs[at])


@converter("_identity_with_attr_like_rhs")
def identity_like(lhs: Tensor, rhs: Tensor) -> Tensor:
    build.expect_shape(rhs, lhs.shape)
    return lhs


@converter("_CrossDeviceCopy")
def cross_device_copy(data: Tensor) -> Tensor:
    return data


@converter("_zeros_without_dtype", ignore=["ctx"])
def zeros_without_dtype(*, shape: Ints = (), dtype: int = -1, context: Context) -> Tensor:
    """`dtype` is a type flag. With -1 MXNet takes the dtype from the reader; here it is float32."""
    if not -1 <= dtype < len(DTYPES):
        raise Refusal(f"dtype={dtype} is not the flag of a supported dtype")
    return full(shape=shape, value=0, dtype=DType(DTYPES[max(dtype, 0)]), context=context)


_EXECUTOR_SETTINGS = """
static_alloc static_shape inline_limit forward_bulk_size backward_bulk_size data_indices
param_indices is_dynamic
"""


@converter("_CachedOp", ignore=_EXECUTOR_SETTINGS.split())
def cached_op(*inputs: Tensor, context: Context) -> list[Tensor]:
    """A part of the graph that MXNet runs with an executor of its own."""
    return context.run(0, inputs)
