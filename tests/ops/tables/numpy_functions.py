"""NumPy's functions beyond arithmetic, reductions and plain reshaping."""

import numpy as np

from tests.ops.rows import distinct, each, elsewhere, family, real, whole

CUBE, MATRIX, VECTOR, SCALAR = real(2, 3, 4), real(3, 4), real(4), real()
EDGES = np.float32([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.5, -2.5])

add = family("rearranging")
add("_npi_roll", CUBE, shift=5)
add("_npi_roll", CUBE, shift=(-7, 1), axis=(-1, 1))
add("_npi_roll", whole(3, 4), shift=2, axis=(0, 1))
add("_npi_moveaxis", CUBE, source=(0, -1), destination=(-1, 1))
add("_np_moveaxis", CUBE, source=2, destination=0, like="_npi_moveaxis")
add("_npi_rollaxis", CUBE, axis=-1)
add("_npi_rollaxis", CUBE, axis=0, start=3)
add("_npi_rollaxis", CUBE, axis=0, start=-1)
for k in (0, 1, 2, -1):
    add("_npi_rot90", CUBE, k=k, axes=(-1, 1))
add(each("_npi_atleast_{}d", "1 2 3"), SCALAR, VECTOR, MATRIX, CUBE, num_args=4, outputs=4)
add("_npi_hstack _npi_column_stack", MATRIX, real(3, 2), num_args=2)
add("_npi_hstack", VECTOR, SCALAR, num_args=2)
add("_npi_vstack", MATRIX, VECTOR, num_args=2)
add("_npi_column_stack", real(4, 2), VECTOR, num_args=2)
add("_npi_dstack", real(2, 3), CUBE, num_args=2)
add("_npi_dstack _npi_vstack", VECTOR, real(4), num_args=2)
add("_npi_hsplit", CUBE, indices=(0, 1), outputs=2)
add("_npi_hsplit", VECTOR, indices=(), sections=2, outputs=2)
add("_npi_dsplit", CUBE, indices=(0, 1, 3), axis=2, outputs=3)
add("_npi_dsplit", CUBE, indices=(), sections=2, axis=2, outputs=2)

add = family("diagonals")
add("_npi_diag_indices_from", real(3, 3, 3))
add("diag _npi_diag", VECTOR, k=-2)
add("_npi_diag _npi_diagflat", MATRIX, k=2)
add("diag", CUBE, k=1, axis1=2, axis2=1)
add("_npi_diagonal _npi_trace", CUBE, offset=-1, axis1=-1, axis2=0)
add("_npi_diagonal _npi_trace", whole(3, 4), offset=5)
add("_npi_trace", whole(3, 4))

add = family("ranges", symbolic=False)
add("_npi_eye _npi_tri", N=3)
add("_eye", N=3, dtype="float32")
add("_eye _npi_eye _npi_tri", N=3, M=5, k=-1, dtype="int32")
add("_npi_eye", N=3, M=0)
add("_npi_identity", shape=(3, 3), dtype="float64")
add("_npi_tril_indices", n=5, m=3, k=-1, outputs=2)
add("_npi_tril_indices", n=3, m=4, k=2, outputs=2)
add("_linspace _npi_logspace", start=-1, stop=2.5, num=6, dtype="float32")
add("_linspace", start=-7, stop=3, num=30, endpoint=False, dtype="int32")
add("_linspace", start=2, stop=3, num=1, dtype="float64")
add("_npi_logspace", start=0, stop=5, num=5, endpoint=False, base=2, dtype="int64")
ENDS = {"start_int": -3, "stop_int": 2**53 + 1, "start_uint": 4, "stop_uint": 2**63 + 1}
ENDS |= {"start_double": 0.1, "stop_double": -7.3}
for value_type, dtype in enumerate(["int64", "uint64", "float32"]):
    add("_npi_linspace", num=7, value_type=value_type, dtype=dtype, **ENDS)
