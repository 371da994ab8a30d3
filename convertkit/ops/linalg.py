"""Matrix products, in all of MXNet's spellings."""

from __future__ import annotations

import operator
import re
from collections import Counter
from collections.abc import Callable
from functools import reduce

from convertkit.ir import build
from convertkit.ir.dims import Dim, Shape
from convertkit.ir.expr import Expr, cast
from convertkit.ir.program import Refusal, same_size
from convertkit.ir.tensor import Tensor
from convertkit.ops import dtypes, shape
from convertkit.ops.registry import F, at_least, converter
from convertkit.ops.shape import at_least_1d, swap_axes
from convertkit.ops.unary import div_sqrt_dim


def contract(*operands: Tensor, labels: list[list[object]], result: list[object]) -> Tensor:
    """Einstein summation: each operand has a label per axis. Those not in `result` are summed."""
    dtype = dtypes.promoted(*(x.dtype for x in operands))
    wide = dtypes.accumulator(dtype)
    sizes: dict[object, Dim] = {}
    for x, names in zip(operands, labels, strict=True):
        build.expect_ndim(x, len(names))
        for name, size in zip(names, x.shape, strict=True):
            (sizes[name],) = build.broadcast_shape((sizes.get(name, 1),), (size,))
    summed = [name for name in sizes if name not in result]

    def term(where: Shape) -> Expr:
        at = dict(zip(result + summed, where, strict=True))
        factors = (
            x[[at[name] for name in names]] for x, names in zip(operands, labels, strict=True)
        )
        return reduce(operator.mul, (cast(factor, wide) for factor in factors))

    total = build.compute(
        [sizes[name] for name in result],
        lambda at: build.over("sum", [sizes[name] for name in summed], lambda n: term(at + n)),
    )
    return build.cast(total, dtype)


def _product(a: Tensor, a_axis: int, b: Tensor, b_axis: int) -> Tensor:
    """Sums over one axis of each, and keeps the other axes of `a`, then those of `b`."""
    dtypes.shared(a, b)
    a_axis, b_axis = build.axis_of(a_axis, a.ndim), build.axis_of(b_axis, b.ndim)
    same_size(a.shape[a_axis], b.shape[b_axis])
    left: list[object] = ["k" if n == a_axis else ("a", n) for n in range(a.ndim)]
    right: list[object] = ["k" if n == b_axis else ("b", n) for n in range(b.ndim)]
    return contract(a, b, labels=[left, right], result=[n for n in left + right if n != "k"])


