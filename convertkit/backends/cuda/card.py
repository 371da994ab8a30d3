"""What the host code knows of the current GPU, to choose among a kernel's launches.

A library holds code for several architectures, and the driver picks one. Its *level* says which
instructions that code may use:

    75   any card from Turing on: `mma` on halves
    80   from Ampere on: asynchronous copies, and TF32
    90   machine code for Hopper, which no other card runs: `wgmma`

Weights have one layout for all of them. The library asks CUDA once for each device. It exports two
variables, through which verification reaches every tile: see runtime/verify/tiles.py.
"""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass

from tvm import tirx
from tvm.ir import StringImm

from convertkit.codegen.builder import Builder
from convertkit.codegen.tir import sequence
from convertkit.ir import expr
from convertkit.ir.dims import Dim
from convertkit.ir.expr import Expr
from convertkit.ir.nodes import Intrinsic

LEVELS = TURING, AMPERE, HOPPER = 75, 80, 90
_MULTIPROCESSORS, _MAJOR, _MINOR = 16, 75, 76  # CUDA's numbers for these attributes

# In LLVM's language, since TIR has no global variables and linking needs no C compiler. The table
# has 128 attributes of 64 devices, each plus one, so that 0 stands for one that is not known yet.
_HOST_CODE = """
@convertkit_attributes = linkonce_odr hidden global [8192 x i32] zeroinitializer
@convertkit_forced_tile = weak global i32 0
@convertkit_most_tiles = weak global i32 0

declare i32 @cudaGetDevice(ptr)
declare i32 @cudaDeviceGetAttribute(ptr, i32, i32)

define i32 @convertkit_attribute(i32 %which) {
start:
  %cell = alloca i32
  store i32 0, ptr %cell
  call i32 @cudaGetDevice(ptr %cell)
  %device = load i32, ptr %cell
  %line = and i32 %device, 63
  %entry = getelementptr [128 x i32], ptr @convertkit_attributes, i32 %line, i32 %which
  %known = load atomic i32, ptr %entry monotonic, align 4
  %is_known = icmp sgt i32 %known, 0
  br i1 %is_known, label %remember, label %ask
remember:
  %value = sub i32 %known, 1
  ret i32 %value
ask:
  call i32 @cudaDeviceGetAttribute(ptr %cell, i32 %which, i32 %device)
  %answer = load i32, ptr %cell
  %noted = add i32 %answer, 1
  store atomic i32 %noted, ptr %entry monotonic, align 4
  ret i32 %answer
}

define i32 @convertkit_tile(i32 %count) {
  %before = atomicrmw max ptr @convertkit_most_tiles, i32 %count monotonic
  %forced = load atomic i32, ptr @convertkit_forced_tile monotonic, align 4
  ret i32 %forced
}
"""


def _host_call(b: Builder, function: str, argument: int) -> Expr:
    """Only outside a launch."""
    nothing = sequence([])
    b.emit.statements.append(tirx.AttrStmt(0, "pragma_import_llvm", StringImm(_HOST_CODE), nothing))
    call = tirx.call_extern("int32", function, tirx.IntImm("int32", argument))
    return b.hold(Intrinsic("int32", lambda _: call, ()))


def multiprocessors(b: Builder) -> Dim:
    return expr.to_dim(_host_call(b, "convertkit_attribute", _MULTIPROCESSORS))


def forced_tile(b: Builder, count: int) -> Expr:
    """Which of `count` tiles to take, from 1, or 0 to choose by size."""
    return _host_call(b, "convertkit_tile", count)


@dataclass(frozen=True)
class Architectures:
    """The compute capabilities that a library has machine code for, and that of its PTX."""

    gpus: tuple[int, ...]
    ptx: int

    @property
    def levels(self) -> list[int]:
        portable = {AMPERE if x >= AMPERE else TURING for x in (*self.gpus, self.ptx)}
        return sorted(portable | ({HOPPER} & set(self.gpus)))

    def reaches(self, b: Builder, level: int) -> Expr:
        """Whether the code that the driver picks for the current GPU has at least this level."""
        if level <= self.levels[0] or level > self.levels[-1]:
            return expr.const(level <= self.levels[0], "bool")
        major, minor = (_host_call(b, "convertkit_attribute", x) for x in (_MAJOR, _MINOR))
        if level == HOPPER:
            return b.hold(expr.equal(major * 10 + minor, HOPPER))
        if self.ptx >= AMPERE:
            return b.hold(major >= AMPERE // 10)
        runs = (expr.equal(major, x // 10) & (minor >= x % 10) for x in self.gpus if x >= AMPERE)
        return b.hold(functools.reduce(operator.or_, runs))
