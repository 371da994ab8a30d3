"""Runs one benchmark. `python -m benchmarks NAME --help` describes it."""

from __future__ import annotations

import argparse
import importlib
import sys

# By name: the module, whose `main` reads the rest of the command line, and what it measures.
BENCHMARKS = {
    "speed": ("speed", "time and peak memory of every kind of model, beside its peers"),
    "scaling": ("scaling", "the time at ten times the batch"),
    "serving": ("serving", "the server's throughput and latency, beside predict's"),
    "soak": ("soak", "the server's answers and memory over many requests, good and bad"),
    "roofline": ("roofline", "how near each kernel is to the machine's limits"),
    "accuracy": ("accuracy", "published models beside Transformers"),
    "rounding": ("rounding", "the error of lower precisions, at each token"),
    "conversion": ("conversion", "how the time of converting grows with the graph"),
    "vision": ("vision", "the time of converting and verifying the vision zoos' models"),
    "gpu": ("gpu.build", "packs the GPU check into one file, to run on a GPU"),
}


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="\n".join(f"{name:12}{about}" for name, (_, about) in BENCHMARKS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("name", choices=BENCHMARKS, metavar="NAME")
    name = parser.parse_args(sys.argv[1:2] or ["--help"]).name
    module, _ = BENCHMARKS[name]
    sys.argv = [f"{parser.prog} {name}", *sys.argv[2:]]
    return importlib.import_module(f"benchmarks.{module}").main() or 0


if __name__ == "__main__":
    sys.exit(main())
