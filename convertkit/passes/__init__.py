"""Rewrites that make a program fast. They look at structure, never at names.

Each backend lists the passes that it runs, in order. This module has what those lists share.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from convertkit.ir.program import Function
from convertkit.passes.attention import fuse_attention
from convertkit.passes.convolution.batch_norm import fold_batch_norm
from convertkit.passes.convolution.layout import store_channels_last
from convertkit.passes.convolution.packing import pack_convolutions
from convertkit.passes.convolution.transposed import split_transposed_convolutions
from convertkit.passes.dense import pack_dense_layers
from convertkit.passes.fusion import fuse_elementwise
from convertkit.passes.options import Options
from convertkit.passes.read_rows import compute_read_rows
from convertkit.passes.softmax import expand_softmax

__all__ = ["LAYER_PASSES", "Options", "Pass", "on_each", "optimize"]


@dataclass(frozen=True)
class Pass:
    """A named rewrite of a model's functions, in place. The functions may share weights."""

    name: str
    run: Callable[[Sequence[Function], Options], None]


def on_each(rewrite: Callable[[Function, Options], None]) -> Pass:
    """The pass that applies `rewrite` to one function at a time, and is named after it."""

    def run(functions: Sequence[Function], options: Options) -> None:
        for function in functions:
            rewrite(function, options)

    return Pass(rewrite.__name__, run)


# Every device needs these: they bring attention, convolutions and dense layers into the forms
# that kernels are written for.
LAYER_PASSES = (
    on_each(fuse_attention),
    on_each(expand_softmax),
    on_each(split_transposed_convolutions),
    on_each(fold_batch_norm),
    on_each(pack_convolutions),
    on_each(store_channels_last),
    Pass("compute_read_rows", compute_read_rows),
    # On all functions at once, so that they share each packed matrix.
    Pass("pack_dense_layers", pack_dense_layers),
    on_each(fuse_elementwise),
)


def optimize(
    functions: Sequence[Function],
    passes: Sequence[Pass],
    options: Options,
    after: Callable[[str], None],
) -> None:
    """Runs the passes in order, and calls `after` with the name of each that has run."""
    for each in passes:
        each.run(functions, options)
        after(each.name)
