"""The GPU's own time, by PyTorch's events and its profiler, which sees all of a process's kernels.

PyTorch is imported late, because the steps that do without it import this module too.
"""

from __future__ import annotations

import json
import os
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

Call = Callable[[], Any]
Event = dict[str, Any]  # as in a Chrome trace

_ON_DEVICE = ("kernel", "gpu_memcpy", "gpu_memset")
_LAUNCH = ("grid", "block", "registers per thread", "shared memory")


def captured(call: Call) -> Call:
    """Queues a PyTorch call as a graph, and does not wait. The call must have run before."""
    import torch

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return graph.replay


def by_events(launch: Call, rounds: int) -> float:
    """Median milliseconds. The launches are queued back to back, so the host's time is hidden."""
    import torch

    events = [torch.cuda.Event(enable_timing=True) for _ in range(rounds + 1)]
    for event in events:
        launch()
        event.record()
    torch.cuda.synchronize()
    return statistics.median(events[n].elapsed_time(events[n + 1]) for n in range(rounds))


def trace(call: Call, times: int) -> list[Event]:
    """The kernels and copies of so many calls. Each call must wait for its result."""
    from torch import profiler

    os.environ["TEARDOWN_CUPTI"] = "0"  # starting CUPTI again can crash a process that has graphs
    with profiler.profile(activities=[profiler.ProfilerActivity.CUDA]) as recording:
        for _ in range(times):
            call()
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "trace.json")
        recording.export_chrome_trace(str(file))
        events = json.loads(file.read_text())["traceEvents"]
    return [event for event in events if event.get("cat") in _ON_DEVICE]


def kernel_table(events: Sequence[Event], less: Sequence[Event] = (), *, per: int) -> list[Event]:
    """A row for each kernel and grid, the slowest first, for one of `per` calls or tokens.

    `less` is the trace of a shorter run, whose launches are subtracted.
    """
    rows: defaultdict[str, Event] = defaultdict(lambda: {"count": 0, "total_us": 0.0})
    for sign, group in ((1, events), (-1, less)):
        for event in group:
            launch = {key: event["args"][key] for key in _LAUNCH if key in event.get("args", {})}
            row = rows[f"{event['name']} {launch}"]
            row |= {"name": event["name"][:200], "kind": event["cat"], **launch}
            row["count"] += sign
            row["total_us"] += sign * event["dur"]
    table = [row for row in rows.values() if row["count"] > 0]
    for row in table:
        row["mean_us"] = round(row["total_us"] / row["count"], 2)
        row["count"], row["total_us"] = row["count"] / per, round(row["total_us"] / per, 2)
    return sorted(table, key=lambda row: -row["total_us"])
