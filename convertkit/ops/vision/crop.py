"""`Crop`, which cuts a rectangle out of feature maps in NCHW."""

from __future__ import annotations

from collections.abc import Sequence

from convertkit.graph.attributes import Ints
from convertkit.ir import build
from convertkit.ir.dims import Dim, Shape
from convertkit.ir.program import Refusal, require
from convertkit.ir.tensor import Tensor
from convertkit.ops.registry import converter


def cut_out(data: Tensor, first_axis: int, starts: Sequence[Dim], sizes: Sequence[Dim]) -> Tensor:
    """A rectangle of two neighbouring axes, which must lie within them."""
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=True), first_axis):
        whole = data.shape[axis]
        for slack in (start, whole - start - size):
            require(slack, f"a crop of {size} from {start} must fit into the size {whole}")
        data = build.window(data, axis, start, size)
    return data


@converter("Crop", ignore=["num_args"])
def crop(
    data: Tensor,
    like: Tensor | None = None,
    *,
    offset: Ints = (0, 0),
    h_w: Ints = (0, 0),
    center_crop: bool = False,
) -> Tensor:
    build.expect_ndim(data, 4)
    if like is not None:
        build.expect_ndim(like, 4)
    elif len(h_w) != 2 or min(h_w) < 1:
        raise Refusal(f"with one input, h_w={h_w} must be a positive height and width")
    sizes: Shape = h_w if like is None else like.shape[2:]
    starts: Shape = offset
    if center_crop:
        starts = tuple((n - size) // 2 for n, size in zip(data.shape[2:], sizes, strict=True))
    elif len(offset) != 2:
        raise Refusal(f"offset={offset} must have two values")
    return cut_out(data, 2, starts, sizes)
