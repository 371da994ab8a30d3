"""The operators that transformers and convolutional networks are made of."""

import numpy as np

from tests.ops.rows import distinct, each, elsewhere, family, real, truths, whole

X = real(2, 3, 19)
EDGES = np.array(
    [np.nan, np.inf, -np.inf, 0, 0.5, 1.5, 2.5, -0.5, -1.5, 30, -30, 88, -100], np.float32
)
SAME = "equal not_equal greater greater_equal"

row = family("unary", symbolic=False)
BOTH = "sin cos tan sinh cosh tanh exp expm1 cbrt floor ceil trunc fix rint arctan arcsinh"
BOTH += " degrees radians sign square negative reciprocal logical_not"
row(
    f"{BOTH} {each('_npi_{}', BOTH)} round rcbrt erf abs relu sigmoid softsign",
    np.append(X[0, 0], EDGES),
)
POSITIVE = "log log2 log10 log1p sqrt arccosh"
row(f"{POSITIVE} {each('_npi_{}', POSITIVE)} rsqrt", real(19, lo=1, hi=9))
row("arcsin arccos arctanh _npi_arcsin _npi_arccos _npi_arctanh", real(19, lo=-0.9, hi=0.9))
row(
    "_npi_sqrt _npi_sin _npi_rint _npi_absolute _npi_reciprocal _npi_bitwise_not sign",
    whole(19, lo=1),
)
row("_npi_sqrt _npi_negative _npi_bitwise_not", whole(19, dtype="uint8", lo=0))
row("_npi_bitwise_not _npi_logical_not", truths(19))
row("exp tanh sigmoid erf", real(19, dtype="float16"))
row("exp tanh sigmoid erf round", real(19, dtype="float64"))
row("floor ceil round rint trunc fix", np.int32([2**24 + 1, 123456789, -(2**24) - 3, 7]))
row("_copy _copyto BlockGrad make_loss MakeLoss _contrib_div_sqrt_dim", X)
row("Dropout", X, p=0.3, axes=(0,))
row("clip", EDGES, a_min=-1, a_max="inf")
row("clip", whole(19), a_min=-1.5, a_max=2.5)
for decimals in (0, 2, -1):
    row("_npi_around", np.append(X[0, 0] * 20, EDGES[3:]), decimals=decimals)
for dtype in ("int32", "int64", "int8", "float16", "float64", "bool"):
    row("Cast", np.append(X[0, 0] * 20, 0).astype("float32"), dtype=dtype)
for array in (X, whole(19)):
    row("amp_cast", array, dtype="float16")
row("amp_multicast", X, whole(3), outputs=2, num_outputs=2)
row("amp_multicast", X, -X, outputs=2, num_outputs=2, cast_narrow=True)

