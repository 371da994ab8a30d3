"""Merges tensors into their readers wherever that repeats no real work.

    before:  %total[i] = sum(j: %x[i, j])
             %more[i] = %total[i] + 1.0
             %y[i] = tanh(%more[i])
    after:   %y[i] = tanh(sum(j: %x[i, j]) + 1.0)

Readers are visited before what they read. A bias, an activation and a residual thus become one
expression, which then takes in the product before it as that product's epilogue.
"""

from __future__ import annotations

import math

from convertkit.ir import dims
from convertkit.ir.build import MOST_READS
from convertkit.ir.dims import Atom, Axis, Poly
from convertkit.ir.expr import DEEPEST, Expr, is_float
from convertkit.ir.nodes import (
    Binary,
    Branch,
    Call,
    Cast,
    Const,
    Convolve,
    Dot,
    Load,
    Number,
    Positive,
    Reduce,
    Winograd,
)
from convertkit.ir.program import Function, consumers
from convertkit.ir.regions import varying
from convertkit.ir.rewrite import find, walk
from convertkit.ir.tensor import Loop, Map, Tensor, indices, offset
from convertkit.passes.convolution.layout import is_convolution
from convertkit.passes.inlining import inline_into
from convertkit.passes.options import Options

_LARGEST_KERNEL = 3000
_LARGEST_TRIVIAL = 60
_MOVES = Load, Branch, Positive, Const, Cast, Number


def _only_moves(body: Expr) -> bool:
    """Whether the body only copies, pads or casts elements, with no arithmetic on them."""
    return all(
        isinstance(x, _MOVES) or (isinstance(x, Binary) and x.kind == "and")
        for x in find(Expr, body)
    )


def is_rounded_product(x: Expr) -> bool:
    """Whether `x` is a product of floats that may round: neither factor is a power of two."""
    if not isinstance(x, Binary) or x.kind != "mul" or not is_float(x.dtype):
        return False
    constants = (factor.value for factor in (x.left, x.right) if isinstance(factor, Const))
    return not any(abs(math.frexp(value)[0]) == 0.5 for value in constants)


def _is_trivial(op: Map) -> bool:
    """Whether a map is cheaper to recompute than to store: a cast, or a mask made of lengths."""
    if op.body.reduces or op.body.size > _LARGEST_TRIVIAL or find(Call, op.body):
        return False
    if is_rounded_product(op.body):
        # A reader may fuse the product into a multiply-add and skip its rounding. Two readers
        # would then disagree, and the maximum of `x - max(x)` would not be 0.
        return False
    loads = find(Load, op.body)
    moving = {axis for axis in op.axes if axis.extent != 1}
    if len(loads) == 1 and _only_moves(op.body) and op.axes:
        return dims.stride(offset(loads[0]), op.axes[-1]) in (0, 1)
    return not any(load.free >= moving for load in loads)


def _reads_each_once(reader: Map, load: Expr) -> bool:
    """Whether the load depends on every loop around it, so that inlining it repeats no work."""
    around = [x for x in find(Reduce, reader.body) if load in set(walk(x))]
    axes: list[Axis] = [*reader.axes, *(axis for x in around for axis in x.axes)]
    return all(axis in load.free for axis in axes if axis.extent != 1)


def has_room(reader: Tensor, tensor: Tensor) -> bool:
    """Whether `reader` stays within the limits on a kernel if the map `tensor` is inlined."""
    assert isinstance(tensor.op, Map)
    body = tensor.op.body
    trees = [part for part in reader.op.parts() if isinstance(part, Expr | Poly | Atom)]
    return (
        sum(tree.size for tree in trees) + body.size <= _LARGEST_KERNEL
        and max((tree.depth for tree in trees), default=0) + body.depth <= DEEPEST
        and len({*reader.reads(), *tensor.reads()} - {tensor}) <= MOST_READS
    )


def _fits(tensor: Tensor, op: Map, reader: Tensor, alone: bool) -> bool:
    """Whether to inline `tensor` into `reader`. `alone` says that nothing else reads it."""
    parts = list(reader.op.parts())
    if isinstance(reader.op, Loop) or any(part is tensor for part in parts):
        return False
    # The limits come first, so that a reader of thousands of tensors is not searched for each.
    if not has_room(reader, tensor):
        return False
    loads = [load for load in find(Load, *parts) if load.tensor is tensor]
    if not loads or any(dot.row in loads for dot in find(Dot, *parts)):
        return False
    if any(x.pixel in loads for x in find(Convolve, *parts)):
        return False
    if _is_trivial(op):
        return True
    if not alone or len(loads) > 1 or any(loads[0] in set(walk(x)) for x in find(Winograd, *parts)):
        return False
    if not isinstance(reader.op, Map):
        return _only_moves(op.body)
    if not op.body.reduces:
        return _reads_each_once(reader.op, loads[0])
    in_step = reader.shape == tensor.shape and loads[0].indices == indices(reader.op.axes)
    return in_step and not reader.op.body.reduces and not find(Branch, reader.op.body)


def _epilogues(tensors: list[Tensor]) -> set[Tensor]:
    """The elementwise tensors that follow a convolution, and so can be computed in its kernel."""
    found: set[Tensor] = set()
    sources = {tensor for tensor in tensors if is_convolution(tensor)}
    for tensor in tensors if sources else ():
        op = tensor.op
        if isinstance(op, Map) and not op.body.reduces and not _is_trivial(op):
            at = indices(op.axes)
            if any(x.tensor in sources and x.indices == at for x in find(Load, op.body)):
                found.add(tensor)
                sources.add(tensor)
    return found


def fuse_elementwise(function: Function, _: Options) -> None:
    tensors = function.tensors()
    # Ordered sets: a weight of an unrolled network has a reader in every step.
    users = {tensor: dict.fromkeys(readers) for tensor, readers in consumers(tensors).items()}
    loops = varying(tensors)
    kept = {*function.roots(), *(s.source for tensor in tensors for s in tensor.symbols())}
    epilogues = _epilogues(tensors)
    for tensor in reversed(tensors):
        op, readers = tensor.op, users[tensor]
        if tensor in kept or not isinstance(op, Map):
            continue
        if op.body.reduces and any(loops[reader] != loops[tensor] for reader in readers):
            continue
        # In a window that slides, an activation would be computed once for every tap.
        if tensor in epilogues and any(find(Reduce, *reader.op.parts()) for reader in readers):
            continue
        if all(_fits(tensor, op, reader, len(readers) == 1) for reader in readers):
            inline_into(readers, {tensor})
            for operand in tensor.operands():
                del users[operand][tensor]
                users[operand].update(readers)
