"""What tuning has measured, as one file of JSON lines for each target and TVM version.

A line is appended as soon as it is known, so an interrupted search loses nothing. A `trial` line is
one measurement. A `verdict` line says which choices a kernel gets; the last one counts.

Format 2 names a kernel by its key. Lines of format 1 stay in the file as they are, and are migrated
when their kernel is asked for, since only the kernel itself can tell its old name.
"""

from __future__ import annotations

import hashlib
import importlib.metadata
import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import filelock

from convertkit.codegen.backend import Backend, Choices
from convertkit.codegen.kernel import Kernel
from convertkit.config.settings import cache_path
from convertkit.errors import BadInput
from convertkit.tuning import format_1

RECORD_FORMAT = 2
Record = dict[str, Any]

# Loading checks these CPU flags, but the files are named without them.
_FLAGS_NOT_HASHED = {"pni"}
# A GPU's files are named with this multiple of depth, whatever its weights are padded to.
_HASHED_DEPTH_MULTIPLES = {"cuda": 64}


def _well_formed(record: Any) -> bool:
    kinds = {"kind": str, "kernel": str, "choices": dict, "sizes": list, "seconds": float}
    return all(isinstance(record.get(key), kind) for key, kind in kinds.items())


def _as_named(llvm_target: dict[str, Any]) -> dict[str, Any]:
    """A target without its switched-off features, which follow from the CPU's name."""
    return {**llvm_target, "mattr": [x for x in llvm_target["mattr"] if x.startswith("+")]}


def _file_name(backend: Backend) -> str:
    """The file of a target's records. Any change to what is hashed would lose users' records."""
    target = backend.tvm_target
    target = (
        {**target, "host": _as_named(target["host"])} if "host" in target else _as_named(target)
    )
    flags = [x for x in backend.requirements["cpu_features"] if x not in _FLAGS_NOT_HASHED]
    requirements = {**backend.requirements, "cpu_features": flags}
    w = backend.weights
    multiple = _HASHED_DEPTH_MULTIPLES.get(backend.profile.device, w.depth_multiple)
    packing = w.panel, w.weights, w.activations, w.group, multiple, w.narrow
    key = json.dumps([target, requirements, packing], sort_keys=True)
    return f"{backend.profile.device}-{hashlib.sha256(key.encode()).hexdigest()[:12]}.jsonl"


def _migrated(record: Record, old: format_1.Identity, kernel: Kernel) -> Record:
    sizes = dict(zip(old.symbols, record["sizes"], strict=False))
    return record | {"kernel": kernel.name, "sizes": [sizes.get(x) for x in kernel.symbols]}


class Records:
    def __init__(self, backend: Backend) -> None:
        name = _file_name(backend)
        self.path = cache_path("tuning", f"tvm-{importlib.metadata.version('apache-tvm')}", name)
        self._by_kernel: defaultdict[str, list[Record]] = defaultdict(list)
        self._format_1: defaultdict[str, list[Record]] = defaultdict(list)
        self._migrated: set[str] = set()
        for line in self.path.read_bytes().splitlines() if self.path.is_file() else ():
            try:
                record = dict(json.loads(line))
            except (ValueError, TypeError):
                continue  # a line that a kill or a full disk cut short
            if (version := record.get("format", 1)) not in (1, RECORD_FORMAT):
                raise BadInput(
                    f"{self.path} has record format {version}, "
                    f"and this release reads up to format {RECORD_FORMAT}. Upgrade convertkit, "
                    "or set CONVERTKIT_CACHE to another folder."
                )
            if _well_formed(record):
                (self._format_1 if version == 1 else self._by_kernel)[record["kernel"]].append(
                    record
                )

    def _of(self, kernel: Kernel) -> list[Record]:
        """A kernel's records, oldest first, with those of format 1 migrated."""
        records = self._by_kernel[kernel.name]
        if self._format_1 and kernel.name not in self._migrated:
            self._migrated.add(kernel.name)
            old = format_1.Identity(kernel)
            records[:0] = (_migrated(x, old, kernel) for x in self._format_1.get(old.name, ()))
        return records

    def add(
        self, kind: str, kernel: Kernel, sizes: list[int], choices: Choices, seconds: float
    ) -> None:
        record = {
            "format": RECORD_FORMAT,
            "kind": kind,
            "kernel": kernel.name,
            "sizes": sizes,
            "choices": dict(choices),
            "seconds": seconds,
        }
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{self.path}.lock"), self.path.open("a") as file:
            file.write(f"\n{json.dumps(record)}")
        self._of(kernel).append(record)

    def trials(self, kernel: Kernel, sizes: list[int]) -> list[tuple[Choices, float]]:
        """The choices that were measured at these sizes, with their seconds, fastest first."""
        found = (x for x in self._of(kernel) if (x["kind"], x["sizes"]) == ("trial", sizes))
        return sorted(((x["choices"], x["seconds"]) for x in found), key=lambda trial: trial[1])

    def best(self, kernels: Iterable[Kernel]) -> dict[str, Choices]:
        """The choices of the kernels that tuning has improved.

        A layer on packed tokens with no verdict of its own takes that of its padded form.
        """

        def forms(kernel: Kernel) -> list[Kernel]:
            unpacked = kernel.tensor.unpacked
            return [Kernel(unpacked), kernel] if unpacked else [kernel]

        verdicts = {
            kernel.name: record["choices"]
            for kernel in kernels
            for form in forms(kernel)
            for record in self._of(form)
            if record["kind"] == "verdict"
        }
        return {name: choices for name, choices in verdicts.items() if choices}
