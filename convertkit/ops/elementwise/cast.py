"""`Cast`, and the casts that automatic mixed precision inserts."""

from __future__ import annotations

from convertkit.graph.attributes import DType
from convertkit.ir import build
from convertkit.ir.tensor import Tensor
from convertkit.ops.registry import converter


@converter("Cast", "cast", "_npi_cast", "_npx_cast")
def cast_to(data: Tensor, *, dtype: DType) -> Tensor:
    return build.cast(data, dtype)


@converter("amp_cast", "_npi_amp_cast")
def amp_cast(data: Tensor, *, dtype: DType) -> Tensor:
    """Mixed precision leaves integers, booleans and float64 as they are."""
    return build.cast(data, dtype) if data.dtype in ("float16", "float32") else data


@converter("amp_multicast", "_npi_amp_multicast", ignore=["num_outputs"])
def amp_multicast(first: Tensor, *rest: Tensor, cast_narrow: bool = False) -> list[Tensor]:
    preferred, otherwise = ("float16", "float32") if cast_narrow else ("float32", first.dtype)
    dtype = preferred if any(x.dtype == preferred for x in (first, *rest)) else otherwise
    return [amp_cast(x, dtype=DType(dtype)) for x in (first, *rest)]
