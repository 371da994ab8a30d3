"""Builds the GPU check as one file, with no GPU. Run it from the root of a checkout.

The pack is a Python zip application. It holds check.py, an archive of each bundle with MXNet's
outputs, one copy of the runtime and its libraries, and wheels of what the runtime imports.
"""

from __future__ import annotations

import argparse
import json
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.gpu import contents
from benchmarks.gpu.builder import Builder, Plan
from convertkit.bundle.writing import write_runtime

HERE = Path(__file__).resolve().parent
MOST_BYTES = 50 * 2**20
MODULES = ("worker.py", "steps.py", "timing.py", "device_time.py", "peer.py")
WHEELS = ("apache-tvm-ffi>=0.1.14.post0,<0.1.15", "typing-extensions", "tokenizers>=1")
NUMPY = "numpy>=1.26"


def wheels(folder: Path, python: str, with_numpy: bool) -> Iterator[Path]:
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"]
    command.append("--no-deps")  # tokenizers needs its own only to download models
    command += ["--python-version", python, "--dest", str(folder)]
    for platform in ("manylinux2014", "manylinux_2_24", "manylinux_2_27", "manylinux_2_28"):
        command += ["--platform", f"{platform}_x86_64"]
    subprocess.run([*command, *WHEELS, *([NUMPY] if with_numpy else [])], check=True)
    return folder.glob("*.whl")


def archive(folder: Path, name: str, output: Path) -> None:
    with tarfile.open(output, "w:xz", preset=1) as tar:
        tar.add(folder, name, filter=lambda x: None if "__pycache__" in x.name else x)
    print(f"{name}: {output.stat().st_size / 2**20:.2f} MiB", flush=True)


@dataclass
class Store:
    """A folder of finished bundles: NAME.tar.xz, its plan in NAME.json, and their libraries."""

    folder: Path
    target: str
    one_layer: bool
    reference: bool

    @property
    def _settings(self) -> Plan:
        return {"target": self.target, "one_layer": self.one_layer}

    def plan(self, name: str) -> Plan:
        return json.loads((self.folder / f"{name}.json").read_text())

    def has(self, name: str) -> bool:
        """A bundle that was built with other settings counts as missing."""
        if not all((self.folder / f"{name}{x}").exists() for x in (".json", ".tar.xz")):
            return False
        plan = self.plan(name)
        return plan["settings"] == self._settings and (plan["has_reference"] or not self.reference)

    def add(self, name: str, make: Callable[[Builder], Plan]) -> None:
        """The plan is written last, so an interrupted build leaves no half of a bundle."""
        with tempfile.TemporaryDirectory() as scratch:
            builder = Builder(Path(scratch, name), self.target, self.reference)
            plan = make(builder) | {"settings": self._settings}
            (self.folder / f"{name}.json").unlink(missing_ok=True)
            shutil.rmtree(builder.bundle / "lib" / "python")
            shutil.copytree(builder.bundle / "lib", self.folder / "lib", dirs_exist_ok=True)
            shutil.rmtree(builder.bundle / "lib")
            archive(builder.bundle, name, self.folder / f"{name}.tar.xz")
        (self.folder / f"{name}.json").write_text(json.dumps(plan))

    def pack(self, names: list[str], python: str | None, with_numpy: bool, output: Path) -> None:
        """Every bundle gets the checkout's runtime and loader, whenever it was built."""
        with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(output, "w") as pack:
            scratch = Path(folder)
            pack.write(HERE / "check.py", "__main__.py")
            for module in MODULES:
                pack.write(HERE / module, module)
            for wheel in wheels(scratch / "wheels", python, with_numpy) if python else ():
                pack.write(wheel, wheel.name)
            write_runtime(scratch / "runtime", (self.folder / "lib").iterdir())
            archive(scratch / "runtime", "runtime", scratch / "runtime.tar.xz")
            pack.write(scratch / "runtime.tar.xz", "runtime.tar.xz")
            for name in names:
                pack.write(self.folder / f"{name}.tar.xz", f"{name}.tar.xz")
            plans = {name: self.plan(name) for name in names}
            pack.writestr("pack.json", json.dumps({"python": python, "bundles": plans}))


def build(
    output: Path,
    target: str = "cuda",
    one_layer: bool = False,
    only: str | None = None,
    without: str | None = None,
    keep: Path | None = None,
    reference: bool = True,
    python: str | None = None,
    with_numpy: bool = False,
) -> None:
    """The arguments are the command's. `python` is the version to include wheels for, if any."""
    makers = contents.bundles(one_layer)
    wanted = [name for name in makers if not (without and re.search(without, name))]
    named = [name for name in wanted if only and re.search(only, name)]
    if not wanted or (only and not named):
        raise SystemExit(f"--only and --without leave none of: {', '.join(makers)}")
    packed = named if only and not keep else wanted
    with tempfile.TemporaryDirectory() as scratch:
        store = Store(keep or Path(scratch), target, one_layer, reference)
        store.folder.mkdir(parents=True, exist_ok=True)
        for name in packed:
            if name in named or not store.has(name):
                store.add(name, makers[name])
        store.pack(packed, python, with_numpy, Path(scratch, "pack"))
        shutil.move(Path(scratch, "pack"), output)
    size = output.stat().st_size
    print(f"{output}: {len(packed)} bundles, {size / 2**20:.1f} MiB")
    if size >= MOST_BYTES:
        raise SystemExit(
            f"the pack must be under {MOST_BYTES // 2**20} MiB: leave bundles out with --without"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("-o", "--output", type=Path, default=Path("gpu-check.pyz"))
    add("--target", default="cuda", help="as for `convertkit convert`")
    add("--one-layer", action="store_true", help="small BERT and BART")
    add("--only", metavar="REGEX", help="build the bundles of these names")
    add("--without", metavar="REGEX", help="neither build nor pack the bundles of these names")
    add(
        "--keep",
        type=Path,
        metavar="DIR",
        help="keep bundles here. Builds the missing ones and those of --only, and packs them all",
    )
    add(
        "--no-reference",
        dest="reference",
        action="store_false",
        help="do not run BERT and BART in MXNet. They are then timed, but not verified",
    )
    ours = f"{sys.version_info.major}.{sys.version_info.minor}"
    add("--python", default=ours, help="the GPU machine's Python version")
    add("--with-numpy", action="store_true", help="for a machine without NumPy; 16 MiB more")
    add("--no-wheels", action="store_true", help="for one that has all that the runtime needs")
    options = vars(parser.parse_args())
    if options.pop("no_wheels"):
        options["python"] = None
    build(**options)


if __name__ == "__main__":
    main()
