"""`Dropout`, which does nothing in inference."""

from __future__ import annotations

from typing import Literal

from convertkit.ir.program import Refusal
from convertkit.ir.tensor import Tensor
from convertkit.ops.registry import converter


def _check_mode(values: dict[str, object]) -> None:
    if values["mode"] == "always" and values["p"]:
        raise Refusal("mode='always' drops random elements in inference too")


@converter("Dropout", "_npx_dropout", ignore=["axes", "cudnn_off"], check=_check_mode)
def dropout(
    data: Tensor, *, p: float = 0.5, mode: Literal["training", "always"] = "training"
) -> Tensor:
    return data
