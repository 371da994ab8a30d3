"""Runs exported graphs in MXNet, to get the outputs that a bundle has to match."""

from __future__ import annotations

import itertools
import json
import time
from pathlib import Path
from typing import Any, Callable, Dict, Sequence

import mxnet as mx
import numpy as np

from .disturbance import disturbed
from .exports import without_stack

Arrays = Dict[str, np.ndarray]


def _array(value: np.ndarray) -> Any:
    array = mx.nd.empty(value.shape, dtype=value.dtype)
    if value.size:
        array._sync_copyfrom(value)
    return array


def _loaded(
    symbol_json: str,
    weights: Any,
    prepared: Callable[[str, np.ndarray], np.ndarray] = lambda _, array: array,
    flags: Sequence[tuple[str, bool]] = (),
) -> Callable[[Arrays], list[np.ndarray]]:
    flag = json.loads(symbol_json).get("attrs", {}).get("is_np_shape", [0, 0])[1]
    mx.npx.set_np(shape=bool(flag), array=False)
    symbol = (getattr(mx.sym, "fromjson", None) or mx.sym.load_json)(symbol_json)
    names = symbol.list_inputs()
    fixed = {x: _array(prepared(x, weights[x])) for x in dict.fromkeys(names) if x in weights}

    shared = mx.nd.CachedOp(symbol, flags) if flags else None  # static memory serves one shape

    def call(inputs: Arrays) -> list[np.ndarray]:
        values = {**fixed, **{name: _array(value) for name, value in inputs.items()}}
        if absent := [name for name in names if name not in values]:  # labels of training heads
            known = {name: values[name].shape for name in names if name in values}
            shapes = dict(zip(symbol.list_arguments(), symbol.infer_shape(**known)[0]))
            values.update({name: mx.nd.zeros(shapes[name]) for name in absent})
        outputs = (shared or mx.nd.CachedOp(symbol))(*(values[name] for name in names))
        return [x.asnumpy() for x in (outputs if isinstance(outputs, list) else [outputs])]

    return call


def run(symbol_json: str, arrays: list[Arrays], weights: Any) -> list[list[np.ndarray]]:
    return list(map(_loaded(symbol_json, weights), arrays))


def _answer(call: Callable[[Arrays], list[np.ndarray]], inputs: Arrays, case: str) -> None:
    try:
        results = call(inputs)
    except (mx.MXNetError, ValueError, TypeError, IndexError) as error:
        Path(f"{case}.error").write_text(without_stack(error)[:600])
    else:
        np.savez(f"{case}.npz", *results)
        Path(f"{case}.npz").replace(f"{case}.outputs")


def reference(
    symbol: str, weights: str, cases: list[tuple[str, int]], disturbance: dict[str, Any] | None
) -> None:
    """For each case, reads the arrays in CASE.inputs, and writes CASE.outputs or CASE.error.

    With a `disturbance`, inputs and weights get a random error first. Each case comes with the
    number of its draw, and those of one draw share their weights.
    """
    for draw, group in itertools.groupby(cases, lambda case: case[1]):
        random = np.random.default_rng(draw)

        def prepared(name: str, array: np.ndarray, random: Any = random) -> np.ndarray:
            if disturbance is None or name not in disturbance["names"]:
                return array
            by_row = name in disturbance["by_row"]
            return disturbed(array, disturbance["size"], random, by_row)

        with np.load(weights) as stored:
            call = _loaded(Path(symbol).read_text(), stored, prepared)
        for case, _ in group:
            given = np.load(f"{case}.inputs")
            _answer(call, {name: prepared(name, given[name]) for name in given}, case)
        del call  # so that two copies of the weights are never held


def timed(symbol: str, weights: str, inputs: str, outputs: str, calls: int) -> dict[str, Any]:
    """The time of each call from NumPy arrays to NumPy arrays, after three that warm it up."""
    with np.load(weights) as stored:
        flags = [("static_alloc", True), ("static_shape", True)]
        call = _loaded(Path(symbol).read_text(), stored, flags=flags)
    given, milliseconds = dict(np.load(inputs)), []
    for _ in range(3 + calls):
        started = time.perf_counter()
        results = call(given)
        milliseconds.append((time.perf_counter() - started) * 1e3)
    with open(outputs, "wb") as file:
        np.savez(file, *results)
    return {"version": mx.__version__, "milliseconds": milliseconds[3:]}
