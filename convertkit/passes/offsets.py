"""Turns constant offsets into arguments, so that kernels that differ only in them become one.

    before:  %step1[i] = tanh(%x[1, i])
             %step2[i] = tanh(%x[2, i])
    after:   %step1[i] = tanh(%x[offset, i]), called with offset = 1
             %step2[i] = tanh(%x[offset, i]), called with offset = 2

Each step of an unrolled network reads its own row of the input. Compiled as it stands, a network of
400 steps has 400 kernels for that, and LLVM takes minutes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from convertkit.ir import dims
from convertkit.ir.dims import Dim, Symbol
from convertkit.ir.nodes import Expr, Load
from convertkit.ir.printer import standalone
from convertkit.ir.program import Function
from convertkit.ir.rewrite import Rewriter
from convertkit.ir.tensor import Map, MultiMap, Op, Tensor
from convertkit.passes.options import Options

_FEWEST_VARIANTS = 8  # fewer are cheap to compile, and keep their constants


def _with_offsets(op: Op, replacement: Callable[[int], Dim]) -> Op:
    """Replaces the constant term of each index that has one, always in the same order."""

    def index(old: Dim) -> Dim:
        constant = dims.terms(old).get(())
        return old if constant is None else old - constant + replacement(constant)

    def rule(x: Expr) -> Expr:
        return Load(x.dtype, x.tensor, tuple(map(index, x.indices))) if isinstance(x, Load) else x

    return op.rewritten(Rewriter(rule=rule))


def _template(tensor: Tensor) -> tuple[str, tuple[int, ...]] | None:
    """A text that is equal for tensors that differ only in their offsets, and those offsets."""
    offsets = []

    def blank(constant: int) -> Dim:
        offsets.append(constant)
        return Symbol("offset").dim

    op = _with_offsets(tensor.op, blank)
    if not offsets:
        return None
    text, _, _ = standalone(Tensor(tensor.shape, tensor.dtype, op))
    return text, tuple(offsets)


def _pass_as_arguments(tensor: Tensor, spans: list[tuple[int, int]]) -> None:
    remaining = iter(spans)

    def argument(constant: int) -> Dim:
        lo, hi = next(remaining)
        return constant if lo == hi else Symbol("offset", lo, hi, value=constant).dim

    tensor.op = _with_offsets(tensor.op, argument)


def parameterize_offsets(function: Function, _: Options) -> None:
    alike: defaultdict[str, dict[Tensor, tuple[int, ...]]] = defaultdict(dict)
    for tensor in function.tensors():
        if isinstance(tensor.op, Map | MultiMap) and (template := _template(tensor)):
            text, offsets = template
            alike[text][tensor] = offsets
    for group in alike.values():
        if len(set(group.values())) >= _FEWEST_VARIANTS:
            spans = [(min(column), max(column)) for column in zip(*group.values(), strict=True)]
            for tensor in group:
                _pass_as_arguments(tensor, spans)
