"""Verifies a CUDA bundle of BERT or BART, then times it beside PyTorch in fp16.

It needs torch, transformers and apache-tvm-ffi, but not convertkit: the bundle's loader runs it.
Inputs and outputs stay on the GPU for all three. PyTorch's weights are seeded, which costs the same
time as trained ones and needs no download.
"""

from __future__ import annotations

import argparse
import runpy
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

Call = Callable[[], Any]


def verify(model: Any) -> None:
    """Loading has checked a bundle that had never run, and raises if it is wrong."""
    verification = model.manifest["verification"]
    if verification["status"] != "passed":
        raise SystemExit(f"the bundle is not verified: {verification['reason']}")
    for row in verification["outputs"]:
        print(f"{row['output']} {row['shape']}: error {row['max_error']:.1e}")


def peer(architecture: str) -> Any:
    torch.manual_seed(0)
    if architecture == "bert":
        return transformers.BertModel(transformers.BertConfig())
    base = {"layers": 6, "attention_heads": 12, "ffn_dim": 3072}
    sizes = {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in base.items()}
    config = transformers.BartConfig(d_model=768, use_cache=False, **sizes)
    return transformers.BartForConditionalGeneration(config)


def graphed(call: Call) -> Call:
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return graph.replay


def contestants(model: Any, theirs: Any, batch: int, length: int) -> dict[str, Call]:
    ids = torch.randint(4, 30000, (batch, length), dtype=torch.int32, device="cuda")
    lengths = torch.full((batch,), length, dtype=torch.int32, device="cuda")
    seq2seq = theirs.config.is_encoder_decoder
    arguments = [ids, lengths, ids, lengths] if seq2seq else [ids, torch.zeros_like(ids), lengths]
    named = dict.fromkeys(["input_ids", *["decoder_input_ids"] * seq2seq], ids.long())

    def eager() -> Any:
        return theirs(**named)

    return {"ours": lambda: model.dlpack(*arguments), "eager": eager, "graphs": graphed(eager)}


def race(calls: dict[str, Call], rounds: int) -> dict[str, float]:
    """Median milliseconds. The first three rounds warm up."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds + 3):
        for name, call in calls.items():
            started = time.perf_counter()
            call()
            torch.cuda.synchronize()
            times[name].append(time.perf_counter() - started)
    return {name: statistics.median(seconds[3:]) * 1e3 for name, seconds in times.items()}


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("bundle", type=Path, help="from `convert bert` or `convert bart`")
    arguments.add_argument("--batches", nargs="+", type=int, default=[1, 32])
    arguments.add_argument("--length", type=int, default=128)
    arguments.add_argument("--rounds", type=int, default=100)
    options = arguments.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no GPU")
    model = runpy.run_path(str(options.bundle / "loader.py"))["load"]()
    verify(model)
    torch.set_grad_enabled(False)
    theirs = peer(model.manifest["source"]["architecture"]).half().cuda().eval()
    print(torch.cuda.get_device_name())
    for batch in options.batches:
        ms = race(contestants(model, theirs, batch, options.length), options.rounds)
        peers = (
            f"{x} {ms[x]:.2f} ms (ratio {ms['ours'] / ms[x]:.2f})" for x in ("eager", "graphs")
        )
        print(f"batch {batch}: ours {ms['ours']:.2f} ms, {', '.join(peers)}")


if __name__ == "__main__":
    main()
