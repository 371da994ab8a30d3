"""MXNet's outputs as a stored reference, and checking a bundle against them."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from convertkit.bundle.comparison import bound, compare_outputs
from convertkit.bundle.writing import write_manifest
from convertkit.errors import CheckFailed
from convertkit.graph.params import read_params, write_arrays
from convertkit.runtime.manifest import REFERENCE, Manifest, damage, read_manifest
from convertkit.runtime.model import Model


@dataclass(frozen=True)
class Case:
    inputs: dict[str, np.ndarray]
    outputs: list[np.ndarray]


class Mismatch(CheckFailed):
    def __init__(self, message: str, verification: dict[str, Any]) -> None:
        super().__init__(message)
        self.verification = verification


def write_reference(folder: Path, cases: list[Case]) -> None:
    arrays: dict[str, np.ndarray] = {}
    for number, case in enumerate(cases):
        arrays |= {f"case{number}.input{n}": x for n, x in enumerate(case.inputs.values())}
        arrays |= {f"case{number}.output{n}": x for n, x in enumerate(case.outputs)}
    write_arrays(folder / REFERENCE, arrays.items())


def read_reference(folder: Path, manifest: Manifest) -> list[Case]:
    arrays = read_params(folder / REFERENCE)
    return [
        Case(
            {spec["name"]: arrays[f"{case}.input{n}"] for n, spec in enumerate(manifest["inputs"])},
            [arrays[f"{case}.output{n}"] for n in range(len(manifest["outputs"]))],
        )
        for case in dict.fromkeys(name.partition(".")[0] for name in arrays)
    ]


def _described(row: dict[str, Any]) -> str:
    detail = (
        row.get("problem") or f"largest error {row['max_error']:.3g}, cosine {row['cosine']:.6f}"
    )
    return f"\n  {row['output']} {row['shape']}: {detail}"


def check(model: Model, cases: list[Case]) -> dict[str, Any]:
    """The manifest's `verification`. Raises `Mismatch` if any output is too far off."""
    manifest = model.manifest
    rows = [
        {"case": number, **row}
        for number, case in enumerate(cases)
        for row in compare_outputs(
            manifest, case.inputs, model(*case.inputs.values()), case.outputs
        )
    ]
    failed = [row for row in rows if not row["ok"]]
    result = {
        "status": "failed" if failed else "passed",
        "bound": bound(manifest["precision"]),
        "outputs": rows,
    }
    if failed:
        raise Mismatch(
            f"the outputs differ from MXNet's (needed: {result['bound']})"
            + "".join(map(_described, failed)),
            result,
        )
    return result


def verify_bundle(folder: Path, threads: int | None = None) -> dict[str, Any]:
    """Checksums, then the stored reference. Completes a check that conversion had to leave open."""
    manifest = read_manifest(folder)
    if problems := damage(folder, manifest, manifest["checksums"]):
        raise CheckFailed(
            "the bundle is damaged:" + "".join(f"\n  {problem}" for problem in problems)
        )
    model = Model(folder, threads)
    if REFERENCE not in manifest["checksums"]:
        return {
            "status": "unverified",
            "reason": "the files are intact, but the bundle holds no reference outputs",
        }
    result = check(model, read_reference(folder, manifest))
    if manifest["verification"].get("status") == "not_run":
        try:
            write_manifest(folder, manifest | {"verification": result})
        except OSError as error:
            result["reason"] = f"the manifest could not be updated: {error.strerror}"
    return result
