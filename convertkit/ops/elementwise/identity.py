"""Copies and markers for the gradient, which leave the data as it is."""

from __future__ import annotations

from convertkit.ir import build
from convertkit.ir.tensor import Tensor
from convertkit.ops.registry import converter


@converter("_copy", "_copyto", "_npi_copyto", "identity", "_np_copy", "_npi_copy", "make_loss")
@converter("BlockGrad", "stop_gradient", "_npx_stop_gradient", "_sparse_stop_gradient")
@converter("MakeLoss", ignore=["grad_scale", "valid_thresh", "normalization"])
def identity(data: Tensor) -> Tensor:
    return data


@converter("_identity_with_attr_like_rhs")
def identity_like(lhs: Tensor, rhs: Tensor) -> Tensor:
    build.expect_shape(rhs, lhs.shape)
    return lhs


@converter("_CrossDeviceCopy")
def cross_device_copy(data: Tensor) -> Tensor:
    return data
