"""What the passes know of the device and of the user's choices."""

from __future__ import annotations

from dataclasses import dataclass

from convertkit.passes.packing import WeightFormat


@dataclass(frozen=True)
class Options:
    weights: WeightFormat
    largest_head: int  # the most features per head that the attention kernel takes
    skip_padding: bool = False
    winograd: bool = True  # whether the device has kernels for `Winograd`
