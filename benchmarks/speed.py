"""Every kind of model beside its peers, in one table. The outputs of all engines are checked.

The table goes to standard output, and all figures to speed.json in --work. The exit status is 1
if an engine's outputs are wrong.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import pickle
import sys
from pathlib import Path
from typing import Any

from benchmarks import scaling
from benchmarks.engines import Request
from benchmarks.harness import agreement, bundles
from benchmarks.harness.tables import figure, markdown
from benchmarks.harness.workers import CHECKOUT, Worker, first_of, race
from benchmarks.harness.workloads import Workload
from convertkit.runtime.host import cpu_flags

Result = dict[str, Any]
Build = tuple[Path, dict[Workload, Path]]  # a checkout of convertkit, and the bundles that it made

OURS = "Ours"
PEERS = {
    "onnxruntime": "ONNX Runtime",
    "onnxruntime_classifier": "ONNX Runtime",
    "openvino": "OpenVINO",
    "mxnet_1": "MXNet 1.9.1",
    "ctranslate2": "CTranslate2",
    "transformers_pipeline": "Transformers",
}

# Which of these is fastest depends on the CPU, so each is tried. On AMD's, MKL is off by default.
_MKL = {"CT2_USE_MKL": "1", "CT2_USE_EXPERIMENTAL_PACKED_GEMM": "1"}
SETTINGS: dict[str, dict[str, dict[str, Any]]] = {
    "ctranslate2": {
        "one batch": {},
        "a batch for each thread": {"split": True},
        "one batch, packed MKL": {"environment": _MKL},
        "a batch for each thread, packed MKL": {"split": True, "environment": _MKL},
    }
}


def peer(options: argparse.Namespace, row: Workload, engine: str, request: Request) -> Worker:
    """Starts a peer, with the settings that make it fastest."""
    setup = row.setup(options) | {"precision": row.precision, "request": request}
    if engine not in SETTINGS:
        return Worker(options, engine, **setup)
    tried = {name: Worker(options, engine, **setup, **x) for name, x in SETTINGS[engine].items()}
    times = race(tried, 1, 1, warm_up=first_of(request, 4))
    name = min(times, key=times.__getitem__)
    best = tried.pop(name)
    best.about += f" ({name})"
    for worker in tried.values():
        worker.close()
    return best


def original_output(options: argparse.Namespace, row: Workload, request: Request) -> Any:
    """What the model gives in fp32, in the framework that it comes from. It is kept in --work."""
    request = {name: x for name, x in request.items() if name != "per_call"}  # changes no answer
    key = hashlib.sha256(json.dumps(request, default=str).encode()).hexdigest()[:12]
    path = options.work / f"{row.model}-output-{key}.pickle"
    if not path.exists():
        worker = Worker(options, row.original, request=request, **row.setup(options))
        path.write_bytes(pickle.dumps(agreement.output(worker, options.work)))
        worker.close()
    return pickle.loads(path.read_bytes())


def measure(options: argparse.Namespace, row: Workload, builds: dict[str, Build]) -> Result:
    paths = {name: built[row] for name, (_, built) in builds.items()}
    request = row.request(options, paths[OURS])
    want = original_output(options, row, request)
    workers = {
        name: bundles.ours(options, row, paths[name], request, checkout)
        for name, (checkout, _) in builds.items()
    }
    peers = {
        PEERS[engine]: peer(options, row, engine, request)
        for engine in row.peers
        if engine.partition("_")[0] in options.against
    }
    workers |= peers
    warm_up = first_of(request, 32) if row.takes_seconds else None
    times = race(workers, row.rounds(options), row.calls, warm_up)
    outputs = {
        name: agreement.judge(
            agreement.output(worker, options.work), want, row.precision, ours=name in builds
        )
        for name, worker in workers.items()
    }
    peaks = {name: workers[name].peak_bytes(path) / 1e6 for name, path in paths.items()}
    changes = {
        name: agreement.largest_change(workers[OURS], workers[name], options.work)
        for name in builds
        if name != OURS
    }
    for worker in workers.values():
        worker.close()
    growth = None
    if options.ten_times:
        one, ten = scaling.one_and_ten(
            options, scaling.shortened(row), paths[OURS], row.rounds(options)
        )
        growth = ten / one
    return {
        "row": row.name,
        "model": row.title,
        "precision": row.precision,
        "size": row.size,
        "ms": times,
        "ratio": times[OURS] / min(times[name] for name in peers) if peers else None,
        "growth": growth,
        "peak_mb": peaks,
        "outputs": outputs,
        "largest_change": changes,
        "engines": {name: worker.about for name, worker in workers.items()},
    }


def agrees(result: Result) -> bool:
    return all(found["agrees"] for found in result["outputs"].values())


def cells(result: Result) -> dict[str, str]:
    """A line of the table, by column."""
    times, peaks = result["ms"], result["peak_mb"]
    line = {"Model": result["model"], "Precision": result["precision"], "Input": result["size"]}
    line["Outputs"] = "right" if agrees(result) else "WRONG"
    if "changed" in result["outputs"][OURS]:
        line["Outputs"] += f", {result['outputs'][OURS]['changed']} changed"
    line["Peak MB"] = f"{peaks[OURS]:,.1f}"
    for head, key in (("Ratio", "ratio"), ("Ten times the batch", "growth")):
        if result[key] is not None:
            line[head] = f"{result[key]:.2f}"
    for name in peaks:
        if name != OURS:
            line[f"{name}: time over ours"] = f"{times[name] / times[OURS]:.2f}"
            line[f"{name}: peak MB"] = f"{peaks[name]:,.1f}"
            if (change := result["largest_change"][name]) is not None:
                line[f"{name}: largest change"] = f"{change:.1e}"
    return line | {f"{name}, ms": figure(ms) for name, ms in times.items()}


def table(results: list[Result]) -> str:
    lines = [cells(result) for result in results]
    heads = list(dict.fromkeys(head for line in lines for head in line))
    return markdown(heads, ([line.get(head, "") for head in heads] for line in lines), labels=4)


def checkout_at(text: str) -> Path:
    if not Path(text, "convertkit").is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a checkout of convertkit")
    return Path(text).resolve()


def main() -> int:
    arguments = bundles.parser(__doc__)
    arguments.add_argument(
        "--before",
        type=checkout_at,
        metavar="CHECKOUT",
        help="another checkout of convertkit, to race as a further engine",
    )
    arguments.add_argument(
        "--also-target", metavar="TARGET", help="such as x86-64, to race beside the target cpu"
    )
    packages = sorted({engine.partition("_")[0] for engine in PEERS})
    arguments.add_argument(
        "--against",
        nargs="*",
        choices=packages,
        default=packages,
        metavar="PEER",
        help=f"the peers to race, which may be none. By default all of: {', '.join(packages)}",
    )
    arguments.add_argument(
        "--ten-times", action="store_true", help="also give the growth at ten times the batch"
    )
    options = bundles.parse(arguments)
    if "avx512_bf16" not in cpu_flags():
        print("This CPU has no bf16 instructions, so bf16 rows are left out.", file=sys.stderr)
        options.rows = [row for row in options.rows if row.precision != "bf16"]
    builds = {OURS: (CHECKOUT, bundles.build(options, options.work))}
    if options.before:
        folder = options.work / "before"
        builds["Before"] = options.before, bundles.build(options, folder, options.before)
    if target := options.also_target:
        folder = options.work / f"target-{Path(target).stem}"
        builds[target] = CHECKOUT, bundles.build(options, folder, target=target)
    results = []
    for row in options.rows:
        results.append(result := measure(options, row, builds))
        print(row.name, file=sys.stderr)
        for name, found in result["outputs"].items():
            about = name if name in builds else result["engines"][name]
            time = figure(result["ms"][name])
            print(f"  {about}: {time} ms, {agreement.describe(found)}", file=sys.stderr)
        (options.work / "speed.json").write_text(json.dumps(results, indent=1))
    print(table(results))
    return 0 if all(map(agrees, results)) else 1
