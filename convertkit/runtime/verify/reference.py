"""Cases to check a bundle on, and their form in `reference.npz`.

| Key, after `caseN.` | Holds |
|---|---|
| `inputK`, `origin` | The inputs, and where they are from |
| `digest` | In their place, what recognises the user's samples when they are given again |
| `outputK` | MXNet's output. If it is sampled or a choice, a matrix with `shapeK`, `positionsK`. |
| `scoresK`, `first_winsK`, `sorted_byK` | What a choice chose among, and detections' scores |
| `magnitudesK`, `tolerancesK`, `limitsK` | The `Tolerance`: its two arrays, and its three numbers |
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..errors import BadInput
from ..format.manifest import REFERENCE, damage
from ..format.schema import Manifest, Origin, Precision
from .comparison import Expected, as_rows
from .migration import migrated_tolerance
from .tolerance import Tolerance

_STORED_ELEMENTS = 2**16  # of one case's outputs, and of all the samples' together
_FEWEST_ELEMENTS = 2**10  # of one output
_FEWEST_COLUMNS = 64
LARGEST_STORED_INPUTS = 2**20  # in elements. A larger case is checked only by `convert`.


@dataclass(frozen=True)
class Case:
    """Inputs, with MXNet's outputs or with outputs that the user recorded."""

    inputs: Mapping[str, np.ndarray]
    outputs: Sequence[Expected | None]
    origin: Origin = "made-up"

    @property
    def is_users(self) -> bool:
        """Whether the inputs are the user's own, and so must not go into a bundle."""
        return self.origin not in ("made-up", "sentences")

    @property
    def size(self) -> int:
        return sum(array.size for array in self.inputs.values())

    @property
    def is_stored(self) -> bool:
        return self.origin == "samples" if self.is_users else self.size <= LARGEST_STORED_INPUTS


def precision_of(manifest: Manifest) -> Precision:
    """An export that MXNet quantised computes in int8, whatever the rest of it is compiled in."""
    return "int8" if manifest["source"].get("quantized") else manifest["precision"]


def digest_of(inputs: Mapping[str, np.ndarray]) -> bytes:
    total = hashlib.sha256()
    for array in inputs.values():
        total.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
    return total.digest()


def _sampled(output: Expected, budget: int) -> Expected:
    """As many rows as the budget allows, each with a random choice of its columns."""
    height, width = output.values.shape
    scores = output.scores
    if (output.values if scores is None else scores).size <= budget:
        return output
    if output.sorted_by is not None:  # a row that moved has to be found among all the others
        return output
    kept = min(width, max(budget // height, _FEWEST_COLUMNS)) if scores is None else width
    count = min(height, max(budget // (kept if scores is None else scores.shape[1]), 1))
    rows = np.linspace(0, height - 1, count).round().astype(np.int64)[:, None]
    # One column from each of `kept` equal stretches, so that every part of a row is seen.
    edges = np.arange(kept + 1) * width // kept
    columns = np.random.default_rng(0).integers(edges[:-1], edges[1:], (count, kept))
    where = rows * width + columns if output.positions is None else output.positions[rows, columns]
    return replace(
        output,
        values=output.values[rows, columns],
        positions=where.astype(np.min_scalar_type(where.max())),
        scores=None if scores is None else scores[rows[:, 0]],
        tolerance=output.tolerance and output.tolerance.of_rows(rows[:, 0]),
    )


def _output_arrays(output: Expected) -> dict[str, np.ndarray | None]:
    tolerance, whole = output.tolerance, output.positions is None
    assert tolerance, "a stored output carries its tolerance"
    limits = tolerance.least_cosine, tolerance.outlier_share, tolerance.outlier_limit
    return {
        "output": output.values.reshape(output.shape) if whole else output.values,
        "shape": None if whole else np.array(output.shape, np.int64),
        "positions": output.positions,
        "scores": output.scores,
        "first_wins": np.array([True]) if output.first_wins else None,
        "sorted_by": output.sorted_by,
        "magnitudes": tolerance.magnitudes,
        "tolerances": tolerance.rows,
        "limits": np.array(limits),
    }


def _case_arrays(case: Case, elements: int) -> Iterator[tuple[str, np.ndarray]]:
    if case.is_users:
        yield "digest", np.frombuffer(digest_of(case.inputs), np.uint8)
    else:
        yield from ((f"input{n}", x) for n, x in enumerate(case.inputs.values()))
    yield "origin", np.frombuffer(case.origin.encode(), np.uint8)
    budget = max(elements // len(case.outputs), _FEWEST_ELEMENTS)
    for n, output in enumerate(case.outputs):
        assert output is not None
        arrays = _output_arrays(_sampled(output, budget))
        yield from ((f"{key}{n}", x) for key, x in arrays.items() if x is not None)


def stored_arrays(cases: Sequence[Case]) -> Iterator[tuple[str, np.ndarray]]:
    kept = [case for case in cases if case.is_stored]
    samples = sum(case.is_users for case in kept)
    for number, case in enumerate(kept):
        elements = _STORED_ELEMENTS // (samples if case.is_users else 1)
        yield from ((f"case{number}.{key}", x) for key, x in _case_arrays(case, elements))


def _expected(case: Mapping[str, np.ndarray], n: int, manifest: Manifest) -> Expected:
    arrays = {key.rstrip("0123456789"): x for key, x in case.items() if _number(key) == str(n)}
    values = arrays["output"]
    output = Expected(
        tuple(arrays["shape"].tolist()) if "shape" in arrays else values.shape,
        as_rows(values),
        arrays.get("positions"),
        arrays.get("scores"),
        "first_wins" in arrays,
        arrays.get("sorted_by"),
    )
    if "limits" in arrays:
        tolerance = Tolerance(
            arrays["magnitudes"], arrays["tolerances"], *arrays["limits"].tolist()
        )
    else:
        name, precision = manifest["outputs"][n]["name"], precision_of(manifest)
        tolerance = migrated_tolerance(output, arrays, name, precision, manifest["verification"])
    return replace(output, tolerance=tolerance)


def _number(key: str) -> str:
    return key[len(key.rstrip("0123456789")) :]


def read_reference(
    folder: Path, manifest: Manifest, samples: Sequence[Mapping[str, np.ndarray]] = ()
) -> list[Case]:
    """The cases whose inputs are stored, and those of `samples` that the conversion saw too."""
    if REFERENCE not in manifest["checksums"]:
        return []
    if problems := damage(folder, manifest, [REFERENCE]):
        raise BadInput(f"the bundle is damaged: {problems[0]}")
    grouped: dict[str, dict[str, np.ndarray]] = {}
    with np.load(folder / REFERENCE) as stored:
        for key in stored:
            case, _, name = key.partition(".")
            grouped.setdefault(case, {})[name] = stored[key]
    given, cases = {digest_of(inputs): inputs for inputs in samples}, []
    for arrays in grouped.values():
        outputs = [_expected(arrays, n, manifest) for n in range(len(manifest["outputs"]))]
        if "digest" not in arrays:
            inputs = {x["name"]: arrays[f"input{n}"] for n, x in enumerate(manifest["inputs"])}
            is_text = "origin" in arrays and arrays["origin"].tobytes() == b"sentences"
            cases.append(Case(inputs, outputs, "sentences" if is_text else "made-up"))
        elif (digest := arrays["digest"].tobytes()) in given:
            cases.append(Case(given[digest], outputs, "samples"))
    return cases
