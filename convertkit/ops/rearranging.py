"""NumPy's shorthands for moving axes, rolling, stacking and splitting."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from convertkit.graph.attributes import Ints
from convertkit.ir import build
from convertkit.ir.build import axes_of, axis_of, put
from convertkit.ir.dims import Dim
from convertkit.ir.program import Refusal, same_size
from convertkit.ir.tensor import Tensor
from convertkit.ops.registry import at_least, converter
from convertkit.ops.shape import at_least_1d, concat, reverse, swap_axes
from convertkit.ops.slicing import split_v2


def _rolled(data: Tensor, axis: int, shift: int) -> Tensor:
    size = data.shape[axis]
    return build.view(data.shape, lambda at: data[put(at, axis, (at[axis] - shift) % size)])


@converter("_npi_roll", "_np_roll")
def roll(data: Tensor, *, shift: Ints, axis: Ints | None = None) -> Tensor:
    if len(shift) not in (1, len(axis or [0])):
        raise Refusal(f"shift={shift} must hold one number, or one for each of axis={axis}")
    if axis is None:
        return build.reshape(_rolled(build.ravel(data), 0, shift[0]), data.shape)
    for n, rolled_axis in enumerate(axes_of(axis, data.ndim)):
        data = _rolled(data, rolled_axis, shift[n % len(shift)])
    return data


@converter("_npi_moveaxis", "_np_moveaxis")
def move_axes(data: Tensor, *, source: Ints, destination: Ints) -> Tensor:
    if len(source) != len(destination):
        raise Refusal(f"source={source} and destination={destination} differ in length")
    moved = dict(zip(axes_of(destination, data.ndim), axes_of(source, data.ndim), strict=True))
    others = (n for n in range(data.ndim) if n not in moved.values())
    return build.transpose(
        data, [moved[n] if n in moved else next(others) for n in range(data.ndim)]
    )


@converter("_npi_rollaxis")
def roll_axis(data: Tensor, *, axis: int, start: int = 0) -> Tensor:
    """Moves `axis` to just before the axis `start`, which may be one past the last."""
    axis = axis_of(axis, data.ndim)
    start = start if start == data.ndim else axis_of(start, data.ndim)
    return build.move_axis(data, axis, start - (axis < start))


@converter("_npi_rot90")
def rot90(data: Tensor, *, axes: Ints, k: int = 1) -> Tensor:
    if len(axes) != 2:
        raise Refusal(f"axes={axes} must name two axes")
    first, second = axes_of(axes, data.ndim)
    flipped = reverse(data, axis=[(), (second,), (first, second), (first,)][k % 4])
    return swap_axes(flipped, dim1=first, dim2=second) if k % 2 else flipped


def _at_least_2d(x: Tensor) -> Tensor:
    return x if x.ndim >= 2 else build.reshape(x, [1, x.count])


def _at_least_3d(x: Tensor) -> Tensor:
    return x if x.ndim >= 3 else build.reshape(x, [*_at_least_2d(x).shape, 1])


def _with_rank(name: str, widen: Callable[[Tensor], Tensor]) -> None:
    @converter(f"_npi_{name}", f"_np_{name}", ignore=["num_args"])
    def convert(first: Tensor, *rest: Tensor) -> list[Tensor]:
        return [widen(x) for x in (first, *rest)]


_with_rank("atleast_1d", at_least_1d)
_with_rank("atleast_2d", _at_least_2d)
_with_rank("atleast_3d", _at_least_3d)


# hstack and dstack share Concat's attributes, but never read `dim`.
@converter("_npi_hstack", ignore=["num_args", "dim"])
def hstack(first: Tensor, *rest: Tensor) -> Tensor:
    return concat(*map(at_least_1d, (first, *rest)), dim=int(first.ndim > 1))


@converter("_npi_vstack", ignore=["num_args"])
def vstack(first: Tensor, *rest: Tensor) -> Tensor:
    return concat(*map(_at_least_2d, (first, *rest)), dim=0)


@converter("_npi_dstack", ignore=["num_args", "dim"])
def dstack(first: Tensor, *rest: Tensor) -> Tensor:
    return concat(*map(_at_least_3d, (first, *rest)), dim=2)


@converter("_npi_column_stack", ignore=["num_args"])
def column_stack(first: Tensor, *rest: Tensor) -> Tensor:
    columns = (x if x.ndim >= 2 else build.reshape(x, [x.count, 1]) for x in (first, *rest))
    return concat(*columns, dim=1)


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
