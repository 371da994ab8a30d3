"""The steps of the GPU check that time a bundle, beside PyTorch where that is installed."""

from __future__ import annotations

import functools
import os
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import device_time
from steps import BATCHES, LENGTH, Result, Steps, require

Call = Callable[[], Any]

BEAMS, NEW_TOKENS = (1, 4), 64
_FEW_TOKENS = 2  # a search this short is subtracted, which takes the encoder out of a token's time
_WARM_UP = 3  # the second call captures a graph
_PROFILED_CALLS = 10


def _race(calls: dict[str, Call], rounds: int, warm_up: int = _WARM_UP) -> dict[str, float]:
    """Median milliseconds. The calls take turns, and each has finished when it returns."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(warm_up + rounds):
        for name, call in calls.items():
            started = time.perf_counter()
            call()
            times[name].append((time.perf_counter() - started) * 1e3)
    return {f"{name}_ms": statistics.median(x[warm_up:]) for name, x in times.items()}


@functools.cache
def _torch_model(peer: Any, **settings: Any) -> Any:
    return peer.Transformer(**settings)


class Timing(Steps):
    """A result's `figures` are printed, and the rest is only in the report."""

    def _whole_calls(self) -> Iterator[tuple[str, Call, Call | None]]:
        """Each case's name, our call and PyTorch's. Inputs and outputs stay on the GPU."""
        theirs = self.peer and _torch_model(self.peer, **self.plan["peer"])
        for batch in BATCHES:
            arrays = self._inputs(batch)
            ours = functools.partial(self.model.dlpack, *map(self.library.tensor, arrays))
            yield "x".join(map(str, arrays[0].shape)), ours, theirs and theirs.whole_call(arrays[0])

    def _searches(self) -> Iterator[tuple[str, Call, Call, int, Call | None]]:
        """Each case's name, a short and a long search, the tokens between, and PyTorch's step."""
        theirs = self.peer and _torch_model(self.peer, **self.plan["peer"])
        source = list(range(4, 4 + self._size("src", LENGTH)))
        many = self._size("tgt", NEW_TOKENS + _FEW_TOKENS) - 1
        for beams in BEAMS:
            options = {"num_beams": beams, "no_repeat_ngram_size": 0}
            short, long = (
                functools.partial(
                    self.model.generate, source, min_new_tokens=n, max_new_tokens=n, **options
                )
                for n in (_FEW_TOKENS, many)
            )
            step = theirs and theirs.decoding_step(beams, len(source), many // 2)
            yield f"{beams} beams", short, long, many - _FEW_TOKENS, step

    def _timed(self, figures: dict[str, dict[str, float]]) -> Result:
        for row in figures.values():
            if "torch_graph_ms" in row:
                row["ratio_to_torch_graph"] = row["ours_ms"] / row["torch_graph_ms"]
        launches = sum(kernel["uses"] for kernel in self.manifest["kernels"].values())
        return {"figures": figures, "launches": launches, "graphs": self._graphs()}

    def time_calls(self) -> Result:
        """A call's wall time, and the device's time for its graph alone."""
        figures = {}
        for case, ours, theirs in self._whole_calls():
            others = self.peer.contestants(theirs) if theirs else {}
            row = figures[case] = _race({"ours": ours, **others}, self.rounds)
            self._graphs()  # fails unless there is a graph to time
            *_, graph = self.library.graphs._graphs.values()  # the one that was used last
            if theirs:
                row["ours_device_ms"] = device_time.by_events(graph.launch, self.rounds)
                row["torch_device_ms"] = device_time.by_events(
                    device_time.captured(theirs), self.rounds
                )
        return self._timed(figures)

    def time_decoding(self) -> Result:
        """A token's time. Ours includes the search on the host, and PyTorch's has no search."""
        figures = {}
        for case, short, long, tokens, theirs in self._searches():
            # A step's graph is captured when it is first needed, so one round warms them all up.
            ms = _race({"short": short, "long": long}, -(-self.rounds // 10), warm_up=1)
            figures[case] = {"ours_ms": (ms["long_ms"] - ms["short_ms"]) / tokens}
            if theirs:
                figures[case] |= _race(self.peer.contestants(theirs), self.rounds)
        return self._timed(figures)

    def overlapped(self) -> Result:
        """The checks of graphs and the timing again, with launches that overlap on Hopper."""
        setting = self._runtime("cuda.overlap").SETTING
        os.environ[setting] = "1"
        try:
            self.verify()
            if "generation" in self.manifest:
                self.generate()
                return self.time_decoding()
            self.large_batch()
            return self.time_calls()
        finally:
            del os.environ[setting]

    def _profiles(self) -> Iterator[tuple[str, list[Result], Call]]:
        """Each case's name, our kernels for one call or token, and PyTorch's call."""
        if "generation" in self.manifest:
            for case, short, long, tokens, theirs in self._searches():
                _race({"short": short, "long": long}, 1)
                extra = device_time.trace(long, 1), device_time.trace(short, 1)
                yield case, device_time.kernel_table(*extra, per=tokens), theirs
        else:
            for case, ours, theirs in self._whole_calls():
                _race({"ours": ours}, 1)
                events = device_time.trace(ours, _PROFILED_CALLS)
                yield case, device_time.kernel_table(events, per=_PROFILED_CALLS), theirs

    def profile(self) -> Result:
        """Each kernel's count and device time in a replayed call or token, for both sides."""
        if not self.peer:
            return {"status": "skipped", "reason": "it needs PyTorch with CUDA"}
        figures, kernels = {}, {}
        for case, ours, call in self._profiles():
            events = device_time.trace(self.peer.contestants(call)["torch_graph"], _PROFILED_CALLS)
            theirs = device_time.kernel_table(events, per=_PROFILED_CALLS)
            require(ours and theirs, f"{case}: the profiler saw no kernel")
            by_kind: Counter[str] = Counter()
            for row in ours:
                # TVM names a function's kernels NAME_kernel, NAME_kernel_1 and so on.
                row |= self.manifest["kernels"].get(row["name"].rpartition("_kernel")[0], {})
                by_kind[f"{row['kind']}_us"] += row["total_us"]
            kernels[case] = {"ours": ours, "torch": theirs}
            figures[case] = {}
            for side, rows in kernels[case].items():
                figures[case][f"{side}_us"] = sum(row["total_us"] for row in rows)
                figures[case][f"{side}_launches"] = sum(row["count"] for row in rows)
            figures[case] |= dict(by_kind.most_common(5))
        return {"figures": figures, "kernels": kernels}
