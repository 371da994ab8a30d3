"""Operators on bounding boxes: IoU, encoding, non-maximum suppression and matching."""

from __future__ import annotations

from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Dim, Shape
from convertkit.ir.expr import Expr
from convertkit.ir.program import Refusal, require
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.common.floats import as_float32
from convertkit.ops.registry import Attributes, converter
from convertkit.ops.vision._geometry import (
    Box,
    Format,
    area,
    comparable,
    decoded,
    four,
    larger,
    one_of,
    smaller,
)
from convertkit.ops.vision._greedy import Ranking, count_true, true_first


def _expect_boxes(x: Tensor) -> None:
    if x.ndim < 2:
        raise Refusal(f"{x} must have at least 2 dimensions")
    build.expect_shape(x, (*x.shape[:-1], 4))


@converter("_contrib_box_iou", "_npx_box_iou")
def box_iou(lhs: Tensor, rhs: Tensor, *, format: Format = "corner") -> Tensor:
    dtypes.floating(lhs, rhs)
    _expect_boxes(lhs)
    _expect_boxes(rhs)

    def element(at: Shape) -> Expr:
        a, b = four(lhs, at[: lhs.ndim - 1]), four(rhs, at[lhs.ndim - 1 :])
        shared = Box.of(a, format).intersection(Box.of(b, format))
        return expr.select(shared <= 0, 0, shared / (area(a, format) + area(b, format) - shared))

    return build.compute((*lhs.shape[:-1], *rhs.shape[:-1]), element)


@converter("_contrib_box_decode", "_npx_box_decode")
def box_decode(
    data: Tensor,
    anchors: Tensor,
    *,
    std0: float = 1.0,
    std1: float = 1.0,
    std2: float = 1.0,
    std3: float = 1.0,
    clip: float = -1.0,
    format: Format = "center",
) -> Tensor:
    dtypes.floating(data, anchors)
    build.expect_ndim(data, 3)
    _expect_boxes(data)
    _expect_boxes(anchors)
    anchors = build.reshape(anchors, [data.shape[1], 4])
    stds = [as_float32(std) for std in (std0, std1, std2, std3)]

    def element(at: Shape) -> Expr:
        batch, box, side = at
        offsets = [x * std for x, std in zip(four(data, [batch, box]), stds, strict=True)]
        if as_float32(clip) > 0:
            offsets[2:] = (smaller(x, as_float32(clip)) for x in offsets[2:])
        anchor = four(anchors, [box])
        anchor = anchor if format == "center" else Box(*anchor).centered()
        return one_of(side, decoded(anchor, offsets))

    return build.compute(data.shape, element)


@converter("_contrib_box_encode", "_npx_box_encode")
def box_encode(
    samples: Tensor, matches: Tensor, anchors: Tensor, refs: Tensor, means: Tensor, stds: Tensor
) -> list[Tensor]:
    dtype = dtypes.floating(samples, matches, anchors, refs, means, stds)
    build.expect_ndim(samples, 2)
    build.expect_ndim(refs, 3)
    build.expect_shape(matches, samples.shape)
    shape = build.expect_shape(anchors, (*samples.shape, 4))
    build.expect_shape(refs, (shape[0], refs.shape[1], 4))
    build.expect_shape(means, [4])
    build.expect_shape(stds, [4])

    def target(at: Shape) -> Expr:
        batch, box, side = at
        match = build.bounded_index(matches[batch, box], refs.shape[1], "clip", samples.count)
        x, y, width, height = Box(*four(anchors, [batch, box])).centered()
        to_x, to_y, to_width, to_height = Box(*four(refs, [batch, match])).centered()
        offsets = [(to_x - x) / width, (to_y - y) / height]
        offsets += [expr.call("log", to_width / width), expr.call("log", to_height / height)]
        normalized = (one_of(side, offsets) - means[side]) / stds[side]
        return expr.select(samples[batch, box] > 0.5, normalized, 0)

    masks = build.compute(shape, lambda at: expr.cast(samples[at[:2]] > 0.5, dtype))
    return [build.compute(shape, target), masks]


def _check_columns(values: Attributes) -> None:
    start, score, label = values["coord_start"], values["score_index"], values["id_index"]
    columns = [*range(start, start + 4), score, *([label] if label >= 0 else [])]
    if min(columns) < 0 or len(set(columns)) < len(columns):
        raise Refusal(
            f"coord_start={start}, score_index={score} and id_index={label} must name "
            "different columns"
        )


def _batched(x: Tensor) -> Tensor:
    """`x` with all but its last two axes merged into one."""
    if x.ndim < 2:
        raise Refusal(f"{x} must have at least 2 dimensions")
    return build.reshape(x, [dims.product(x.shape[:-2]), *x.shape[-2:]])


