"""What the pipeline needs of a device, and how a device chooses the code of a kernel."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeVar

from convertkit.codegen.builder import Builder
from convertkit.codegen.kernel import Kernel
from convertkit.codegen.tir import TvmTarget
from convertkit.config.targets import Profile
from convertkit.ir.program import Function
from convertkit.passes import Options, Pass, optimize
from convertkit.passes.packing import WeightFormat
from convertkit.runtime.format.schema import LevelName, Platform, Requirements

# The options of each decision that a kernel leaves to tuning. The first is the built-in choice.
Knobs = dict[str, list[int]]
Choices = Mapping[str, int]
AnyBuilder = TypeVar("AnyBuilder", bound=Builder)


@dataclass(frozen=True)
class Match:
    """An offer to write a kernel. A rule takes the kernel's builder, and gives this or None."""

    builder: Builder
    write: Callable[[Choices], None]  # adds the kernel's statements to the builder
    knobs: Knobs = field(default_factory=dict)


def first_match(rules: Iterable[Callable[[AnyBuilder], Match | None]], b: AnyBuilder) -> Match:
    for rule in rules:
        if match := rule(b):
            return match
    raise NotImplementedError(f"no rule writes this kernel:\n{b.kernel.text}")


def completed(knobs: Knobs, choices: Choices) -> dict[str, int]:
    """Each knob's choice, if it is still among the options, or else the built-in one."""
    return {
        k: choices[k] if choices.get(k) in options else options[0] for k, options in knobs.items()
    }


class Backend(ABC):
    profile: Profile
    passes: tuple[Pass, ...]  # in the order in which they run
    weights: WeightFormat
    largest_head: int  # the most features per head that the attention kernel takes
    winograd = True  # whether it has kernels for `Winograd`
    cache_dtype: Literal["float32", "float16"] = "float32"  # of a decoder's keys and values
    pads_past = False  # whether decoding steps are replayed, so that their shapes must recur
    screens = False  # whether its passes screen a product with the vocabulary in 8 bits
    tvm_target: TvmTarget
    requirements: Requirements
    level: LevelName | None = None  # if the profile has several

    @abstractmethod
    def match(self, kernel: Kernel) -> Match:
        """The offer of the first of this device's rules that takes the kernel."""

    @abstractmethod
    def libraries(self) -> list[Path]:
        """The shared libraries that a bundle needs beside its own."""

    def compiling(self) -> AbstractContextManager[None]:
        """In force while TVM compiles."""
        return nullcontext()

    @property
    def platform(self) -> Platform:
        """What a machine must be to run the code."""
        profile = self.profile
        return {"device": profile.device, "architecture": profile.architecture, **self.requirements}

    def optimize(
        self,
        functions: Sequence[Function],
        skip_padding: bool = False,
        after: Callable[[str], None] = lambda name: None,
    ) -> None:
        """Runs this device's passes in place, and calls `after` with the name of each."""
        options = Options(self.weights, self.largest_head, skip_padding, self.winograd)
        optimize(functions, self.passes, options, after)

    def knobs(self, kernel: Kernel) -> Knobs:
        return self.match(kernel).knobs

    def write(self, kernel: Kernel, choices: Choices) -> Builder:
        match = self.match(kernel)
        match.write(completed(match.knobs, choices))
        return match.builder
