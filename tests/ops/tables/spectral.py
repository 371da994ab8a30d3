"""Norms, eigenvalues and singular values, sliding-window attention and the Hawkes process."""

import numpy as np

from tests.ops.rows import elsewhere, family, real, whole

# Slow to compile, so test_linear_algebra.py tries symbolic sizes.
row = family("norms", symbolic=False)
X = real(2, 3, 4)
HOLES = X * (X > -1)
row("_npi_norm", X, ord=2, axis=None, keepdims=True, flag=-2)
row("_npi_norm", real(5, dtype="float64") * 1e200, flag=-2)
row("_npi_norm", real(5, dtype="float16"), flag=1)
for order in (0, 1, 3, -1.5):
    row("_npi_norm", HOLES, ord=order, axis=(-2,), keepdims=order == 1)
row("_npi_norm", X, axis=(2, 0), flag=1)
row("_npi_norm", X, ord=1)
row("_npi_norm", X, ord="-inf", axis=(2, 0), keepdims=True)
row("_npi_norm", X, ord=2, axis=(1, 2), flag=2)
row("_npi_norm", X, ord=-2, axis=(1, 2), flag=0)

# Slow to compile, so test_linear_algebra.py tries symbolic sizes.
row = family("spectral", symbolic=False)
SQUARES, WIDE, TALL = real(2, 5, 5), real(2, 3, 5), real(2, 5, 3)
row("_linalg_syevd", SQUARES, outputs=2)
row("_npi_eigh", SQUARES, outputs=2, UPLO="U")
row("_npi_eigvalsh", whole(4, 4))
row("_npi_svd", WIDE, outputs=3)
row("_npi_pinv", TALL, np.float32([1e-6, 0.7]), hermitian=False)
row("_npi_pinv_scalar_rcond", WIDE, rcond=1e-6)
EPSILONS = {"finfoEps32": 2.0**-23, "finfoEps64": 2.0**-52}
LOW_RANK = whole(2, 5, 2, dtype="float32") @ whole(2, 2, 3, dtype="float32")
row("_npi_matrix_rank_none_tol", LOW_RANK, **EPSILONS)
row("_npi_matrix_rank_none_tol", np.float32([1, 0, 2]), **EPSILONS)
row("_npi_matrix_rank", TALL, np.float32([[0.1], [3], [5]]))
row("_npi_lstsq", TALL[0], real(5, 2), outputs=4, new_default=True, **EPSILONS)
row("_npi_lstsq", LOW_RANK[0], real(5), outputs=4, rcond=1e-4)

row = family("sequence-models")
DATA, DILATION = real(2, 7, 3, 4), np.int32([1, 2, 3])
for symmetric, width in ((True, 5), (False, 3)):
    SCORES, WINDOW = real(2, 7, 3, width), {"w": 2, "symmetric": symmetric}
    row("_contrib_sldwin_atten_score", DATA, real(2, 7, 3, 4), DILATION, **WINDOW)
    row("_contrib_sldwin_atten_context", SCORES, DATA, DILATION, **WINDOW)
    row("_contrib_sldwin_atten_mask_like", SCORES, DILATION, np.int32([9, 4]), **WINDOW)
row(
    "_contrib_hawkesll",
    *(real(*shape, lo=0.1, hi=1) for shape in ((2, 3), (3,), (3,), (2, 3), (2, 6))),
    whole(2, 6, lo=0, hi=3),
    np.float32([6, 3.5]),
    np.float32([7, 9]),
    outputs=2,
)

elsewhere("_contrib_fft _contrib_count_sketch", "test_linear_algebra.py")
