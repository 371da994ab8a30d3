"""Finds how many tokens an export can take, from how it reads its position table.

MXNet clips an index, so a text that is too long reads the table's last row again and again, with no
error. In the imported graph that is a weight read at `min(position, rows - 1)`. Other models slice
the table to the text's length, and that leaves a run-time check.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from convertkit.errors import BadInput
from convertkit.ir import dims
from convertkit.ir.dims import Atom, Axis, DataIndex, Derived, Dim, Symbol
from convertkit.ir.nodes import Binary, Cast, Const, Expr, Load, Number
from convertkit.ir.program import Check, ordered
from convertkit.ir.rewrite import find
from convertkit.ir.tensor import Input, Map, Tensor

_DEEPEST = 12  # steps between counting the positions and looking them up
_WIDE = ("int32", "int64", "float32", "float64")  # types that hold any position exactly


def _counted(value: Expr, depth: int = _DEEPEST) -> Dim | None:
    """`value` as a formula of indices and sizes, if it is only copies, casts and sums of those."""
    if not depth or value.dtype not in _WIDE:
        return None
    match value:
        case Number():
            return value.dim
        case Const() if float(value.value).is_integer():
            return int(value.value)
        case Cast():
            return _counted(value.source, depth - 1)
        case Load(tensor=Tensor(op=Map())):
            return _counted(value.tensor.inlined(value.indices), depth - 1)
        case Binary(kind="add" | "sub"):
            left, right = _counted(value.left, depth - 1), _counted(value.right, depth - 1)
            if left is not None and right is not None:
                return left + right if value.kind == "add" else left - right
    return None


def _before_clipping(index: Dim, rows: int) -> Dim | None:
    """The row that was asked for, if `index` is that row clipped to a table of `rows`."""
    atom = dims.single_atom(index)
    if not (isinstance(atom, Derived) and atom.kind == "min" and atom.right == rows - 1):
        return None
    index, atom = atom.left, dims.single_atom(atom.left)
    if isinstance(atom, Derived) and atom.kind == "max" and atom.right == 0:
        index, atom = atom.left, dims.single_atom(atom.left)
    return _counted(atom.value) if isinstance(atom, DataIndex) else index


def _lookups(outputs: Sequence[Tensor]) -> Iterator[tuple[Dim, Dim, int]]:
    """Each read of consecutive rows of a table of weights, with the index clipped to the table.

    Gives the first row that is read, how many are read, and how many the table has.
    """
    from_inputs: set[Tensor] = set()
    for tensor in ordered(outputs):
        if isinstance(tensor.op, Input) or not from_inputs.isdisjoint(tensor.reads()):
            from_inputs.add(tensor)
        for load in find(Load, *tensor.op.parts()):
            if load.tensor in from_inputs or load.tensor.ndim < 2:
                continue
            for index, rows in zip(load.indices, load.tensor.shape, strict=True):
                if not isinstance(rows, int) or (row := _before_clipping(index, rows)) is None:
                    continue
                # A table of relative positions is read at a difference of two axes.
                axes = [atom for atom in dims.free(row) if isinstance(atom, Axis)]
                if len(axes) == 1 and dims.stride(row, axes[0]) == 1:
                    yield row - axes[0].dim, axes[0].extent, rows


def _as_bound(slack: Dim, names: Collection[str]) -> tuple[str, int] | None:
    """`slack >= 0` as a sum of named sizes and its greatest value, such as ("past+seq", 1024)."""

    def is_named(atom: Atom) -> bool:
        return isinstance(atom, Symbol) and atom.name in names

    terms = dict(dims.terms(slack))
    most = terms.pop((), 0)
    is_sum = all(len(x) == 1 and is_named(x[0]) and factor == -1 for x, factor in terms.items())
    if most > 0 and terms and is_sum:
        return "+".join(sorted(str(x[0]) for x in terms)), most
    return None


def position_bounds(
    outputs: Sequence[Tensor],
    checks: Sequence[Check],
    names: Collection[str],
    ids_sizes: Collection[Dim],
) -> dict[str, int]:
    """The greatest value of each size, or sum of sizes, that a position table limits.

    `names` are the inputs' named sizes, and `ids_sizes` the sizes of the inputs of token ids.
    """
    checked = {check.slack for check in checks}
    of_ids = {atom for size in ids_sizes for atom in dims.free(size)}
    # A pair of opposite checks is an equality between sizes, and not the limit of a table.
    slacks = [x for x in checked if -x not in checked and dims.free(x) & of_ids]
    for first, length, rows in _lookups(outputs):
        slack = rows - first - length
        if isinstance(slack, int) and slack < 0 and length in ids_sizes:
            raise BadInput(
                f"the inputs have {length} positions, and there can be at most {length + slack}, "
                "the size of the model's position table"
            )
        slacks.append(slack)
    bounds: dict[str, int] = {}
    for total, most in sorted(filter(None, (_as_bound(slack, names) for slack in slacks))):
        bounds.setdefault(total, most)
    return bounds
