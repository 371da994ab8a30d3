"""SSD's anchors and detections: `MultiBoxPrior` and `MultiBoxDetection`."""

from __future__ import annotations

from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Shape
from convertkit.ir.expr import Expr
from convertkit.ir.program import Refusal, require
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.common.floats import Floats, as_float32
from convertkit.ops.registry import Attributes, converter
from convertkit.ops.vision._geometry import Box, comparable, decoded, four, larger, one_of
from convertkit.ops.vision._greedy import Ranking, count_true, largest, true_first


def _check_priors(values: Attributes) -> None:
    steps, offsets = values["steps"], values["offsets"]
    if not values["sizes"] or not values["ratios"]:
        raise Refusal("sizes and ratios must not be empty")
    if len(steps) != 2 or not steps[0] * steps[1] >= 0:
        raise Refusal(f"steps={steps} must be two numbers of one sign")
    if len(offsets) != 2 or not all(0 <= offset <= 1 for offset in offsets):
        raise Refusal(f"offsets={offsets} must be two numbers from 0 to 1")


@converter("_contrib_MultiBoxPrior", "_npx_multibox_prior", check=_check_priors)
def multibox_prior(
    data: Tensor,
    *,
    sizes: Floats = (1.0,),
    ratios: Floats = (1.0,),
    clip: bool = False,
    steps: Floats = (-1.0, -1.0),
    offsets: Floats = (0.5, 0.5),
) -> Tensor:
    """Each pixel has every size at the first ratio, then the first size at the other ratios."""
    dtype = dtypes.floating(data)
    if data.ndim < 4:
        raise Refusal(f"{data} must have at least 4 dimensions")
    grid = data.shape[2:4]
    require(dims.product(grid) - 1, "the feature map must not be empty")
    height, width = (expr.number(size, "float32") for size in grid)
    kinds = [(size, ratios[0]) for size in sizes] + [(sizes[0], ratio) for ratio in ratios[1:]]

    def element(at: Shape) -> Expr:
        row, column, kind, side = at
        size, ratio = (
            one_of(kind, [expr.const(x, "float32") for x in values])
            for values in zip(*kinds, strict=True)
        )
        step_y, step_x = steps if min(steps) > 0 else (1 / height, 1 / width)
        y = (expr.number(row, "float32") + offsets[0]) * step_y
        x = (expr.number(column, "float32") + offsets[1]) * step_x
        root = expr.call("sqrt", ratio)
        edge = one_of(side, Box.around(x, y, size * height / width * root, size / root))
        return expr.cast(expr.minimum(expr.maximum(edge, 0), 1) if clip else edge, dtype)

    priors = build.compute([*grid, len(kinds), 4], element)
    return build.reshape(priors, [1, dims.product(grid) * len(kinds), 4])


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
    valid = build.elementwise(lambda x: (x > -1) & ~(comparable(x) < as_float32(threshold)), scores)
    totals = count_true(valid)

    def detection(at: Shape) -> Expr:
        row, position, column = at
        given = zip(four(loc_pred, [row], position * 4), variances, strict=True)
        offsets = [x * as_float32(variance) for x, variance in given]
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

    if not 0 < as_float32(nms_threshold) <= 1:
        return build.compute(detections.shape, unsorted)
    ranking = Ranking.of(scores, valid, nms_topk if nms_topk > 0 else size)
    box = ranking.boxes(lambda at: Box(*four(detections, at, 2)))
    classes = ranking.gathered(labels.__getitem__)

    def conflict(a: Shape, b: Shape) -> Expr:
        shared = box(a).intersection(box(b))
        union = box(a).width * box(a).height + box(b).width * box(b).height - shared
        overlaps = (union > 0) & (comparable(shared / union) >= as_float32(nms_threshold))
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
