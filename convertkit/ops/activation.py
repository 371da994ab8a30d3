"""Activations, the softmax family, and the training heads that reduce to them in inference."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal

from convertkit.graph.attributes import DType
from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Axis, Shape
from convertkit.ir.expr import Expr, call, cast, const, select
from convertkit.ir.nodes import ReduceKind
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Softmax, Tensor, indices
from convertkit.ops import dtypes
from convertkit.ops.registry import converter
from convertkit.ops.unary import Rule, apply

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def sigmoid(x: Expr) -> Expr:
    return 1 / (1 + call("exp", -x))


def relu(x: Expr) -> Expr:
    return select(x < 0, 0, x)


def _softrelu(x: Expr) -> Expr:
    return select(x > 20, x, call("log1p", call("exp", x)))


_ACTIVATIONS: dict[str, Rule] = {
    "sigmoid": sigmoid,
    "tanh": lambda x: call("tanh", x),
    "softrelu": _softrelu,
    "softsign": lambda x: x / (1 + call("fabs", x)),
    "log_sigmoid": lambda x: -_softrelu(-x),
    "mish": lambda x: x * call("tanh", _softrelu(x)),
}


@converter("Activation", "_npx_activation")
def activation(
    data: Tensor,
    *,
    act_type: Literal["relu", "sigmoid", "tanh", "softrelu", "softsign", "log_sigmoid", "mish"],
) -> Tensor:
    if act_type == "relu":
        return build.elementwise(relu, data)
    return apply(_ACTIVATIONS[act_type], data)


converter("relu", "_npx_relu")(lambda data: activation(data, act_type="relu"))
converter("sigmoid", "_npx_sigmoid")(lambda data: apply(sigmoid, data))
converter("softsign", "_npx_softsign")(lambda data: activation(data, act_type="softsign"))


@converter("LeakyReLU", "_npx_leaky_relu")
def leaky_relu(
    data: Tensor,
    gamma: Tensor | None = None,
    *,
    act_type: Literal["leaky", "prelu", "elu", "selu", "gelu", "rrelu"] = "leaky",
    slope: float = 0.25,
    lower_bound: float = 0.125,
    upper_bound: float = 0.334,
) -> Tensor:
    if act_type == "prelu":
        if gamma is None:
            raise Refusal("prelu needs its slopes as a second input")
        dtypes.shared(data, gamma)
        if gamma.ndim == 1 and data.ndim > 1:
            gamma = build.reshape(gamma, (*gamma.shape, *[1] * (data.ndim - 2)))
        slopes = build.broadcast_to(gamma, data.shape)
        return build.elementwise(lambda x, g: select(x > 0, x, x * g), data, slopes)
    rules: dict[str, Rule] = {
        "leaky": lambda x: select(x > 0, x, x * slope),
        "rrelu": lambda x: select(x > 0, x, x * ((lower_bound + upper_bound) / 2)),
        "elu": lambda x: select(x > 0, x, slope * call("expm1", x)),
        "selu": lambda x: _SELU_SCALE * select(x > 0, x, _SELU_ALPHA * call("expm1", x)),
        "gelu": lambda x: 0.5 * x * (1 + call("erf", x * math.sqrt(0.5))),
    }
    return apply(rules[act_type], data)


@converter("hard_sigmoid")
def hard_sigmoid(data: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return apply(lambda x: expr.maximum(expr.minimum(alpha * x + beta, 1), 0), data)


@converter("smooth_l1", "_npx_smooth_l1", ignore=["is_int"])
def smooth_l1(data: Tensor, *, scalar: float = 1.0) -> Tensor:
    def rule(x: Expr) -> Expr:
        sharpness = const(scalar * scalar, x.dtype)
        size, knee = call("fabs", x), 1 / sharpness
        return select(size > knee, size - 0.5 * knee, 0.5 * x * x * sharpness)

    return apply(rule, data)


def _normalized(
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


def _softmax_variant(*names: str, sign: int = 1, log: bool = False) -> Callable[..., Tensor]:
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
        return _normalized(data, axis, scale, keep, dtype or data.dtype, log=log, by_length=True)

    return convert


softmax = _softmax_variant("softmax", "_npx_softmax")
_softmax_variant("softmin", sign=-1)
log_softmax = _softmax_variant("log_softmax", "_npx_log_softmax", log=True)


def _masked_variant(name: str, log: bool) -> None:
    # normalize=False only skips the guard against overflow.
    @converter(name, f"_npx_{name}", ignore=["normalize"])
    def convert(
        data: Tensor, mask: Tensor, *, axis: int = -1, temperature: float | None = None
    ) -> Tensor:
        keep = build.broadcast_to(build.cast(mask, "bool"), data.shape).__getitem__
        axis = build.axis_of(axis, data.ndim)
        return _normalized(
            data, axis, _scale(temperature), keep, data.dtype, log=log, by_length=False
        )


_masked_variant("masked_softmax", log=False)
_masked_variant("masked_log_softmax", log=True)


@converter("SoftmaxActivation")
def softmax_activation(
    data: Tensor, *, mode: Literal["instance", "channel"] = "instance"
) -> Tensor:
    return softmax(data, axis=1 if mode == "channel" else -1)


@converter(
    "SoftmaxOutput",
    "Softmax",
    reads=1,
    ignore="grad_scale ignore_label use_ignore normalization out_grad smooth_alpha".split(),
)
def softmax_output(
    data: Tensor, *, multi_output: bool = False, preserve_shape: bool = False
) -> Tensor:
    if multi_output or preserve_shape:
        return softmax(data, axis=1 if multi_output else -1)
    rows = build.reshape(data, [dims.product(data.shape[:1]), dims.product(data.shape[1:])])
    return build.reshape(softmax(rows), data.shape)


converter("LinearRegressionOutput", reads=1, ignore=["grad_scale"])(lambda data: data)
converter("MAERegressionOutput", reads=1, ignore=["grad_scale"])(lambda data: data)
converter("LogisticRegressionOutput", reads=1, ignore=["grad_scale"])(
    lambda data: apply(sigmoid, data)
)
