"""The functions with which converters define a tensor from others.

docs/operators.md lists those that plug-ins may rely on.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from convertkit.ir import dims, expr
from convertkit.ir.dims import Axis, Dim, Poly, Shape, Symbol
from convertkit.ir.expr import Expr
from convertkit.ir.nodes import Const, Number, ReduceKind
from convertkit.ir.program import Refusal, has_hole, require, same_size
from convertkit.ir.tensor import If, Input, Loop, Map, Result, Scan, Tensor, TopK, indices

T = TypeVar("T")
Element = Callable[[Shape], Expr]
LoopBody = Callable[[Dim, list[Tensor]], tuple[list[Tensor], list[Tensor]]]

# A longer chain of views is stored instead, so that index expressions cannot grow without end.
_LARGEST_VIEW = 80
_LONGEST_SIZE = 100  # a size with a longer formula is measured at run time
# LLVM's time grows with the square of the tensors that a kernel reads. More are joined in groups.
MOST_READS = 64
_GROUP = 16


def compute(shape: Sequence[Dim], element: Element, *, view: bool = False) -> Tensor:
    """The tensor whose element at the tuple `at` is `element(at)`."""
    for size in shape:
        require(size, f"the result would have the negative size {size}")
    axes = tuple(map(Axis, shape))
    body = element(indices(axes))
    if 0 in shape:
        body = expr.const(0, body.dtype)
    view = (view or isinstance(body, Const | Number)) and body.size <= _LARGEST_VIEW
    view = view and not body.reduces
    return Tensor(shape, body.dtype, Map(axes, body, view))


def view(shape: Sequence[Dim], element: Element) -> Tensor:
    """Like `compute`, but inlined into its readers. For index arithmetic, such as a transpose."""
    return compute(shape, element, view=True)


def full(shape: Sequence[Dim], value: float, dtype: str) -> Tensor:
    return view(shape, lambda _: expr.const(value, dtype))


def put(items: Sequence[T], position: int, *values: T) -> tuple[T, ...]:
    """`items` with the one at `position` replaced by any number of values."""
    return (*items[:position], *values, *items[position + 1 :])


def insert(items: Sequence[T], position: int, *values: T) -> tuple[T, ...]:
    return (*items[:position], *values, *items[position:])


def axis_of(axis: int, ndim: int) -> int:
    """An axis attribute, which may be negative, counted from 0. Refuses one out of range."""
    if not -ndim <= axis < ndim:
        raise Refusal(f"axis {axis} is out of range for {ndim} dimensions")
    return axis % ndim


def axes_of(axes: Sequence[int], ndim: int) -> list[int]:
    result = [axis_of(axis, ndim) for axis in axes]
    if len(set(result)) < len(result):
        raise Refusal(f"axes {tuple(axes)} name an axis twice")
    return result


def expect_ndim(x: Tensor, *allowed: int) -> None:
    if x.ndim not in allowed:
        raise Refusal(f"{x} must have {' or '.join(map(str, allowed))} dimensions")


def expect_shape(x: Tensor, shape: Sequence[Dim]) -> Shape:
    """Refuses another shape. Symbolic sizes that may be equal are checked at run time."""
    try:
        expect_ndim(x, len(shape))
        return tuple(map(same_size, shape, x.shape))
    except Refusal:
        raise Refusal(f"{x} must have the shape [{', '.join(map(str, shape))}]") from None


def broadcast_shape(*shapes: Shape) -> Shape:
    """The common shape. Only a constant 1 broadcasts: a symbolic size must equal the others."""
    result: list[Dim] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if size != 1:
                result[axis] = size if result[axis] == 1 else same_size(result[axis], size)
    return tuple(result)


def broadcast_at(x: Tensor, at: Shape) -> Expr:
    """The element of `x` that broadcasting puts at `at`, which may have more axes than `x`."""
    return x[at[len(at) - x.ndim :]]


def broadcast_to(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    if x.ndim > len(shape):
        raise Refusal(f"{x} cannot be broadcast to {len(shape)} dimensions")
    for size, target in zip(reversed(x.shape), reversed(shape), strict=False):
        if size != 1:
            same_size(size, target)
    return view(shape, lambda at: broadcast_at(x, at))


def elementwise(function: Callable[..., Expr], *operands: Tensor) -> Tensor:
    """`function` of the operands' elements, with NumPy's broadcasting."""
    shape = broadcast_shape(*(x.shape for x in operands))
    return compute(shape, lambda at: function(*(broadcast_at(x, at) for x in operands)))


def cast(x: Tensor, dtype: str) -> Tensor:
    return x if x.dtype == dtype else elementwise(lambda value: expr.cast(value, dtype), x)


def reshape(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    shape = tuple(shape)
    same_size(x.count, dims.product(shape))
    if shape == x.shape:
        return x
    # Axes that both shapes start or end with keep their own index.
    head, tail, most = 0, 0, min(x.ndim, len(shape))
    while head < most and shape[head] == x.shape[head]:
        head += 1
    while head + tail < most and shape[-1 - tail] == x.shape[-1 - tail]:
        tail += 1
    stop = len(shape) - tail

    def element(at: Shape) -> Expr:
        middle = dims.flatten(at[head:stop], shape[head:stop])
        return x[*at[:head], *dims.unflatten(middle, x.shape[head : x.ndim - tail]), *at[stop:]]

    return view(shape, element)


def ravel(x: Tensor) -> Tensor:
    return reshape(x, [x.count])


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    order = axes_of(order, x.ndim)
    expect_ndim(x, len(order))
    return view(
        [x.shape[axis] for axis in order],
        lambda at: x[[at[order.index(axis)] for axis in range(x.ndim)]],
    )


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    return transpose(x, insert(put(range(x.ndim), source), destination, source))


def window(x: Tensor, axis: int, start: Dim, size: Dim, step: int = 1) -> Tensor:
    """`size` elements of one axis. The caller keeps them within bounds."""
    return view(put(x.shape, axis, size), lambda at: x[put(at, axis, start + at[axis] * step)])


def row(x: Tensor, index: Dim) -> Tensor:
    """`x[index]`, without its first axis. The caller keeps `index` within bounds."""
    return view(x.shape[1:], lambda at: x[index, *at])


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    shape = parts[0].shape
    for part in parts:
        expect_ndim(part, len(shape))
        shape = expect_shape(part, put(shape, axis, part.shape[axis]))

    if len(parts) > MOST_READS:
        groups = (parts[n : n + _GROUP] for n in range(0, len(parts), _GROUP))
        return concatenate([concatenate(group, axis) for group in groups], axis)

    def pick(among: Sequence[Tensor], at: Shape) -> Expr:
        if len(among) == 1:
            return among[0][at]
        left, right = among[: len(among) // 2], among[len(among) // 2 :]
        edge = sum(part.shape[axis] for part in left)
        after = put(at, axis, at[axis] - edge)
        return expr.branch(expr.below(at[axis], edge), pick(left, at), pick(right, after))

    total = sum(part.shape[axis] for part in parts)
    return compute(put(shape, axis, total), lambda at: pick(parts, at))


def over(kind: ReduceKind, shape: Sequence[Dim], element: Element) -> Expr:
    """The `sum`, `prod`, `max` or `min` of `element(at)` for every `at` within `shape`."""
    axes = tuple(map(Axis, shape))
    return expr.reduce(kind, element(indices(axes)), *axes)


def along(
    kind: ReduceKind, x: Tensor, at: Shape, axes: Sequence[int], term: Callable[..., Expr]
) -> Expr:
    """A reduction of `term(x[...])` over some axes of `x`, with the others held at `at`."""

    def element(inner: Shape) -> Expr:
        moving = dict(zip(axes, inner, strict=True))
        return term(x[[moving.get(axis, index) for axis, index in enumerate(at)]])

    return over(kind, [x.shape[axis] for axis in axes], element)


def bounded_index(value: Expr, size: Dim, mode: str, uses: Dim) -> Dim:
    """Data as an index that is in range: `clip` clamps it, and `wrap` takes it modulo the size.

    `raise` is for operators in which MXNet counts negative indices from the end, and fails on any
    other index out of range. A kernel cannot fail, so it wraps. `uses` is the number of indices:
    unless it is 0, the axis must not be empty.
    """
    require(size - dims.minimum(uses, 1), "an empty axis cannot be indexed")
    index = expr.to_dim(value)
    if mode == "wrap" and dims.interval(index)[1] >= expr.LARGEST_INDEX:
        divisor = expr.number(dims.maximum(size, 1))
        index = expr.to_dim(expr.binary("rem", expr.cast(value, "int64"), divisor))
    return index % size if mode in ("wrap", "raise") else dims.clamp(index, 0, size - 1)


def top_k(x: Tensor, count: Dim, descending: bool = False) -> Tensor:
    """Positions of each row's first `count` elements in sorted order. Ties keep their order."""
    *rows, last = axes = tuple(map(Axis, x.shape))
    op = TopK(tuple(rows), last, x[indices(axes)], descending)
    return Tensor((*x.shape[:-1], count), "int32", op)


