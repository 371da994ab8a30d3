"""Single operators, each added to a graph wherever it fits."""

from convertkit.ops.common import dtypes
from tests.differential.case import DTYPES, NoFit
from tests.graphs import Graph

STEPS = []


def step(weight=1):
    def register(function):
        STEPS.extend([function] * weight)
        return function

    return register


def put(shape, axis, *sizes):
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def is_real(x):
    return x.tame and x.dtype in ("float32", "float64")


def is_number(x):
    return x.dtype != "bool"


def is_small(x):
    """Keeps results, and so the time of a call, from growing without bound."""
    return x.ndim <= 4 and sum(len(str(size)) for size in x.shape) <= 9


def partner(c, x, fits=lambda y: True):
    """Another value that broadcasts to the shape of `x`."""

    def broadcasts(y):
        pairs = zip(y.shape[::-1], x.shape[::-1], strict=False)
        return y.ndim <= x.ndim and all(a in (1, b) for a, b in pairs) and fits(y)

    return c.pick(broadcasts)


@step(2)
def new_input(c):
    like = c.pick().shape
    shape = [size if size in ("b", "n", "m") or isinstance(size, int) else 1 for size in like]
    shape = [1 if c.chance(0.2) else size for size in shape]
    c.input(shape, c.choose(*DTYPES), tame=c.chance(0.6))


@step(2)
def positions(c):
    x = c.pick(lambda x: x.dtype in ("float32", "int32", "int64"))
    axis = c.axis(x)
    attrs = {"axis": axis, "start": c.choose(0, 0, 1, -3), "step": c.choose(1, 1, 2, -1)}
    line = c.node(
        "_contrib_arange_like", x, attrs=attrs, shape=(x.shape[axis],), exact=True, tame=True
    )
    ones = x.ndim - 1 - axis
    attrs = {"newshape": (-2,) + (1,) * ones}
    c.node("_npx_reshape", line, attrs=attrs, shape=line.shape + (1,) * ones)


@step(3)
def smooth_function(c):
    x = c.pick(lambda x: x.is_float)
    op, attrs = c.choose(
        *((op, {}) for op in ("tanh", "sigmoid", "erf", "arctan", "softsign", "arcsinh")),
        *(("Activation", {"act_type": kind}) for kind in ("softrelu", "mish")),
        *(("LeakyReLU", {"act_type": kind}) for kind in ("leaky", "elu", "selu")),
    )
    c.node(op, x, attrs=attrs, exact=False)


@step(2)
def steep_function(c):
    x = c.pick(lambda x: x.exact and x.is_float)
    names = "exp expm1 log log1p log2 sqrt rsqrt cbrt reciprocal sinh cosh sin arccos arctanh"
    c.node(c.choose(*names.split()), x, exact=False, tame=False)


@step(3)
def exact_function(c):
    x = c.pick(is_number)
    op, attrs = c.choose(
        *((op, {}) for op in ("negative", "relu", "_copy")), ("clip", {"a_min": 0, "a_max": 2})
    )
    c.node(op, x, attrs=attrs)


@step(2)
def rounding(c):
    # MXNet rounds integers as doubles, which do not hold every int64.
    x = c.pick(lambda x: x.exact and is_number(x) and (x.tame or x.dtype != "int64"))
    c.node(c.choose("floor", "ceil", "round", "rint", "trunc", "fix", "sign", "abs"), x)


@step(3)
def cast(c):
    x, dtype = c.pick(), c.choose(*DTYPES)
    if not dtype.startswith("float") and x.is_float:
        # C leaves the conversion of a float that is out of range undefined.
        if not x.exact or (dtype != "bool" and not (x.tame and dtype.startswith("int"))):
            raise NoFit
    elif dtype == "float16" and not (x.exact and x.tame):
        raise NoFit  # MXNet's float16 rounds very small and very large values in its own way
    narrower = not x.exact and dtype != "float32"
    c.node("Cast", x, attrs={"dtype": dtype}, dtype=dtype, tame=x.tame and not narrower)


