"""The tiles that dense layers and convolutions are cut into, for each level and precision.

A larger tile reads less for each multiplication, but makes fewer blocks. Each list runs from the
largest to the smallest, and a call takes the first that keeps the multiprocessors busy.
"""

from __future__ import annotations

from dataclasses import dataclass

from convertkit.backends.cuda.card import AMPERE, HOPPER
from convertkit.codegen.backend import Choices, Knobs

VECTOR_ROWS = 4  # a decoding step of one sentence, with the usual number of beams
_MOST_STATIC = 48 * 1024  # bytes of shared memory
_ALIGNMENT = 1024  # of dynamic shared memory, which pipelined_tile.cuh sees to
_EARLY_READS = 12

_COMMON_KNOBS: Knobs = {
    "vector_warps": [8, 4],
    # The percentage of the multiprocessors that a tile must give a block, to be chosen.
    "busy": [70, 35, 140],
}
_FLOAT_KNOBS: Knobs = {
    "few_height": [32, 64],
    "few_width": [32, 64, 128],
    "height": [64, 32],
    "width": [128, 64],
}
_HALF_KNOBS: Knobs = {"few_height": [32, 16], "height": [128, 64], "width": [128, 64]}
# Each offers a second implementation, which tuning races on the card. Neither is built in: `wgmma`
# has never been timed, and TF32 takes three products, which many cards do no faster than one FMA.
TF32_KNOB: Knobs = {"tf32": [0, 1]}
_WGMMA_KNOB: Knobs = {"wgmma": [0, 1]}


@dataclass(frozen=True)
class Tile:
    template: str
    arguments: tuple[int | str, ...]  # those after the operands
    height: int
    width: int
    threads: int
    accumulators: int  # of one thread
    parts: int = 1  # the rows reach the epilogue in so many parts
    early_registers: int = 1  # for weights that a thread reads ahead of the previous kernel's end
    dynamic_bytes: int = 0  # of shared memory
    resident: int = 1  # the blocks that must fit in the registers of one multiprocessor


def knobs(is_half: bool, levels: list[int]) -> Knobs:
    if not is_half:
        return _FLOAT_KNOBS | _COMMON_KNOBS | (TF32_KNOB if max(levels) >= AMPERE else {})
    return _HALF_KNOBS | _COMMON_KNOBS | (_WGMMA_KNOB if HOPPER in levels else {})


def matrix_vector(is_half: bool, depth: int, choices: Choices) -> Tile:
    """A deep matrix gets more warps, so that most of its weights can be read early."""
    name, columns = ("half", 8) if is_half else ("float", 4)
    warps = choices["vector_warps"] * (2 if depth > 1024 else 1)
    arguments = name, VECTOR_ROWS, warps, _EARLY_READS
    shape = VECTOR_ROWS, 16, warps * 32, VECTOR_ROWS * columns
    return Tile("MatrixVector", arguments, *shape, early_registers=4 * _EARLY_READS)


def _multiply_adds(height: int, width: int) -> Tile:
    return Tile("FloatTile", (height, width), height, width, 128, height * width // 128)


def _pipelined(
    core: str,
    shape: tuple[int, int, int],
    warps: tuple[int, int, int],
    stages: int,
    parts: int = 1,
    resident: int = 1,
) -> Tile:
    """`shape` and `warps` go along the rows, the columns and the depth."""
    (height, width, depth), (down, across, split) = shape, warps
    element, size = ("float", 4) if core == "FloatCore" else ("half", 2)
    layout = f"convertkit::TileLayout<{', '.join(map(str, (element, *shape, *warps)))}>"
    needed = max(stages * (height + width) * depth * size, split * height * width * 4 // parts)
    dynamic_bytes = needed + _ALIGNMENT if needed > _MOST_STATIC else 0
    if core == "WarpgroupCore":
        # With four stages, one can be spared for a product that is still under way.
        layout, dynamic_bytes = f"{layout}, {int(stages >= 4)}", needed + _ALIGNMENT
    lanes = 32 * down * across
    return Tile(
        "PipelinedTile",
        (f"convertkit::{core}<{layout}>", stages, parts, dynamic_bytes),
        height,
        width,
        threads=lanes * split,
        accumulators=height * width // lanes,
        parts=parts,
        dynamic_bytes=dynamic_bytes,
        resident=resident,
    )


def _mma(height: int, width: int, depth: int, warps: tuple[int, int, int]) -> Tile:
    """Within the static shared memory that every card has."""
    stages = min(_MOST_STATIC // ((height + width) * depth * 2), 4)
    parts = 2 if height * width > 64 * 128 else 1  # the results of a part take at most 32 KB
    return _pipelined("HalfCore", (height, width, depth), warps, stages, parts)


def _wgmma(height: int, width: int, depth: int, stages: int, split: int, resident: int) -> Tile:
    warps = height // 16, 1, split
    return _pipelined("WarpgroupCore", (height, width, depth), warps, stages, resident=resident)


def for_level(level: int, is_half: bool, columns: int, choices: Choices) -> list[Tile]:
    """None is much wider than the matrix."""
    widest = next((n for n in (32, 64) if columns <= n), 128)
    height, width = choices["height"], min(choices["width"], widest)
    if not is_half and not (level >= AMPERE and choices["tf32"]):
        few = _multiply_adds(choices["few_height"], min(choices["few_width"], widest))
        return [_multiply_adds(height, width), few]
    if not is_half:
        return [
            _pipelined(
                "FloatCore", (128, width, 32), (2 if width == 128 else 4, width // 32, 1), 3
            ),
            _pipelined("FloatCore", (64, min(64, widest), 64), (2, min(widest // 32, 2), 2), 3),
            _pipelined("FloatCore", (32, 32, 128), (1, 1, 8), 3),
        ]
    if level == HOPPER and choices["wgmma"]:
        return [
            _wgmma(128, width, 64, stages=3, split=1, resident=2),
            _wgmma(64, min(64, widest), 64, stages=6, split=1, resident=2),
            _wgmma(64, 32, 128, stages=4, split=2, resident=2),
        ]
    # With less than 64 x 64 accumulators to a warp, tensor cores would wait for shared memory.
    return [
        _mma(height, width, 32, (2, min(width // 32, 2), 1)),
        _mma(64, min(64, widest), 64, (2, 2, 1)),
        _mma(choices["few_height"], 32, 128, (1, 1, 4)),
    ]
