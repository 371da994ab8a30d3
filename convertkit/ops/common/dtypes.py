"""MXNet's rules for the dtype of a result, which are not NumPy's."""

from __future__ import annotations

import numpy as np

from convertkit.ir.expr import is_float
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor


def promoted(*dtypes: str) -> str:
    """Any float beats any integer, however wide; integers widen to hold each other."""
    floats = [dtype for dtype in dtypes if is_float(dtype)]
    return np.result_type(*(floats or dtypes)).name


def with_scalar(dtype: str, is_int: bool) -> str:
    """The dtype of arithmetic on an array and a Python scalar, which `is_int` or is a float."""
    if is_float(dtype):
        return dtype
    if not is_int:
        return "float64"
    return "int64" if dtype == "bool" else dtype


def real(dtype: str) -> str:
    """The dtype of a division or a mean."""
    return dtype if is_float(dtype) else "float32"


def shared(*tensors: Tensor) -> str:
    """The dtype of operands that are not promoted."""
    found = sorted({x.dtype for x in tensors})
    if len(found) != 1:
        raise Refusal(f"the inputs must share one dtype, not {' and '.join(found) or 'none'}")
    return found[0]


def floating(*tensors: Tensor) -> str:
    """Like `shared`, and it must be a float."""
    dtype = shared(*tensors)
    if not is_float(dtype):
        raise Refusal(f"the data must be floating point, not {dtype}")
    return dtype


def accumulator(dtype: str) -> str:
    """The type in which products of `dtype` are summed."""
    return "float32" if dtype == "float16" else dtype
