"""Losses and output layers, which a checkpoint that was saved in training ends in."""

from __future__ import annotations

from convertkit.ir import build, dims, expr
from convertkit.ir.dims import Shape
from convertkit.ir.expr import Expr, call, cast
from convertkit.ir.tensor import Tensor
from convertkit.ops.common import dtypes
from convertkit.ops.elementwise.unary import apply
from convertkit.ops.nn.activation import sigmoid
from convertkit.ops.nn.softmax import softmax
from convertkit.ops.registry import converter
from convertkit.ops.tensor.indexing import pick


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


@converter("WarpCTC", reads=1, ignore=["label_length", "input_length"])
def warp_ctc(data: Tensor) -> Tensor:
    """The CTC head of one of MXNet's plug-ins. Its forward pass is a softmax."""
    return softmax(data)


@converter("SVMOutput", reads=1, ignore=["margin", "regularization_coefficient", "use_linear"])
@converter(
    "IdentityAttachKLSparseReg", reads=1, ignore=["sparseness_target", "penalty", "momentum"]
)
@converter("_contrib_gradientmultiplier", ignore=["scalar", "is_int"])
def changes_only_the_gradient(data: Tensor) -> Tensor:
    return data


@converter("softmax_cross_entropy")
def softmax_cross_entropy(data: Tensor, label: Tensor) -> Tensor:
    """The sum over the batch. As in MXNet, a probability counts as at least 1e-8."""
    dtype = dtypes.floating(data, label)
    build.expect_ndim(data, 2)
    build.expect_shape(label, data.shape[:1])
    chosen = pick(softmax(data), label)

    def loss(at: Shape) -> Expr:
        return -cast(call("log", expr.maximum(chosen[at], 1e-8)), "float64")

    return build.compute([1], lambda _: cast(build.over("sum", chosen.shape, loss), dtype))
