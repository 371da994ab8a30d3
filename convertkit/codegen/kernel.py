"""A tensor's operation as a callable unit, with a key that is equal for equal code."""

from __future__ import annotations

import hashlib
from functools import cached_property
from typing import Any

from convertkit.ir import dims
from convertkit.ir.dims import Atom, Axis, Derived, Dim, Poly, Symbol
from convertkit.ir.expr import Expr
from convertkit.ir.rewrite import find
from convertkit.ir.tensor import Map, Tensor


class Kernel:
    """Called with the flat arrays `reads`, then the flat output, then the values of `symbols`."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.op = tensor, tensor.op
        self.reads: list[Tensor] = []
        self.symbols: list[Symbol] = []
        self._numbers: dict[Any, int] = {}
        self._lines: list[str] = []
        fields = {k: v for k, v in vars(self.op).items() if k not in ("into", "view")}
        self._lines.append(self._text((tensor.dtype, tensor.shape, *fields.items())))
        self.key = hashlib.sha256("\n".join(self._lines).encode()).hexdigest()[:12]

    def _text(self, value: Any) -> str:
        """Names things in order of appearance, so that layers describe themselves alike."""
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

    def _definition(self, value: Expr | Atom | Tensor) -> tuple[Any, ...]:
        if isinstance(value, Expr):
            return value.op, value.dtype, value.args
        if isinstance(value, Tensor):
            self.reads.append(value)
            return "tensor", value.dtype, value.shape
        if isinstance(value, Symbol):
            self.symbols.append(value)
            return "symbol", value.lo, value.hi
        return ("axis", value.extent) if isinstance(value, Axis) else _derivation(value)

    @cached_property
    def kind(self) -> str:
        if not isinstance(self.op, Map):
            return type(self.op).__name__.lower()
        if find("dot", self.op.body):
            return "dense"
        return "reduce" if self.op.body.folds else "map"

    @property
    def name(self) -> str:
        return f"{self.kind}_{self.key}"

    def work(self) -> Dim:
        """Roughly the number of inner steps."""
        axes = [part for part in self.op.parts() if isinstance(part, Axis)]
        folds = find("fold", *self.op.parts()) + find("dot", *self.op.parts())
        axes += [arg for fold in folds[:1] for arg in fold.args if isinstance(arg, Axis)]
        return dims.product(axis.extent for axis in axes)


def _derivation(atom: Atom) -> tuple[Any, ...]:
    assert isinstance(atom, Derived), atom
    return atom.kind, atom.args
