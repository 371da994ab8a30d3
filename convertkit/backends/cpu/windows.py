"""Depthwise convolutions and pooling, over images with their channels last.

A vector is one pixel of many channels, so nothing is gathered or shuffled. A task is one row of the
output. Pixels whose window lies wholly inside the image get unrolled taps with no tests, and the
others a loop that tests each tap once for several vectors.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator

from convertkit.backends.cpu.vectors import CpuBuilder
from convertkit.codegen.backend import Choices, Knobs, Match
from convertkit.codegen.builder import assigned
from convertkit.ir import dims, expr
from convertkit.ir.dims import Axis, Dim
from convertkit.ir.nodes import Binary, Branch, Expr, Load, Reduce
from convertkit.ir.rewrite import find, replace, substitute
from convertkit.ir.tensor import Map, extents

_MOST_TAPS = 49
_FEWEST_CHANNELS = 8


def sliding_window(b: CpuBuilder) -> Match | None:
    """A map with one small reduction that slides over pixels, and keeps the channels apart."""
    op = b.kernel.op
    if not isinstance(op, Map) or len(op.axes) < 3 or len(found := find(Reduce, op.body)) != 1:
        return None
    (window,), (*pixel, channel) = found, op.axes
    sizes = extents([channel, *window.axes])
    if window.dtype != "float32" or not all(isinstance(size, int) for size in sizes):
        return None
    channels, *taps = dims.fixed(sizes)
    slides = any(
        dims.free(index) & set(window.axes) and dims.free(index) & set(pixel)
        for load in find(Load, window)
        if load.indices[-1] == channel.index
        for index in load.indices
    )
    fits = channels >= _FEWEST_CHANNELS and math.prod(taps) <= _MOST_TAPS
    if not slides or not fits or not b.is_contiguous(channel, window.term):
        return None
    knobs: Knobs = {"vectors": [4, 1, 2, 3, 6]}
    return Match(b, lambda choices: _Kernel(b, op, window, choices).write(), knobs)


class _Kernel:
    def __init__(self, b: CpuBuilder, op: Map, window: Reduce, choices: Choices) -> None:
        self.b, self.op, self.window = b, op, window
        *self.rows, self.across, self.channel = op.axes
        (self.channels,) = dims.fixed([self.channel.extent])
        self.lanes = b.lanes if self.channels >= b.lanes else _FEWEST_CHANNELS
        self.lane, self.count = Axis(self.lanes), -(-self.channels // self.lanes)
        self.vectors = max(n for n in range(1, choices["vectors"] + 1) if self.count % n == 0)
        places = itertools.product(*map(range, dims.fixed(extents(window.axes))))
        self.taps = [dict(zip(window.axes, place, strict=True)) for place in places]
        # The tests for padding. They depend on the pixel and the tap alone.
        self.tests = [x.condition for x in find(Branch, window.term)]

    def write(self) -> None:
        b = self.b
        with b.tasks(dims.product(extents(self.rows))) as task:
            at = {axis: b.hold_dim(index) for axis, index in assigned(self.rows, task).items()}
            with b.loop(self.across.extent) as column:
                pixel = at | {self.across: column}
                b.either(
                    self._is_inside(pixel),
                    lambda: self._pixel(pixel, inside=True),
                    lambda: self._pixel(pixel, inside=False),
                )

    def _is_inside(self, pixel: dict[Axis, Dim]) -> Expr:
        """Whether no tap of the window is in padding. False if the tests depend on data."""
        if find(Load, *self.tests) or any(self.channel in test.free for test in self.tests):
            return expr.const(False, "bool")
        each = (substitute(test, pixel | tap) for test in self.tests for tap in self.taps)
        parts = dict.fromkeys(part for test in each for part in _conjuncts(test))
        return functools.reduce(operator.and_, parts, expr.const(True, "bool"))

    def _pixel(self, pixel: dict[Axis, Dim], inside: bool) -> None:
        b, lane = self.b, self.lane
        with b.loop(self.count // self.vectors) as block:
            firsts = [(block * self.vectors + n) * self.lanes for n in range(self.vectors)]
            if self.channels % self.lanes:  # the last vector overlaps the one before it
                last = dims.minimum(firsts[-1], self.channels - self.lanes)
                firsts[-1] = b.hold_dim(last)
            places = [pixel | {self.channel: first + lane.dim} for first in firsts]
            if inside:
                totals = [self._unrolled(place) for place in places]
            else:
                totals = b.reduce_together([substitute(self.window, x) for x in places], lane)
            for place, total in zip(places, totals, strict=True):
                body = substitute(replace(self.op.body, {self.window: total}), place)
                b.store(substitute(b.target(self.op), place), body, lane)

    def _unrolled(self, place: dict[Axis, Dim]) -> Expr:
        true = expr.const(True, "bool")
        term = replace(self.window.term, dict.fromkeys(self.tests, true))
        total = expr.identity(self.window.kind, "float32")
        for tap in self.taps:
            more = expr.combine(self.window.kind, total, substitute(term, place | tap))
            total = self.b.hold(more, self.lane)
        return total


def _conjuncts(test: Expr) -> list[Expr]:
    if isinstance(test, Binary) and test.kind == "and":
        return [*_conjuncts(test.left), *_conjuncts(test.right)]
    return [test]
