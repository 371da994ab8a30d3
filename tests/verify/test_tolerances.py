"""A tolerance follows how far a disturbance moves MXNet, and nothing else."""

import numpy as np
import pytest

import convertkit
from convertkit.graph.symbol import parse_graph
from convertkit.runtime.verify.comparison import Expected, compare
from convertkit.runtime.verify.migration import migrated_tolerance
from convertkit.runtime.verify.tolerance import Tolerance
from convertkit.tracer.disturbance import disturbed
from convertkit.verify.stored import verify_bundle
from convertkit.verify.tolerances import _multiplied_weights, measured_tolerances
from tests.graphs import Graph

WANT = np.random.default_rng(0).standard_normal((400, 64), np.float32)


def passes(got, want, precision="fp32", tolerance=None):
    return compare(got, Expected(want.shape, want, tolerance=tolerance), precision)["ok"]


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16", "int8x16", "int8"])
@pytest.mark.parametrize("factor", [0, 0.5, -1, 2])
def test_one_row_among_many_cannot_hide(precision, factor):
    got = WANT.copy()
    assert passes(got, WANT, precision)
    got[77] *= factor
    assert not passes(got, WANT, precision)


@pytest.mark.parametrize("large", [np.s_[0, 0], np.s_[:, 0], np.s_[:250]])
def test_large_elements_do_not_loosen_the_check_of_others(large):
    want = WANT.copy()
    want[large] = 5000
    got = want.copy()
    got[300, 9] += 2e-3
    assert passes(want * np.float32(1 + 1e-6), want) and not passes(got, want)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
def test_masked_scores_neither_hide_errors_nor_go_unchecked(precision):
    want = np.float32([[1, 2, -10001, -1e18]])
    assert passes(want * np.float32(1.000001), want, precision)
    assert not passes(np.float32([[2, 1, -10001, -1e18]]), want, precision)
    assert not passes(np.float32([[1, 2, 0, -1e18]]), want, precision)
    assert not passes(np.float32([[np.nan, 2, -10001, -1e18]]), want, precision)


def test_small_values_are_checked_and_what_is_left_of_a_cancelled_sum_is_not():
    assert not passes(WANT * np.float32(1.01e-5), WANT * np.float32(1e-5))
    assert passes(WANT * np.float32(-1e-7), WANT * np.float32(1e-7))
    assert not passes(WANT * np.float32(1e-5), WANT * 0)


def measured(moves, least=0.01):
    (tolerance,) = measured_tolerances(
        [Tolerance(np.ones(400), np.full(400, least), 0.95)], [moves[None]]
    )
    return tolerance


def test_a_sensitive_row_widens_its_own_tolerance_and_no_other():
    moves = np.full(400, 0.01)
    assert measured(moves).outliers_allowed(400) == 0
    moves[5] = 0.1
    tolerance = measured(moves)
    assert tolerance.rows[4:7] == pytest.approx([0.03, 0.3, 0.03])
    for rows, factor, ok in [([5], 1.3, True), ([6, 7], 1.3, True), ([6], 0, False)]:
        got = WANT.copy()
        got[rows] *= factor
        assert passes(got, WANT, "int8", tolerance) is ok
    got = WANT.copy()
    got[6:10] *= 1.3
    assert not passes(got, WANT, "int8", tolerance)


def test_the_cosine_refuses_a_precision_that_ruins_the_model():
    assert not passes(WANT[::-1], WANT, "int8", measured(np.full(400, 1.4)))


def test_integers_stay_exact_beside_rows_that_tip():
    moves = np.float64(np.arange(400) < 300)
    assert measured(moves, least=0).rows[300:].max() == 0


def test_indices_are_not_disturbed():
    random, ids = np.random.default_rng(0), np.float32([[5, 30_000, 0]])
    assert disturbed(ids, 0.02, random) is ids
    change = disturbed(WANT, 0.02, random, by_row=True) - WANT
    assert change.std() == pytest.approx(0.02, 0.05)


def test_a_lower_precision_disturbs_only_the_matrices_of_products():
    g = Graph()
    x = g.broadcast_mul(g.input(g.normal(2, 4)), g.weight(1, 4))
    g.returning(g.dot(g.dense(x, 4, 4), g.transpose(g.weight(3, 4))))
    assert _multiplied_weights(parse_graph(g.document()), g.weights) == ["w1", "w3"]


def magnifier(offset):
    """Adding and taking away `offset` leaves a rounding error of about `offset` / 2^24."""
    g = Graph()
    shift = g.weight(1, 256)
    g.weights["w0"] += offset
    raised = g.broadcast_add(g.input(g.normal(4, 256)), shift)
    return g.returning(g.node("_copy", g.node("_minus_scalar", raised, scalar=offset)))


def test_a_model_that_magnifies_rounding_gets_a_wider_tolerance(tmp_path, sabotage):
    sabotage("_copy", lambda x, _: x + 5e-4)
    result = magnifier(1024).convert(tmp_path, verify=True)
    for verification in (result.manifest["verification"], verify_bundle(result.bundle)):
        assert all(5e-4 < row["tolerances"][0] < 3e-3 for row in verification["outputs"])


@pytest.mark.parametrize(("offset", "fault"), [(1, 5e-4), (1024, 5e-3)])
@pytest.mark.slow
def test_a_fault_beyond_the_measured_tolerance_fails(tmp_path, sabotage, offset, fault):
    sabotage("_copy", lambda x, _: x + fault)
    with pytest.raises(convertkit.CheckFailed, match="differ from MXNet's"):
        magnifier(offset).convert(tmp_path, verify=True)


def test_a_released_reference_keeps_the_noisy_rows_that_its_manifest_counted():
    got = WANT.copy()
    got[:20] *= -1
    row = {"output": "y", "rows": 400, "noisy_rows": 20, "cosine": 0.9, "row_error": 2.0}

    def accepted(got, row):
        verification = {"status": "passed", "outputs": [row]}
        tolerance = migrated_tolerance(Expected.of(WANT), {}, "y", "int8", verification)
        return passes(got, WANT, "int8", tolerance)

    assert accepted(got, row) and not accepted(got, row | {"noisy_rows": 0})
    got[399] = 1e30
    assert not accepted(got, row)


def test_a_released_fp32_reference_keeps_its_scale_and_rounding():
    arrays = {"scale": np.float64([100]), "rounding": np.float64([0.01])}
    tolerance = migrated_tolerance(Expected.of(WANT), arrays, "y", "fp32", {"status": "passed"})
    assert passes(WANT + np.float32(0.03), WANT, "fp32", tolerance)
    assert not passes(WANT + np.float32(0.06), WANT, "fp32", tolerance)
