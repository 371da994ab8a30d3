"""What a CPU offers: its vector width, its registers and its dot-product instructions.

A bundle must never die of an illegal instruction. So each feature that LLVM enables for a CPU is
checked when the bundle is loaded, or is known to need no check, or else is switched off.
"""

from __future__ import annotations

import platform
from dataclasses import dataclass

import tvm
from tvm.target import codegen

from convertkit.backends.cpu import microkernels
from convertkit.backends.cpu.microkernels.base import Microkernel
from convertkit.codegen.tir import TvmTarget
from convertkit.config.targets import Profile
from convertkit.errors import BadInput, unknown
from convertkit.runtime.host import cpu_flags

CACHE_LINE = 64  # bytes
VNNI = frozenset(["avx512vnni", "avxvnni"])

_MICROKERNEL_FEATURES = {
    x.feature: x.flag for kernel in microkernels.available().values() for x in kernel.instructions
}
# LLVM's names for the features that generated code can use, and Linux's, which loading checks.
_LINUX_NAMES = {
    **{name: name for name in ("ssse3", "popcnt", "avx", "avx2", "fma", "f16c", "movbe", "bmi2")},
    **{f"avx512{name}": f"avx512{name}" for name in ("f", "bw", "cd", "dq", "vl", "vbmi", "ifma")},
    **{
        f"avx512{n}": f"avx512_{n}"
        for n in ("vnni", "bf16", "fp16", "vbmi2", "bitalg", "vpopcntdq")
    },
    **{"sse4.1": "sse4_1", "sse4.2": "sse4_2", "bmi": "bmi1", "lzcnt": "abm", "gfni": "gfni"},
    **{"avxvnni": "avx_vnni", "neon": "asimd", "dotprod": "asimddp", "fullfp16": "asimdhp"},
    **{"sve": "sve", "sve2": "sve2", "i8mm": "i8mm", "sse3": "pni"},
    **_MICROKERNEL_FEATURES,
}
# What every CPU of the architecture has.
_BASELINE = frozenset("64bit 64bit-mode cmov cx8 fxsr mmx nopl sse sse2 x87 fp-armv8".split())
# LLVM also calls its cost hints features. They choose among instructions, and add none.
_HINTS = tuple(
    "addr-lsl- aggressive- allow-light- alternate- alu-lsl- arith- avoid- balance- branch-hint "
    "branchfusion cmp-bcc- disable- enable-select- ermsb false-deps- fast- faster- fsrm fuse- "
    "idivl- idivq- ldp-aligned- lea- macrofusion max-interleave- no- pad-short- predictable- "
    "prefer- sbb-dep- slow- store-pair- stp-aligned- strict-align tuning- use- vzeroupper "
    "zcm- zcz-".split()
)


def _enabled(target: TvmTarget) -> set[str]:
    return set(codegen.llvm_get_cpu_features(tvm.target.Target(target)))


def _features(target: TvmTarget) -> set[str]:
    return _enabled(target) & _LINUX_NAMES.keys()


def _unchecked(target: TvmTarget) -> list[str]:
    """The features to switch off: all that LLVM enables and that loading does not check.

    Kernels gain next to nothing from them, and virtual machines hide many, so checking them would
    refuse CPUs for no reason. Any feature that a later LLVM adds is among them.
    """
    others = _enabled(target) - _LINUX_NAMES.keys() - _BASELINE
    return sorted(name for name in others if not name.startswith(_HINTS))


def llvm_target(profile: Profile) -> TvmTarget:
    base = {"kind": "llvm", "mtriple": f"{profile.architecture}-linux-gnu"}
    x86 = profile.architecture == "x86_64"
    cpu, features = profile.cpu, list(profile.features)
    if cpu == "native":
        # Going by flags, not by the CPU's name, respects what a virtual machine hides.
        present = [name for name, flag in _LINUX_NAMES.items() if flag in cpu_flags()]
        levels = [f"x86-64{level}" for level in ("-v4", "-v3", "-v2", "")] if x86 else ["generic"]
        offered = {level: _features({**base, "mcpu": level}) for level in levels}
        cpu = next((level for level in levels if offered[level] <= set(present)), levels[-1])
        extras = _MICROKERNEL_FEATURES.keys() - offered[levels[0]]
        if profile.architecture == platform.machine():
            features += [name for name in present if name in extras]
    elif cpu == "generic" and x86:
        cpu = "x86-64"
    known = list(codegen.llvm_get_cpu_archlist(tvm.target.Target(base)))
    if cpu not in known:
        raise unknown("cpu", cpu, known)
    for name in features:
        if name not in _LINUX_NAMES:
            raise unknown("CPU feature", name, _LINUX_NAMES)
    if not x86:
        features.append("neon")
    added = [f"+{name}" for name in features]
    target = {**base, "mcpu": cpu, "mattr": added}
    if x86 and "64bit" not in _enabled(target):
        raise BadInput(f"the cpu '{cpu}' has no 64-bit mode. The oldest that works is 'x86-64'.")
    return {**target, "mattr": added + [f"-{name}" for name in _unchecked(target)]}


@dataclass(frozen=True)
class Machine:
    features: frozenset[str]

    @classmethod
    def of(cls, target: TvmTarget) -> Machine:
        return cls(frozenset(_features(target)))

    @property
    def linux_flags(self) -> list[str]:
        return sorted(_LINUX_NAMES[name] for name in self.features)

    @property
    def lanes(self) -> int:
        """How many float32 values one vector holds."""
        return 16 if "avx512bw" in self.features else 8 if "avx" in self.features else 4

    @property
    def panel(self) -> int:
        """A register tile's columns. Six rows of accumulators fill 3/4 of the registers."""
        return self.lanes * (4 if self.features & {"avx512bw", "neon"} else 2)

    def microkernel(self, precision: str, shared_weights: bool = False) -> Microkernel:
        return microkernels.choose(precision, self.features, self.lanes, shared_weights)
