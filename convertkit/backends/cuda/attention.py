"""Chooses the kernel of a fused attention, by the precision, the level and the sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from convertkit.backends.cuda.calls import only_at_levels
from convertkit.backends.cuda.card import AMPERE, HOPPER, LEVELS, TURING
from convertkit.backends.cuda.float_attention import FloatStrip
from convertkit.backends.cuda.grid import THREADS, WARP, GpuBuilder
from convertkit.backends.cuda.single_query import SingleQuery
from convertkit.backends.cuda.tensor_attention import TensorStrip
from convertkit.backends.cuda.tiles import TF32_KNOB
from convertkit.codegen.backend import Choices, Knobs, Match
from convertkit.codegen.builder import assigned
from convertkit.ir import dims
from convertkit.ir.dims import Axis, Dim
from convertkit.ir.expr import below, const
from convertkit.ir.rewrite import Rewriter
from convertkit.ir.tensor import Attention, extents

_FEW_QUERIES = 5  # up to here, each has a block of its own. In decoding they are the beams.
_FLOAT_KNOBS: Knobs = {"queries": [8, 4, 16], "single_warps": [4, 8]}
_HALF_KNOBS: Knobs = {"queries": [64, 128], "keys": [64, 32], "single_warps": [4, 8]}
# In float32 on tensor cores: the queries of a block, and the features that its registers hold.
_FLOAT_QUERIES = _WIDEST_FLOAT_HEAD = 64

Strip = Callable[[GpuBuilder, Attention, Dim], SingleQuery | FloatStrip | TensorStrip]


def in_float32(b: GpuBuilder) -> Match | None:
    op = b.kernel.op
    if not isinstance(op, Attention):
        return None
    fits = max(dims.fixed([op.d.extent, op.e.extent])) <= _WIDEST_FLOAT_HEAD
    offers_tf32 = fits and max(b.architectures.levels) >= AMPERE

    def write(choices: Choices) -> None:
        tf32 = offers_tf32 and choices["tf32"]

        def on_tensor_cores() -> None:
            strip = partial(TensorStrip, queries=_FLOAT_QUERIES, keys=32, is_half=False)
            _launch(b, op, _FLOAT_QUERIES, _FLOAT_QUERIES // 16 * WARP, strip, (AMPERE, HOPPER))

        def in_multiply_adds() -> None:
            strip = partial(FloatStrip, queries=choices["queries"])
            _launch(b, op, choices["queries"], THREADS, strip, (TURING,) if tf32 else LEVELS)

        def many() -> None:
            can_split = b.architectures.reaches(b, AMPERE) if tf32 else const(False, "bool")
            b.either(can_split, on_tensor_cores, in_multiply_adds)

        _by_queries(b, op, choices, many)

    return Match(b, write, _FLOAT_KNOBS | (TF32_KNOB if offers_tf32 else {}))


def in_float16(b: GpuBuilder) -> Match | None:
    op = b.kernel.op
    if not isinstance(op, Attention):
        return None

    def write(choices: Choices) -> None:
        queries = choices["queries"]
        strip = partial(TensorStrip, queries=queries, keys=choices["keys"], is_half=True)
        _by_queries(b, op, choices, lambda: _launch(b, op, queries, queries // 16 * WARP, strip))

    return Match(b, write, _HALF_KNOBS)


def _by_queries(b: GpuBuilder, op: Attention, choices: Choices, many: Callable[[], None]) -> None:
    b.either(
        below(op.i.extent, _FEW_QUERIES + 1),
        lambda: _launch(b, op, 1, choices["single_warps"] * WARP, SingleQuery),
        many,
    )


def _launch(
    b: GpuBuilder,
    op: Attention,
    queries: int,
    threads: int,
    strip: Strip,
    levels: Sequence[int] = LEVELS,
) -> None:
    """A block for so many queries of each head. `strip` is given the head and the first query."""
    strips = Axis(dims.ceil_div(op.i.extent, queries))
    blocks = dims.product(extents([*op.outer, strips]))
    with b.blocks(blocks, threads, resident=1) as block, only_at_levels(b, levels):
        at = {
            axis: b.hold_dim(index) for axis, index in assigned([*op.outer, strips], block).items()
        }
        head = op.rewritten(Rewriter(at))
        with b.when(below(at[strips] * queries, head.queries)):
            strip(b, head, at[strips] * queries).write()
