"""Losses, special functions, scatters, and the small operators that belong to no larger family."""

import numpy as np

from tests.ops.rows import each, elsewhere, family, real, truths, whole

F = np.float32
X = real(4, 3, 5)
EDGES = F([np.nan, np.inf, -np.inf, 0, 1, -1, 0.5, -0.5, 1.5, -2.5, -3, 30, -30, 100, -100])

row = family("losses")
FRAMES = real(6, 4, 5)
# Full with repeats, empty, padding before a label, and fractions.
row("CTCLoss", FRAMES, F([[1, 1, 4], [0, 0, 0], [2, 0, 3], [1.7, 2.2, 0]]))
row(
    "_contrib_ctc_loss",
    FRAMES * 100,
    np.int32([[0, 0, 0], [-1, -1, -1], [3, 0, -1], [1, 1, 2]]),
    F([4, 0, 6, 4]),  # too short, no frames, all, and just enough
    use_data_lengths=True,
    blank_label="last",
)
LABELS = F([[1, 0, 2], [3, 3, 3], [4, 1, 1], [2, 2, 1]])
UNLIKELY = np.where(np.arange(5) == 4, -np.inf, FRAMES).astype(F)
BOTH = {"use_data_lengths": True, "use_label_lengths": True}
row("_npx_ctc_loss", UNLIKELY, LABELS, F([6, 3, 5, 3]), F([3, 0, 2, 3]), **BOTH)
row("softmax_cross_entropy", real(4, 5) * F([[1], [1], [1], [40]]), F([0, 4, 2, 1]))
row("_contrib_gradientmultiplier", X, scalar=-2.0)
elsewhere("SVMOutput IdentityAttachKLSparseReg", "test_miscellany.py")

row = family("special", symbolic=False)
row("gamma gammaln digamma log_sigmoid mish", np.append(real(19), EDGES))
row("_contrib_round_ste _contrib_sign_ste", EDGES)
row("gamma gammaln", real(19, dtype="float64"))
row("digamma", np.append(real(19, dtype="float64"), [0, -2, 1e-9, 1e9]), tolerance=1e-6)
row("gamma", whole(9, lo=1))
row("erfinv", np.append(real(19, lo=-1, hi=1), [*EDGES, F(1e-20), F(1 - 1e-7)]), tolerance=1e-6)
row("erfinv", np.append(real(19, dtype="float64", lo=-1, hi=1), [1e-12, 2.0**-50 - 1]))
row("erfinv digamma", real(19, dtype="float16", lo=0.1, hi=0.9))
row("_contrib_quadratic", X, a=0.5, b=-2, c=3)
row("_contrib_quadratic", whole(9), a=0.5, b=0.25, c=0.75)

row = family("densities")
SAMPLES, FIRST, SECOND = real(2, 3, 4, lo=0.1, hi=5), real(2, lo=1, hi=3), real(2, lo=0.2, hi=0.8)
TWO = "normal gamma negative_binomial generalized_negative_binomial"
row(each("_random_pdf_{}", TWO), SAMPLES, FIRST, SECOND, is_log=True)
row("_random_pdf_uniform random_pdf_gamma", SAMPLES, SECOND, FIRST)
row("_random_pdf_exponential _random_pdf_poisson", SAMPLES, real(2, 3, lo=0.5, hi=3))
row("_random_pdf_dirichlet", SAMPLES / 5, real(2, 4, lo=0.5, hi=3), is_log=True)
row("_random_pdf_dirichlet", np.float64([0.2, 0.3, 0.5]), np.float64([1, 2, 0.5]))

row = family("summaries")
HOLES = np.where(truths(4, 3, 5), X, np.nan).astype(F)
row("nansum", HOLES)
row("nansum nanprod", HOLES, axis=(0, -1), keepdims=True)
row("nanprod", HOLES, axis=0, exclude=True)
row("moments", X, outputs=2, axes=(0, 2))
row("moments", whole(3, 4), outputs=2, axes=(1,), keepdims=True)
row("argmax_channel size_array _contrib_index_array", X)
row("_contrib_index_array", X, axes=(-1, 0))
row("_contrib_allclose", HOLES, HOLES + F(0.01), atol=0.02)
row("_contrib_allclose", HOLES, HOLES, equal_nan=False)
row("_contrib_allclose", F([1, np.inf, 90]), F([1, np.inf, 100]), rtol=0.105)
row("_contrib_allclose", np.int32([1, 100]), np.int32([1, 90]), rtol=0.105)
row("batch_take", real(4, 3), np.int32([0, 2, -1, 7]))
row("_ravel_multi_index", F([[0, 2, 5], [1.5, 0, 3]]), shape=(-1, 4))
row("_ravel_multi_index", whole(3, 4, dtype="int64", lo=0, hi=3), shape=(3, 2**20, 2**20))
row("_grad_add _identity_with_attr_like_rhs", X, -2 * X)
row("_zeros_without_dtype", shape=(2, 3), dtype=4)
row("cast_storage", real(3, 4), stype="row_sparse")
elsewhere(
    "_square_sum _sparse_retain _contrib_getnnz _contrib_edge_id _contrib_dynamic_reshape "
    "_CrossDeviceCopy _CachedOp",
    "test_miscellany.py",
)

row = family("scatter")
row(
    "scatter_nd",
    real(2, 2, 3),
    F([[[0, 3], [1, 1]], [[4, 0], [2, 3]]]),
    shape=(4, 5, 3),
    fixed=True,
)
row("_contrib_index_copy", X, np.int64([3, 0]), real(2, 3, 5))
row("_npx_index_add", X, np.int32([2, 0, 2, 2, 3, 2, 2]), real(7, 1, 5))
row("_npx_index_add", whole(3, 4), np.int32([[0, 2, 0], [1, 3, 1]]), whole(), fixed=True)
row("_npx_index_update", X, np.array(1, np.int64), real(1, 1, 5))
row("_slice_assign", X, real(2, 3, 2), begin=(1, None, -1), end=(3, None, 0), step=(1, None, -3))
row("_slice_assign", X, real(3, 3, 5), begin=(1,), end=(None,))
row("_slice_assign_scalar", X, begin=(None, -1), end=(9, None), step=(2, 1), scalar=-1.5)
row("_slice_assign_scalar", whole(7), begin=(3,), end=(3,), scalar=9)
row("_slice_assign_scalar", whole(7), begin=(None,), end=(2,), step=(-2,), scalar=2.7)
elsewhere("_scatter_set_nd fill_element_0index _onehot_encode", "test_miscellany.py")
