"""Operators that cut an array into several along one axis."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

from convertkit.graph import limits
from convertkit.graph.attributes import Ints
from convertkit.ir import build, dims
from convertkit.ir.build import axis_of, put
from convertkit.ir.dims import Dim
from convertkit.ir.program import Refusal, same_size
from convertkit.ir.tensor import Tensor
from convertkit.ops.registry import at_least, converter


def _parts(data: Tensor, axis: int, edges: Sequence[Dim], squeeze: bool) -> list[Tensor]:
    parts = [build.window(data, axis, a, b - a) for a, b in pairwise(edges)]
    if squeeze:
        for part in parts:
            same_size(part.shape[axis], 1)
        return [build.reshape(part, put(part.shape, axis)) for part in parts]
    return parts


def _check_count(parts: int) -> None:
    if parts > limits.PARTS:
        raise Refusal(f"{parts:,} parts is over the limit of {limits.PARTS:,}")


@converter("SliceChannel", "split", "_npx_slice_channel", check=at_least(1, "num_outputs"))
def split(
    data: Tensor, *, num_outputs: int, axis: int = 1, squeeze_axis: bool = False
) -> list[Tensor]:
    _check_count(num_outputs)
    axis = axis_of(axis, data.ndim)
    size = 1 if squeeze_axis else data.shape[axis] // num_outputs
    same_size(size * num_outputs, data.shape[axis])
    edges = [n * size for n in range(num_outputs + 1)]
    return _parts(data, axis, edges, squeeze_axis and data.ndim > 1)


@converter("_split_v2", "_npi_split", "_npi_array_split", check=at_least(0, "sections", "indices"))
def split_v2(
    data: Tensor, *, indices: Ints, axis: int = 1, squeeze_axis: bool = False, sections: int = 0
) -> list[Tensor]:
    _check_count(sections or len(indices))
    axis = axis_of(axis, data.ndim)
    size = data.shape[axis]
    if sections:  # the first `size % sections` parts are one longer
        edges = [n * (size // sections) + dims.minimum(n, size % sections) for n in range(sections)]
    else:
        edges = list(indices)
    return _parts(data, axis, [*edges, size], squeeze_axis)


def _expect_equal_parts(size: Dim, sections: int) -> None:
    if sections:
        same_size(size // sections * sections, size)


@converter("_npi_hsplit", ignore=["axis"], check=at_least(0, "sections", "indices"))
def hsplit(
    data: Tensor, *, indices: Ints, squeeze_axis: bool = False, sections: int = 0
) -> list[Tensor]:
    axis = axis_of(int(data.ndim > 1), data.ndim)
    _expect_equal_parts(data.shape[axis], sections)
    return split_v2(data, indices=indices, axis=axis, squeeze_axis=squeeze_axis, sections=sections)


@converter("_npi_dsplit", check=at_least(0, "sections", "indices"))
def dsplit(
    data: Tensor, *, indices: Ints, axis: Literal[2], squeeze_axis: bool = False, sections: int = 0
) -> list[Tensor]:
    return split_v2(data, indices=indices, axis=axis, squeeze_axis=squeeze_axis, sections=sections)
