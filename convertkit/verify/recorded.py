"""The tolerance for outputs that the user recorded, which MXNet cannot be asked to disturb."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from convertkit.runtime.format.schema import Precision
from convertkit.runtime.verify.comparison import Expected
from convertkit.runtime.verify.reference import Case
from convertkit.runtime.verify.tolerance import Tolerance

_SENSITIVE = 0.99  # a recorded row gets the tolerance of a reference's row at this quantile


def _like(recorded: Expected, known: Sequence[Expected], precision: Precision) -> Expected:
    own = recorded.tolerance_in(precision)
    others = [x.tolerance for x in known if x.tolerance and len(x.values)]
    if not others:
        return recorded
    rows = np.concatenate([x.rows for x in others])
    least_magnitude = min(float(x.magnitudes.min()) for x in others)
    is_choice = any(x.scores is not None for x in known)  # its scores were not recorded
    tolerance = Tolerance(
        own.magnitudes if is_choice else np.maximum(own.magnitudes, least_magnitude),
        np.full(len(own.rows), 0 if is_choice else np.quantile(rows, _SENSITIVE)),
        min(x.least_cosine for x in others),
        max(x.outlier_share for x in others),
        max(x.outlier_limit for x in others),
    )
    return replace(recorded, tolerance=tolerance)


def for_recorded(
    recorded: Sequence[Case], reference: Sequence[Case], precision: Precision
) -> list[Case]:
    """The recorded cases, with tolerances taken from the same outputs of the reference."""

    def known(number: int) -> list[Expected]:
        return [output for case in reference if (output := case.outputs[number])]

    return [
        replace(
            case, outputs=[x and _like(x, known(n), precision) for n, x in enumerate(case.outputs)]
        )
        for case in recorded
    ]
