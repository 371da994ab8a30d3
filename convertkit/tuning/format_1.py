"""How records of format 1 name a kernel, so that they can be migrated. This must never change.

The name is a hash of the kernel's fields, under the names that they then had.
"""

from __future__ import annotations

import hashlib

from convertkit.codegen.kernel import Kernel
from convertkit.ir.dims import Atom, Axis, DataIndex, Derived, Poly, Symbol
from convertkit.ir.nodes import Expr
from convertkit.ir.tensor import Attention, Map, Op, Tensor


def _fields(op: Op) -> dict[str, object]:
    """Only maps and attention had anything to tune."""
    if isinstance(op, Map):
        return {"axes": op.axes, "body": op.body, "place": op.place}
    if isinstance(op, Attention):
        return {
            **{"outer": op.outer, "i": op.i, "j": op.j, "d": op.d, "e": op.e},
            **{"query": op.query, "key": op.key, "value": op.value, "score": op.score},
            **{"mask": op.mask, "gate": op.gate, "limit": op.limit, "masked": op.masked},
            **{"queries": op.queries, "place": op.place},
        }
    return {}


class Identity:
    """`name` is what a record calls the kernel, and its `sizes` are those of `symbols`."""

    def __init__(self, kernel: Kernel) -> None:
        self.symbols: list[Symbol] = []
        self._numbers: dict[object, int] = {}
        self._lines: list[str] = []
        tensor = kernel.tensor
        self._lines.append(self._text((tensor.dtype, tensor.shape, *_fields(kernel.op).items())))
        digest = hashlib.sha256("\n".join(self._lines).encode()).hexdigest()
        self.name = f"{kernel.kind}_{digest[:12]}"

    def _text(self, value: object) -> str:
        if isinstance(value, tuple):
            return f"({','.join(map(self._text, value))})"
        if isinstance(value, Poly):
            return self._text(tuple(value.ordered()))
        if not isinstance(value, Expr | Atom | Tensor):
            return repr(value)
        if value not in self._numbers:
            self._lines.append(self._text(self._definition(value)))
            self._numbers[value] = len(self._lines)
        return f"%{self._numbers[value]}"

    def _definition(self, value: Expr | Atom | Tensor) -> tuple[object, ...]:
        match value:
            case Expr():
                return value.op, value.dtype, value.args
            case Tensor():
                return "tensor", value.dtype, value.shape
            case Symbol():
                self.symbols.append(value)
                return "symbol", value.lo, value.hi
            case Axis():
                return "axis", value.extent
            case Derived():
                return value.kind, (value.left, value.right)
            case DataIndex():
                return "value", (value.value,)
        raise TypeError(f"no kernel has {value!r}")
