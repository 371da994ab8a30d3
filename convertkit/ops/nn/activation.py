"""`Activation`, `LeakyReLU`, and the activations that are operators of their own."""

from __future__ import annotations

import math
from typing import Literal

from convertkit.ir import build, expr
from convertkit.ir.expr import Expr, call, const, select
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.elementwise.unary import Rule, apply
from convertkit.ops.registry import converter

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


@converter("log_sigmoid", "_sparse_log_sigmoid")
def log_sigmoid(data: Tensor) -> Tensor:
    """Unlike the `Activation` of this name, it is -inf once the sigmoid underflows."""
    return apply(lambda x: call("log", sigmoid(x)), data)


@converter("mish", "_sparse_mish")
def mish(data: Tensor) -> Tensor:
    return activation(data, act_type="mish")
