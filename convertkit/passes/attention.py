"""Recognises softmax(query @ key) @ value, however it is spelt.

    before:  %scores[i, j] = sum(d: %q[i, d] * %k[j, d])
             %weights[i, j] = softmax over j of %scores[i, j]
             %y[i, e] = sum(j: %weights[i, j] * %v[j, e])
    after:   %y = attention, with query %q[i, d], key %k[j, d] and value %v[j, e]

By now transposes and reshapes are only index arithmetic, so one pattern covers every layout. Masks
are solved for the number of keys that each query sees, and are never stored.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import numpy as np

from convertkit.ir import dims, expr
from convertkit.ir.dims import Axis, Derived, Dim
from convertkit.ir.expr import Expr
from convertkit.ir.nodes import Binary, Branch, Const, Load, Positive, Reduce
from convertkit.ir.program import Function
from convertkit.ir.rewrite import Rewriter, children, find, replace, substitute, walk
from convertkit.ir.tensor import PRODUCT, Attention, Map, Softmax, Tensor, extents, indices, offset
from convertkit.passes.inlining import inline_into, inliner, is_pointwise
from convertkit.passes.options import Options
from convertkit.passes.softmax import split_scale

_LARGEST_EXPRESSION = 2000


def sum_of_products(body: Expr) -> tuple[Axis, Expr, Expr] | None:
    """The axis and the two factors of a plain dot product in float32."""
    match body:
        case Reduce(dtype="float32", kind="sum", axes=(axis,), term=Binary(kind="mul") as term):
            return None if term.reduces else (axis, term.left, term.right)
    return None


def _expanded(body: Expr, wanted: Callable[[Load], bool]) -> Expr:
    """`body`, with the wanted loads of elementwise tensors inlined, transitively."""
    while body.size < _LARGEST_EXPRESSION:
        wider = inliner(lambda load: is_pointwise(load.tensor) and wanted(load))(body)
        if wider is body or wider.depth > expr.DEEPEST // 2:
            break
        body = wider
    return body


def _only_scales(load: Load) -> bool:
    """Whether the loaded tensor is another one times a constant."""
    match load.tensor.op:
        case Map(body=Binary(kind="mul" | "div", left=Load(), right=Const())):
            return True
    return False


def can_mask(score: Expr) -> bool:
    """Whether a score does more than scale the product, and so could be minus infinity."""
    while (
        isinstance(score, Binary)
        and score.kind in ("mul", "div")
        and isinstance(score.right, Const)
    ):
        score = score.left
    return score is not PRODUCT


def conjuncts(mask: Expr) -> list[Expr]:
    if isinstance(mask, Binary) and mask.kind == "and":
        return conjuncts(mask.left) + conjuncts(mask.right)
    return [mask]


def _solved(mask: Expr, j: Axis) -> tuple[Dim, Expr]:
    """Splits a mask into a limit on the key's index `j`, and the conditions that remain."""
    limit, rest = j.extent, expr.const(True, "bool")
    for part in conjuncts(mask):
        if j not in part.free:
            limit = dims.minimum(limit, expr.to_dim(expr.select(part, expr.number(j.extent), 0)))
        elif isinstance(part, Positive) and dims.stride(part.dim, j) == -1:
            limit = dims.minimum(limit, dims.maximum(part.dim + j.dim, 0))
        else:
            rest &= part
    return dims.maximum(limit, 0), rest


def _tabulated(score: Expr, i: Axis, j: Axis) -> Expr:
    """Stores the parts that depend on `j - i` alone, such as T5's bias, once per distance."""
    distance = Axis(i.extent + j.extent)
    tables: dict[Expr, Expr] = {}
    pending: list[object] = [score]
    while pending:
        part = pending.pop()
        if not isinstance(part, Expr) or j not in part.free or part.size < 12:
            continue
        shifted = substitute(part, {j: distance.dim + i.index - i.extent})
        if (
            i in shifted.free
            or PRODUCT in set(walk(part))
            or find(Branch, part)
            or _may_be_out_of_bounds(shifted, distance)
        ):
            pending.extend(children(part))
            continue
        outer = sorted(
            (x for x in part.free - {i, j} if isinstance(x, Axis)), key=lambda x: x.serial
        )
        own = [Axis(axis.extent) for axis in outer]
        body = substitute(shifted, dict(zip(outer, indices(own), strict=True)))
        table = Tensor(extents([*own, distance]), part.dtype, Map((*own, distance), body), "bias")
        tables[part] = table[*indices(outer), j.dim - i.index + i.extent]
    return replace(score, tables)


def _may_be_out_of_bounds(part: Expr, distance: Axis) -> bool:
    """Whether a load could be out of bounds in the table, which has some unused distances too."""
    return any(
        distance in dims.free(index)
        and not 0 <= dims.interval(index)[0] <= dims.interval(index)[1] < dims.interval(size)[0]
        for load in find(Load, part)
        for index, size in zip(load.indices, load.tensor.shape, strict=True)
    )


def _weights(body: Expr) -> tuple[Load, Softmax, Expr] | None:
    """Matches `softmax * gate`. Gives the load of the softmax, its operation, and the gate."""
    body = _expanded(body, lambda load: load.free >= {x for x in body.free if isinstance(x, Axis)})
    pairs = [(body, expr.const(1, body.dtype))]
    if isinstance(body, Binary) and body.kind == "mul":
        pairs = [(body.left, body.right), (body.right, body.left)]
    for load, gate in pairs:
        if isinstance(load, Load) and isinstance(load.tensor.op, Softmax):
            return load, load.tensor.op, gate
    return None