add("_npi_linspace", num=4, value_type=2, endpoint=False, **ENDS)
add("_npi_indices", dimensions=(2, 3), dtype="int32")
add("_npi_indices", dimensions=(4,))
add(each("_npi_{}", "hanning hamming blackman"), M=7)
add("_npi_blackman", M=6, dtype="float64")
add("_npi_hanning", M=1)
add("_npi_hamming", M=0)

add = family("validity", symbolic=False)
add(each("_npi_is{}", "nan inf posinf neginf finite") + " _npi_nan_to_num", EDGES)
add("_npi_isfinite _npi_nan_to_num", EDGES.astype("float16"))
add("_npi_isfinite _npi_nan_to_num", whole(3))
add("_npi_nan_to_num", EDGES.astype("float64"), nan=np.inf, posinf=7, neginf=-8, copy=False)
add("_npx_constraint_check", np.ones((2, 3), bool), msg="never")

add = family("binary_math", symbolic=False)
REAL = "arctan2 copysign fmax fmin logaddexp ldexp"
add(each("_npi_{}", f"{REAL} hypot"), EDGES[:, None], EDGES)
SCALAR_FORMS = "arctan2 rarctan2 rcopysign fmax fmin logaddexp ldexp rldexp"
add(each("_npi_{}_scalar", SCALAR_FORMS), EDGES, scalar=-1.5, is_int=False)
add("_hypot", MATRIX, real(3, 4))
add("broadcast_hypot _npi_copysign _npi_fmax _npi_ldexp", whole(3, 4, lo=0), whole(4))
add("_hypot_scalar _npi_arctan2_scalar _npi_ldexp_scalar", whole(5), scalar=2, is_int=True)
add("_hypot_scalar _npi_fmax_scalar", whole(5), scalar=2.5, is_int=False)
add("_npi_arctan2", real(4, dtype="float16"), real(4, dtype="float64"))
add("_npi_logaddexp", real(4, dtype="float16"), whole(4))
SHIFTS = "_npi_bitwise_left_shift _npi_bitwise_right_shift"
add(SHIFTS, np.int64([[-(2**63)], [-77], [2**62 + 5]]), np.int64([-1, 0, 3, 62, 63, 64]))
add(SHIFTS, np.int8([[-128], [-3], [77]]), np.int32([0, 2, 9, 31, 32]))
add(SHIFTS, np.uint8([[255], [6]]), np.uint8([0, 1, 7, 8]))
add(each("_npi_rbitwise_{}_shift_scalar", "left right"), np.int32([0, 1, 5, 31, 40]), scalar=-77)
add("_npi_gcd", np.int64([4660046610375530309]), np.int64([7540113804746346429]))  # Fibonacci's
add("_npi_gcd_scalar _npi_lcm_scalar", whole(6, dtype="int8"), scalar=-4)

add = family("searching")
add("_npi_lcm", np.int32([[0], [-12], [35]]), np.int32([0, 18, -14, 1]))
add("_npx_nonzero", whole(2, 3, 4, lo=-1, hi=2))
XP, FP, X = np.float64([-2, 0, 0.5, 3, 4]), real(5, dtype="float64"), real(2, 6, dtype="float64")
X[0] = -9, -2, 0.5, 4, 4.5, 11
add("_npi_interp", XP, FP, X)
add("_npi_interp", XP, FP, X, period=3.75)

