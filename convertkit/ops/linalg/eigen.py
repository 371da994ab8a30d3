"""Eigenvalues and eigenvectors of symmetric matrices."""

from __future__ import annotations

from typing import Literal

from convertkit.ir import build
from convertkit.ir.tensor import Tensor
from convertkit.ops.common.matrices import lapack_dtype, numpy_dtype, transposed
from convertkit.ops.linalg._jacobi import conventional_signs, symmetric_eigen, times_rows
from convertkit.ops.registry import converter


def _eigen(a: Tensor, dtype: str) -> tuple[Tensor, Tensor]:
    values, rows = (build.cast(x, dtype) for x in symmetric_eigen(a))
    return values, times_rows(rows, conventional_signs(rows))


@converter("_linalg_syevd")
def syevd(a: Tensor) -> list[Tensor]:
    values, rows = _eigen(a, lapack_dtype(a))
    return [rows, values]


@converter("_npi_eigh")
def eigh(a: Tensor, *, UPLO: Literal["L", "U"] = "L") -> list[Tensor]:
    values, rows = _eigen(transposed(a, UPLO == "U"), numpy_dtype(a))
    return [values, transposed(rows)]


@converter("_npi_eigvalsh")
def eigvalsh(a: Tensor, *, UPLO: Literal["L", "U"] = "L") -> Tensor:
    values, _ = symmetric_eigen(transposed(a, UPLO == "U"), with_vectors=False)
    return build.cast(values, numpy_dtype(a))