def _match(op: Map, j: Axis, weights: Expr, value: Expr) -> Attention | None:
    """The attention that `sum(j: weights * value)` is, if it is one."""
    features = [axis for axis in op.axes if axis in value.free and axis not in weights.free]
    if len(features) != 1 or not (found := _weights(weights)):
        return None
    load, softmax, gate = found
    at = dict(zip(softmax.axes, load.indices, strict=True))
    if at[softmax.over] != j.dim or softmax.over.extent != j.extent:
        return None
    if any(j in dims.free(index) for axis, index in at.items() if axis is not softmax.over):
        return None
    queries = [axis for axis in op.axes if axis in load.free and axis not in value.free]
    i = queries[-1] if queries else Axis(1)

    def per_pair(x: Expr) -> bool:
        """Whether it has a value for each pair of a query and a key."""
        return j in x.free and (i in x.free or i.extent == 1)

    score = _expanded(substitute(softmax.score, at), per_pair)
    # The kernel multiplies every query with every key. A product that was padded, or joined to
    # another, has only some of them.
    partial = set(find(Load, *find(Branch, score)))
    products = [
        (x, parts)
        for x in find(Load, score)
        if per_pair(x) and isinstance(x.tensor.op, Map) and x not in partial
        if (parts := sum_of_products(x.tensor.inlined(x.indices)))
    ]
    if not products or score.dtype != "float32":
        return None
    product, (d, query, key) = products[0]
    if j in query.free:
        query, key = key, query
    if j in query.free or i in key.free:
        return None
    mask = _expanded(substitute(softmax.mask, at), lambda _: True)
    limit, rest = _solved(mask, j)
    score = replace(score, {product: PRODUCT})
    if softmax.by_length and can_mask(score):
        unscaled, scale = split_scale(score)
        score = expr.select(mask, unscaled, -np.inf) * scale  # no score past a length counts
    return Attention(
        outer=tuple(axis for axis in op.axes if axis not in (i, *features)),
        i=i,
        j=j,
        d=d,
        e=features[0],
        query=_expanded(query, _only_scales),
        key=key,
        value=value,
        score=score,
        mask=rest,
        gate=_expanded(gate, per_pair),
        limit=limit,
        masked=mask is not expr.const(True, "bool"),
        queries=i.extent,
        place=(),
    )


def _split_merged_axes(op: Attention, at: dict[Axis, Dim]) -> Attention:
    """Splits an axis of batch * heads in two, and adds the indices of the new axes to `at`."""
    for axis in op.outer:
        for atom in walk(op.query):
            if isinstance(atom, Derived) and atom.kind == "div" and atom.left == axis.dim:
                count, spare = dims.divide(axis.extent, atom.right)
                if spare == 0:
                    major, minor = Axis(count), Axis(atom.right)
                    at[major], at[minor] = dims.divide(axis.dim, minor.extent)
                    op = op.rewritten(Rewriter({axis: major.index * minor.extent + minor.index}))
                    rest = (x for x in op.outer if x is not axis)
                    op = dataclasses.replace(op, outer=(*rest, major, minor))
                    break
    return op


def _stored(context: Tensor, op: Attention) -> Map:
    """A view of the attention's result, stored in the queries' layout for the next dense layer."""
    assert isinstance(context.op, Map)
    at: dict[Axis, Dim] = {axis: axis.index for axis in (*context.op.axes, op.i)}
    op = _split_merged_axes(op, at)
    where = offset(next(iter(find(Load, op.query)))) if find(Load, op.query) else 0

    def stride(axis: Axis) -> float:
        return dims.interval(dims.stride(where, axis) or 0)[1] if axis.extent != 1 else float("inf")

    order = (*sorted((*op.outer, op.i), key=stride, reverse=True), op.e)
    op = dataclasses.replace(op, place=indices(order), score=_tabulated(op.score, op.i, op.j))
    result = Tensor(extents(order), "float32", op, context.name)
    return Map(context.op.axes, result[[at[axis] for axis in order]], view=True)


def _made_of_softmax(tensors: list[Tensor]) -> set[Tensor]:
    """Each softmax, and what is computed from one element by element."""
    found: set[Tensor] = set()
    for tensor in tensors:
        follows = is_pointwise(tensor) and not found.isdisjoint(tensor.reads())
        if follows or isinstance(tensor.op, Softmax):
            found.add(tensor)
    return found


def fuse_attention(function: Function, options: Options) -> None:
    tensors, fused = function.tensors(), set()
    possible_weights = _made_of_softmax(tensors)
    for tensor in tensors:
        if possible_weights.isdisjoint(tensor.reads()):
            continue
        if not isinstance(tensor.op, Map) or not (parts := sum_of_products(tensor.op.body)):
            continue
        j, a, b = parts
        op = _match(tensor.op, j, a, b) or _match(tensor.op, j, b, a)
        if op and all(
            isinstance(n, int) and n <= options.largest_head for n in extents([op.d, op.e])
        ):
            tensor.op = _stored(tensor, op)
            fused.add(tensor)
    inline_into(function.tensors(), fused)
