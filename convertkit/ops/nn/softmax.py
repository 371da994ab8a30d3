"""`softmax`, `log_softmax` and `softmin`, with lengths or a mask."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal

from convertkit.graph.attributes import DType
from convertkit.ir import build, expr
from convertkit.ir.dims import Axis, Shape
from convertkit.ir.expr import Expr, call, cast, const, select
from convertkit.ir.nodes import ReduceKind
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Softmax, Tensor, indices
from convertkit.ops.common import dtypes
from convertkit.ops.elementwise.unary import Rule
from convertkit.ops.registry import converter


def _softmax(
    data: Tensor,
    axis: int,
    scale: float,
    keep: Callable[[Shape], Expr],
    dtype: str,
    *,
    log: bool,
    by_length: bool,
) -> Tensor:
    """Softmax of `data * scale` over the kept elements, or its log.

    MXNet never reads elements past a length, and gives 0 there. Those under a mask take part as
    the lowest finite number, and give the weight 0.
    """
    wide = expr.widened(dtypes.promoted(dtypes.floating(data), dtype))

    def score(at: Shape) -> Expr:
        x = cast(data[at], wide)
        return -x if scale < 0 else x

    if not log:
        axes = tuple(map(Axis, data.shape))
        at = indices(axes)
        op = Softmax(axes, axes[axis], score(at) * abs(scale), keep(at), by_length)
        return build.cast(Tensor(data.shape, wide, op), dtype)

    def element(at: Shape) -> Expr:
        def reduce(kind: ReduceKind, term: Rule) -> Expr:
            def kept(inner: Shape) -> Expr:
                there = build.put(at, axis, *inner)
                if by_length:
                    return select(keep(there), term(score(there)), expr.identity(kind, wide))
                return term(select(keep(there), score(there), expr.lowest(data.dtype)))

            return build.over(kind, [data.shape[axis]], kept)

        def shifted(x: Expr) -> Expr:
            """Scaling last keeps huge scores finite, and their differences exact."""
            return (x - top) * abs(scale)

        top = reduce("max", lambda x: x)
        result = shifted(score(at)) - call("log", reduce("sum", lambda x: call("exp", shifted(x))))
        return cast(select(keep(at), result, 0 if by_length else -math.inf), dtype)

    return build.compute(data.shape, element)


def _scale(temperature: float | None) -> float:
    if temperature == 0:
        raise Refusal("temperature must not be 0")
    return 1 / (temperature or 1)


def _register(*names: str, sign: int = 1, log: bool = False) -> Callable[..., Tensor]:
    @converter(*names)
    def convert(
        data: Tensor,
        length: Tensor | None = None,
        *,
        axis: int = -1,
        temperature: float | None = None,
        dtype: DType | None = None,
        use_length: bool | None = False,
    ) -> Tensor:
        axis = build.axis_of(axis, data.ndim)
        if bool(use_length) != (length is not None):
            raise Refusal("use_length and the length input must come together")
        rows = build.put(data.shape, axis)
        lengths = None if length is None else build.reshape(length, rows)

        def keep(at: Shape) -> Expr:
            if lengths is None:
                return const(True, "bool")
            return expr.below(at[axis], expr.to_dim(lengths[build.put(at, axis)]))

        scale = sign * _scale(temperature)
        return _softmax(data, axis, scale, keep, dtype or data.dtype, log=log, by_length=True)

    return convert


softmax = _register("softmax", "_npx_softmax")
_register("softmin", sign=-1)
log_softmax = _register("log_softmax", "_npx_log_softmax", log=True)


def _register_masked(name: str, log: bool) -> None:
    # normalize=False only skips the guard against overflow.
    @converter(name, f"_npx_{name}", ignore=["normalize"])
    def convert(
        data: Tensor, mask: Tensor, *, axis: int = -1, temperature: float | None = None
    ) -> Tensor:
        keep = build.broadcast_to(build.cast(mask, "bool"), data.shape).__getitem__
        axis = build.axis_of(axis, data.ndim)
        return _softmax(data, axis, _scale(temperature), keep, data.dtype, log=log, by_length=False)


_register_masked("masked_softmax", log=False)
_register_masked("masked_log_softmax", log=True)


@converter("SoftmaxActivation")
def softmax_activation(
    data: Tensor, *, mode: Literal["instance", "channel"] = "instance"
) -> Tensor:
    return softmax(data, axis=1 if mode == "channel" else -1)
