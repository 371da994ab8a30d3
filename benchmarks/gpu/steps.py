"""The steps of the GPU check that time nothing. Each raises if it fails.

They run a bundle through its own loader, as a machine without convertkit would.
"""

from __future__ import annotations

import importlib
import json
import math
import runpy
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

Result = dict[str, Any]

BATCHES, LENGTH = (1, 32), 128
_REQUEST_SIZES = 17, 32
_LEAST_REPLAYED = 0.95  # the share of the batches of a second pass that need no new graph
_TOLERANCES = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-9}


def require(condition: Any, message: str) -> None:
    if not condition:
        raise SystemExit(message)


def score_error(got: Any, want: Any) -> float:
    """The largest difference between two answers' scores, or infinity if anything else differs."""
    if isinstance(got, dict) and isinstance(want, dict) and got.keys() == want.keys():
        return max((score_error(got[key], want[key]) for key in want), default=0)
    if isinstance(got, list) and isinstance(want, list) and len(got) == len(want):
        return max(map(score_error, got, want), default=0)
    if isinstance(got, float) and isinstance(want, float) and math.isfinite(got - want):
        return abs(got - want)
    return 0 if got == want else math.inf


class Steps:
    def __init__(self, bundle: Path, device: int, rounds: int, peer: Any) -> None:
        self.plan = json.loads((bundle / "plan.json").read_text())
        self.model = runpy.run_path(str(bundle / "loader.py"))["load"](check=False, device=device)
        self.manifest, self.library = self.model.manifest, self.model.library
        self.rounds, self.peer = rounds, peer

    def _runtime(self, module: str) -> Any:
        package = type(self.model).__module__.rpartition(".")[0]
        return importlib.import_module(f"{package}.{module}")

    def _against_reference(self) -> float:
        cases = self._runtime("verify.reference").read_reference(self.model.folder, self.manifest)
        require(cases, "the bundle has no reference")
        rows = self._runtime("verify.checking").check(self.model, cases)["outputs"]
        # A conversion excuses a few rows that rounding tips over. A race would look the same.
        excused = [f"{x['outliers']} of {x['output']} {x['shape']}" for x in rows if x["outliers"]]
        require(not excused, f"rows are beyond their tolerance, as outliers: {', '.join(excused)}")
        return max(row.get("max_error", 0) for row in rows)

    def _against_cases(self) -> float:
        stored, worst = dict(np.load(self.model.folder / "cases.npz")), 0.0
        for case in range(self.plan["cases"]):
            inputs = [stored[f"{case}.input{n}"] for n in range(len(self.manifest["inputs"]))]
            for n, got in enumerate(self.model(*inputs)):
                want, where = stored[f"{case}.output{n}"], f"case {case}, output {n}"
                require((got.shape, got.dtype) == (want.shape, want.dtype), f"{where}: its type")
                if limit := _TOLERANCES.get(want.dtype.name):
                    limit = 1e-2 if self.manifest["precision"] == "fp16" else limit
                    np.testing.assert_allclose(got, want, limit, limit, err_msg=where)
                    finite = np.isfinite(want)
                    worst = max(worst, float(abs(got[finite] - want[finite]).max(initial=0)))
                else:
                    np.testing.assert_array_equal(got, want, err_msg=where)
        return worst

    def _counts(self) -> dict[str, int]:
        counts = self.library.graphs.counts
        require(not counts["failed_captures"], "a CUDA graph could not be captured")
        return dict(counts)

    def _graphs(self) -> dict[str, int]:
        counts = self._counts()
        require(counts["replays"] or not self.manifest["replayable"], "no graph was replayed")
        return counts

    def verify(self) -> Result:
        """MXNet's outputs, from kernels that are launched one by one, and then from graphs."""
        if not self.plan["has_reference"]:
            return {"status": "skipped", "reason": "it was built with --no-reference"}
        compare = self._against_cases if "cases" in self.plan else self._against_reference
        kinds = sorted({kernel["kind"] for kernel in self.manifest["kernels"].values()})
        result = {"kernels": len(self.manifest["kernels"]), "kinds": kinds, "max_error": compare()}
        tiles = self._runtime("verify.tiles")
        for number in tiles.numbers(self.model):
            with tiles.forcing(self.model, number):
                result[f"max_error_tile_{number}"] = compare()
        if "generation" in self.manifest:  # its graphs are those of `generate`
            return result
        return result | {"max_error_replayed": compare(), "graphs": self._graphs()}

    def _size(self, name: str, wanted: int) -> int:
        return min(wanted, self.manifest["dims"][name][1])

    def _inputs(self, batch: int, length: int = LENGTH, seed: int = 0) -> list[np.ndarray]:
        random, arrays = np.random.default_rng(seed), []
        for spec in self.manifest["inputs"]:
            shape = [self._size(x, batch if x == "batch" else length) for x in spec["shape"]]
            if spec["role"] == "length":
                arrays.append(np.full(shape, self._size(spec["bound"], length), spec["dtype"]))
            else:
                arrays.append(random.integers(0, spec["bound"], shape).astype(spec["dtype"]))
        return arrays

    def _require_close(self, got: Any, want: Any, what: str) -> None:
        comparison = self._runtime("verify.comparison")
        for ours, theirs in zip(got, want, strict=True):
            row = comparison.compare(
                ours, comparison.Expected.of(theirs), self.manifest["precision"]
            )
            require(row["ok"], f"{what}: {row}")

    def threads(self) -> Result:
        """Two threads replay one graph on different inputs, and each gets its own results."""
        inputs = [self._inputs(2, 9, seed) for seed in range(2)]
        with self.library.observed(lambda *_: 0):  # which launches the kernels one by one
            expected = [self.model(*x) for x in inputs]

        def calls(n: int) -> None:
            for _ in range(self.rounds + 1):
                self._require_close(self.model(*inputs[n]), expected[n], f"thread {n}")

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(calls, range(2)))
        return {"graphs": self._graphs()}

    def large_batch(self) -> Result:
        """The batch that is timed, which is beyond MXNet's cases, agrees with its texts alone."""
        inputs = self._inputs(BATCHES[-1])
        together = self.model(*inputs)
        for n in {0, len(inputs[0]) // 2, len(inputs[0]) - 1}:
            alone = self.model(*(x[n : n + 1] for x in inputs))
            self._require_close([x[n : n + 1] for x in together], alone, f"text {n}")
        return {}

    def streams(self) -> Result:
        """Inputs that a busy PyTorch stream has yet to write are waited for."""
        if not self.peer:
            return {"status": "skipped", "reason": "it needs PyTorch with CUDA"}
        for seed in range(4):
            inputs = self._inputs(2, 16, seed)
            got = self.peer.call_on_busy_stream(self.model.dlpack, inputs)
            self._require_close(got, self.model(*inputs), f"call {seed}")
        return {}

    def _answer(self, chosen: Sequence[int]) -> float:
        """Holds the answers to these texts to the recorded ones, and gives the largest error."""
        recorded, worst = self.plan["recorded"], 0.0
        texts = [recorded["texts"][n] for n in chosen]
        for n, got in zip(chosen, self.model.predict(texts, **recorded["options"]), strict=True):
            want = recorded["answers"][n]
            worst = max(worst, score_error(got, want))
            require(
                worst <= recorded["tolerance"],
                f"text {n} is off by {worst:.2g}, where {recorded['tolerance']:.2g} is allowed: "
                f"{recorded['texts'][n]!r} gave {got} on the GPU, and {want} on the CPU",
            )
        return worst

    def answers(self) -> Result:
        """From text to answer, as on the CPU: in batches, again from graphs, and a text alone."""
        recorded = self.plan["recorded"]
        every = range(len(recorded["texts"]))
        worst = max(map(self._answer, (every, every, [0])))
        return {
            "texts": len(every),
            "score_error": worst,
            "tolerance": recorded["tolerance"],
            "graphs": self._counts(),
        }

    def predict(self) -> Result:
        """A server's requests, of many sizes, twice. The second time the texts are dealt anew."""
        random, run, replayed = np.random.default_rng(0), self.library.run, []

        def counted_run(*arguments: Any) -> Any:
            before = self._counts()
            outputs = run(*arguments)
            replayed.append(self._counts() == before | {"replays": before["replays"] + 1})
            return outputs

        self.library.run = counted_run
        for _ in range(2):
            replayed.clear()
            waiting = random.permutation(len(self.plan["recorded"]["texts"])).tolist()
            while len(waiting) >= (size := random.integers(*_REQUEST_SIZES, endpoint=True)):
                self._answer(waiting[:size])
                del waiting[:size]
        share = sum(replayed) / len(replayed)
        require(share >= _LEAST_REPLAYED, f"only {share:.0%} of the batches replayed a graph")
        figures = {"second pass": {"batches": len(replayed), "replayed_share": share}}
        return {"figures": figures, "graphs": self._counts()}

    def generate(self) -> Result:
        """Replayed steps give the tokens of single launches, and the CPU's if the plan has them."""
        searches = self.plan["searches"]

        def tokens(search: Result) -> Any:
            return self.model.generate(search["prompts"], **search["options"])

        with self.library.observed(lambda *_: 0):
            expected = list(map(tokens, searches))
        for search, found in zip(searches, expected, strict=True):
            require(search.get("tokens", found) == found, f"{search} gave {found} on the GPU")
        with ThreadPoolExecutor(2) as pool:
            replayed = list(pool.map(tokens, searches))
        require(replayed == expected, f"graphs gave {replayed}, and single launches {expected}")
        return {"graphs": self._graphs()}