def running_sum(x: Tensor) -> Tensor:
    """The cumulative sum along the last axis."""
    *rows, last = axes = tuple(map(Axis, x.shape))
    return Tensor(x.shape, x.dtype, Scan(tuple(rows), last, x[indices(axes)]))


def true_positions(mask: Tensor) -> Tensor:
    """Where a vector of booleans is true. The length of the result is measured at run time."""
    (size,) = mask.shape
    total = over("sum", [size], lambda at: expr.cast(mask[at], "int64"))
    count = Symbol("count", 0, size, Tensor([1], "int64", Map((Axis(1),), total)))
    return window(top_k(cast(mask, "uint8"), size, descending=True), 0, 0, count.dim)


def with_short_sizes(x: Tensor, names: dict[Dim, Dim]) -> Tensor:
    """`x`, with a symbol for each size whose formula has grown long. `names` remembers them.

    A slice of a slice mentions the first size several times, so a chain would double its formula at
    each step. The symbol is measured at run time instead.
    """
    for size in x.shape:
        long = isinstance(size, Poly) and size.size > _LONGEST_SIZE
        if long and size not in names and not has_hole(dims.free(size)):
            source = Tensor([1], "int64", Map((Axis(1),), expr.number(size)))
            names[size] = Symbol("size", 0, dims.interval(size)[1], source).dim
    shape = tuple(names.get(size, size) for size in x.shape)
    return x if shape == x.shape else compute(shape, x.__getitem__)


