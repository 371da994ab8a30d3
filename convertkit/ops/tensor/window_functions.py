"""The Hanning, Hamming and Blackman windows."""

from __future__ import annotations

from convertkit.graph.attributes import DType
from convertkit.ir import build, expr
from convertkit.ir.dims import Shape
from convertkit.ir.expr import Expr, cast, const
from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor
from convertkit.ops.common.floats import FLOAT32_PI
from convertkit.ops.registry import converter


def _cosine_window(name: str, mean: float, *harmonics: float) -> None:
    @converter(name, ignore=["ctx"])
    def convert(*, M: int, dtype: DType | None = None) -> Tensor:
        result = dtype or "float32"
        if not expr.is_float(result):
            raise Refusal(f"a window must be floating point, not {result}")
        if M <= 1:
            return build.full([max(M, 0)], 1, result)

        def element(at: Shape) -> Expr:
            total = const(mean, result)
            for n, weight in enumerate(harmonics, 1):
                angle = expr.number(at[0], "float32") * float(2 * n * FLOAT32_PI) / (M - 1)
                total += weight * expr.call("cos", cast(angle, result))
            return total

        return build.compute([M], element)


_cosine_window("_npi_hanning", 0.5, -0.5)
_cosine_window("_npi_hamming", 0.54, -0.46)
_cosine_window("_npi_blackman", 0.42, -0.5, 0.08)
