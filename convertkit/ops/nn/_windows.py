"""Layouts and per-axis attributes, which convolution and pooling read alike."""

from __future__ import annotations

from typing import Literal

from convertkit.graph.attributes import Ints
from convertkit.ir import build
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor

Layout = Literal["NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC"]


def channels_first(x: Tensor, layout: str | None) -> Tensor:
    build.expect_ndim(x, 3, 4, 5)
    return build.move_axis(x, x.ndim - 1, 1) if layout and layout.endswith("C") else x


def in_layout(x: Tensor, layout: str | None) -> Tensor:
    return build.move_axis(x, 1, x.ndim - 1) if layout and layout.endswith("C") else x


def per_axis(data: Tensor, values: Ints, default: int) -> Ints:
    if values and len(values) != data.ndim - 2:
        raise Refusal(f"{values} must have one value for each spatial axis of {data}")
    return values or (default,) * (data.ndim - 2)
