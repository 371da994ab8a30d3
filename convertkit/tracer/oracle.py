"""Runs exported graphs in MXNet, to get the outputs that a bundle has to match."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Callable

import mxnet as mx
import numpy as np

from .exports import without_stack


def _array(value: np.ndarray) -> Any:
    array = mx.nd.empty(value.shape, dtype=value.dtype)
    if value.size:
        array._sync_copyfrom(value)
    return array


def _loaded(symbol_json: str, weights: Any) -> Callable[[dict[str, np.ndarray]], list[np.ndarray]]:
    flag = json.loads(symbol_json).get("attrs", {}).get("is_np_shape", [0, 0])[1]
    mx.npx.set_np(shape=bool(flag), array=False)
    symbol = (getattr(mx.sym, "fromjson", None) or mx.sym.load_json)(symbol_json)
    names = symbol.list_inputs()
    fixed = {name: _array(weights[name]) for name in set(names) if name in weights}

    def call(inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        values = {**fixed, **{name: _array(value) for name, value in inputs.items()}}
        if absent := [name for name in names if name not in values]:  # labels of training heads
            known = {name: values[name].shape for name in names if name in values}
            shapes = dict(zip(symbol.list_arguments(), symbol.infer_shape(**known)[0]))
            values.update({name: mx.nd.zeros(shapes[name]) for name in absent})
        outputs = mx.nd.CachedOp(symbol)(*(values[name] for name in names))
        return [x.asnumpy() for x in (outputs if isinstance(outputs, list) else [outputs])]

    return call


def run(
    symbol_json: str, arrays: list[dict[str, np.ndarray]], weights: Any
) -> list[list[np.ndarray]]:
    return list(map(_loaded(symbol_json, weights), arrays))


def reference(symbol: str, weights: str, cases: list[str]) -> None:
    """For each case, reads the arrays in CASE.inputs, and writes CASE.outputs or CASE.error."""
    with np.load(weights) as stored:
        call = _loaded(Path(symbol).read_text(), stored)
    for case in cases:
        try:
            results = call(dict(np.load(f"{case}.inputs")))
        except (mx.MXNetError, ValueError, TypeError, IndexError) as error:
            Path(f"{case}.error").write_text(without_stack(error)[:600])
        else:
            np.savez(f"{case}.npz", *results)
            Path(f"{case}.npz").replace(f"{case}.outputs")
