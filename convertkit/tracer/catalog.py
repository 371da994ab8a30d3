"""Builds a catalog model, accounts for every weight, and traces its functions."""

from __future__ import annotations

import importlib
import json
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import mxnet as mx
import numpy as np

from .exports import Rejected, save_symbol
from .models.parts import Model


def _listed(title: str, names: list[str]) -> list[str]:
    more = f" and {len(names) - 6} more" if len(names) > 6 else ""
    return [f"{title}: {', '.join(names[:6])}{more}"] if names else []


def _load(block: Model, stored: Any) -> tuple[dict[str, str], list[str]]:
    """Loads the block's weights. Gives each parameter's saved name, and the unused weights.

    Only weights that belong to other heads may be unused.
    """
    parameters = block.collect_params()
    sources: dict[str, str] = {}
    spare: list[str] = []
    unexpected: list[str] = []
    misfits = []
    # Under an attribute that this head uses, a weight that it does not know is never another's.
    others = tuple(x for x in block.other_heads if not any(y.startswith(x) for y in parameters))
    for key in stored.files:
        name = block.tied.get(key, key)
        if name not in parameters:
            (spare if name.startswith(others) else unexpected).append(key)
        elif name in sources:
            if not np.array_equal(stored[key], stored[sources[name]]):
                misfits.append(f"{key} differs from {sources[name]}, to which it is tied")
        else:
            value, sources[name] = stored[key], key
            if value.shape == parameters[name].shape:
                parameters[name].set_data(mx.np.array(value, dtype="float32"))
            else:
                misfits.append(f"{key} is {value.shape}, not {parameters[name].shape}")
    missing = [name for name in parameters if name not in sources]
    if (
        problems := _listed("missing", missing)
        + _listed("unexpected", unexpected)
        + _listed("wrong", misfits)
    ):
        raise Rejected("the weights do not fit the model; " + "; ".join(problems))
    return sources, spare


def _randomize(block: Model, path: str) -> None:
    random, values = np.random.default_rng(0), {}
    for name, parameter in block.collect_params().items():
        scale = 0.1 if len(parameter.shape) == 1 else parameter.shape[1] ** -0.5
        values[name] = random.standard_normal(parameter.shape, np.float32) * scale + np.float32(
            name.endswith("gamma")
        )
    np.savez(path, **values)


def _trace(block: Model, function: str, path: Path, names: dict[str, str]) -> dict[str, Any]:
    inputs, outputs = block.signature(function)
    example = {"batch": 2, "beams": 2, "rows": 4, **block.least_sizes, **block.example_sizes}
    arrays = [
        mx.np.ones(
            [size if isinstance(size, int) else example.get(size, 3) for size in x.shape],
            dtype=x.dtype,
        )
        for x in inputs
    ]
    block.function = function
    block.hybridize()
    block(*arrays)
    symbol, _ = block.export(None)
    save_symbol(symbol.tojson(), path, [x.name for x in inputs], names)
    return {"symbol": str(path), "inputs": [x._asdict() for x in inputs], "outputs": outputs}


def catalog(models: list[dict[str, Any]]) -> list[dict[str, Any]]:
    mx.npx.set_np()
    return [_one(**model) for model in models]


def _built(definition: str, config: dict[str, Any], head: str) -> Any:
    module, _, name = definition.partition(".")
    kind = getattr(importlib.import_module(f".models.{module}", __package__), name)
    return kind(json.loads(json.dumps(config), object_hook=lambda d: SimpleNamespace(**d)), head)


def parameter_names(models: list[dict[str, Any]]) -> list[list[str]]:
    mx.npx.set_np()
    blocks = (_built(x["definition"], x["config"], x["head"]) for x in models)
    return [[*block.collect_params(), *block.tied] for block in blocks]


def _one(
    definition: str, config: dict[str, Any], head: str, weights: str, random: bool, prefix: str
) -> dict[str, Any]:
    block = _built(definition, config, head)
    block.setattr("grad_req", "null")
    if random:
        _randomize(block, weights)
    for parameter in block.collect_params().values():
        parameter.initialize(mx.init.Zero())
    with np.load(weights) as stored:
        names, spare = _load(block, stored)
    functions = {
        name: _trace(block, name, Path(f"{prefix}-{name}.json"), names)
        for name in block.functions()
    }
    layout = "TN" if block.time_first else "NT"
    sizes = {"bounds": block.bounds(), "least": block.least_sizes}
    return {"functions": functions, "layout": layout, "spare": spare, **sizes}
