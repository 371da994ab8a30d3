"""Exports GluonCV's detectors with seeded weights, and converts each with `--strict`.

    python benchmarks/detectors.py OLD/bin/python

OLD is an environment with mxnet 1.9.1, numpy 1.23.5 and gluoncv 0.10. The time is the user and
system time of `convertkit convert` and its children, so it includes verifying against MXNet.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

# The height and width at which each model is converted.
MODELS = {
    "ssd_512_mobilenet1.0_voc": (512, 512),
    "ssd_300_vgg16_atrous_voc": (300, 300),
    "yolo3_mobilenet1.0_voc": (416, 416),
    "faster_rcnn_resnet50_v1b_voc": (600, 800),
}

# He's initialisation keeps the scores apart. With the default one, they all end up equal. A scale
# below 1 in the last norm of each residual block keeps the activations from growing.
EXPORT = """
import sys
import gluoncv, mxnet as mx, numpy as np

name, prefix, height, width = sys.argv[1:]
mx.random.seed(0)
np.random.seed(0)
net = gluoncv.model_zoo.get_model(name, pretrained=False, pretrained_base=False)
for key, parameter in net.collect_params(".*_(gamma|var|beta|mean|bias)$").items():
    parameter.init = "ones" if key.endswith(("gamma", "var")) else "zeros"
net.initialize(mx.init.Xavier("gaussian", "in", 2))

def damp(block):
    if hasattr(block, "bn3"):
        block.bn3.gamma.initialize(mx.init.Constant(0.25), force_reinit=True)

net.apply(damp)
net.hybridize()
net(mx.nd.zeros((1, 3, int(height), int(width))))
net.export(prefix)
"""


def export(python: str, name: str, folder: Path) -> Path:
    symbol = folder / f"{name}-symbol.json"
    if not (folder / f"{name}-0000.params").exists():
        arguments = map(str, (name, folder / name, *MODELS[name]))
        subprocess.run([python, "-W", "ignore", "-c", EXPORT, *arguments], check=True)
    return symbol


def convert(symbol: Path, size: tuple[int, int], bundle: Path) -> tuple[bool, float]:
    """Whether the model converted and verified, and the seconds of CPU time that took."""
    shape = "data=1,3,{},{}".format(*size)
    command = ["convert", str(symbol), "--input", shape, "--strict", "-o", str(bundle)]
    before = os.times()
    done = subprocess.run([sys.executable, "-m", "convertkit", *command], stdout=sys.stderr)
    after = os.times()
    seconds = after.children_user - before.children_user
    return done.returncode == 0, seconds + after.children_system - before.children_system


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("python", help="an interpreter that has MXNet 1.9.1 and GluonCV")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--exports", type=Path, help="a folder that keeps exports between runs")
    arguments = parser.parse_args()
    failures = 0
    print("| Model | Input | Verified | CPU time, s |\n|---|---|---|--:|", flush=True)
    with tempfile.TemporaryDirectory() as work:
        folder = arguments.exports or Path(work)
        folder.mkdir(parents=True, exist_ok=True)
        for name in arguments.models:
            symbol = export(arguments.python, name, folder)
            passed, seconds = convert(symbol, MODELS[name], Path(work, name))
            failures += not passed
            size = "{} x {}".format(*MODELS[name])
            print(
                f"| `{name}` | {size} | {'yes' if passed else 'NO'} | {seconds:.0f} |", flush=True
            )
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
