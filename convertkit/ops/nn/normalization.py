"""Layer, group, instance, batch and local normalisation, with statistics in float32 or wider."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from convertkit.ir import build, expr
from convertkit.ir.dims import Shape
from convertkit.ir.expr import Expr, call, cast
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.common.floats import squared
from convertkit.ops.reduction.reduce import mean_at
from convertkit.ops.registry import Attributes, at_least, converter


def _standardized(
    data: Tensor, gamma: Tensor, beta: Tensor, axes: Sequence[int], eps: float
) -> list[Tensor]:
    """The result, the mean and the standard deviation. `gamma` and `beta` broadcast."""
    wide = expr.widened(dtypes.floating(data))

    def mean(at: Shape) -> Expr:
        return mean_at(data, at, axes, lambda x: cast(x, wide))

    def deviation(at: Shape, centre: Expr) -> Expr:
        return call(
            "sqrt", mean_at(data, at, axes, lambda x: squared(cast(x, wide) - centre)) + eps
        )

    def element(at: Shape) -> Expr:
        centre = mean(at)
        scale, shift = (cast(build.broadcast_at(x, at), wide) for x in (gamma, beta))
        normal = (cast(data[at], wide) - centre) * (1 / deviation(at, centre))
        return cast(normal * scale + shift, data.dtype)

    rows = [1 if n in axes else size for n, size in enumerate(data.shape)]
    return [
        build.compute(data.shape, element),
        build.compute(rows, lambda at: cast(mean(at), data.dtype)),
        build.compute(rows, lambda at: cast(deviation(at, mean(at)), data.dtype)),
    ]


def _per_channel(data: Tensor, axis: int, *vectors: Tensor) -> list[Tensor]:
    for vector in vectors:
        build.expect_shape(vector, [data.shape[axis]])
    return [build.reshape(x, x.shape + (1,) * (data.ndim - 1 - axis)) for x in vectors]


@converter("LayerNorm", "_npx_layer_norm", ignore=["output_mean_var"])
def layer_norm(
    data: Tensor, gamma: Tensor, beta: Tensor, *, axis: int = -1, eps: float = 1e-5
) -> list[Tensor]:
    axis = build.axis_of(axis, data.ndim)
    gamma, beta = _per_channel(data, axis, gamma, beta)
    return _standardized(data, gamma, beta, [axis], eps)


@converter("InstanceNorm", "_npx_instance_norm")
def instance_norm(data: Tensor, gamma: Tensor, beta: Tensor, *, eps: float = 1e-3) -> Tensor:
    build.axis_of(2, data.ndim)
    gamma, beta = _per_channel(data, 1, gamma, beta)
    return _standardized(data, gamma, beta, range(2, data.ndim), eps)[0]


@converter(
    "GroupNorm", "_npx_group_norm", ignore=["output_mean_var"], check=at_least(1, "num_groups")
)
def group_norm(
    data: Tensor, gamma: Tensor, beta: Tensor, *, num_groups: int = 1, eps: float = 1e-5
) -> list[Tensor]:
    build.axis_of(1, data.ndim)
    batch, channels, *space = data.shape
    grouped = build.reshape(data, [batch, num_groups, channels // num_groups, *space])
    # 1.x has one scale per group, and 2.0 one per channel.
    each = 1 if gamma.shape == (num_groups,) else channels // num_groups
    gamma, beta = (build.reshape(x, [num_groups, each] + [1] * len(space)) for x in (gamma, beta))
    result, *moments = _standardized(grouped, gamma, beta, range(2, grouped.ndim), eps)
    return [build.reshape(result, data.shape), *(build.reshape(x, x.shape[:2]) for x in moments)]


_BATCH_NORM_HINTS = """momentum use_global_stats output_mean_var cudnn_off min_calib_range
max_calib_range""".split()


@converter(
    "BatchNorm", "BatchNorm_v1", "CuDNNBatchNorm", "_npx_batch_norm", ignore=_BATCH_NORM_HINTS
)
@converter(
    "_contrib_SyncBatchNorm",
    "_npx_sync_batch_norm",
    ignore="momentum use_global_stats output_mean_var ndev key".split(),
)
def batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    eps: float = 1e-3,
    fix_gamma: bool = True,
    axis: int = 1,
) -> Tensor:
    wide = expr.widened(dtypes.floating(data))
    vectors = _per_channel(data, build.axis_of(axis, data.ndim), gamma, beta, mean, variance)
    gamma, beta, mean, variance = (build.cast(x, wide) for x in vectors)
    scale = build.elementwise(
        lambda g, v: (1 if fix_gamma else g) / call("sqrt", v + eps), gamma, variance
    )
    return build.elementwise(
        lambda x, m, s, b: cast((cast(x, wide) - m) * s + b, data.dtype), data, mean, scale, beta
    )


@converter("_contrib_BatchNormWithReLU", "_npx_batch_norm_with_relu", ignore=_BATCH_NORM_HINTS)
def batch_norm_with_relu(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    eps: float = 1e-3,
    fix_gamma: bool = True,
    axis: int = 1,
) -> Tensor:
    normal = batch_norm(data, gamma, beta, mean, variance, eps=eps, fix_gamma=fix_gamma, axis=axis)
    return build.elementwise(lambda x: expr.maximum(x, 0), normal)


def _check_response_norm(values: Attributes) -> None:
    if values["nsize"] < 1 or values["nsize"] % 2 == 0:
        raise Refusal(f"nsize={values['nsize']} must be positive and odd")


@converter("LRN", check=_check_response_norm)
def local_response_norm(
    data: Tensor, *, nsize: int, alpha: float = 1e-4, beta: float = 0.75, knorm: float = 2
) -> Tensor:
    """Divides by a power of the mean square of `nsize` channels. Those beyond the ends are 0."""
    build.expect_ndim(data, 4)
    wide = expr.widened(dtypes.floating(data))

    def square(at: Shape, tap: Shape) -> Expr:
        channel = at[1] + tap[0] - nsize // 2
        inside = expr.below(-1, channel) & expr.below(channel, data.shape[1])
        return squared(cast(expr.branch(inside, data[build.put(at, 1, channel)], 0), wide))

    def element(at: Shape) -> Expr:
        norm = build.over("sum", [nsize], lambda tap: square(at, tap)) * (alpha / nsize) + knorm
        return cast(cast(data[at], wide) * call("pow", norm, expr.const(-beta, wide)), data.dtype)

    return build.compute(data.shape, element)


@converter("L2Normalization")
def l2_normalization(
    data: Tensor,
    *,
    eps: float = 1e-10,
    mode: Literal["instance", "channel", "spatial"] = "instance",
) -> Tensor:
    wide = expr.widened(dtypes.floating(data))
    first = build.axis_of(2 if mode == "spatial" else 1, data.ndim)
    axes = [1] if mode == "channel" else range(first, data.ndim)

    def element(at: Shape) -> Expr:
        total = build.along("sum", data, at, axes, lambda x: squared(cast(x, wide)))
        return cast(cast(data[at], wide) / call("sqrt", total + eps), data.dtype)

    return build.compute(data.shape, element)