def dense(data: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    result = _product(data, -1, weight, 1)
    if bias is None:
        return result
    dtypes.shared(data, bias)
    return build.elementwise(operator.add, result, bias)


@converter("FullyConnected", "_npx_fully_connected")
def fully_connected(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    num_hidden: int,
    no_bias: bool = False,
    flatten: bool = True,
) -> Tensor:
    rows = shape.flatten(data) if flatten else data
    build.expect_shape(weight, [num_hidden, rows.shape[build.axis_of(-1, rows.ndim)]])
    return dense(rows, weight, optional_bias(bias, no_bias, num_hidden))


def optional_bias(bias: Tensor | None, no_bias: bool, size: int) -> Tensor | None:
    if no_bias:
        return None
    if bias is None:
        raise Refusal("it has no bias input, and no_bias is not set")
    build.expect_shape(bias, [size, 1][: max(bias.ndim, 1)])
    return build.reshape(bias, [size])


@converter("dot", ignore=["forward_stype"])
def dot(a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    return at_least_1d(_product(a, 0 if transpose_a else -1, b, -1 if transpose_b else 0))


@converter("_npi_dot", "_np_dot")
def numpy_dot(a: Tensor, b: Tensor) -> Tensor:
    if not a.ndim or not b.ndim:
        dtypes.shared(a, b)
        return build.elementwise(operator.mul, a, b)
    return _product(a, -1, b, max(b.ndim - 2, 0))


@converter("_npi_matmul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    dtypes.shared(a, b)
    same_size(
        a.shape[build.axis_of(-1, a.ndim)], b.shape[build.axis_of(max(b.ndim - 2, 0), b.ndim)]
    )
    left: list[object] = [*range(2 - a.ndim, 0), "i", "k"][-a.ndim :]
    right: list[object] = [*range(2 - b.ndim, 0), "k", "j"][: b.ndim]
    kept = [name for name in ("i", "j") if name in left + right]
    return contract(a, b, labels=[left, right], result=[*range(2 - max(a.ndim, b.ndim), 0), *kept])


@converter("batch_dot", "_npx_batch_dot", ignore=["forward_stype"])
def batch_dot(
    a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False
) -> Tensor:
    build.axis_of(2, a.ndim)
    build.expect_shape(b, a.shape[:-2] + b.shape[-2:])
    a = swap_axes(a, dim1=-1, dim2=-2) if transpose_a else a
    return matmul(a, swap_axes(b, dim1=-1, dim2=-2) if transpose_b else b)


def _labels(term: str, ndim: int) -> list[object]:
    """An ellipsis stands for negative numbers, so that broadcast axes line up from the right."""
    before, dots, after = term.partition("...")
    return [*before, *(range(len(before + after) - ndim, 0) if dots else ()), *after]


def _well_formed(values: dict[str, str]) -> None:
    term = r"[a-zA-Z]*(\.\.\.[a-zA-Z]*)?"
    if not re.fullmatch(rf"{term}(,{term})*(->{term})?", values["subscripts"].replace(" ", "")):
        raise Refusal(f"subscripts='{values['subscripts']}' is malformed")


@converter("_npi_einsum", ignore=["num_args", "optimize"], check=_well_formed)
def einsum(*operands: Tensor, subscripts: str = "") -> Tensor:
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    if len(given.split(",")) != len(operands):
        raise Refusal(f"subscripts='{subscripts}' does not describe {len(operands)} inputs")
    labels = [_labels(term, x.ndim) for term, x in zip(given.split(","), operands, strict=True)]
    counts = Counter(name for names in labels for name in names)
    if not arrow:
        wanted = "..." + "".join(sorted(n for n in counts if isinstance(n, str) and counts[n] == 1))
    hidden = sum(isinstance(name, int) for name in counts)
    result = _labels(wanted, len(wanted.replace("...", "")) + hidden)
    if len(set(result)) < len(result) or not counts.keys() >= set(result):
        raise Refusal(f"the result of '{subscripts}' repeats a label, or has an unknown one")
    return contract(*operands, labels=labels, result=result)


def _head_part(packed: Tensor, heads: int, parts: int, part: int) -> Tensor:
    """From (time, batch, heads * parts * size), one part as (batch * heads, time, size)."""
    build.expect_ndim(packed, 3)
    time, batch, width = packed.shape
    size = width // (heads * parts)
    split = build.reshape(packed, [time, batch * heads, parts, size])
    return build.view([batch * heads, time, size], lambda at: split[at[1], at[0], part, at[2]])


def _scores(queries: Tensor, keys: Tensor) -> Tensor:
    return batch_dot(div_sqrt_dim(queries), keys, transpose_b=True)


def _context(packed: Tensor, weights: Tensor, heads: int, parts: int) -> Tensor:
    mixed = swap_axes(batch_dot(weights, _head_part(packed, heads, parts, parts - 1)), dim1=1)
    return build.reshape(mixed, [mixed.shape[0], packed.shape[1], heads * mixed.shape[2]])


def _interleaved(name: str) -> Callable[[F], F]:
    names = (f"_{space}_interleaved_matmul_{name}" for space in ("contrib", "npx"))
    return converter(*names, check=at_least(1, "heads"))


@_interleaved("selfatt_qk")
def self_scores(packed: Tensor, *, heads: int) -> Tensor:
    return _scores(_head_part(packed, heads, 3, 0), _head_part(packed, heads, 3, 1))


@_interleaved("selfatt_valatt")
def self_context(packed: Tensor, weights: Tensor, *, heads: int) -> Tensor:
    return _context(packed, weights, heads, 3)


@_interleaved("encdec_qk")
def cross_scores(queries: Tensor, packed: Tensor, *, heads: int) -> Tensor:
    return _scores(_head_part(queries, heads, 1, 0), _head_part(packed, heads, 2, 0))


@_interleaved("encdec_valatt")
def cross_context(packed: Tensor, weights: Tensor, *, heads: int) -> Tensor:
    return _context(packed, weights, heads, 2)
