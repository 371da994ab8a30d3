"""Runs exported graphs in MXNet, to get the outputs that a bundle has to match."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np


def _array(value: np.ndarray) -> Any:
    array = mx.nd.empty(value.shape, dtype=value.dtype)
    if value.size:
        array._sync_copyfrom(value)
    return array


def run(
    symbol_json: str, arrays: list[dict[str, np.ndarray]], weights: Any
) -> list[list[np.ndarray]]:
    flag = json.loads(symbol_json).get("attrs", {}).get("is_np_shape", [0, 0])[1]
    mx.npx.set_np(shape=bool(flag), array=False)
    symbol = (getattr(mx.sym, "fromjson", None) or mx.sym.load_json)(symbol_json)
    names = symbol.list_inputs()
    fixed = {name: _array(weights[name]) for name in set(names) if name in weights}
    results = []
    for inputs in arrays:
        values = {**fixed, **{name: _array(value) for name, value in inputs.items()}}
        if absent := [name for name in names if name not in values]:  # labels of training heads
            known = {name: values[name].shape for name in names if name in values}
            shapes = dict(zip(symbol.list_arguments(), symbol.infer_shape(**known)[0]))
            values.update({name: mx.nd.zeros(shapes[name]) for name in absent})
        outputs = mx.nd.CachedOp(symbol)(*(values[name] for name in names))
        results.append([x.asnumpy() for x in (outputs if isinstance(outputs, list) else [outputs])])
    return results


def reference(symbol: str, weights: str, inputs: list[str], outputs: list[str]) -> str:
    """Reads and writes `.npz` files, and gives MXNet's version."""
    arrays = [dict(np.load(path)) for path in inputs]
    with np.load(weights) as stored:
        results = run(Path(symbol).read_text(), arrays, stored)
    for path, values in zip(outputs, results):
        np.savez(path, *values)
    return str(mx.__version__)