row = family("arithmetic", symbolic=False)
NUMPY = "add subtract multiply true_divide floor_divide mod fmod"
NONZERO = whole(3, 19, lo=1) * np.where(truths(3, 19), 1, -1).astype("int32")
row(each("_npi_{}", NUMPY), X, real(3, 1))
row(each("_npi_{}", NUMPY + " bitwise_and bitwise_or bitwise_xor"), whole(19), NONZERO)
row(
    "_npi_add _npi_multiply _npi_true_divide _npi_mod",
    real(19, dtype="float16"),
    NONZERO.astype("int64"),
)
row("_npi_add _npi_multiply", truths(19), whole(19, dtype="int8"))
row("_npi_add _npi_multiply _npi_bitwise_xor", truths(19), truths(3, 1))
row("_npi_add _npi_subtract", whole(19, dtype="uint8", lo=0), whole(19, dtype="int8"))
row("_npi_mod _npi_fmod broadcast_mod", real(19), whole(19, dtype="float32", lo=-1, hi=2))
row("_npi_power _power broadcast_power", real(19, lo=0.1, hi=3), real(19))
row("_npi_power", whole(19), whole(19, lo=0, hi=4))
SCALARS = each(
    "_npi_{}_scalar", f"{NUMPY} rsubtract rtrue_divide rfloor_divide rmod rfmod power rpower"
)
row(SCALARS, real(19, lo=0.5, hi=4), scalar=2.5, is_int=False)
row(SCALARS, whole(19, lo=1), scalar=3, is_int=True)
row(
    "_npi_add_scalar _npi_true_divide_scalar _npi_rsubtract_scalar",
    whole(19),
    scalar=0.1,
    is_int=False,
)
row("_npi_multiply_scalar _npi_add_scalar", truths(19), scalar=2, is_int=True)
row(each("_npi_bitwise_{}_scalar", "and or xor"), whole(19), scalar=5, is_int=True)
row(
    "elemwise_add elemwise_sub elemwise_mul elemwise_div _mod _maximum _minimum",
    EDGES,
    EDGES[::-1] + 1,
)
row(each("broadcast_{}", "add sub mul div mod maximum minimum"), whole(19), NONZERO)
LEGACY = each("_{}_scalar", "plus minus rminus mul div rdiv mod rmod power rpower maximum minimum")
row(LEGACY, real(19, lo=0.5, hi=4), scalar=1.5)
row("_plus_scalar _div_scalar _maximum_scalar", whole(19), scalar=2.7)
row("__rsub_scalar__", X, like="_rminus_scalar", scalar=2)
row("add_n", X, X + 1, X * 2, num_args=3)

row = family("boolean", symbolic=False)
LOGIC = "logical_and logical_or logical_xor"
SMALL = whole(3, 19, dtype="float32", lo=-1, hi=2)
COMPARE = each("_npi_{}", f"{SAME} less less_equal")
row(COMPARE, EDGES[:, None], EDGES)
row(each("_npi_{}", LOGIC), SMALL, SMALL[0])
row("_npi_less _npi_equal", whole(19, dtype="int64"), SMALL + 0.5)
row("_npi_greater _npi_not_equal _npi_logical_xor", truths(3, 1), truths(19))
row("_npi_less", real(), real())
row("_npi_equal", real(0, 3), real(3))
row(each("_npi_{}_scalar", f"{SAME} less less_equal {LOGIC}"), SMALL, scalar=1, is_int=True)
row(
    "_npi_less_scalar _npi_equal_scalar _npi_greater_equal_scalar",
    whole(19),
    scalar=0.5,
    is_int=False,
)
row("_npi_equal_scalar", np.float32([0.1, 0.2]), scalar=0.1, is_int=False)
row(each("broadcast_{}", f"{SAME} lesser lesser_equal {LOGIC}"), SMALL, SMALL[:1])
row(each("_{}", f"{SAME} lesser lesser_equal {LOGIC}"), SMALL, SMALL[::-1])
row(each("_{}_scalar", f"{SAME} lesser lesser_equal {LOGIC}"), SMALL, scalar=1)
row("where", SMALL, X[0], X[1])
row("where", whole(2, lo=0, hi=2), X, -X)
row("_npi_where", truths(3, 1), X, real(19))
row("_npi_where_lscalar _npi_where_rscalar", truths(19), whole(3, 19), scalar=2.5)
row("_npi_where_scalar2", truths(19), x=2, y="-inf")
row("_npi_all _npi_any", whole(2, 3, 2, lo=0, hi=2), axis=(0, 2), keepdims=True)
row("_npi_all _npi_any", truths(0, 3), axis=(0,))

row = family("activation")
for act in ("relu", "sigmoid", "tanh", "softrelu", "softsign"):
    row("Activation", np.append(X[0, 0], EDGES[3:]), act_type=act, fixed=True)
row("Activation", np.float32([-1, -89, -95, -1e4, 50]), act_type="log_sigmoid", fixed=True)
for act in ("log_sigmoid", "mish"):
    row("Activation", X, act_type=act, fixed=True)
for act in ("leaky", "elu", "selu", "gelu"):
    row("LeakyReLU", X, act_type=act, slope=0.3, fixed=True)
