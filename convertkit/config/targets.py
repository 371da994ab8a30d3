"""Target profiles: the shipped ones by name, or a user's own by path."""

from __future__ import annotations

import platform
from pathlib import Path
from typing import Literal

import pydantic

from convertkit.config.settings import read_yaml, shipped, validated
from convertkit.errors import BadInput, unknown
from convertkit.runtime.schema import Precision

PRECISIONS: dict[str, tuple[Precision, ...]] = {
    "cpu": ("fp32", "bf16", "int8", "int8x16"),
    "cuda": ("fp32", "fp16"),
}
_SPELLINGS = {"float32": "fp32", "float16": "fp16", "half": "fp16", "bfloat16": "bf16"}
_ALIASES = {"gpu": "cuda", "arm64": "aarch64", "llvm": "cpu", "native": "cpu"}


class Profile(pydantic.BaseModel, extra="forbid", frozen=True):
    name: str
    device: Literal["cpu", "cuda"]
    architecture: Literal["x86_64", "aarch64"] = pydantic.Field(default_factory=platform.machine)  # type: ignore[arg-type]
    cpu: str = "generic"  # LLVM's name for it, or `native`
    features: tuple[str, ...] = ()  # LLVM's names, on top of those of `cpu`
    gpus: tuple[int, ...] = ()  # compute capabilities that get machine code
    ptx: int = 75  # the oldest compute capability that can compile the embedded PTX
    prefer_local_gpu: bool = False
    linker: str | None = None
    runtime: Path | None = None  # TVM's runtime libraries, for another architecture than this one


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
    profile = validated(Profile, {"name": path.stem, **read_yaml(path)}, path)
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
