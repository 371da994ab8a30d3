"""Splits a joint projection into that of the queries and that of the keys and values.

    before:  %qkv[i, j] = sum(k: %x[i, k] * %w[j, k]), with %w: float32[24, 8]
    after:   %q[i, j] = sum(k: %x[i, k] * %wq[j, k]), with %wq: float32[8, 8]
             %kv[i, j] = sum(k: %x[i, k] * %wkv[j, k]), with %wkv: float32[16, 8]

`read_rows.py` can then compute the queries of only a few rows. The queries may be the first
columns of all, or of each head. A matrix with another reader is left, so none is stored twice.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass

from convertkit.ir import dims
from convertkit.ir.dims import Axis, Dim
from convertkit.ir.nodes import Expr, Load, Reduce
from convertkit.ir.rewrite import Rewriter, find, replace, substitute
from convertkit.ir.tensor import Constant, Map, Tensor, extents, indices
from convertkit.passes.attention import sum_of_products
from convertkit.passes.constants import evaluator, is_constant

_MOST_STEPS = 8  # from a product to the attention that reads it: a bias, a scale and the like


@dataclass(frozen=True)
class _Columns:
    """Of every `period` columns, the `width` from `start` on."""

    period: int
    start: int
    width: int

    def joint(self, own: Dim) -> Dim:
        """The column of the joint projection that one of these is."""
        group, within = dims.divide(own, self.width)
        return group * self.period + self.start + within

    def own(self, joint: Dim) -> Dim | None:
        """Which of these a column of the joint projection is, if it provably is one."""
        group, within = dims.divide(joint, self.period)
        first, last = dims.interval(within - self.start)
        return group * self.width + within - self.start if 0 <= first <= last < self.width else None


def _partition(query: Dim, others: list[Dim], total: int) -> tuple[_Columns, _Columns] | None:
    """The columns of the queries and of the rest, given the column that each load reads."""
    for period in (total, *dims.terms(query).values()):
        if period > 0 and total % period == 0:
            width = dims.interval(query % period)[1] + 1
            queries, rest = _Columns(period, 0, width), _Columns(period, width, period - width)
            if queries.own(query) is not None and all(rest.own(x) is not None for x in others):
                return queries, rest
    return None


def _by_column(op: Map) -> list[Load]:
    return [load for load in find(Load, op.body) if op.axes[-1] in load.free]


def _can_split(tensor: Tensor, is_private: Callable[[Tensor], bool]) -> bool:
    """Whether it is a dense layer, with any elementwise steps, and nothing else reads its parts."""
    for _ in range(_MOST_STEPS):
        op = tensor.op
        if not isinstance(op, Map) or op.place is not None:
            return False
        loads = _by_column(op)
        if not all(is_private(load.tensor) for load in loads):
            return False
        computed = [load for load in loads if not _is_weight(load, op)]
        if not computed:
            return bool(sum_of_products(op.body))
        if len(computed) > 1 or op.body.reduces or computed[0].indices != indices(op.axes):
            return False
        if computed[0].tensor.shape != tensor.shape:
            return False
        tensor = computed[0].tensor
    return False


def _is_weight(load: Load, op: Map) -> bool:
    """Whether a load reads a constant, and the same one for every row."""
    fixed = all(isinstance(x, Axis) and isinstance(x.extent, int) for x in load.free)
    return is_constant(load) and fixed and load.free.isdisjoint(op.axes[:-1])


def _part(tensor: Tensor, columns: _Columns) -> Tensor:
    """Those columns of a tensor that `_can_split`, computed from their own weights."""
    op = tensor.op
    assert isinstance(op, Map)
    *rows, joint = op.axes
    own = Axis(joint.extent // columns.period * columns.width)
    at = {joint: columns.joint(own.index)}
    parts: dict[Expr, Expr] = {}
    for load in _by_column(op):
        if _is_weight(load, op):
            axes = (own, *(k for x in find(Reduce, op.body) for k in x.axes if k in load.free))
            values = Constant(evaluator(axes, substitute(load, at)))
            parts[load] = Tensor(extents(axes), load.dtype, values, load.tensor.name)[indices(axes)]
        else:
            parts[load] = _part(load.tensor, columns)[indices([*rows, own])]
    body = substitute(replace(op.body, parts), at)
    return Tensor(extents([*rows, own]), tensor.dtype, Map((*rows, own), body), tensor.name)


def split_projection(
    query: Load, attention: Tensor, users: Mapping[Tensor, list[Tensor]], pinned: Container[Tensor]
) -> bool:
    """Splits the tensor that `query` loads, which only `attention` reads. Says whether it could."""
    joint = query.tensor
    others = [x for x in find(Load, *attention.op.parts()) if x.tensor is joint and x is not query]
    total = joint.shape[-1]
    if not others or not isinstance(total, int):
        return False
    found = _partition(query.indices[-1], [x.indices[-1] for x in others], total)
    if not found or not _can_split(joint, lambda x: len(users[x]) == 1 and x not in pinned):
        return False
    rewriter = Rewriter(rule=lambda same: same)
    for columns, loads in zip(found, ([query], others), strict=True):
        part = _part(joint, columns)
        for load in loads:
            column = columns.own(load.indices[-1])
            assert column is not None
            rewriter.expressions[load] = part.load([*load.indices[:-1], column])
    attention.op = attention.op.rewritten(rewriter)
    return True
