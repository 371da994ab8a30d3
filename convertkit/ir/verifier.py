"""Checks that a function is well formed: dtypes, bound axes, shapes, and the order of definitions.

It finds mistakes in converters and passes. What a user can get wrong is a `Refusal`, and is raised
long before.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from convertkit.ir import dims
from convertkit.ir.dims import Axis, Dim, Shape, Symbol
from convertkit.ir.expr import is_float
from convertkit.ir.nodes import (
    Binary,
    Branch,
    Call,
    Compare,
    Convolve,
    Dot,
    Expr,
    Held,
    Intrinsic,
    Load,
    Positive,
    Product,
    Reduce,
    Reinterpret,
    Rotated,
    Select,
    Threshold,
    Truncate,
)
from convertkit.ir.notation import Names, Notation
from convertkit.ir.program import Function
from convertkit.ir.regions import varying
from convertkit.ir.rewrite import find, substitute
from convertkit.ir.tensor import (
    COLUMN_ALIGNMENT,
    Attention,
    Constant,
    If,
    Input,
    Loop,
    Map,
    MultiMap,
    Result,
    Scan,
    Softmax,
    Tensor,
    TopK,
    extents,
    first_column,
    indices,
    row_ranges,
)


class InvalidProgram(Exception):
    """A converter or a pass has built something that has no meaning."""


def _expect(holds: bool, problem: str) -> None:
    if not holds:
        raise InvalidProgram(problem)


def _in_order(roots: Iterable[Tensor]) -> list[Tensor]:
    """A topological order. Unlike `program.ordered`, this detects cycles."""
    finished: dict[Tensor, None] = {}
    started: set[Tensor] = set()
    pending = list(roots)
    while pending:
        tensor = pending[-1]
        if tensor in started:
            finished[pending.pop()] = None
            continue
        started.add(tensor)
        for operand in tensor.operands():
            if operand not in finished:
                _expect(operand not in started, f"'{operand.name}' is needed to compute itself")
                pending.append(operand)
    return list(finished)


def _dtype_problem(x: Expr) -> str | None:
    """The typing rule that the node breaks, if any."""
    match x:
        case Load() if x.dtype != x.tensor.dtype:
            return f"a load must have its tensor's dtype, {x.tensor.dtype}"
        case Binary() if not x.dtype == x.left.dtype == x.right.dtype:
            return "the operands and the result must share a dtype"
        case Binary(kind="and" | "or" | "xor") if is_float(x.dtype):
            return "floats have no bitwise operations"
        case Compare() if x.dtype != "bool" or x.left.dtype != x.right.dtype:
            return "a comparison takes operands of one dtype, and gives a bool"
        case Positive() if x.dtype != "bool":
            return "a comparison gives a bool"
        case Select() | Branch() if x.condition.dtype != "bool":
            return "the condition must be a bool"
        case Select() | Branch() if not x.dtype == x.then.dtype == x.otherwise.dtype:
            return "both sides and the result must share a dtype"
        case Call() if {y.dtype for y in (x, *x.operands)} not in ({"float32"}, {"float64"}):
            return "a call is all in float32 or all in float64"
        case Reduce() if x.dtype != x.term.dtype:
            return "a reduction has the dtype of its term"
        case Truncate() if is_float(x.dtype) or not is_float(x.source.dtype):
            return "it turns a float into an integer"
        case Threshold() if x.dtype != x.source.dtype or not is_float(x.dtype):
            return "it rounds a float, and keeps its dtype"
        case Reinterpret() if np.dtype(x.dtype).itemsize != np.dtype(x.source.dtype).itemsize:
            return "both dtypes must have the same width"
        case Dot() | Convolve() if x.dtype not in ("float32", "int32"):
            return "a dense layer sums in float32 or int32"
        case Rotated() if x.term.dtype != "float32" or is_float(x.dtype) == bool(x.levels):
            return "it rotates float32, and has levels exactly if it gives integers"
    return None


def _problem(x: Expr) -> str | None:
    match x:
        case Held() | Intrinsic():
            return "only a kernel may have this operation"
        case Load() if len(x.indices) != x.tensor.ndim:
            return f"{x.tensor} needs {x.tensor.ndim} indices"
        case Dot() if x.weights.ndim != 3:
            return "the weights must be packed"
        case Convolve() if x.weights.ndim != 4:
            return "the weights must be packed, group by group"
    return _dtype_problem(x)


def _scoped(what: str, values: Iterable[Expr | Dim], *axes: Axis) -> None:
    for value in values:
        loose = [x for x in dims.free(value) if not isinstance(x, Symbol) and x not in axes]
        _expect(not loose, f"its {what} uses an axis that is not bound there")


def _has_type(tensor: Tensor, shape: Shape, dtype: str) -> None:
    """Checks dtype and shape. Symbolic sizes may differ, since run-time checks can equate them."""
    same = tensor.dtype == dtype and tensor.ndim == len(shape)
    differences = (a - b for a, b in zip(tensor.shape, shape, strict=False))
    same = same and not any(isinstance(n, int) and n != 0 for n in differences)
    _expect(same, f"{tensor} should be {dtype}[{', '.join(map(str, shape))}]")


def _pairwise_alike(first: Sequence[Tensor], second: Sequence[Tensor]) -> None:
    _expect(len(first) == len(second), f"it pairs {len(first)} tensors with {len(second)}")
    for a, b in zip(first, second, strict=True):
        _has_type(b, a.shape, a.dtype)


def _result_types(owner: Tensor) -> list[tuple[Shape, str]]:
    op = owner.op
    if isinstance(op, Loop):
        stacks = [((op.count, *x.shape), x.dtype) for x in op.emits]
        return stacks + [(x.shape, x.dtype) for x in op.states]
    if isinstance(op, MultiMap):
        return [(x.shape, x.dtype) for x in op.results]
    return [(x.shape, x.dtype) for x in (op.then if isinstance(op, If) else row_ranges(owner))]


def _check_map(tensor: Tensor, op: Map) -> None:
    _scoped("body", [op.body], *op.axes)
    _scoped("place", op.place or (), *op.axes)
    _has_type(tensor, extents(op.axes) if op.place is None else tensor.shape, op.body.dtype)
    _expect(
        op.place is None or len(op.place) == tensor.ndim, "its place needs an index for each size"
    )
    for rotated in find(Rotated, op.body):
        by_rows = rotated is op.body and (rotated.column,) == indices(op.axes[-1:])
        _expect(by_rows, "a rotation must be its whole body, and run along its last axis")
    if op.into:
        _has_type(op.into, tensor.shape, tensor.dtype)
    if len(find(Dot, op.body)) > 1:
        _check_products([op])


def _check_products(maps: Sequence[Map]) -> None:
    """The `Dot`s of one kernel are columns of one product, laid out as its epilogue needs."""
    products = set()
    for op in maps:
        axis, dots = op.axes[-1], find(Dot, op.body)
        _expect(bool(dots), "each of its results must be a dense layer")
        starts = {dot.column - len(dots) * axis.index for dot in dots}
        _expect(
            all(isinstance(start, int) for start in starts),
            "each element must take the columns that follow those of the element before",
        )
        first = min(first_column(dot, axis) for dot in dots)
        _expect(
            first % COLUMN_ALIGNMENT == 0 and starts == set(range(first, first + len(dots))),
            f"a result's columns must be neighbours, from a multiple of {COLUMN_ALIGNMENT} on",
        )
        for dot in dots:
            products.add((dot.weights, dot.axis, dot.row))
            _scoped("product's row", [substitute(dot.row, {dot.axis: 0})], *op.axes[:-1])
    _expect(len(products) == 1, "its products must differ only in the column")


def _check_multi_map(op: MultiMap) -> None:
    maps = [result.op for result in op.results if isinstance(result.op, Map) and result.op.axes]
    _expect(len(maps) == len(op.results) > 1, "it needs two or more results, and all must be maps")
    _expect(len({x.axes[:-1] for x in maps}) == 1, "its results must share all axes but the last")
    for result, each in zip(op.results, maps, strict=True):
        _check_map(result, each)
    _check_products(maps)
    updated = [x.into for x in maps if x.into]
    loaded = {load.tensor for load in find(Load, *op.parts())}
    _expect(
        len(set(updated)) == len(updated) and loaded.isdisjoint(updated),
        "it must not read a tensor that it updates, or update one twice",
    )


def _check_attention(tensor: Tensor, op: Attention) -> None:
    _scoped("query", [op.query], *op.outer, op.i, op.d)
    _scoped("key", [op.key], *op.outer, op.j, op.d)
    _scoped("value", [op.value], *op.outer, op.j, op.e)
    _scoped("score, mask or gate", [op.score, op.mask, op.gate], *op.outer, op.i, op.j)
    _scoped("limit", [op.limit], *op.outer, op.i)
    _scoped("number of queries", [op.queries], *op.outer)
    _scoped("place", op.place, *op.outer, op.i, op.e)
    dtypes = {x.dtype for x in (op.query, op.key, op.value, op.score, op.gate)}
    _expect(dtypes == {"float32"}, "attention is in float32")
    _expect(
        tensor.dtype in ("float32", "float16"), "attention is in float32, or saturates to float16"
    )
    _expect(op.mask.dtype == "bool", "its mask must be a bool")
    _expect(len(op.place) == tensor.ndim, "its place needs an index for each size")


def _check_operation(tensor: Tensor) -> None:
    match op := tensor.op:
        case Input() | Constant():
            pass
        case Map():
            _check_map(tensor, op)
        case MultiMap():
            _check_multi_map(op)
        case Softmax():
            _scoped("score or mask", [op.score, op.mask], *op.axes)
            _expect(op.over in op.axes, "it must run over one of its axes")
            _expect(op.mask.dtype == "bool", "its mask must be a bool")
            _has_type(tensor, extents(op.axes), op.score.dtype)
        case TopK():
            _scoped("key", [op.key], *op.rows, op.over)
            _has_type(tensor, (*extents(op.rows), *tensor.shape[-1:]), "int32")
        case Scan():
            _scoped("body", [op.body], *op.rows, op.over)
            _has_type(tensor, extents([*op.rows, op.over]), op.body.dtype)
        case Attention():
            _check_attention(tensor, op)
        case Loop():
            _pairwise_alike(op.states, op.initial)
            _pairwise_alike(op.states, op.updates)
            if op.condition:
                _expect(not op.fused, "a fused loop cannot stop early")
                _expect(op.condition in op.states, "its condition must be one of its states")
                _check_condition(op.condition)
        case If():
            _pairwise_alike(op.then, op.otherwise)
            _check_condition(op.condition)
        case Result():
            types = _result_types(op.owner)
            _expect(0 <= op.position < len(types), f"there is no result {op.position}")
            _has_type(tensor, *types[op.position])
        case _:
            raise InvalidProgram(f"{type(op).__name__} is not an operation of the language")


def _check_condition(condition: Tensor) -> None:
    _expect(condition.dtype == "bool" and condition.count == 1, "its condition must be one bool")


def _check_tensor(tensor: Tensor, inputs: set[Tensor], symbols: set[Symbol]) -> None:
    op = tensor.op
    _expect(tensor in inputs or not isinstance(op, Input), "it is neither an input nor a state")
    _scoped("shape", tensor.shape)
    for symbol in tensor.symbols():
        _expect(
            symbol in symbols or (symbol.source, symbol.value) != (None, None),
            f"nothing gives the size {symbol}",
        )
    for x in find(Expr, *op.parts()):
        if problem := _problem(x):
            raise InvalidProgram(f"in {Notation(Names(), [x]).expr(x)}: {problem}")
    others = (x for x in op.parts() if not (isinstance(op, Attention) and x is op.score))
    _expect(not find(Product, *others), "only an attention's score may use `product`")
    _check_operation(tensor)


def verify(function: Function) -> None:
    """Raises `InvalidProgram`, naming the first tensor that is wrong."""
    tensors = _in_order(function.roots())
    loops = [tensor.op for tensor in tensors if isinstance(tensor.op, Loop)]
    inputs = {*function.inputs, *(state for loop in loops for state in loop.states)}
    symbols = {symbol for tensor in function.inputs for symbol in tensor.symbols()}
    symbols.update(loop.step for loop in loops)
    for tensor in tensors:
        try:
            _check_tensor(tensor, inputs, symbols)
        except InvalidProgram as error:
            raise InvalidProgram(f"'{tensor.name}' in {function.name}: {error}") from None
    steps = varying(tensors)
    for root in function.roots():
        _expect(not steps[root], f"'{root.name}' in {function.name}: it is used outside its loop")