row("LeakyReLU", X, real(3), act_type="prelu")
row("hard_sigmoid", X, alpha=0.3)
row("smooth_l1", X, scalar=0.7)
row("softmax softmin log_softmax", X, axis=1, temperature=0.5)
row("softmax log_softmax", X, dtype="float32")
row("softmax log_softmax", X.astype("float16"))
row("softmax", X, whole(2, 3, lo=0, hi=20), use_length=True)
row("softmax", X, whole(2, 19, lo=1, hi=4), use_length=True, axis=1)
row(
    "masked_softmax masked_log_softmax",
    X,
    truths(2, 1, 19) & np.array([[[True]], [[False]]]),
    temperature=2,
)
row("masked_softmax", X, truths(2, 3, 19), axis=0, normalize=False)
for mode in ("instance", "channel"):
    row("SoftmaxActivation", X, mode=mode)
row("SoftmaxOutput", X, real(2, 3, lo=0, hi=1))
row("SoftmaxOutput", X, real(2, 19, lo=0, hi=1), multi_output=True)
row("SoftmaxOutput", X, real(2, 3, lo=0, hi=1), preserve_shape=True)
row("LinearRegressionOutput LogisticRegressionOutput MAERegressionOutput", X, X)

row = family("shape")
row("_zeros _ones _npi_zeros _npi_ones", shape=(2, 3), dtype="int64", fixed=True)
row("_full", shape=(2, 3), value=-2.5, dtype="float16", fixed=True)
FILL = {"int_value": 2**60 + 1, "uint_value": 0, "double_value": 0, "value_type": 0}
row("_npi_full", shape=(2, 3), dtype="int64", fixed=True, **FILL)
row("_arange", start=1, stop=4.2, step=0.5, repeat=2, dtype="float32", fixed=True)
row("_arange", start=7, stop=-2, step=-3, dtype="int32", fixed=True)
row("_contrib_arange_like", X, start=2, step=0.5)
row("_contrib_arange_like", whole(3, 5), axis=-1, start=1, step=2)
row("zeros_like ones_like shape_array Flatten transpose _npi_transpose", X)
row("_npi_full_like", X, fill_value=3.7, dtype="int32")
Y = real(2, 4, 6)
for codes in [(0, -1), (-3, -2), (0, -4, 2, -1, 0), (-1, 2, 0)]:
    row("Reshape", Y, shape=codes)
row("Reshape", Y, shape=(-1, 0), reverse=True)
row("Reshape", Y, target_shape=(7, 0, 3), keep_highest=True)
for codes in [(-2, -1), (-5, -4), (-2, -6, -1, 2, -2)]:
    row("_npx_reshape", Y, newshape=codes)
row("_npx_reshape", real(2, 1, 6), newshape=(-1, -3, -2), reverse=True)
row("_np_reshape", Y, newshape=(3, -1))
row("reshape_like", Y, real(5, 3, 2), lhs_begin=-1, rhs_begin=1)
row("expand_dims", X, axis=-2)
row("squeeze _npi_squeeze", real(1, 3, 1))
row("squeeze _npi_squeeze", real(1, 1), axis=(0, -1))
row("transpose", X, axes=(1, 2, 0))
row("SwapAxis", X, dim1=-1, dim2=0)
row("reverse _npi_flip", X, axis=(0, 2))
row("broadcast_to", real(2, 1), shape=(0, 5))
row("_npi_broadcast_to", real(2, 1), shape=(3, -2, 5))
row("broadcast_axis", real(1, 3, 1), axis=(0, 2), size=(2, 4))
row("broadcast_like", real(2, 1, 19), X)
row("broadcast_like", real(1, 4), X, lhs_axes=(0,), rhs_axes=(-1,))
row("Concat _npi_concatenate", X, real(2, 5, 19), real(2, 0, 19), num_args=3, dim=1)
row("stack", X, -X, num_args=2, axis=-1)
row("stack", real(), real(), num_args=2)
row("tile", real(2, 3), reps=(2, 1, 3))
row("repeat", X, repeats=2, axis=1)
row("repeat", X, repeats=3)
row("_npi_repeats", X[0], repeats=(1, 3, 2), axis=0)
row("depth_to_space space_to_depth", real(2, 8, 4, 6), block_size=2)
for k in (-1, 2):
    row("_npi_tril _npi_triu", X, k=k)
