"""Target profiles: the shipped ones by name, or a user's own by path."""

from __future__ import annotations

import platform
from pathlib import Path
from typing import Literal, Self

import pydantic

from convertkit.config.settings import read_yaml, shipped, validated
from convertkit.errors import BadInput, unknown
from convertkit.runtime.format.schema import LevelName, Precision

PRECISIONS: dict[str, tuple[Precision, ...]] = {
    "cpu": ("fp32", "bf16", "int8", "int8x16"),
    "cuda": ("fp32", "fp16"),
}
_SPELLINGS = {"float32": "fp32", "float16": "fp16", "half": "fp16", "bfloat16": "bf16"}
_ALIASES = {"gpu": "cuda", "arm64": "aarch64", "llvm": "cpu", "native": "cpu"}
# The `cpu` and the `features` of each level, lowest first.
_LEVELS: dict[LevelName, tuple[str, tuple[str, ...]]] = {
    "avx2": ("x86-64-v3", ()),
    "avx-vnni": ("x86-64-v3", ("avxvnni",)),
    "avx512": ("x86-64-v4", ()),
    "avx512-vnni": ("x86-64-v4", ("avx512vnni",)),
    "avx512-bf16": ("x86-64-v4", ("avx512vnni", "avx512bf16")),
}


class Profile(pydantic.BaseModel, extra="forbid", frozen=True):
    """A target. Its YAML file has these keys, and gives it its name."""

    name: str
    device: Literal["cpu", "cuda"]
    architecture: Literal["x86_64", "aarch64"] = pydantic.Field(default_factory=platform.machine)  # type: ignore[arg-type]
    cpu: str = "generic"  # LLVM's name for it, where `x86-64` is the oldest CPU; or `native`
    features: tuple[str, ...] = ()  # LLVM's names, on top of those of `cpu`
    levels: tuple[LevelName, ...] = ()  # in place of those two: each gets code of its own
    gpus: tuple[int, ...] = ()  # compute capabilities that get machine code
    ptx: int = 75  # the oldest compute capability that can compile the embedded PTX
    prefer_local_gpu: bool = False  # build for this machine's GPU, if it has one
    linker: str | None = None  # its command
    # A folder with libtvm_runtime.so and libtvm_ffi.so, to convert offline for another architecture
    runtime: Path | None = None

    @pydantic.field_validator("levels")
    @classmethod
    def _lowest_first(
        cls, given: tuple[LevelName, ...], others: pydantic.ValidationInfo
    ) -> tuple[LevelName, ...]:
        levels, keys = tuple(name for name in _LEVELS if name in given), others.data
        if levels and (keys.get("device"), keys.get("architecture")) != ("cpu", "x86_64"):
            raise ValueError("they are for the device cpu and the architecture x86_64")
        if levels and (keys.get("cpu") != "generic" or keys.get("features")):
            raise ValueError("they take the place of `cpu` and `features`")
        # Every CPU that loads the bundle must have its lowest level.
        if len(levels) > 1 and levels[0] == "avx-vnni":
            raise ValueError("many CPUs with AVX-512 lack avx-vnni, so add avx2")
        return levels

    def at_level(self, level: LevelName) -> Self:
        cpu, features = _LEVELS[level]
        return self.model_copy(update={"cpu": cpu, "features": features, "levels": ()})


def target_names() -> list[str]:
    return sorted(path.stem for path in (shipped("configs") / "targets").glob("*.yml"))


def find_target(target: str | Path) -> Profile:
    name = str(target).strip().lower().replace("_", "-").replace("sm-", "sm")
    name = _ALIASES.get(name, name)
    path = (
        shipped("configs") / "targets" / f"{name}.yml" if name in target_names() else Path(target)
    )
    if not path.is_file() and path.suffix not in (".yml", ".yaml"):
        raise unknown("target", str(target), target_names())
    document = read_yaml(path, lambda key: key in ("name", "cpu", "features", "linker", "runtime"))
    profile = validated(Profile, {"name": path.stem, **document}, path)
    runtime = profile.runtime and path.parent / profile.runtime.expanduser()
    return profile.model_copy(update={"runtime": runtime})


def find_precision(precision: str, profile: Profile) -> Precision:
    name = precision.strip().lower()
    name = _SPELLINGS.get(name, name)
    known = dict.fromkeys(each for offered in PRECISIONS.values() for each in offered)
    if name not in known:
        raise unknown("precision", precision, known)
    if name not in PRECISIONS[profile.device]:
        offered = ", ".join(PRECISIONS[profile.device])
        raise BadInput(
            f"the target '{profile.name}' has no precision {name}. Choose from: {offered}."
        )
    return name
