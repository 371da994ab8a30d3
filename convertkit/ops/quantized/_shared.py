"""The names and results that most quantised operators have in common."""

from __future__ import annotations

from convertkit.ir.tensor import Tensor
from convertkit.ops.common.int8 import BYTES, Range, expect_dtype


def both_names(name: str) -> tuple[str, str]:
    return f"_contrib_quantized_{name}", f"_npx_quantized_{name}"


def in_same_range(result: Tensor, lo: Tensor, hi: Tensor) -> list[Tensor]:
    expect_dtype(result, *BYTES)
    return [result, *Range.of(lo, hi)]
