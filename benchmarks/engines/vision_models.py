"""Exports a model of MXNet's or GluonCV's zoo with seeded weights. Nothing is downloaded.

It runs with MXNet 1.9.1, and takes KIND NAME PREFIX HEIGHT WIDTH.
"""

from __future__ import annotations

import sys
from typing import Any

import mxnet as mx
import numpy as np

# With the default initialisation, activations fade to nothing and any output is within tolerance.
HE = mx.init.Xavier("gaussian", "in", 2)


def _from_gluoncv(name: str, **options: Any) -> Any:
    from gluoncv import model_zoo

    return model_zoo.get_model(name, pretrained=False, pretrained_base=False, **options)


def _damp(block: Any) -> None:
    """A scale below 1 in the last norm of a residual block keeps the activations from growing."""
    if hasattr(block, "bn3"):
        block.bn3.gamma.initialize(mx.init.Constant(0.25), force_reinit=True)


def _initialised(kind: str, name: str, height: int) -> Any:
    if kind == "detector":
        net = _from_gluoncv(name)
        for key, parameter in net.collect_params(".*_(gamma|var|beta|mean|bias)$").items():
            parameter.init = "ones" if key.endswith(("gamma", "var")) else "zeros"
        net.initialize(HE)
        return net.apply(_damp)
    if kind == "segmenter":
        net = _from_gluoncv(name, crop_size=height)
    else:
        net = mx.gluon.model_zoo.vision.get_model(name)
    net.initialize(HE, force_reinit=True)
    return net


def export(kind: str, name: str, prefix: str, height: int, width: int) -> None:
    mx.random.seed(0)
    np.random.seed(0)
    net = _initialised(kind, name, height)
    net.hybridize()
    net(mx.nd.zeros((1, 3, height, width)))
    mx.nd.waitall()
    net.export(prefix)


if __name__ == "__main__":
    kind, name, prefix, height, width = sys.argv[1:]
    export(kind, name, prefix, int(height), int(width))