def position(load: Expr, size: Dim) -> Dim:
    """An index that was computed as data and is known to lie within `size`."""
    return dims.clamp(expr.to_dim(load), 0, size - 1)


def loop(
    count: Dim, initial: Sequence[Tensor], body: LoopBody, alive: int | None = None
) -> tuple[list[Tensor], list[Tensor]]:
    """Runs `body(step, states) -> (outputs, new states)` for `count` steps.

    Gives the outputs, stacked along a new first axis, and the final states.
    With `alive`, it stops early once `states[alive]` is false. See also `while_loop`.
    """
    step = Symbol("step", 0, dims.maximum(count - 1, 0))
    states = tuple(Tensor(x.shape, x.dtype, Input(), "state") for x in initial)
    emits, updates = body(step.dim, list(states))
    for state, update in zip(states, updates, strict=True):
        expect_shape(update, state.shape)
        if update.dtype != state.dtype:
            raise Refusal(f"a loop state starts as {state.dtype} and becomes {update.dtype}")
    sizes = (atom for x in emits for atom in dims.free(x.count))
    if any(isinstance(atom, Symbol) and atom.source for atom in sizes):
        raise Refusal("a loop cannot give outputs whose size depends on data")
    condition = None if alive is None else states[alive]
    op = Loop(count, step, states, tuple(initial), tuple(updates), tuple(emits), condition)
    stacks = [((count, *x.shape), x.dtype) for x in emits]
    results = _results(op, stacks + [(x.shape, x.dtype) for x in states])
    return results[: len(emits)], results[len(emits) :]


def while_loop(
    most: Dim,
    initial: Sequence[Tensor],
    condition: Callable[[list[Tensor]], Tensor],
    body: LoopBody,
) -> tuple[list[Tensor], list[Tensor]]:
    """Like `loop`, but only while `condition(states)`, which gives one bool, is true."""

    def tested(step: Dim, carried: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        _, *states = carried
        emits, updates = body(step, states)
        return emits, [condition(updates), *updates]

    emits, (_, *final) = loop(most, [condition(list(initial)), *initial], tested, alive=0)
    return emits, final


def conditional(
    condition: Tensor, then: Sequence[Tensor], otherwise: Sequence[Tensor]
) -> list[Tensor]:
    """`then` if the one bool in `condition` is true, else `otherwise`. Only that side runs."""
    for first, second in zip(then, otherwise, strict=True):
        expect_shape(second, first.shape)
        if first.dtype != second.dtype:
            raise Refusal(f"one side gives {first.dtype}, and the other {second.dtype}")
    op = If(condition, tuple(then), tuple(otherwise))
    return _results(op, [(x.shape, x.dtype) for x in then])


def _results(op: Loop | If, types: Sequence[tuple[Shape, str]]) -> list[Tensor]:
    owner = Tensor((), "bool", op)
    return [Tensor(shape, dtype, Result(owner, n)) for n, (shape, dtype) in enumerate(types)]