@step(6)
def arithmetic(c):
    x = c.pick(is_number)
    mixed = c.chance(0.3)
    y = partner(c, x, lambda y: (mixed or y.dtype == x.dtype) and _combines(x, y))
    name = c.choose("add", "add", "subtract", "multiply", "multiply", "maximum", "minimum")
    if name in ("maximum", "minimum") and x.dtype != y.dtype:
        raise NoFit
    dtype, shape = dtypes.promoted(x.dtype, y.dtype), x.shape
    # A bundle may fuse a product into the next sum, and so round once where MXNet rounds twice.
    exact = x.exact and y.exact and not (name == "multiply" and dtype.startswith("float"))
    c.node(f"_npi_{name}", *c.choose((x, y), (y, x)), shape=shape, dtype=dtype, exact=exact)


def _combines(x, y):
    """Huge values make the rounding error of an inexact one visible."""
    return (x.exact and y.exact) or (x.tame and y.tame and "float16" not in (x.dtype, y.dtype))


@step(2)
def division(c):
    x = c.pick(lambda x: x.exact and is_number(x) and (x.tame or x.dtype != "int64"))
    y = partner(c, x, lambda y: y.exact and y.dtype == x.dtype and (y.tame or y.dtype != "int64"))
    if c.chance():
        c.node("_npi_true_divide", x, y, dtype=dtypes.real(x.dtype), exact=False, tame=False)
    else:
        c.node(c.choose("_npi_mod", "_npi_fmod"), x, y, exact=not x.is_float, tame=False)


@step(4)
def with_scalar(c):
    x = c.pick(is_number)
    name, scalar = c.choose("add", "subtract", "rsubtract", "multiply"), c.choose(1, 2, 3, 0, 0.3)
    dtype = dtypes.with_scalar(x.dtype, isinstance(scalar, int))
    exact = x.exact and not (name == "multiply" and dtype.startswith("float"))
    attrs = {"scalar": scalar, "is_int": isinstance(scalar, int)}
    c.node(f"_npi_{name}_scalar", x, attrs=attrs, dtype=dtype, exact=exact)


