"""Which of a bundle's sizes its cases reach."""

from __future__ import annotations

from collections.abc import Sequence

from convertkit.bundle.samples import sizes_of
from convertkit.runtime.format.schema import Manifest
from convertkit.runtime.verify.reference import Case


def untried(manifest: Manifest, cases: Sequence[Case]) -> list[str]:
    """The sizes that the bundle takes and that no case reaches, as in "seq over 261"."""
    tried = [sizes_of(manifest, case.inputs) for case in cases]
    largest = {name: max((x.get(name, 0) for x in tried), default=0) for name in manifest["dims"]}
    return [f"{x} over {n:,}" for x, n in largest.items() if n < manifest["dims"][x][1]]
