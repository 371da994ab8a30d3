"""Non-maximum suppression and bipartite matching. `greedy.py` has the loop that they share."""

from __future__ import annotations

from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Dim, Shape
from convertkit.ir.expr import Expr
from convertkit.ir.program import Refusal, require
from convertkit.ir.tensor import Tensor
from convertkit.ops import dtypes
from convertkit.ops.boxes import Box, Floats, Format, area, decoded, four, larger, one_of, single
from convertkit.ops.greedy import Ranking, count_true, largest, true_first
from convertkit.ops.registry import Attributes, converter


def _check_columns(values: Attributes) -> None:
    start, score, label = values["coord_start"], values["score_index"], values["id_index"]
    columns = [*range(start, start + 4), score, *([label] if label >= 0 else [])]
    if min(columns) < 0 or len(set(columns)) < len(columns):
        raise Refusal(
            f"coord_start={start}, score_index={score} and id_index={label} must name "
            "different columns"
        )


def _batched(x: Tensor) -> Tensor:
    """With one axis in place of all but the last two."""
    if x.ndim < 2:
        raise Refusal(f"{x} must have at least 2 dimensions")
    return build.reshape(x, [dims.product(x.shape[:-2]), *x.shape[-2:]])


def _compared(x: Expr) -> Expr:
    """`x` in the dtype in which it meets a float32 threshold."""
    return expr.cast(x, expr.widened(x.dtype))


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
        valid = rows[*at, score_index] > single(valid_thresh)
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
        overlaps = _compared(shared / (areas[a] + areas[b] - shared)) > single(overlap_thresh)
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


def _best_classes(probabilities: Tensor) -> tuple[Tensor, Tensor]:
    """Each anchor's highest probability, or -1, and its first class. Class 0 is left out."""
    batch, classes, size = probabilities.shape
    require(classes - 1, "there must be a background class")

    def best(at: Shape) -> Expr:
        return build.over(
            "max", [classes - 1], lambda n: larger(probabilities[at[0], n[0] + 1, at[1]], -1)
        )

    scores = build.compute([batch, size], best)

    def label(at: Shape) -> Expr:
        def if_best(n: Shape) -> Expr:
            is_best = expr.equal(probabilities[at[0], n[0] + 1, at[1]], scores[at])
            return expr.select(is_best, expr.number(n[0], "int32"), expr.number(classes, "int32"))

        return expr.cast(build.over("min", [classes - 1], if_best), scores.dtype)

    return scores, build.compute([batch, size], label)


def _check_variances(values: Attributes) -> None:
    if len(values["variances"]) != 4:
        raise Refusal(f"variances={values['variances']} must be four numbers")


# MXNet accepts `background_id`, but always takes class 0 for the background.
@converter(
    "_contrib_MultiBoxDetection",
    "_npx_multibox_detection",
    ignore=["background_id"],
    check=_check_variances,
)
def multibox_detection(
    cls_prob: Tensor,
    loc_pred: Tensor,
    anchor: Tensor,
    *,
    clip: bool = True,
    threshold: float = 0.01,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: Floats = (0.1, 0.1, 0.2, 0.2),
    nms_topk: int = -1,
) -> Tensor:
    """Rows of class, score and corners. A suppressed row keeps its place, and gets the class -1.

    MXNet lists the valid anchors, then overwrites the start of that list with the best `nms_topk`.
    The rest of the list stays, with the class -1.
    """
    dtype = dtypes.floating(cls_prob, loc_pred, anchor)
    build.expect_ndim(cls_prob, 3)
    batch, _, size = cls_prob.shape
    build.expect_shape(loc_pred, [batch, size * 4])
    build.expect_shape(anchor, [1, size, 4])
    scores, labels = _best_classes(cls_prob)
    valid = build.elementwise(lambda x: (x > -1) & ~(_compared(x) < single(threshold)), scores)
    totals = count_true(valid)

    def detection(at: Shape) -> Expr:
        row, position, column = at
        given = zip(four(loc_pred, [row], position * 4), variances, strict=True)
        offsets = [x * single(variance) for x, variance in given]
        side = one_of(column - 2, decoded(Box(*four(anchor, [0, position])).centered(), offsets))
        if clip:
            side = larger(expr.select(side < 1, side, 1), 0)
        return one_of(column, [labels[row, position], scores[row, position], side])

    detections = build.compute([batch, size, 6], detection)
    listed = true_first(valid, largest(totals, size))

    def unsorted(at: Shape) -> Expr:
        row, place, column = at
        value = detections[row, build.position(listed[row, place], size), column]
        return expr.branch(expr.number(place, "int32") < totals[row], value, -1)

    if not 0 < single(nms_threshold) <= 1:
        return build.compute(detections.shape, unsorted)
    ranking = Ranking.of(scores, valid, nms_topk if nms_topk > 0 else size)
    box = ranking.boxes(lambda at: Box(*four(detections, at, 2)))
    classes = ranking.gathered(labels.__getitem__)

    def conflict(a: Shape, b: Shape) -> Expr:
        shared = box(a).intersection(box(b))
        union = box(a).width * box(a).height + box(b).width * box(b).height - shared
        overlaps = (union > 0) & (_compared(shared / union) >= single(nms_threshold))
        return overlaps if force_suppress else overlaps & expr.equal(classes[a], classes[b])

    alive = ranking.survivors(conflict)

    def element(at: Shape) -> Expr:
        row, place, column = at
        is_class, nothing = expr.below(column, 1), expr.const(-1, dtype)
        ranked = detections[*ranking.source((row, place)), column]
        ranked = expr.select(is_class & ~alive[row, place], nothing, ranked)
        is_ranked = expr.below(place, alive.shape[1]) & (expr.number(place, "int32") < totals[row])
        # Unless `nms_topk` cuts the list, every valid anchor is ranked.
        rest = expr.select(is_class, nothing, unsorted(at)) if nms_topk > 0 else nothing
        return expr.branch(is_ranked, ranked, rest)

    return build.compute(detections.shape, element)


@converter("_contrib_bipartite_matching", "_npx_bipartite_matching")
def bipartite_matching(
    data: Tensor, *, threshold: float, is_ascend: bool = False, topk: int = -1
) -> list[Tensor]:
    """The column of each row and the row of each column, or -1. MXNet makes `topk` + 1 matches."""
    dtype = dtypes.floating(data)
    batch, height, width = _batched(data).shape
    sign = -1 if is_ascend else 1
    scores = build.elementwise(
        lambda x: _compared(x) * sign, build.reshape(data, [batch, height * width])
    )
    valid = build.elementwise(lambda x: x > single(threshold) * sign, scores)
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
