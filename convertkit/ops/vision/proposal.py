"""Faster R-CNN's region proposals. A box's right and bottom are its last pixels, hence the 1s."""

from __future__ import annotations

import numpy as np

from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Shape
from convertkit.ir.expr import Expr
from convertkit.ir.program import Refusal, require
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.common.floats import Floats
from convertkit.ops.registry import Attributes, at_least, converter
from convertkit.ops.vision._geometry import Box, decoded, four, one_of
from convertkit.ops.vision._greedy import Ranking, count_true, true_first


def _anchor_sizes(stride: int, scales: Floats, ratios: Floats) -> list[list[Expr]]:
    """The widths and the heights of the anchors at one place. They are rounded before scaling."""
    with np.errstate(all="ignore"):
        scale, ratio = np.array(scales, np.float32), np.array(ratios, np.float32)[:, None]
        widths = np.floor(np.sqrt(np.floor(np.float32(stride) * np.float32(stride) / ratio)) + 0.5)
        widths = widths * scale
        heights = np.floor(widths / scale * ratio + 0.5) * scale
    return [[expr.const(x, "float32") for x in sizes.flat] for sizes in (widths, heights)]


def _candidates(
    cls_prob: Tensor,
    bbox_pred: Tensor,
    im_info: Tensor,
    sizes: list[list[Expr]],
    stride: int,
    min_size: int,
    iou_loss: bool,
) -> Tensor:
    """[batch, candidate, corners and score]. Boxes that are too small or in padding score -1."""
    batch, _, height, width = cls_prob.shape
    kinds = len(sizes[0])

    def element(at: Shape) -> Expr:
        image, row, column, kind, field = at
        y, x = (expr.number(n, "float32") for n in (row, column))
        image_height, image_width, image_scale = (im_info[image, n] for n in range(3))
        center = [n * stride + (stride - 1) / 2 for n in (x, y)]
        anchor = [*center, *(one_of(kind, values) for values in sizes)]
        offsets = [bbox_pred[image, kind * 4 + n, row, column] for n in range(4)]
        if iou_loss:
            sides = [a + b for a, b in zip(Box.around(*anchor), offsets, strict=True)]
        else:
            sides = list(decoded(anchor, offsets))
        inward, limits = (0.5, 0.5, -0.5, -0.5), (image_width, image_height) * 2
        box = Box(
            *(
                expr.maximum(expr.minimum(side + step, limit - 1), 0)
                for side, step, limit in zip(sides, inward, limits, strict=True)
            )
        )
        least = image_scale * min_size
        small = (box.width + 1 < least) | (box.height + 1 < least)
        padding = (y + 1 > image_height / stride) | (x + 1 > image_width / stride)
        score = expr.select(small | padding, -1, cls_prob[image, kinds + kind, row, column])
        margin = expr.select(small, least * 0.5, 0)
        grown = box.left - margin, box.top - margin, box.right + margin, box.bottom + margin
        return one_of(field, [*grown, score])

    table = build.compute([batch, height, width, kinds, 5], element)
    return build.reshape(table, [batch, height * width * kinds, 5])


def _check(values: Attributes) -> None:
    at_least(1, "rpn_post_nms_top_n", "feature_stride")(values)
    for name in ("scales", "ratios"):
        if not values[name] or not all(x > 0 for x in values[name]):
            raise Refusal(f"{name}={values[name]} must be positive numbers")


@converter("_contrib_MultiProposal", "_contrib_Proposal", check=_check)
def proposal(
    cls_prob: Tensor,
    bbox_pred: Tensor,
    im_info: Tensor,
    *,
    rpn_pre_nms_top_n: int = 6000,
    rpn_post_nms_top_n: int = 300,
    threshold: float = 0.7,
    rpn_min_size: int = 16,
    scales: Floats = (4.0, 8.0, 16.0, 32.0),
    ratios: Floats = (0.5, 1.0, 2.0),
    feature_stride: int = 16,
    output_score: bool = False,
    iou_loss: bool = False,
) -> list[Tensor]:
    """Rows of image and corners. An image with too few survivors repeats them.

    `Proposal` is the same operator, which MXNet runs only on batches of one.
    """
    if (dtype := dtypes.shared(cls_prob, bbox_pred, im_info)) != "float32":
        raise Refusal(f"the data must be float32, not {dtype}")
    build.expect_ndim(cls_prob, 4)
    batch, _, height, width = cls_prob.shape
    kinds = len(scales) * len(ratios)
    build.expect_shape(cls_prob, [batch, 2 * kinds, height, width])
    build.expect_shape(bbox_pred, [batch, 4 * kinds, height, width])
    build.expect_shape(im_info, [batch, 3])
    require(height * width - 1, "the feature map must not be empty")
    sizes = _anchor_sizes(feature_stride, scales, ratios)
    table = _candidates(cls_prob, bbox_pred, im_info, sizes, feature_stride, rpn_min_size, iou_loss)

    size = table.shape[1]
    count = dims.minimum(size, rpn_pre_nms_top_n) if rpn_pre_nms_top_n > 0 else size
    order = build.top_k(build.view([batch, size], lambda at: table[*at, 4]), count, descending=True)
    ranking = Ranking(order, build.full(order.shape, True, "bool"), size)
    box = ranking.boxes(lambda at: Box(*four(table, at)))

    def conflict(a: Shape, b: Shape) -> Expr:
        shared = box(a).intersection(box(b), inclusive=True)
        first, second = ((x.width + 1) * (x.height + 1) for x in (box(a), box(b)))
        return shared / (first + second - shared) > threshold

    most = dims.minimum(count, rpn_post_nms_top_n)
    alive = ranking.survivors(conflict, most)
    ranks, totals = true_first(alive, most), count_true(alive)

    def chosen(at: Shape) -> Expr:
        image, place, field = at
        repeated = place % dims.clamp(expr.to_dim(totals[image]), 1, dims.maximum(most, 1))
        rank = build.position(ranks[image, repeated], count)
        return table[*ranking.source((image, rank)), field]

    def region(at: Shape) -> Expr:
        image, place, column = at
        side = chosen((image, place, dims.maximum(column - 1, 0)))
        return one_of(column, [expr.number(image, dtype), side])

    outputs = [build.compute([batch, rpn_post_nms_top_n, 5], region)]
    if output_score:
        outputs.append(
            build.compute([batch, rpn_post_nms_top_n, 1], lambda at: chosen((*at[:2], 4)))
        )
    return [build.reshape(x, [batch * rpn_post_nms_top_n, x.shape[2]]) for x in outputs]
