"""What tuning has measured, as one file of JSON lines for each target and TVM version.

A line is appended as soon as it is known, so an interrupted search loses nothing. A `trial` line is
one measurement. A `verdict` line says which choices a kernel gets; the last one counts.
"""

from __future__ import annotations

import dataclasses
import hashlib
import importlib.metadata
import json
from collections.abc import Iterable
from typing import Any

import filelock

from convertkit.codegen.backend import Backend, Choices
from convertkit.codegen.kernel import Kernel
from convertkit.config.settings import cache_path
from convertkit.errors import BadInput

RECORD_FORMAT = 1
# Loading checks these CPU flags, but format 1 names its files without them.
_FLAGS_NOT_HASHED = {"pni"}


def _well_formed(record: Any) -> bool:
    kinds = {"kind": str, "kernel": str, "choices": dict, "sizes": list, "seconds": float}
    return all(isinstance(record.get(key), kind) for key, kind in kinds.items())


def _as_named(llvm_target: dict[str, Any]) -> dict[str, Any]:
    """Without the features that are switched off, which follow from the CPU's name."""
    return {**llvm_target, "mattr": [x for x in llvm_target["mattr"] if x.startswith("+")]}


def _file_name(backend: Backend) -> str:
    """What is hashed is a part of the record format: any change to it loses users' records."""
    target = backend.tvm_target
    target = (
        {**target, "host": _as_named(target["host"])} if "host" in target else _as_named(target)
    )
    flags = [x for x in backend.requirements["cpu_features"] if x not in _FLAGS_NOT_HASHED]
    requirements = {**backend.requirements, "cpu_features": flags}
    key = json.dumps([target, requirements, dataclasses.astuple(backend.weights)], sort_keys=True)
    return f"{backend.profile.device}-{hashlib.sha256(key.encode()).hexdigest()[:12]}.jsonl"


class Records:
    def __init__(self, backend: Backend) -> None:
        name = _file_name(backend)
        self.path = cache_path("tuning", f"tvm-{importlib.metadata.version('apache-tvm')}", name)
        self._records: list[dict[str, Any]] = []
        for line in self.path.read_bytes().splitlines() if self.path.is_file() else ():
            try:
                record = dict(json.loads(line))
            except (ValueError, TypeError):
                continue  # a line that a kill or a full disk cut short
            if record.get("format", RECORD_FORMAT) != RECORD_FORMAT:
                raise BadInput(
                    f"{self.path} has record format {record['format']}, "
                    f"and this release reads format {RECORD_FORMAT}. Upgrade convertkit, "
                    "or set CONVERTKIT_CACHE to another folder."
                )
            if _well_formed(record):
                self._records.append(record)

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
        self._records.append(record)

    def trials(self, kernel: Kernel, sizes: list[int]) -> list[tuple[Choices, float]]:
        """Fastest first."""
        found = (
            x
            for x in self._records
            if (x["kind"], x["kernel"], x["sizes"]) == ("trial", kernel.name, sizes)
        )
        return sorted(((x["choices"], x["seconds"]) for x in found), key=lambda trial: trial[1])

    def best(self, kernels: Iterable[Kernel]) -> dict[str, Choices]:
        """The choices of the kernels that tuning has improved."""
        verdicts = {x["kernel"]: x["choices"] for x in self._records if x["kind"] == "verdict"}
        return {
            kernel.name: verdicts[kernel.name] for kernel in kernels if verdicts.get(kernel.name)
        }
