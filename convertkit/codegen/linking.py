"""Linking the library, and finding the runtime libraries that go with it."""

from __future__ import annotations

import importlib.metadata
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import filelock

from convertkit.codegen.tir import TvmModule
from convertkit.config.scratch import check_room
from convertkit.config.settings import cache
from convertkit.config.targets import Profile
from convertkit.errors import Unavailable
from convertkit.tracer.installer import install

_PACKAGES = {
    "apache-tvm": "tvm/lib/libtvm_runtime.so",
    "apache-tvm-ffi": "tvm_ffi/lib/libtvm_ffi.so",
}
# What TVM's `export_library` calls the kernels' object file, and that of the embedded modules.
_OBJECTS = ("lib0.o", "devc.o")
_LARGE_OBJECT = 2**21  # bytes. TVM's runtime, which every bundle holds, is larger.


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
    # Its messages are read below, and its own temporary files go beside the library.
    environment = {**os.environ, "LC_ALL": "C", "TMPDIR": str(Path(output).absolute().parent)}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    if done.returncode:
        check_room(done.stderr, Path(output).parent)
        raise Unavailable(f"the linker {linker} failed: {done.stderr.strip()[-600:]}")


def export(executable: TvmModule, profile: Profile, path: Path) -> None:
    """Writes a compiled module as a shared library.

    LLVM ends the whole process if a write fails. So its object files are links to files in memory,
    and Python, which can raise an error, copies them to the disk for the linker.
    """

    def copy_and_link(output: str, objects: list[str], **_: object) -> None:
        copies = [shutil.copyfile(file, f"{file}.copy.o") for file in objects]
        link(profile, output, copies)

    # Beside the library, so that a full disk can only be that one.
    with tempfile.TemporaryDirectory(dir=path.parent) as work, ExitStack() as stack:
        folder = Path(work)
        for name in _OBJECTS:
            memory = os.memfd_create(name)
            stack.callback(os.close, memory)
            os.ftruncate(memory, _LARGE_OBJECT)  # meets a limit on file sizes before LLVM does
            (folder / name).symlink_to(f"/proc/self/fd/{memory}")
        executable.export_library(str(path), fcompile=copy_and_link, workspace_dir=str(folder))


def _foreign_packages(architecture: str) -> Path:
    """TVM's own wheels for another architecture, at the versions that are installed here."""
    pins = [f"{name}=={importlib.metadata.version(name)}" for name in _PACKAGES]
    home = cache("runtimes") / "-".join([architecture, *(pin.partition("==")[2] for pin in pins)])
    with filelock.FileLock(f"{home}.lock"):
        if not (home / "ready").exists():
            shutil.rmtree(home, ignore_errors=True)
            options = ["--no-deps", "--only-binary=:all:", f"--target={home}"]
            options.append(f"--python-platform={architecture}-manylinux_2_28")
            done = install(Path(sys.executable), [*options, *pins])
            if done.returncode:
                check_room(done.stderr, home.parent)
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
