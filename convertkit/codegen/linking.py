"""Linking the library, and finding the runtime libraries that go with it."""

from __future__ import annotations

import importlib.metadata
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import filelock
import uv

from convertkit.codegen.tir import TvmModule
from convertkit.config.settings import cache
from convertkit.config.targets import Profile
from convertkit.errors import Unavailable

_PACKAGES = {
    "apache-tvm": "tvm/lib/libtvm_runtime.so",
    "apache-tvm-ffi": "tvm_ffi/lib/libtvm_ffi.so",
}


def find_linker(profile: Profile) -> str:
    prefix = (
        "" if profile.architecture == platform.machine() else f"{profile.architecture}-linux-gnu-"
    )
    names = (
        [profile.linker]
        if profile.linker
        else [prefix + name for name in ("gcc", "cc", "clang", "ld")]
    )
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    package = f"gcc-{prefix.replace('_', '-').rstrip('-')}" if prefix else "gcc"
    raise Unavailable(f"no linker was found on PATH (tried {', '.join(names)}). Install {package}.")


def link(profile: Profile, output: str, objects: list[str], *options: str) -> None:
    linker = find_linker(profile)
    # A bare `ld` has no development files, but the loader resolves the math functions all the same.
    libraries = [] if linker.endswith("ld") else ["-lm"]
    command = [linker, "-shared", "-o", output, *objects, *libraries, *options]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise Unavailable(f"the linker {linker} failed: {done.stderr.strip()[-600:]}")


def export(executable: TvmModule, profile: Profile, path: Path) -> None:
    executable.export_library(
        str(path), fcompile=lambda output, objects, **_: link(profile, output, objects)
    )


def _foreign_packages(architecture: str) -> Path:
    """TVM's own wheels for another architecture, at the versions that are installed here."""
    pins = [f"{name}=={importlib.metadata.version(name)}" for name in _PACKAGES]
    home = cache("runtimes") / "-".join([architecture, *(pin.partition("==")[2] for pin in pins)])
    with filelock.FileLock(f"{home}.lock"):
        if not (home / "ready").exists():
            shutil.rmtree(home, ignore_errors=True)
            options = [
                "--no-deps",
                "--only-binary",
                ":all:",
                "--python-platform",
                f"{architecture}-manylinux_2_28",
            ]
            command = [
                uv.find_uv_bin(),
                "pip",
                "install",
                "--python",
                sys.executable,
                "--target",
                str(home),
                *options,
                *pins,
            ]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode:
                raise Unavailable(
                    f"cannot fetch TVM's {architecture} runtime: {done.stderr.strip()[-400:]}\n"
                    "  A target profile can name a folder that holds it, as `runtime:`."
                )
            (home / "ready").touch()
    return home


def runtime_libraries(profile: Profile) -> list[Path]:
    if profile.runtime:
        return [profile.runtime / Path(file).name for file in _PACKAGES.values()]
    if profile.architecture != platform.machine():
        return [_foreign_packages(profile.architecture) / file for file in _PACKAGES.values()]
    return [
        Path(str(importlib.metadata.distribution(name).locate_file(file)))
        for name, file in _PACKAGES.items()
    ]