row("_npi_tril", real(4))
row("slice", X, begin=(None, 1, -4), end=(None, None, 30))
row("slice", X, begin=(None, None, 15), end=(None, None, 2), step=(-1, 2, -3))
row("slice", X, begin=(1, -1, 0), end=(2, None, -1))
row("slice_axis", X, axis=-1, begin=-7, end=None)
row("slice_like", X, real(1, 2, 5), axes=(1, -1))
row("SliceChannel", X, num_outputs=3, squeeze_axis=True, outputs=3)
row("_split_v2", Y, indices=(), sections=2, axis=-1, outputs=2)
row("_split_v2", X, indices=(0, 2, 9), axis=2, outputs=3)
for mode in ("constant", "edge", "reflect"):
    row("Pad", real(2, 2, 4, 5), mode=mode, pad_width=(0, 0, 0, 0, 1, 2, 3, 0), constant_value=1.5)
for mode in ("constant", "edge", "reflect", "symmetric", "maximum", "minimum"):
    row("_npi_pad", real(3, 4), mode=mode, pad_width=((1, 2), (3, 1)))

row = family("indexing")
for mode in ("clip", "wrap"):
    row("take", X, whole(2, 4, lo=-30, hi=30), axis=-1, mode=mode)
    row("pick", X, whole(2, 19, dtype="float32"), axis=1, mode=mode, keepdims=mode == "wrap")
row("take", real(7), np.int64([2**40 + 3, 2**62 + 1, -(2**50), 9]), mode="wrap")
row("take", X, real(4, lo=0, hi=3), axis=1)
row("Embedding", whole(2, 3, lo=-3, hi=12), real(9, 17), input_dim=9, output_dim=17)
row("gather_nd _npi_advanced_indexing_multiple", X, whole(2, 4, 5, lo=-2, hi=2), fixed=True)
row(
    "_npi_advanced_indexing_multiple",
    truths(2, 3, 4),
    whole(3, 5, lo=-2, hi=2, dtype="int64"),
    fixed=True,
)
row("_npi_advanced_indexing", X, whole(4, 2, lo=0, hi=2))
row("_npi_advanced_indexing _contrib_boolean_mask", real(9, 2), truths(9))
row("one_hot", whole(2, 3), depth=4, on_value=3, off_value=-1, dtype="int32")
row("_unravel_index", whole(5, lo=0, hi=24, dtype="int64"), shape=(2, 3, 4))
for axis, lengths in ((0, [2, 1, 2]), (1, [3, 1])):
    row("SequenceMask", X, np.float32(lengths), use_sequence_length=True, axis=axis, value=-3)
    row("SequenceLast", X, np.float32(lengths), use_sequence_length=True, axis=axis)
row("SequenceReverse", real(5, 3, 2), np.float32([5, 1, 3]), use_sequence_length=True)
row("SequenceMask SequenceLast SequenceReverse", X)

row = family("ordering")
D = distinct(3, 4, 9)
for kind, outputs in (("value", 1), ("indices", 1), ("both", 2), ("mask", 1)):
    row("topk", D, ret_typ=kind, k=3, axis=1, outputs=outputs)
    row(
        "topk",
        D.astype("int64"),
        ret_typ=kind,
        k=2,
        axis=None,
        is_ascend=True,
        outputs=outputs,
        dtype="int32",
    )
for dtype in ("int32", "int64", "float16", "float64"):
    row("topk argsort", D[0], dtype=dtype)