@converter(
    "_contrib_box_nms", "_contrib_box_non_maximum_suppression", "_npx_box_nms", check=_check_columns
)
def box_nms(
    data: Tensor,
    *,
    overlap_thresh: float = 0.5,
    valid_thresh: float = 0.0,
    topk: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = -1,
    background_id: int = -1,
    force_suppress: bool = False,
    in_format: Format = "corner",
    out_format: Format = "corner",
) -> Tensor:
    """The survivors by falling score, and then rows of -1."""
    dtypes.floating(data)
    rows = _batched(data)
    batch, size, width = rows.shape
    last = max(coord_start + 3, score_index, id_index)
    require(width - last - 1, f"column {last} is out of range for rows of {width}")
    if topk == 0:
        return data

    def is_valid(at: Shape) -> Expr:
        valid = rows[*at, score_index] > as_float32(valid_thresh)
        return valid & ~expr.equal(rows[*at, id_index], background_id) if id_index >= 0 else valid

    scores = build.view([batch, size], lambda at: rows[*at, score_index])
    ranking = Ranking.of(scores, build.compute([batch, size], is_valid), topk if topk > 0 else size)
    box = ranking.boxes(lambda at: Box.of(four(rows, at, coord_start), in_format))
    areas = ranking.gathered(lambda at: area(four(rows, at, coord_start), in_format))
    labels = None
    if id_index >= 0 and not force_suppress:
        labels = ranking.gathered(lambda at: expr.call("trunc", rows[*at, id_index]))

    def conflict(a: Shape, b: Shape) -> Expr:
        shared = box(a).intersection(box(b))
        overlaps = comparable(shared / (areas[a] + areas[b] - shared)) > as_float32(overlap_thresh)
        return overlaps if labels is None else overlaps & expr.equal(labels[a], labels[b])

    alive = ranking.survivors(conflict)
    count = alive.shape[1]
    ranks, totals = true_first(alive, count), count_true(alive)

    def element(at: Shape) -> Expr:
        row, place, column = at
        source = ranking.source((row, build.position(ranks[row, place], count)))
        value = rows[*source, column]
        if in_format != out_format:
            given = four(rows, source, coord_start)
            other = Box(*given).centered() if out_format == "center" else Box.around(*given)
            is_side = expr.below(coord_start - 1, column) & expr.below(column, coord_start + 4)
            # MXNet takes a negative first coordinate for an empty row, and leaves it as it is.
            value = expr.select(
                is_side & ~(given[0] < 0), one_of(column - coord_start, other), value
            )
        return expr.branch(expr.number(place, "int32") < totals[row], value, -1)

    return build.reshape(build.compute(rows.shape, element), data.shape)


@converter("_contrib_bipartite_matching", "_npx_bipartite_matching")
def bipartite_matching(
    data: Tensor, *, threshold: float, is_ascend: bool = False, topk: int = -1
) -> list[Tensor]:
    """The column of each row and the row of each column, or -1. MXNet makes `topk` + 1 matches."""
    dtype = dtypes.floating(data)
    batch, height, width = _batched(data).shape
    sign = -1 if is_ascend else 1
    scores = build.elementwise(
        lambda x: comparable(x) * sign, build.reshape(data, [batch, height * width])
    )
    valid = build.elementwise(lambda x: x > as_float32(threshold) * sign, scores)
    ranking = Ranking.of(scores, valid, height * width)
    divisor = dims.maximum(width, 1)
    rows = ranking.gathered(lambda at: expr.number(at[1] // divisor, "int32"))
    columns = ranking.gathered(lambda at: expr.number(at[1] % divisor, "int32"))
    count = rows.shape[1]
    most = dims.minimum(count, dims.minimum(height, width))
    most = dims.minimum(most, topk + 1) if topk > 0 else most
    alive = ranking.survivors(
        lambda a, b: expr.equal(rows[a], rows[b]) | expr.equal(columns[a], columns[b]), most
    )
    ranks = true_first(alive, most)

    def partners(own: Tensor, other: Tensor, size: Dim) -> Tensor:
        def partner(row: Dim, index: Dim, match: Dim) -> Expr:
            at = row, build.position(ranks[row, match], count)
            found = alive[at] & expr.equal(own[at], expr.number(index, "int32"))
            return expr.select(found, other[at], -1)

        def element(at: Shape) -> Expr:
            found = build.over("max", [most], lambda n: partner(*at, *n))
            return expr.cast(larger(found, -1), dtype)

        return build.reshape(build.compute([batch, size], element), [*data.shape[:-2], size])

    return [partners(rows, columns, height), partners(columns, rows, width)]
