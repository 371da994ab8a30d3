"""Rewrites that make a program fast. They look at structure, never at names."""

from __future__ import annotations

from collections.abc import Sequence

from convertkit.ir.program import Function
from convertkit.passes.attention import fuse_attention
from convertkit.passes.constants import fold_constants
from convertkit.passes.dense import pack_dense_layers
from convertkit.passes.fusion import fuse_elementwise
from convertkit.passes.packing import WeightFormat
from convertkit.passes.padding import skip_padded_rows
from convertkit.passes.softmax import expand_softmax


def optimize(
    functions: Sequence[Function], weights: WeightFormat, largest_head: int, skip_padding: bool
) -> None:
    """Rewrites the functions in place. They may share weights, and nothing else."""
    for function in functions:
        fold_constants(function)
        fuse_attention(function, largest_head)
        expand_softmax(function)
    pack_dense_layers(functions, weights)
    for function in functions:
        fuse_elementwise(function)
        if skip_padding:
            skip_padded_rows(function)
