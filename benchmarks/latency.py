"""BERT-base and BART-base beside MXNet, PyTorch, ONNX Runtime and OpenVINO, on real text."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from harness import HERE, Worker, bundle, parser, race

import convertkit
from convertkit.config.recipe import Recipe
from convertkit.sources import writing

MODELS = {"bert": "google-bert/bert-base-uncased", "bart": "facebook/bart-base"}
PEERS = {
    "fp32": ["onnxruntime", "openvino", "torch", "mxnet"],
    "bf16": ["openvino"],
    "int8": ["onnxruntime"],
    "skip-padding": ["onnxruntime", "openvino"],
}


def text_request(tokenizer: Any, lengths: list[int]) -> dict[str, Any]:
    texts = (HERE / "texts.txt").read_text().splitlines()
    rows = []
    for number, length in enumerate(lengths):
        ids = tokenizer.encode(" ".join(texts[number:] + texts[:number])).ids
        rows.append(ids[: length - 1] + ids[-1:] + [0] * (max(lengths) - length))
    return {"ids": rows, "lengths": lengths, "shifted": [[2, *row[:-1]] for row in rows]}


def accuracy(
    worker: Worker, reference: Worker, request: dict[str, Any], work: Path
) -> dict[str, float]:
    """Against PyTorch in fp32, at valid positions."""
    valid = np.arange(max(request["lengths"])) < np.array(request["lengths"])[:, None]
    results = []
    for engine in (worker, reference):
        engine.ask(save=work / "result.npy", **request)
        results.append(np.load(work / "result.npy")[valid].astype(np.float64).ravel())
    got, want = results
    return {
        "error": float(abs(got - want).max()),
        "cosine": float(got @ want / np.linalg.norm(got) / np.linalg.norm(want)),
    }


def measure(options: argparse.Namespace, name: str, mode: str) -> Iterator[dict[str, Any]]:
    skips = mode == "skip-padding"
    precision, prefix = "fp32" if skips else mode, options.work / name
    folder = bundle(options.work, f"{name}-{mode}", name, precision=precision, skip_padding=skips)
    model = convertkit.load(folder)
    engines = ["convertkit", *(x for x in PEERS[mode] if x in options.engines)]
    if "mxnet" in engines:
        writing.trace(Recipe(source=name, force=True), prefix)
    inputs = [spec["name"] for spec in model.manifest["inputs"]]
    setup = {
        "model": MODELS[name],
        "precision": precision,
        "bundle": folder,
        "prefix": prefix,
        "inputs": inputs,
    }
    workers = {engine: Worker(options, engine, **setup) for engine in engines}
    reference = workers.get("torch") or Worker(options, "torch", **setup)
    shapes = (
        [[length] * batch for batch in options.batches for length in options.lengths]
        if mode == "fp32"
        else [[128]]
    )
    for lengths in [list(range(16, 129, 16))] if skips else shapes:
        request, tokens = text_request(model.text.tokenizer, lengths), len(lengths) * max(lengths)
        rounds, calls = (options.rounds, 3) if tokens <= 128 else (max(options.rounds // 2, 1), 1)
        row = {
            "model": name,
            "mode": mode,
            "batch": len(lengths),
            "length": max(lengths),
            "ms": race(workers, rounds, calls, **request),
        }
        if max(lengths) == 128 and (skips or len(lengths) == 1):
            row["accuracy"] = {
                engine: accuracy(worker, reference, request, options.work)
                for engine, worker in workers.items()
            }
        yield row | {"engines": [worker.about for worker in workers.values()]}
    for worker in {*workers.values(), reference}:
        worker.close()


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--models", nargs="+", default=list(MODELS))
    arguments.add_argument("--modes", nargs="+", default=list(PEERS))
    arguments.add_argument("--engines", nargs="+", default=PEERS["fp32"])
    arguments.add_argument("--batches", nargs="+", type=int, default=[1, 8])
    arguments.add_argument("--lengths", nargs="+", type=int, default=[16, 128, 512])
    options = arguments.parse_args()
    rows = []
    for name in options.models:
        for mode in options.modes:
            for row in measure(options, name, mode):
                ours, *peers = row["ms"].values()
                times = ", ".join(f"{engine} {ms:.1f}" for engine, ms in row["ms"].items())
                print(
                    f"{name} {mode} {row['batch']}x{row['length']}: {times} ms; "
                    f"ours over the fastest peer {ours / min(peers):.2f}",
                    flush=True,
                )
                for engine, found in row.get("accuracy", {}).items():
                    print(
                        f"    {engine}: largest error {found['error']:.1e}, "
                        f"cosine {found['cosine']:.5f}"
                    )
                rows.append(row)
    (options.work / "latency.json").write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