row("topk", distinct(2, 300), k=0, ret_typ="both", outputs=2)
row("topk", distinct(2, 300), k=70, ret_typ="both", outputs=2)
row("sort argsort", D, axis=0, is_ascend=False)
row("sort argsort", D.astype("int32"), axis=None)
row(
    "argmax argmin _npi_argmax _npi_argmin",
    whole(2, 3, 19, dtype="float32"),
    axis=-1,
    keepdims=True,
)
row("_npi_argmax", whole(2, 3, 19))
row("argmin", D, axis=0)
UNIQUE = {"return_index": True, "return_inverse": True, "return_counts": True, "outputs": 4}
row("_npi_unique", distinct(3, 4), **UNIQUE)
row("_npi_unique", whole(4, 9), return_inverse=True, return_counts=True, outputs=3)
row("_npi_unique", whole(2, 9, lo=0, hi=2), axis=1, return_counts=True, outputs=2)

row = family("reduction")
row("sum mean prod max min", X / 2, axis=(0, -1))
row("sum max", X, axis=1, exclude=True, keepdims=True)
row("sum mean min norm", X)
row("sum", whole(3, 19, dtype="int8"), axis=1)
row("sum", real(3, 70000, lo=0, hi=1), axis=1)
row(
    "_npi_sum _npi_mean _npi_prod _npi_max _npi_min _npi_var _npi_std",
    X / 2,
    axis=(1,),
    keepdims=True,
)
row("_npi_sum _npi_mean", whole(3, 19))
row("_npi_sum", truths(3, 19), axis=(0,))
row("_npi_sum _npi_mean", X.astype("float16"), dtype="float32", axis=(2,))
row("_npi_sum", real(0, 3), axis=(0,))
row("_npi_var", X, ddof=1)
row("_npi_var _npi_std", whole(3, 19, lo=0, hi=99), axis=(1,), dtype="float32")
row("norm", X, ord=1, axis=(1,), keepdims=True)
row("_npi_cumsum", X, axis=1)
row("_npi_cumsum", truths(3, 4))
row("_npi_cumsum", whole(3, 4), axis=1, dtype="float64")

row = family("linalg")
row("FullyConnected", X, real(5, 57), real(5), num_hidden=5)
row("FullyConnected", X, real(5, 19), num_hidden=5, no_bias=True, flatten=False)
row("dot", X, real(19, 4, 2))
row("_npi_dot _npi_matmul", X, real(2, 19, 21))
row("dot", real(4, 2, 3), real(5, 4), transpose_a=True, transpose_b=True)
row("dot _npi_matmul", real(19), real(19))
row("_npi_matmul", real(2, 1, 3, 4), real(5, 4, 2))
row("_npi_matmul", real(3), X)
row("batch_dot", X, real(2, 7, 19), transpose_b=True)
row("batch_dot", real(2, 3, 5, 7), real(2, 3, 5, 37), transpose_a=True)
row("batch_dot", X.astype("float64"), real(2, 19, 2, dtype="float64"))
row("_npi_einsum", X, real(2, 4, 19), num_args=2, subscripts="...ik,...jk->...ij")
row("_npi_einsum", real(3, 4), real(4, 5), real(5), num_args=3, subscripts="cb,ba,a")
row("_npi_einsum", real(4, 4), num_args=1, subscripts="ii")
PACKED = "_contrib_interleaved_matmul_"
row(PACKED + "selfatt_qk", real(5, 2, 24), heads=2)
row(PACKED + "selfatt_valatt", real(5, 2, 24), real(4, 5, 5), heads=2)
row(PACKED + "encdec_qk", real(3, 2, 8), real(5, 2, 16), heads=2)
row(PACKED + "encdec_valatt", real(5, 2, 16), real(4, 3, 5), heads=2)

row = family("network")
row("LayerNorm", X, real(19), real(19), output_mean_var=True, outputs=3)
row("LayerNorm", X, real(3), real(3), axis=1, eps=0.1)
row("InstanceNorm", real(2, 3, 4, 5), real(3), real(3))
row("GroupNorm", real(2, 6, 5), real(6), real(6), num_groups=2, fixed=True)
STATISTICS = real(3), real(3), real(3), real(3, lo=0.5, hi=2)
row("BatchNorm", X, *STATISTICS)
row("BatchNorm", real(4, 3), *STATISTICS, fix_gamma=False, axis=-1, eps=0.1)
row("_contrib_SyncBatchNorm", real(2, 3, 4, 5), *STATISTICS, key="a", fix_gamma=False)
for mode in ("instance", "channel", "spatial"):
    row("L2Normalization", X, mode=mode)