add = family("statistics")
add("_npi_average", CUBE, weighted=False, axis=(0, 2), returned=True, outputs=2)
add("_npi_average", whole(3, 4, lo=0), weighted=False)
add("_npi_average", CUBE, real(2, 3, 4, lo=1, hi=2), axis=1, returned=True, outputs=2)
add("_npi_average", CUBE, real(3, lo=1, hi=2), axis=-2, returned=True, outputs=2)
add("_npi_average", whole(3, 4), whole(3, 4, lo=1), axis=0)
add("_npi_percentile", distinct(2, 3, 4, dtype="int32"), q_scalar=33, axis=(2, 0), keepdims=True)
IDS = np.int32([3, 0, 3, 6, 3, 1, 3, 3, 0])
add("_npi_bincount", IDS)
add(
    "_npi_bincount",
    IDS,
    np.float32([1, 1e30, 2, 3, 4, np.nan, 5, 6, 7]),
    has_weights=True,
    minlength=9,
)
add(
    "_histogram", np.float32([*np.arange(-1, 12) / 10, np.nan]), bin_cnt=10, range=(0, 1), outputs=2
)
add("_histogram", whole(4, 5).astype("float32"), np.float32([-4, -1, 0.5, 5.5]), outputs=2)
add("_npi_diff", CUBE)
add("_npi_diff", whole(5, 2), n=3, axis=0)
add("_npi_diff", MATRIX, n=0)
add("_npi_diff", MATRIX, n=6)
add("_npi_ediff1d", MATRIX, to_begin_scalar=1.5, to_end_scalar=-2)
add("_npi_ediff1d", VECTOR, MATRIX, real(2), to_begin_arr_given=True, to_end_arr_given=True)
add("_npi_ediff1d", whole(4), whole(2), to_begin_scalar=3, to_end_arr_given=True)
add("_npi_polyval", VECTOR, MATRIX)
add("_npi_polyval", whole(3), whole(5))

add = family("editing")
add("_npi_delete", CUBE, int_ind=-2, axis=1)
add("_npi_delete", CUBE, start=2, stop=-5, step=3)
add("_npi_delete", real(9, 2), start=-2, step=-2, axis=0)
add("_npi_delete", MATRIX, start=1, stop=3, step=1, axis=-1)
add("_npi_delete", MATRIX, np.int64([2, -1, 2, 0, 9]), axis=1)
add("_npi_insert_scalar", VECTOR, val=2.5, int_ind=-1, axis=0)
add("_npi_insert_scalar", MATRIX, whole(2, 3), int_ind=4, axis=1)
add("_npi_insert_scalar", real(12), real(2), int_ind=5)
add("_npi_insert_slice", real(3, 7), real(3, 1), start=5, step=-2, axis=1)
add("_npi_insert_tensor", MATRIX, real(3, 5), np.int64([4, 0, -1, 3, 0]), axis=1)
add("_npi_insert_tensor", MATRIX, real(3, 2), np.int64([-1]), axis=1)
add("_npi_insert_tensor", VECTOR, np.int64(2).reshape(()), val=7)
add("_npi_insert_tensor", MATRIX, real(2, 4), np.int64(1).reshape(()), axis=0)

# Further modes of operators that the rows above also take through symbolic sizes.
add = family("numpy_modes", symbolic=False)
for interpolation in ("linear", "lower", "higher", "midpoint", "nearest"):
    add(
        "_npi_percentile",
        real(2, 5),
        np.float32([0, 12.5, 70, 100]),
        axis=1,
        interpolation=interpolation,
    )
add("_npi_percentile", real(2, 3, dtype="float64"), q_scalar=45)
add("_npi_percentile", real(7, dtype="float16"), whole(2, lo=0, hi=100))
add("_histogram", whole(4, 5), bin_cnt=4, range=(-5, 5), outputs=2)
add("_histogram", whole(9, lo=1, hi=4).astype("float32"), bin_cnt=3, range=(2, 2), outputs=2)
add("_npi_interp", XP, FP, X, left=-50, right=50)
add("_npi_interp", XP, FP, x_scalar=1.25, x_is_scalar=True)
add("_npx_nonzero", EDGES)
add("_npx_nonzero", np.zeros((2, 3), bool))
add("_npx_nonzero", SCALAR)
add("_npi_insert_slice", MATRIX, real(2, 4), start=1, stop=2, step=1, axis=0)

# MXNet runs these only imperatively: it fails to build their gradients, which a graph always has.
elsewhere(each("{}_scalar", f"_npi_copysign {SHIFTS}"), "test_numpy_functions.py")
# MXNet computes these only in place.
elsewhere(
    "_npi_fill_diagonal _npi_boolean_mask_assign_scalar _npi_boolean_mask_assign_tensor",
    "test_numpy_functions.py",
)
