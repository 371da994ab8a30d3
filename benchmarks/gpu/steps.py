"""The steps of the GPU check. Each raises if it fails, and runs a bundle through its own loader.

check.py calls this as `python -m steps STEP BUNDLE DEVICE ROUNDS RESULT`.
"""

from __future__ import annotations

import importlib
import json
import runpy
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

Result = dict[str, Any]

BATCHES, LENGTH, NEW_TOKENS = (1, 32), 128, 64
_TOLERANCES = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-9}
_WARM_UP = 3  # the second call captures a graph


def require(condition: Any, message: str) -> None:
    if not condition:
        raise SystemExit(message)


def torch_peer(device: int) -> Any:
    """The module `peer`, if PyTorch is installed and can use the GPU."""
    try:
        import peer
    except ImportError:
        return None
    return peer if peer.select(device) else None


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

    def _graphs(self) -> dict[str, int]:
        counts = self.library.graphs.counts
        require(not counts["failed_captures"], "a CUDA graph could not be captured")
        require(counts["replays"] or not self.manifest["replayable"], "no graph was replayed")
        return dict(counts)

    def verify(self) -> Result:
        """MXNet's outputs, from kernels that are launched one by one, and then from graphs."""
        compare = self._against_cases if "cases" in self.plan else self._against_reference
        kinds = sorted({kernel["kind"] for kernel in self.manifest["kernels"].values()})
        result = {"kernels": len(self.manifest["kernels"]), "kinds": kinds, "max_error": compare()}
        tiles = self._runtime("verify.tiles")
        if tiles.multiprocessors(self.model) > 1:  # then only larger inputs get the large tiles
            with tiles.assuming(self.model, 1), self.library.observed(lambda *_: 0):
                result["max_error_large_tiles"] = compare()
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

    def generate(self) -> Result:
        """Replayed steps give the tokens of single launches, and in fp32 those of the CPU."""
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

    def _race(self, calls: dict[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
        """Median milliseconds. The calls take turns, and each has finished when it returns."""
        times: dict[str, list[float]] = {name: [] for name in calls}
        for _ in range(_WARM_UP + rounds):
            for name, call in calls.items():
                started = time.perf_counter()
                call()
                times[name].append((time.perf_counter() - started) * 1e3)
        return {f"{name}_ms": statistics.median(x[_WARM_UP:]) for name, x in times.items()}

    def _timed(self, times: dict[str, dict[str, float]]) -> Result:
        for row in times.values():
            if "torch_graph_ms" in row:
                row["ratio_to_torch_graph"] = row["ours_ms"] / row["torch_graph_ms"]
        launches = sum(kernel["uses"] for kernel in self.manifest["kernels"].values())
        return {"times": times, "launches": launches, "graphs": self._graphs()}

    def time_calls(self) -> Result:
        """Inputs and outputs stay on the GPU, for both sides."""
        theirs, times = self.peer and self.peer.Transformer(**self.plan["peer"]), {}
        for batch in BATCHES:
            arrays = self._inputs(batch)
            tensors = list(map(self.library.tensor, arrays))
            calls = {"ours": lambda tensors=tensors: self.model.dlpack(*tensors)}
            if theirs:
                calls |= self.peer.contestants(theirs.whole_call(arrays[0]))
            times["x".join(map(str, arrays[0].shape))] = self._race(calls, self.rounds)
        return self._timed(times)

    def time_decoding(self) -> Result:
        """A token's time. Ours includes the search on the host, and PyTorch's has no search."""
        theirs, times = self.peer and self.peer.Transformer(**self.plan["peer"]), {}
        source = list(range(4, 4 + self._size("src", LENGTH)))
        few, many = 2, self._size("tgt", NEW_TOKENS + 2) - 1
        for beams in (1, 4):

            def run(count: int, beams: int = beams) -> Callable[[], Any]:
                options = {"min_new_tokens": count, "max_new_tokens": count, "num_beams": beams}
                return lambda: self.model.generate(source, no_repeat_ngram_size=0, **options)

            ms = self._race({"few": run(few), "many": run(many)}, -(-self.rounds // 10))
            row = {"ours_ms": (ms["many_ms"] - ms["few_ms"]) / (many - few)}
            if theirs:
                step = theirs.decoding_step(beams, len(source), many // 2)
                row |= self._race(self.peer.contestants(step), self.rounds)
            times[f"{beams} beams"] = row
        return self._timed(times)


def main(step: str, bundle: str, device: str, rounds: str, result: str) -> None:
    # PyTorch must load its CUDA libraries before the bundle loads its own. Steps that do not need
    # it keep it out, or tvm_ffi would import it, and the bundle's libraries would go untested.
    peer = torch_peer(int(device)) if step in ("streams", "time_calls", "time_decoding") else None
    if peer is None:
        sys.modules["torch"] = None  # type: ignore[assignment]
    found = getattr(Steps(Path(bundle), int(device), int(rounds), peer), step)()
    Path(result).write_text(json.dumps({"status": "passed", **found}))


if __name__ == "__main__":
    main(*sys.argv[1:])