row("Convolution", X, real(5, 3, 4), real(5), kernel=(4,), num_filter=5, pad=(2,), dilate=(2,))
IMAGE, FILTERS = real(2, 4, 7, 9), real(6, 2, 3, 2)
row(
    "Convolution",
    IMAGE,
    FILTERS,
    kernel=(3, 2),
    num_filter=6,
    num_group=2,
    stride=(2, 3),
    no_bias=True,
)
row(
    "Convolution",
    real(1, 2, 3, 4, 5),
    real(3, 2, 2, 2, 2),
    kernel=(2, 2, 2),
    num_filter=3,
    no_bias=True,
)
row(
    "Deconvolution",
    X,
    real(3, 2, 3),
    real(2),
    kernel=(3,),
    num_filter=2,
    stride=(2,),
    pad=(1,),
    adj=(1,),
    no_bias=False,
)
row(
    "Deconvolution",
    IMAGE,
    real(4, 3, 3, 2),
    kernel=(3, 2),
    num_filter=6,
    num_group=2,
    dilate=(2, 1),
)
WIDE = X.astype("float64"), real(3, 2, 5, dtype="float64")  # oneDNN cannot do target_shape
row("Deconvolution", *WIDE, kernel=(5,), num_filter=2, stride=(2,), pad=(2,), target_shape=(38,))
for kind in ("max", "avg", "sum"):
    row(
        "Pooling",
        IMAGE,
        kernel=(3, 2),
        stride=(2, 2),
        pad=(1, 1),
        pool_type=kind,
        pooling_convention="full",
    )
    row("Pooling", X, global_pool=True, pool_type=kind)
row("Pooling", IMAGE, kernel=(3, 3), pad=(1, 1), pool_type="avg", count_include_pad=False)
row("Pooling_v1", IMAGE, kernel=(2, 3), stride=(2, 1), pool_type="avg", like="Pooling")
row("Pooling", IMAGE, kernel=(2, 2), layout="NHWC")
for power in (1, 2, 3):
    row("Pooling", X, kernel=(4,), pool_type="lp", p_value=power)
for mode, gates in (("rnn_relu", 1), ("rnn_tanh", 1), ("gru", 3), ("lstm", 4)):
    count = 2 * gates * 5 * (3 + 5 + 2) + 2 * gates * 5 * (10 + 5 + 2)
    states = [real(4, 2, 5) for _ in range(1 + (mode == "lstm"))]
    settings = {"state_size": 5, "num_layers": 2, "bidirectional": True, "state_outputs": True}
    row(
        "RNN",
        real(7, 2, 3),
        real(count) / 6,
        *states,
        mode=mode,
        outputs=1 + len(states),
        **settings,
    )
PROJECTED = real(7, 2, 3), real(20 * (3 + 4 + 2) + 20) / 6, real(1, 2, 4), real(1, 2, 5)
row(
    "RNN",
    *PROJECTED,
    mode="lstm",
    state_size=5,
    num_layers=1,
    projection_size=4,
    state_outputs=True,
    outputs=3,
)
for kind in ("int8", "uint8", "auto"):
    row("_contrib_quantize_v2", X, out_type=kind, min_calib_range=0, max_calib_range=3, outputs=3)
row("_contrib_quantize_v2", X, outputs=3)
for dtype in ("int8", "uint8"):
    row("_contrib_dequantize", whole(19, dtype=dtype, lo=0), np.float32([-2]), np.float32([3]))
elsewhere("_foreach _while_loop _cond", "test_control_flow.py")
elsewhere("WarpCTC", "../lowering/test_outputs.py")
