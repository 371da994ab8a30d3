"""Converts one model of each family in MXNet 1.9.1's vision zoo, and GluonCV's segmentation models.

Each is exported with seeded weights, so nothing is downloaded, and converted with `--strict`, which
compares it with MXNet. The time is CPU time, user and system, of that command and its children.

PYTHON is an interpreter with mxnet 1.9.1, and for the segmentation models gluoncv 0.10. It runs
this file too, which therefore imports only the standard library at the top.
"""

from __future__ import annotations

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

# The side of each model's square image.
CLASSIFIERS = {
    "alexnet": 224,
    "densenet121": 224,
    "inceptionv3": 299,
    "mobilenet0.25": 224,
    "mobilenetv2_0.25": 224,
    "resnet18_v1": 224,
    "resnet18_v2": 224,
    "squeezenet1.1": 224,
    "vgg11": 224,
    "vgg11_bn": 224,
}
SEGMENTERS = {"deeplab_resnet50_ade": 240, "psp_resnet50_ade": 240}
SIDES = CLASSIFIERS | SEGMENTERS


def export(name: str, prefix: str) -> None:
    """Runs in the old interpreter."""
    import mxnet as mx

    mx.random.seed(0)
    side = SIDES[name]
    if name in SEGMENTERS:
        from gluoncv import model_zoo

        net = model_zoo.get_model(name, pretrained=False, pretrained_base=False, crop_size=side)
    else:
        net = mx.gluon.model_zoo.vision.get_model(name)
    # With the default, activations fade to nothing, and any output would be within tolerance.
    net.initialize(mx.init.Xavier("gaussian", "in", 2), force_reinit=True)
    net.hybridize()
    net(mx.nd.zeros((1, 3, side, side)))
    mx.nd.waitall()
    net.export(prefix)


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def convert(name: str, python: str, folder: Path) -> bool:
    """Prints the model's line of the table, and says whether it converted."""
    prefix, side = folder / name, SIDES[name]
    exporting = [python, __file__, python, name, "--export", str(prefix)]
    subprocess.run(exporting, stdout=sys.stderr, check=True)  # GluonCV prints as it builds
    command = [sys.executable, "-m", "convertkit", "convert", f"{prefix}-symbol.json", "--strict"]
    command += ["--input", f"data=1,3,{side},{side}", "-o", str(folder / "bundle")]
    before = children_seconds()
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    seconds = children_seconds() - before
    print(
        f"| `{name}` | {'failed' if done.returncode else 'verified'} | {seconds:.0f} |", flush=True
    )
    if done.returncode:
        print(done.stdout + done.stderr, file=sys.stderr)
    return not done.returncode


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", metavar="PYTHON")
    parser.add_argument("models", nargs="*", help=f"by default all of: {', '.join(SIDES)}")
    parser.add_argument("--export", metavar="PREFIX", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.models) - SIDES.keys():
        parser.error(f"unknown models: {', '.join(sorted(unknown))}")
    if args.export:
        export(args.models[0], args.export)
        return 0
    print("| Model | Result | CPU seconds |\n|---|---|--:|", flush=True)
    results = []
    for name in args.models or SIDES:
        with tempfile.TemporaryDirectory() as folder:
            results.append(convert(name, args.python, Path(folder)))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
