"""What the pipeline needs of a device."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

from convertkit.codegen.builder import Builder
from convertkit.codegen.kernel import Kernel
from convertkit.config.targets import Profile
from convertkit.passes.packing import WeightFormat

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
