"""What the pipeline needs of a device."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

from convertkit.backends.builder import Builder
from convertkit.backends.kernel import Kernel
from convertkit.passes.packing import WeightFormat
from convertkit.targets import Profile

# The options of each decision that a kernel leaves open. The first is the built-in choice.
Knobs = dict[str, list[int]]
Choices = Mapping[str, int]


class Backend(Protocol):
    profile: Profile
    weights: WeightFormat
    largest_head: int  # the most features per head that the attention kernel takes
    tvm_target: dict[str, Any]
    requirements: dict[str, Any]  # for the manifest: what a machine must have

    def knobs(self, kernel: Kernel) -> Knobs: ...

    def write(self, kernel: Kernel, choices: Choices) -> Builder: ...

    def compiling(self) -> AbstractContextManager[None]: ...

    def libraries(self) -> list[Path]: ...


def completed(knobs: Knobs, choices: Choices) -> dict[str, int]:
    """Each knob's choice, if it is still among the options, or else the built-in one."""
    return {
        k: choices[k] if choices.get(k) in options else options[0] for k, options in knobs.items()
    }


def backend_for(profile: Profile, precision: str, decoding: bool = False) -> Backend:
    if profile.device == "cuda":
        from convertkit.backends.cuda import CudaBackend

        return CudaBackend(profile, precision)
    from convertkit.backends.cpu import CpuBackend

    return CpuBackend(profile, precision, decoding)