@step(4)
def comparison(c):
    x = c.pick(lambda x: x.exact and is_number(x))
    name = c.choose("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
    if c.chance(0.3):
        scalar = c.choose(0, 1, 2, 0.5)
        attrs = {"scalar": scalar, "is_int": isinstance(scalar, int)}
        c.node(f"_npi_{name}_scalar", x, attrs=attrs, dtype="bool", tame=True)
    else:
        y = partner(c, x, lambda y: y.exact and is_number(y))
        c.node(f"_npi_{name}", *c.choose((x, y), (y, x)), shape=x.shape, dtype="bool", tame=True)


@step()
def logic(c):
    x = c.pick(lambda x: x.dtype == "bool")
    y = partner(c, x, lambda y: y.dtype == "bool")
    c.node(f"_npi_logical_{c.choose('and', 'or', 'xor')}", x, y)


@step(3)
def where(c):
    x = c.pick(is_number)
    condition = partner(c, x, lambda y: y.dtype == "bool")
    like = {"shape": x.shape, "dtype": x.dtype}
    if c.chance():
        y = partner(c, x, lambda y: y.dtype == x.dtype and _combines(x, y))
        c.node("_npi_where", condition, x, y, **like)
    else:
        scalar = c.choose(0, 2, *([-1e18, "-inf"] if x.dtype == "float32" and x.exact else []))
        tame = x.tame and scalar in (0, 2)
        c.node("_npi_where_rscalar", condition, x, attrs={"scalar": scalar}, tame=tame, **like)


@step(3)
def transpose(c):
    x = c.pick(is_number, ndim=2)
    order = tuple(c.random.sample(range(x.ndim), x.ndim))
    c.node("transpose", x, attrs={"axes": order}, shape=tuple(x.shape[n] for n in order))


@step(4)
def reshape(c):
    x = c.pick()
    axis = c.axis(x)
    size, before = x.shape[axis], (-2,) * axis
    after = (-2,) * (x.ndim - axis - 1)
    if isinstance(size, int) and size % 2 == 0 and x.ndim < 5:
        codes, shape = (*before, -6, -1, 2, *after), put(x.shape, axis, size // 2, 2)
    elif after and c.chance(0.8):
        other = x.shape[axis + 1]
        both = size * other if {type(size), type(other)} == {int} else f"({size}*{other})"
        codes, shape = (*before, -5, *after[1:]), (*x.shape[:axis], both, *x.shape[axis + 2 :])
    elif x.ndim < 4:
        c.node("expand_dims", x, attrs={"axis": axis}, shape=put(x.shape, axis, 1, size))
        return
    else:
        raise NoFit
    c.node("_npx_reshape", x, attrs={"newshape": codes}, shape=shape)


@step(4)
def cut(c):
    x = c.pick(is_number)
    axis = c.axis(x)
    begin, end = c.choose(None, None, 1, 2, -1, -3), c.choose(None, None, -1, 1, 3, 40)
    stride, size = c.choose(1, 1, 1, 2, -1, -2), x.shape[axis]
    if isinstance(size, int):
        size = len(range(size)[begin:end:stride])
    elif (begin, end, abs(stride)) != (None, None, 1):
        size = f"{size}[{begin}:{end}:{stride}]"
    if size == 0:
        raise NoFit
    bounds = {"begin": begin, "end": end, "step": stride}
    attrs = {key: (None,) * axis + (value,) for key, value in bounds.items()}
    c.node("slice", x, attrs=attrs, shape=put(x.shape, axis, size))


@step(3)
def join(c):
    x = c.pick(is_small)
    axis = c.axis(x)
    y = c.pick(
        lambda y: (y.dtype, y.ndim, put(y.shape, axis)) == (x.dtype, x.ndim, put(x.shape, axis))
    )
    if not _combines(x, y):
        raise NoFit
    a, b = x.shape[axis], y.shape[axis]
    size = a + b if {type(a), type(b)} == {int} else f"({a}+{b})"
    c.node("Concat", x, y, attrs={"dim": axis, "num_args": 2}, shape=put(x.shape, axis, size))


@step(2)
def extend(c):
    x = c.pick(lambda x: is_small(x) and is_number(x))
    axis, op = c.axis(x), c.choose("tile", "repeat", "_npi_pad")
    size = x.shape[axis]
    if op == "_npi_pad" and x.ndim > 1:
        widths = tuple((1, 1) if n == axis else (0, 0) for n in range(x.ndim))
        attrs = {"pad_width": widths, "mode": c.choose("constant", "edge")}
        size = size + 2 if isinstance(size, int) else f"({size}+2)"
    elif op != "_npi_pad":
        attrs = {"reps": put((1,) * x.ndim, axis, 2)}
        attrs = attrs if op == "tile" else {"repeats": 2, "axis": axis}
        size = size * 2 if isinstance(size, int) else f"({size}*2)"
    else:
        raise NoFit
    c.node(op, x, attrs=attrs, shape=put(x.shape, axis, size))


@step()
def triangle(c):
    x = c.pick(is_number, ndim=2)
    c.node(c.choose("_npi_tril", "_npi_triu"), x, attrs={"k": c.choose(-1, 0, 2)})


@step(4)
def reduction(c):
    op = c.choose("sum", "sum", "mean", "max", "min", "var")
    # MXNet's maximum drops a NaN or keeps it by its position, and its compensated sum of an
    # infinity is NaN.
    x = c.pick(lambda x: is_real(x) or (x.dtype in ("int32", "int64") and op in ("sum", "max")))
    axes = tuple(sorted({c.axis(x), c.axis(x)}))
    keepdims = c.chance() or len(axes) == x.ndim
    shape = [1 if n in axes else size for n, size in enumerate(x.shape)]
    shape = tuple(size for n, size in enumerate(shape) if keepdims or n not in axes)
    exact = x.exact and (op in ("max", "min") or not x.is_float)
    attrs = {"axis": axes, "keepdims": keepdims}
    c.node(f"_npi_{op}", x, attrs=attrs, shape=shape, exact=exact)


@step()
def running_sum(c):
    x = c.pick(lambda x: is_real(x) or x.dtype in ("int32", "int64"))
    c.node("_npi_cumsum", x, attrs={"axis": c.axis(x)}, exact=x.exact and not x.is_float)


@step(3)
def softmax(c):
    x = c.pick(lambda x: x.dtype in ("float32", "float64"))
    op = c.choose("softmax", "log_softmax", "softmin", "masked_softmax", "masked_log_softmax")
    attrs = {"axis": c.axis(x), "temperature": c.choose(None, None, 3, 0.7)}
    operands = [x]
    if op.startswith("masked"):
        # MXNet's two kernels disagree on masked rows of minus infinity. test_edges.py has those.
        operands.append(partner(c, x, lambda y: y.dtype == "bool" and y.ndim == x.ndim and x.tame))
    c.node(op, *operands, attrs=attrs, exact=False, tame=x.tame and op != "masked_log_softmax")


@step(2)
def layer_norm(c):
    x = c.pick(lambda x: x.tame and x.dtype == "float32")
    size = x.shape[axis := c.axis(x)]
    if not isinstance(size, int):
        raise NoFit
    attrs = {"axis": axis, "eps": 0.1}
    c.node("LayerNorm", x, c.weight(size), c.weight(size), attrs=attrs, exact=False)


@step(2)
def ordering(c):
    # MXNet's order of NaN is undefined, and so is its choice among ties: only values are compared.
    x = c.pick(lambda x: is_real(x) or x.dtype in ("int32", "int64"))
    attrs = {"axis": c.axis(x), "is_ascend": c.chance()}
    if c.chance():
        c.node("sort", x, attrs=attrs)
    else:
        attrs |= {"k": 1, "ret_typ": "value"}
        c.node("topk", x, attrs=attrs, shape=put(x.shape, attrs["axis"], 1))


@step()
def position_of_extreme(c):
    x = c.pick(lambda x: x.exact and (is_real(x) or x.dtype in ("int32", "int64")))
    attrs = {"axis": c.axis(x), "keepdims": True}
    shape = put(x.shape, attrs["axis"], 1)
    op = c.choose("_npi_argmax", "_npi_argmin")
    c.node(op, x, attrs=attrs, shape=shape, dtype="int64", tame=True)


def is_index(x):
    return x.exact and (x.dtype in ("int32", "int64") or (x.dtype == "float32" and x.tame))


@step(4)
def take(c):
    x = c.pick(lambda x: is_small(x) and is_number(x))
    index, axis = c.pick(lambda y: is_index(y) and y.ndim + x.ndim <= 4 and is_small(y)), c.axis(x)
    attrs = {"axis": axis, "mode": c.choose("clip", "wrap")}
    c.node("take", x, index, attrs=attrs, shape=put(x.shape, axis, *index.shape), tame=x.tame)


@step()
def pick(c):
    x = c.pick(is_number, ndim=2)
    axis = c.axis(x)
    index = c.pick(lambda y: is_index(y) and y.shape == put(x.shape, axis))
    attrs = {"axis": axis, "mode": c.choose("clip", "wrap")}
    c.node("pick", x, index, attrs=attrs, shape=index.shape, tame=x.tame)


@step()
def one_hot(c):
    x = c.pick(lambda x: is_index(x) and x.ndim <= 3)
    c.node("one_hot", x, attrs={"depth": 4}, shape=(*x.shape, 4), dtype="float32", tame=True)


@step(2)
def sequence(c):
    x = c.pick(lambda x: x.dtype == "float32" and {*x.shape[:2]} <= {"b", "n", "m"}, ndim=3)
    op = c.choose("SequenceMask", "SequenceLast", "SequenceReverse")
    axis = 0 if op == "SequenceReverse" else c.choose(0, 1)

    def draw(rng, shape, sizes):  # MXNet reads out of bounds at any other length
        return rng.integers(1, max(sizes[x.shape[axis]], 1) + 1, shape)

    lengths = c.input([x.shape[1 - axis]], c.choose("float32", "int32"), draw=draw)
    shape = put(x.shape, axis) if op == "SequenceLast" else x.shape
    c.node(op, x, lengths, attrs={"use_sequence_length": True, "axis": axis}, shape=shape)


@step(2)
def batched_product(c):
    x = c.pick(lambda x: is_real(x) and is_small(x), ndim=2)

    def fits(y):
        same = (y.dtype, y.shape[:-2], y.shape[-2]) == (x.dtype, x.shape[:-2], x.shape[-1])
        return same and y.tame and is_small(y)

    y = c.pick(fits, ndim=2)
    product = c.node("_npi_matmul", x, y, shape=(*x.shape[:-1], y.shape[-1]), exact=False)
    c.values.remove(product)  # left as it is, a chain of products would grow huge
    c.node("arcsinh", product)


@step(2)
def window(c):
    x = c.pick(lambda x: x.tame and x.dtype == "float32" and x.ndim in (3, 4))
    spatial, stride = x.ndim - 2, c.choose(1, 2)
    attrs = {"kernel": (3,) * spatial, "pad": (1,) * spatial, "stride": (stride,) * spatial}
    space = [
        size if stride == 1 else (size + 1) // 2 if isinstance(size, int) else f"({size}/2)"
        for size in x.shape[2:]
    ]
    if isinstance(x.shape[1], int) and c.chance():
        groups = c.choose(1, 1, max(x.shape[1], 1))
        filters = c.choose(4, 9, 33) if groups == 1 else groups * c.choose(1, 4)
        weights = c.weight(filters, x.shape[1] // groups, *attrs["kernel"]), c.weight(filters)
        attrs |= {"num_filter": filters, "num_group": groups}
        shape = (x.shape[0], filters, *space)
        c.node("Convolution", x, *weights, attrs=attrs, shape=shape, exact=False)
    else:
        attrs["pool_type"] = c.choose("max", "avg", "sum")
        c.node("Pooling", x, attrs=attrs, shape=(*x.shape[:2], *space), exact=False)


def matrix(c, rows, columns):
    """A weight, or something computed from weights that constant folding may or may not take."""
    kind = c.choose(*["plain"] * 4, "transposed", "sliced", "joined", "scaled", "bent", "computed")
    shape = {"shape": (rows, columns)}
    if kind == "transposed":
        return c.node("transpose", c.weight(columns, rows), **shape)
    if kind == "sliced":
        attrs = {"axis": 0, "begin": (begin := c.choose(0, 2)), "end": begin + rows}
        return c.node("slice_axis", c.weight(rows + 2, columns), attrs=attrs, **shape)
    if kind == "joined" and rows > 1:
        parts = c.weight(1, columns), c.weight(rows - 1, columns)
        return c.node("Concat", *parts, attrs={"dim": 0, "num_args": 2}, **shape)
    if kind == "computed":
        return c.pick(lambda x: x.shape == (rows, columns) and x.tame and x.dtype == "float32")
    weight = c.weight(rows, columns)
    if kind == "scaled":
        return c.node("broadcast_mul", weight, c.weight(rows, 1), exact=False)
    return c.node("tanh", weight, exact=False) if kind == "bent" else weight


@step(8)
def dense(c):
    x = c.pick(lambda x: x.tame and x.dtype == "float32" and isinstance(x.shape[-1], int))
    inputs, outputs = x.shape[-1], c.choose(1, 4, 8, 8, 17, 70)
    like = {"shape": (*x.shape[:-1], outputs), "exact": False}
    if c.chance(0.3):
        c.node("_npi_matmul", x, matrix(c, inputs, outputs), **like)
    elif x.ndim > 1:
        operands = [x, matrix(c, outputs, inputs), *[c.weight(outputs)] * c.chance()]
        attrs = {"num_hidden": outputs, "flatten": False, "no_bias": len(operands) == 2}
        c.node("FullyConnected", *operands, attrs=attrs, **like)


@step(2)
def embedding(c):
    table = c.pick(lambda x: x.ndim == 2 and c.is_weight(x))
    ids = c.pick(lambda x: is_index(x) and x.ndim <= 3)
    attrs = {"input_dim": table.shape[0], "output_dim": table.shape[1]}
    shape = (*ids.shape, table.shape[1])
    c.node("Embedding", ids, table, attrs=attrs, shape=shape, dtype="float32", tame=True)


@step(2)
def recurrence(c):
    x = c.pick(lambda x: x.tame and x.dtype == "float32" and x.shape[-1] in (4, 8), ndim=3)
    units, body = x.shape[-1], Graph()
    row, state, weight = map(body.variable, ("row", "state", "weight"))
    carried = body.FullyConnected(state, weight, num_hidden=units, no_bias=True, flatten=False)
    # The small factor makes the loop forget rounding errors.
    fresh = body.tanh(body.elemwise_add(row, body._mul_scalar(carried, scalar=0.2)))
    body.returning(fresh, body._copy(fresh))
    start = c.node("_npi_sum", x, attrs={"axis": (0,)}, shape=x.shape[1:], exact=False)
    attrs = {"in_data_locs": [0], "in_state_locs": [1], "remain_locs": [2], "subgraphs": [body]}
    attrs |= {"num_args": 4, "num_outputs": 2, "num_out_data": 1}
    c.node("_foreach", x, start, matrix(c, units, units), attrs=attrs)
