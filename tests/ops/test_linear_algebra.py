"""What rows cannot say: which kernels products reach, hard matrices, and GPU-only operators."""

import numpy as np
import pytest

import convertkit
from tests.graphs import Graph, assert_close, launches
from tests.ops.operator_table import ROWS
from tests.ops.rows import real, whole


def test_products_with_weights_reach_the_dense_kernels():
    g = Graph()
    x, cube = g.input(g.normal(5, 24), "n,24"), g.input(g.normal(5, 4, 6), "n,4,6")
    g.returning(
        g._linalg_gemm2(x, g.weight(24, 16), alpha=0.3),
        g._linalg_gemm(x, g.weight(24, 24), x, transpose_b=True, beta=2),
        g._npi_tensordot(cube, g.weight(16, 4), a_axes_summed=(1,), b_axes_summed=(1,)),
        g._npi_tensordot_int_axes(cube, g.weight(4, 6, 16), axes=2),
    )
    assert launches(g.check().manifest)["dense"] == 4


def test_attention_spelt_with_gemm2_is_fused():
    g = Graph()
    q, k, v = (g.input(g.normal(2, 3, 7, 16), "batch,3,time,16") for _ in range(3))
    weights = g.softmax(g._linalg_gemm2(q, k, transpose_b=True, alpha=0.25))
    model = g.returning(g._linalg_gemm2(weights, v)).check()
    assert launches(model.manifest) == {"attention": 1}


@pytest.mark.slow
@pytest.mark.parametrize("family", ["factorizations", "norms", "spectral"])
def test_rows_with_symbolic_sizes(family):
    g, expected = Graph(), []
    for row in ROWS:
        if row.family == family and row.numpy_shapes:
            row.add_to(g, symbolic=True)
            expected += row.expected()
    assert_close(g.model()(**g.inputs), expected)


def test_jacobi_converges_on_hard_matrices():
    """Vectors of equal values are not unique, so these are held to their definitions."""
    g = Graph()
    x = g.input(np.eye(3), "n,n")
    (svd, _), (eigen, _) = g._npi_svd(x), g._linalg_syevd(x)
    model = g.returning(*((svd, n) for n in range(3)), (eigen, 0), (eigen, 1)).model()
    noise = real(40, 40, dtype="float64")
    basis = np.linalg.qr(noise)[0]
    hard = [noise + noise.T, np.ones((6, 6)), np.zeros((3, 3)), np.eye(4)[::-1], -np.eye(1)]
    hard += [
        1 / (np.arange(12)[:, None] + np.arange(12) + 1),
        basis * (np.arange(40) % 3) @ basis.T,
    ]
    for a, scale in [*((a, 1) for a in hard), (hard[0], 1e200), (hard[0], 1e-200)]:
        u, s, v, rows, values = model(a * scale)
        one = np.eye(len(a))
        got = [u * s / scale @ v, rows.T * values / scale @ rows, u @ u.T, v @ v.T, rows @ rows.T]
        assert_close(got, [a, a, one, one, one], 1e-12)
        assert_close(
            [s / scale, values / scale], [np.linalg.svd(a)[1], np.linalg.eigvalsh(a)], 1e-12
        )
    _, s, _, _, values = model(np.array([[1, np.nan], [np.nan, 1]]))
    assert np.isnan([s, values]).all()
    assert not any(x.size for x in model(np.zeros((0, 0))))


@pytest.mark.slow
def test_one_bundle_solves_tall_and_wide_systems():
    g = Graph()
    node, _ = g._npi_lstsq(g.input(real(5, 3), "m,n"), g.input(real(5), "m"))
    model = g.returning(*((node, n) for n in range(4))).model()
    for rows, columns in ((9, 4), (4, 9), (3, 3), (4, 1), (1, 4)):
        a, b = real(rows, columns), real(rows)
        assert_close(model(a, b), g.expected(x0=a, x1=b))


def test_a_symbolic_length_must_fill_a_triangle():
    g = Graph()
    model = g.returning(g._linalg_maketrian(g.input(real(6), "n"))).model()
    assert model(real(10))[0].shape == (4, 4)
    with pytest.raises(convertkit.BadInput, match="do not fill a triangle"):
        model(real(7))


def sketches():
    """MXNet runs these on GPUs only, so they come with NumPy's results."""
    g, expected = Graph(), []
    for shape, dims in (((2, 360), "n,360"), ((2, 1, 3, 38), None), ((2, 7), "n,d")):
        x = real(*shape)
        g.returning(g._contrib_fft(g.input(x, dims), compute_size=64))
        expected.append(np.fft.fft(x).astype("complex64", order="C").view("float32"))
    x, hashes, signs = real(2, 20), whole(1, 20, lo=-1, hi=10), np.sign(real(1, 20))
    tables = g.input(hashes.astype("float32"), "1,k"), g.input(signs, "1,k")
    g.returning(g._contrib_count_sketch(g.input(x, "n,k"), *tables, out_dim=9))
    return g, [*expected, x * signs @ (np.arange(9) == hashes.T).astype("float32")]


def test_fft_and_count_sketch_match_their_definitions():
    g, expected = sketches()
    assert_close(g.model()(**g.inputs), expected)


@pytest.mark.slow
def test_fft_and_count_sketch_compile_for_cuda(tmp_path):
    (tmp_path / "ptx.yml").write_text("device: cuda\nptx: 80\n")
    result = sketches()[0].convert(tmp_path, target=tmp_path / "ptx.yml")
    assert b".entry" in (result.bundle / "model.so").read_bytes()


@pytest.mark.parametrize(
    ("op", "shapes", "attrs", "cause"),
    [
        ("_linalg_gemm2", [(2, 3, 3), (1, 3, 3)], {}, "must have the shape"),
        ("_linalg_gemm2", [(3, 3), (3, 3)], {"axis": -1}, "before the last axis"),
        ("_linalg_potrf", [(3, 4)], {}, "must be equal"),
        ("_linalg_extractdiag", [(3, 3)], {"offset": 3}, "outside a matrix"),
        ("_npi_svd", [(4, 3)], {}, "more than their 3 columns"),
        ("_npi_cross", [(4,), (4,)], {}, "2 or 3"),
        ("_npi_norm", [(4,)], {"ord": "inf"}, "no norm of vectors"),
        ("_npi_matrix_rank_none_tol", [(3, 3)], {"hermitian": True}, "hermitian"),
    ],
)
def test_what_mxnet_rejects_is_refused(op, shapes, attrs, cause):
    g = Graph()
    g.returning(g.node(op, *(g.input(real(*shape)) for shape in shapes), **attrs))
    with pytest.raises(convertkit.CheckFailed, match=cause):
        g.model()
