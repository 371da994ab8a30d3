"""Traces live model code: a user's factory, or a model of the real GluonNLP package."""

from __future__ import annotations

import inspect
import runpy
import sys
from pathlib import Path
from typing import Any, Iterator

import mxnet as mx
import numpy as np

from . import plain
from .exports import Rejected, initialised, leaves, save_symbol

_GLUON_2 = not mx.__version__.startswith("1.")


def _as_mxnet(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [_as_mxnet(item) for item in value]
    if isinstance(value, np.ndarray):
        return (mx.np if _GLUON_2 or mx.is_np_array() else mx.nd).array(value, dtype=value.dtype)
    return value


def _input_names(inputs: list[Any]) -> list[str]:
    count = len(leaves(inputs))
    return ["data"] if count == 1 else [f"data{n}" for n in range(count)]


def _export(
    block: Any, inputs: list[Any], folder: str, names: list[str] | None = None
) -> dict[str, Any]:
    inputs = _as_mxnet(inputs)
    names, prefix = names or _input_names(inputs), Path(folder, "live")
    examples = {name: x.asnumpy() for name, x in zip(names, leaves(inputs))}
    np.savez(f"{prefix}-examples.npz", **examples)
    symbol = Path(f"{prefix}-symbol.json")
    if isinstance(block, mx.gluon.HybridBlock):
        block.hybridize()
        block(*inputs)
        block.export(str(prefix))
        save_symbol(symbol.read_text(), symbol, names, {})
    else:
        plain.export(block, inputs, names, prefix)
    return {
        "symbol": str(symbol),
        "params": f"{prefix}-0000.params",
        "examples": f"{prefix}-examples.npz",
    }


def _made(path: str, function: str) -> tuple[Any, list[Any]]:
    sys.path.insert(0, str(Path(path).parent))
    # The factory runs again for verification, and has to draw the same numbers then.
    np.random.seed(0)
    mx.random.seed(0)
    make = runpy.run_path(path).get(function)
    if not callable(make):
        raise Rejected(f"{path} has no function '{function}'")
    made = make()
    if not isinstance(made, (list, tuple)) or len(made) < 2:
        raise Rejected(f"{function}() must return a Gluon block and its example inputs")
    block, *inputs = made
    if not isinstance(block, mx.gluon.Block):
        raise Rejected(f"only a Gluon block can be traced, and this is a {type(block).__name__}")
    if len(inputs) == 1 and isinstance(inputs[0], (list, tuple)):
        inputs = list(inputs[0])
    return block, inputs


def factory(path: str, function: str, weights: str | None, folder: str) -> dict[str, Any]:
    block, inputs = _made(path, function)
    if weights:
        block.load_parameters(weights)
    answer = _export(block, inputs, folder)
    # A HybridBlock of 1.x is traced on symbols, which have no sizes or values to freeze.
    if not _GLUON_2 and isinstance(block, mx.gluon.HybridBlock):
        return answer
    traced = Path(folder, "traced.npz")
    np.savez(traced, **{name: x.data().asnumpy() for name, x in initialised(block).items()})
    return {**answer, "factory": {"path": path, "function": function, "traced": str(traced)}}


def _in_place_of(examples: Any, arrays: Iterator[Any]) -> Any:
    if isinstance(examples, (list, tuple)):
        return [_in_place_of(item, arrays) for item in examples]
    if not isinstance(examples, mx.nd.NDArray):
        return examples
    array = next(arrays)
    module = mx.np if isinstance(examples, mx.np.ndarray) else mx.nd
    return module.array(array, dtype=array.dtype)


def eager(path: str, function: str, traced: str, cases: list[str]) -> list[bool]:
    """Runs the block on each CASE.inputs, and writes CASE.npz. Tells for each whether it ran."""
    block, examples = _made(path, function)
    examples, parameters = _as_mxnet(examples), block._collect_params_with_prefix()
    block.hybridize(False)
    for name, value in np.load(traced).items():
        array = (mx.np if mx.is_np_array() else mx.nd).array(value, dtype=value.dtype)
        parameters[name]._load_init(array, mx.cpu())

    def ran(case: str) -> bool:
        given = np.load(f"{case}.inputs")
        inputs = _in_place_of(examples, (given[name] for name in _input_names(examples)))
        try:
            np.savez(f"{case}.npz", *(x.asnumpy() for x in leaves(block(*inputs))))
        except (mx.MXNetError, AssertionError, ValueError, TypeError, IndexError):
            return False
        return True

    return [ran(case) for case in cases]


def _model_of_1(nlp: Any, name: str, weights: str | None, config: dict[str, Any]) -> Any:
    mx.npx.set_np()
    registry = nlp.models.base.BACKBONE_REGISTRY
    classes = [
        registry.get(key)[0] for key in registry.list_keys() if name in registry.get(key)[2]()
    ]
    if not classes:
        raise Rejected(f"gluonnlp {nlp.__version__} has no model '{name}'")
    if weights:
        module = sys.modules[classes[0].__module__]
        settings = module.PRETRAINED_URL[name]["cfg"]
    else:
        _, settings, _, weights, _ = nlp.models.get_backbone(name)
    settings = settings.clone()
    settings.merge_from_other_cfg(type(settings)(config))
    return classes[0].from_cfg(settings), weights


def _model_of_0(nlp: Any, name: str, weights: str | None, keywords: dict[str, Any]) -> Any:
    options = dict(keywords)
    size = options.pop("vocab_size", None)
    if weights and not size:
        stored = {} if weights == "random" else mx.nd.load(weights)
        tables = [
            x
            for key, x in stored.items()
            if key.startswith(("word_embed", "embedding", "decoder.0", "decoder.3"))
        ]
        size = max((len(table) for table in tables), default=None)
        if size is None:
            raise Rejected(
                "the size of the vocabulary is unknown; put `vocab_size: "
                "N` in a --model-config file"
            )
    if weights:  # a stand-in of the right size, so that nothing is downloaded
        options["vocab"] = nlp.Vocab(dict.fromkeys(map(str, range(size - 4)), 1))
        options["dataset_name"] = None
    return nlp.model.get_model(name, pretrained=not weights, **options)[0], weights


def _example(name: str, position: int) -> np.ndarray | None:
    """An example value for an argument of a GluonNLP model's `forward`, or None to omit it."""
    if "valid_length" in name:
        return np.array([5, 3])
    if position == 0 or name in ("token_types", "tgt_data"):
        return np.ones((2, 7 if name == "tgt_data" else 5))
    return None


def gluonnlp(
    name: str, weights: str | None, config: dict[str, Any], keywords: dict[str, Any], folder: str
) -> dict[str, Any]:
    """Exports a zoo model. 1.0 takes `config`, and 0.x takes `keywords` for its `get_model`."""
    import gluonnlp as nlp

    old = nlp.__version__.startswith("0.")
    if old:
        block, weights = _model_of_0(nlp, name, weights, keywords)
    else:
        block, weights = _model_of_1(nlp, name, weights, config)
    if weights == "random":
        block.initialize(mx.init.Normal(0.05))
    elif weights:
        block.load_parameters(weights, ignore_extra=True)
    method = block.hybrid_forward if old and hasattr(block, "hybrid_forward") else block.forward
    arguments = [key for key in inspect.signature(method).parameters if key != "F"]
    examples: dict[str, Any] = {}
    for position, argument in enumerate(arguments):
        if (value := _example(argument, position)) is not None:
            examples[argument] = value.astype("float32" if old else "int32")
        elif argument == "states" and not old:
            examples[argument] = block(
                mx.np.ones((2, 3), dtype="int32"), block.init_states(2, mx.cpu())
            )[1]
    return _export(block, list(examples.values()), folder, list(examples))
