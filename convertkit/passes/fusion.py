"""Merges tensors into their readers wherever that repeats no real work.

Readers are visited before what they read. A bias, an activation and a residual thus become one
expression, which then takes in the product before it as that product's epilogue.
"""

from __future__ import annotations

import math

from convertkit.ir import dims
from convertkit.ir.dims import Axis
from convertkit.ir.expr import DEEPEST, Expr, is_float
from convertkit.ir.program import Function, consumers, varying
from convertkit.ir.rewrite import find, walk
from convertkit.ir.tensor import Loop, Map, Tensor, indices, offset
from convertkit.passes.inlining import inline_into

_LARGEST_KERNEL = 3000
_LARGEST_TRIVIAL = 60
_MOVES = {"load", "branch", "positive", "and", "const", "cast", "number"}


def _only_moves(body: Expr) -> bool:
    return all(part.op in _MOVES for part in walk(body) if isinstance(part, Expr))


def _is_exact_product(product: Expr) -> bool:
    """Whether a factor is a power of two."""
    return any(x.op == "const" and abs(math.frexp(x.args[0])[0]) == 0.5 for x in product.args)


def _is_trivial(op: Map) -> bool:
    """Whether it is cheaper to compute again than to store: a cast, or a mask made of lengths."""
    if op.body.folds or op.body.size > _LARGEST_TRIVIAL or find("call", op.body):
        return False
    if op.body.op == "mul" and is_float(op.body.dtype) and not _is_exact_product(op.body):
        # A reader may fuse the product into a multiply-add and skip its rounding. Two readers
        # would then disagree, and the maximum of `x - max(x)` would not be 0.
        return False
    loads = find("load", op.body)
    moving = {axis for axis in op.axes if axis.extent != 1}
    if len(loads) == 1 and _only_moves(op.body) and op.axes:
        return dims.stride(offset(loads[0]), op.axes[-1]) in (0, 1)
    return not any(load.free >= moving for load in loads)


def _reads_each_once(reader: Map, load: Expr) -> bool:
    around = [fold for fold in find("fold", reader.body) if load in set(walk(fold))]
    axes: list[Axis] = [*reader.axes, *(axis for fold in around for axis in fold.args[2:])]
    return all(axis in load.free for axis in axes if axis.extent != 1)


def _fits(tensor: Tensor, op: Map, reader: Tensor, alone: bool) -> bool:
    parts = list(reader.op.parts())
    loads = [load for load in find("load", *parts) if load.args[0] is tensor]
    if isinstance(reader.op, Loop) or not loads or any(part is tensor for part in parts):
        return False
    if any(dot.args[1] in loads for dot in find("dot", *parts)):
        return False
    if sum(getattr(part, "size", 0) for part in parts) + op.body.size > _LARGEST_KERNEL:
        return False
    if max(getattr(part, "depth", 0) for part in parts) + op.body.depth > DEEPEST:
        return False
    if _is_trivial(op):
        return True
    if not alone or len(loads) > 1:
        return False
    if not isinstance(reader.op, Map):
        return _only_moves(op.body)
    if not op.body.folds:
        return _reads_each_once(reader.op, loads[0])
    in_step = reader.shape == tensor.shape and loads[0].args[1:] == indices(reader.op.axes)
    return in_step and not reader.op.body.folds and not find("branch", reader.op.body)


def fuse_elementwise(function: Function) -> None:
    tensors = function.tensors()
    users, loops = consumers(tensors), varying(tensors)
    kept = {*function.roots(), *(s.source for tensor in tensors for s in tensor.symbols())}
    for tensor in reversed(tensors):
        op, readers = tensor.op, users[tensor]
        if tensor in kept or not isinstance(op, Map):
            continue
        if op.body.folds and any(loops[reader] != loops[tensor] for reader in readers):
            continue
        if all(_fits(tensor, op, reader, len(readers) == 1) for reader in readers):
            inline_into(readers, {tensor})
            for operand in tensor.operands():
                others = (user for user in users[operand] if user is not tensor)
                users[operand] = list(dict.fromkeys([*others, *readers]))
