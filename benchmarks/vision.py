"""Converts models of MXNet 1.9.1's vision zoo and of GluonCV, with seeded weights.

Each is converted with `--strict`, which compares it with MXNet. The time is the CPU time of that
command and its children. The exit status is 1 if a model fails.
"""

from __future__ import annotations

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness.tables import markdown
from benchmarks.harness.workers import CHECKOUT

# The kind of each model, and the height and width of its image.
MODELS = {
    "alexnet": ("classifier", 224, 224),
    "densenet121": ("classifier", 224, 224),
    "inceptionv3": ("classifier", 299, 299),
    "mobilenet0.25": ("classifier", 224, 224),
    "mobilenetv2_0.25": ("classifier", 224, 224),
    "resnet18_v1": ("classifier", 224, 224),
    "resnet18_v2": ("classifier", 224, 224),
    "squeezenet1.1": ("classifier", 224, 224),
    "vgg11": ("classifier", 224, 224),
    "vgg11_bn": ("classifier", 224, 224),
    "deeplab_resnet50_ade": ("segmenter", 240, 240),
    "psp_resnet50_ade": ("segmenter", 240, 240),
    "ssd_512_mobilenet1.0_voc": ("detector", 512, 512),
    "ssd_300_vgg16_atrous_voc": ("detector", 300, 300),
    "yolo3_mobilenet1.0_voc": ("detector", 416, 416),
    "faster_rcnn_resnet50_v1b_voc": ("detector", 600, 800),
}


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def convert(name: str, python: str, folder: Path) -> tuple[bool, float]:
    """Whether the model converted and verified, and the seconds of CPU time that took."""
    kind, height, width = MODELS[name]
    exporter, prefix = CHECKOUT / "benchmarks/engines/vision_models.py", folder / name
    exporting = [python, "-W", "ignore", exporter, kind, name, prefix, str(height), str(width)]
    subprocess.run(exporting, stdout=sys.stderr, check=True)  # GluonCV prints as it builds
    command = [sys.executable, "-m", "convertkit", "convert", f"{prefix}-symbol.json", "--strict"]
    command += ["--input", f"data=1,3,{height},{width}", "-o", str(folder / "bundle")]
    before = children_seconds()
    done = subprocess.run(command, stdout=sys.stderr, check=False)
    return done.returncode == 0, children_seconds() - before


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "python", help="an interpreter with mxnet 1.9.1, and but for classifiers gluoncv 0.10"
    )
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    options, results = parser.parse_args(), {}
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            results[name] = convert(name, options.python, Path(folder))
    rows = (
        [name, "verified" if verified else "FAILED", f"{seconds:.0f}"]
        for name, (verified, seconds) in results.items()
    )
    print(markdown(["Model", "Result", "CPU seconds"], rows, labels=2))
    return 0 if all(verified for verified, _ in results.values()) else 1
