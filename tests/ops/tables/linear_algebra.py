"""Products, parts and factorisations of matrices."""

import numpy as np

from tests.ops.rows import each, family, real, whole


def regular(*shape, dtype="float32"):
    """Well conditioned, as are both of its triangles."""
    return (real(*shape) / 4 + 3 * np.eye(shape[-1])).astype(dtype)


row = family("matrix-products")
row("_linalg_gemm2", real(2, 3, 4), real(2, 4, 5))
row("_linalg_gemm2", real(4, 3), real(5, 4), transpose_a=True, transpose_b=True, alpha=0.5)
row("_linalg_gemm2", real(3, 2, 2, 4), real(5, 2, 2, 4), transpose_b=True, axis=0)
row("_linalg_gemm", real(2, 4, 2, 3), real(2, 4, 2, 5), real(2, 3, 2, 5), transpose_a=1, axis=-3)
A, B = real(3, 4, dtype="float64"), real(4, 5, dtype="float64")
row("_linalg_gemm", A, B, real(3, 5, dtype="float64"), alpha=2, beta=-0.3)
row("_linalg_gemm", A, B, np.full((3, 5), np.nan), beta=0)
row("_linalg_syrk", real(2, 3, 4))
row("_linalg_syrk", A, transpose=True, alpha=1.5)
row("_linalg_trmm", real(2, 3, 3), real(2, 3, 4))
row("_linalg_trmm", real(3, 3), real(3, 4), transpose=True, alpha=2)
row("_linalg_trmm", real(4, 4), real(3, 4), rightside=True, lower=False)
row("_linalg_trmm", real(4, 4), real(3, 4), rightside=True, transpose=True)
row("_npi_tensordot", real(3, 4, 5), real(4, 2, 3), a_axes_summed=(1, -3), b_axes_summed=(0, 2))
row("_npi_tensordot", real(3), real(2), a_axes_summed=(), b_axes_summed=())
row("_npi_tensordot_int_axes", real(2, 3, 4), real(3, 4, 5), axes=2)
row("_npi_tensordot_int_axes", real(3), real(3), axes=1)
row("_npi_tensordot_int_axes", real(), real(3), axes=2)
row("_npi_kron", real(2, 3), real(2, 4, 2))
row("_npi_kron", whole(2, 3), whole(4))
row("_npi_kron", real(), real(3))
row("khatri_rao", real(2, 3), real(4, 3), real(2, 3), num_args=3)
row("_npi_cross", real(4, 3), real(2, 1, 3), fixed=True)
row("_npi_cross", real(2, 4), real(4, 3), axisa=0, axisc=0, fixed=True)
row("_npi_cross", real(3), real(2), fixed=True)
row("_npi_cross", real(4, 2), real(2, 4), axisb=0, fixed=True)

row = family("matrix-parts")
PARTS = each("_linalg_{}", "extractdiag makediag extracttrian maketrian")
row(PARTS, real(2, 6, 6))
row(PARTS, real(3, 3, dtype="float64"), offset=1)
row(PARTS, real(6, 6), offset=-2)
row("_linalg_extracttrian _linalg_maketrian", real(3, 3), lower=False)
row("_linalg_sumlogdiag", real(2, 3, 3, lo=0.1, hi=4))
row("_linalg_sumlogdiag", real(3, 3, lo=0.1, hi=4))

# Slow to compile, so test_linear_algebra.py tries symbolic sizes.
row = family("factorizations", symbolic=False)
SQUARES = regular(2, 4, 4)
row("_linalg_potrf _linalg_potri", SQUARES)
row("_npi_cholesky _linalg_potri", SQUARES, lower=False)
row("_linalg_trsm", SQUARES, real(2, 4, 3), alpha=2)
row("_linalg_trsm", SQUARES, real(2, 3, 4), rightside=True)
row("_linalg_trsm", SQUARES, real(2, 4, 3), transpose=True, lower=False)
# The first pivots are not on the diagonal.
SHUFFLED = SQUARES[:, [2, 0, 3, 1]]
row("_linalg_inverse", SHUFFLED)
SINGULAR = np.concatenate([SHUFFLED[:1], SQUARES[:1] * np.float32([1, 0, 1, 1])])
row("_linalg_det", SINGULAR)
row("_linalg_slogdet", SINGULAR, outputs=2)
row("_npi_solve", SHUFFLED, real(2, 4, 3))
row("_npi_solve", np.int32([[0, 2], [3, 1]]), real(2))
row("_npi_tensorinv", regular(6, 6, dtype="float64").reshape(6, 2, 3), ind=1)
row("_npi_tensorsolve", regular(6, 6).reshape(6, 2, 3), real(2, 3), a_axes=(0,))
# The second matrix has a column that needs no reflection.
TALL = np.stack([real(5, 3), np.triu(real(5, 3))])
row("_npi_qr", TALL, outputs=2)
row("_npi_qr", real(2, 3, 5, dtype="float64") * 1e200, outputs=2)
row("_linalg_gelqf", real(2, 3, 5), outputs=2)

row = family("factorizations", symbolic=False, numpy_shapes=False)
row("_linalg_det", SHUFFLED[0])
