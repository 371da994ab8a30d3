"""The positions of a window that slides over an image."""

from __future__ import annotations

from dataclasses import dataclass

from convertkit.graph.attributes import Ints
from convertkit.ir.dims import Dim, Shape
from convertkit.ir.program import Refusal
from convertkit.ops.common.shapes import window_positions
from convertkit.ops.registry import Attributes, at_least


@dataclass(frozen=True)
class Slide:
    """How a window moves along one axis."""

    size: Dim
    kernel: int
    stride: int
    dilate: int
    pad: int

    def steps(self) -> Dim:
        reach = (self.kernel - 1) * self.dilate + 1
        return window_positions(self.size + 2 * self.pad, reach, self.stride)

    def pixel(self, step: Dim, tap: Dim) -> Dim:
        return step * self.stride + tap * self.dilate - self.pad


def slides_of(sizes: Shape, kernel: Ints, stride: Ints, dilate: Ints, pad: Ints) -> list[Slide]:
    settings = kernel, stride or (1, 1), dilate or (1, 1), pad or (0, 0)
    if any(len(values) != 2 for values in (sizes, *settings)):
        raise Refusal("MXNet runs it only in two dimensions: the image and the window need two")
    return [Slide(*values) for values in zip(sizes, *settings, strict=True)]


def check_window(values: Attributes) -> None:
    at_least(1, "kernel", "stride", "dilate")(values)
    at_least(0, "pad")(values)
