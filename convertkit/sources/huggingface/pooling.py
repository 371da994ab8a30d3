"""What a sentence-transformers folder does to the token states: pooling, dense layers, a norm."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from convertkit.errors import BadInput
from convertkit.graph.params import Arrays
from convertkit.sources.hub import read_json
from convertkit.sources.huggingface.weights import read_weights

MODULES = "modules.json"

# Several modes are joined in this order.
_MODES = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_ACTIVATIONS = {
    "Identity": None,
    "Tanh": "tanh",
    "ReLU": "relu",
    "GELU": "gelu",
    "Sigmoid": "sigmoid",
}


@dataclass
class Pooling:
    modes: list[str] = field(default_factory=list)
    steps: list[dict[str, Any]] = field(default_factory=list)  # after pooling: dense or normalize
    arrays: Arrays = field(default_factory=dict)
    text: dict[str, Any] = field(default_factory=dict)


def _optional(path: Path) -> dict[str, Any]:
    return dict(read_json(path)) if path.is_file() else {}


def _modes(path: Path) -> list[str]:
    config = read_json(path)
    flagged = [mode for key, mode in _MODES.items() if config.get(key, mode == "mean")]
    named = config.get("pooling_mode") or flagged
    modes = [named] if isinstance(named, str) else list(named)
    if not modes or not set(modes) <= set(_MODES.values()):
        raise BadInput(f"{path}: the pooling {modes} is not implemented")
    return modes


def _add_dense(pooling: Pooling, folder: Path) -> None:
    config, arrays = read_json(folder / "config.json"), read_weights(folder)
    activation = str(config.get("activation_function", "Tanh")).rpartition(".")[2]
    if (
        activation not in _ACTIVATIONS
        or not {"linear.weight"} <= arrays.keys() <= {"linear.weight", "linear.bias"}
        or config.get("use_residual")
    ):
        raise BadInput(
            f"{folder}: a dense layer must be plain, with one of {', '.join(_ACTIVATIONS)}"
        )
    prefix = f"after_pooling.{len(pooling.steps)}"
    pooling.arrays |= {name.replace("linear", prefix): x for name, x in arrays.items()}
    shape, biased = list(arrays["linear.weight"].shape), "linear.bias" in arrays
    pooling.steps.append({"shape": shape, "bias": biased, "activation": _ACTIVATIONS[activation]})


def read_pooling(folder: Path) -> Pooling:
    pooling = Pooling()
    for number, module in enumerate(read_json(folder / MODULES, list)):
        described = module if isinstance(module, dict) else {}
        kind, path = (
            str(described.get("type")).rpartition(".")[2],
            folder / str(described.get("path", "")),
        )
        if (number, kind) == (1, "Pooling"):
            pooling.modes = _modes(path / "config.json")
        elif number > 1 and kind == "Dense":
            _add_dense(pooling, path)
        elif number > 1 and kind == "Normalize":
            pooling.steps.append({"shape": None})
        elif (number, kind, path) != (0, "Transformer", folder):
            raise BadInput(
                f"{folder / MODULES}: the module {kind} in place {number} is not implemented"
            )
    if not pooling.modes:
        raise BadInput(f"{folder / MODULES} has no Pooling module, so it gives no embedding")
    whole = _optional(folder / "config_sentence_transformers.json")
    if whole.get("prompts", {}).get(whole.get("default_prompt_name")) or whole.get("truncate_dim"):
        key = "truncate_dim" if whole.get("truncate_dim") else "default_prompt_name"
        raise BadInput(f"{folder}: {key}={whole[key]} is not implemented")
    reading = _optional(folder / "sentence_bert_config.json")
    if longest := reading.get("max_seq_length"):
        pooling.text["longest"] = longest
    if reading.get("do_lower_case"):
        pooling.text["lower"] = True
    return pooling
