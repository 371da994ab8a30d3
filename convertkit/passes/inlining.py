"""Inlining: replacing the loads of a tensor by its definition."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable

from convertkit.ir.nodes import Load
from convertkit.ir.program import Function
from convertkit.ir.rewrite import Rewriter
from convertkit.ir.tensor import Map, Tensor


def is_pointwise(tensor: Tensor) -> bool:
    return isinstance(tensor.op, Map) and not tensor.op.body.reduces and tensor.op.place is None


def pinned_tensors(function: Function, tensors: list[Tensor]) -> set[Tensor]:
    """The tensors that must be stored as they are: results, sizes, states and destinations."""
    named = (part for tensor in tensors for part in tensor.op.parts() if isinstance(part, Tensor))
    sizes = (symbol.source for tensor in tensors for symbol in tensor.symbols() if symbol.source)
    return {*function.roots(), *named, *sizes}


def inliner(chosen: Callable[[Load], bool]) -> Rewriter:
    """Inlines one level: the loads that `chosen` accepts."""
    return Rewriter(
        rule=lambda x: x.tensor.inlined(x.indices) if isinstance(x, Load) and chosen(x) else x
    )


def inline_into(readers: Iterable[Tensor], sources: Collection[Tensor]) -> None:
    for reader in readers:
        if any(tensor in sources for tensor in reader.reads()):
            reader.op = reader.op.rewritten(inliner(lambda load: load.tensor in sources))
