"""Hugging Face checkpoints: fetching them, and reading their settings as GluonNLP's."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16, for safetensors)
import safetensors
import safetensors.numpy

from convertkit.errors import BadInput, Unavailable
from convertkit.graph import limits
from convertkit.graph.params import Arrays
from convertkit.runtime.generation.stored import from_generation_config, from_model_config
from convertkit.sources.weight_names import renamed

_FILES = ["config.json", "generation_config.json", "tokenizer.json", "model*.safetensors"]
_MODEL_TYPES = {"roberta": ("roberta", "xlm-roberta"), "t5": ("t5", "mt5")}
_ACTIVATIONS = dict.fromkeys(("gelu_new", "gelu_pytorch_tanh", "gelu_fast"), "gelu(tanh)")

# Settings that would change the computation, and the one value of each that is implemented.
_FIXED = {
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "add_cross_attention": False,
    "inner_group_num": 1,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "normalize_before": False,
    "add_final_layer_norm": False,
    "static_position_embeddings": False,
    "normalize_embedding": True,
    "pruned_heads": {},
}


def download(repository: str) -> Path:
    import huggingface_hub
    from huggingface_hub import errors

    try:
        return Path(huggingface_hub.snapshot_download(repository, allow_patterns=_FILES))
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise BadInput(
            f"the weights '{repository}' are neither a path nor a model that Hugging Face shows"
        ) from None
    except Exception as error:  # the hub passes on whatever its HTTP client raises
        cause = str(error).strip().partition("\n")[0][:200]
        raise Unavailable(
            f"cannot download '{repository}' from Hugging Face: {cause}\n"
            "  Without a network, give --weights a local folder."
        ) from None


def _read_json(path: Path) -> dict[str, Any]:
    limits.check_file(path, limits.GRAPH_BYTES)
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError, RecursionError) as error:
        raise BadInput(f"{path}: not a valid JSON object: {error}") from None


def _read_weights(folder: Path) -> Arrays:
    files = sorted(folder.glob("model*.safetensors"))
    if not files:
        raise BadInput(f"{folder} has no model.safetensors. Pickled weights (.bin) are not read.")
    arrays: Arrays = {}
    for file in files:
        limits.check_file(file, limits.PARAMS_BYTES)
        try:
            arrays |= safetensors.numpy.load_file(file)
        except (safetensors.SafetensorError, TypeError) as error:
            raise BadInput(f"{file}: cannot read the weights: {error}") from None
    return arrays


def _activation(name: str) -> str:
    return _ACTIVATIONS.get(name, name)


def _encoder(config: dict[str, Any], architecture: str) -> dict[str, Any]:
    settings = {
        "units": config["hidden_size"],
        "hidden_size": config["intermediate_size"],
        "num_heads": config["num_attention_heads"],
        "num_layers": config["num_hidden_layers"],
        "max_length": config["max_position_embeddings"],
        "activation": _activation(config["hidden_act"]),
        "layer_norm_eps": config.get("layer_norm_eps", 1e-12),
        "embed_size": config.get("embedding_size"),
        "num_groups": config.get("num_hidden_groups"),
    }
    if architecture == "roberta":  # its positions start after the padding id
        return settings | {"max_length": settings["max_length"] - config.get("pad_token_id", 1) - 1}
    return settings | {"num_token_types": config["type_vocab_size"]}


def _bart(config: dict[str, Any], _: str) -> dict[str, Any]:
    stacks = {
        side.upper(): {
            "units": config["d_model"],
            "hidden_size": config[f"{side}_ffn_dim"],
            "num_heads": config[f"{side}_attention_heads"],
            "num_layers": config[f"{side}_layers"],
            "activation": _activation(config.get("activation_function", "gelu")),
        }
        for side in ("encoder", "decoder")
    }
    lengths = dict.fromkeys(("max_src_length", "max_tgt_length"), config["max_position_embeddings"])
    return stacks | lengths | {"scale_embed": config.get("scale_embedding", False)}


def _gpt2(config: dict[str, Any], _: str) -> dict[str, Any]:
    return {
        "units": config["n_embd"],
        "hidden_size": config.get("n_inner"),
        "num_heads": config["n_head"],
        "num_layers": config["n_layer"],
        "max_length": config["n_positions"],
        "activation": _activation(config.get("activation_function", "gelu_new")),
        "layer_norm_eps": config.get("layer_norm_epsilon", 1e-5),
    }


def _t5(config: dict[str, Any], _: str) -> dict[str, Any]:
    multilingual = config["model_type"] == "mt5"
    tied = config.get("tie_word_embeddings", not multilingual)
    return {key: config[key] for key in ("d_model", "d_kv", "d_ff", "num_layers", "num_heads")} | {
        "num_decoder_layers": config.get("num_decoder_layers"),
        "activation": config.get("feed_forward_proj", "gated-gelu" if multilingual else "relu"),
        "layer_norm_eps": config.get("layer_norm_epsilon", 1e-6),
        "num_buckets": config.get("relative_attention_num_buckets", 32),
        "max_distance": config.get("relative_attention_max_distance", 128),
        "tie_weights": tied,
        "scale_output": config.get("scale_decoder_outputs", tied and not multilingual),
    }


def translate(folder: Path, architecture: str, head: str) -> tuple[dict[str, Any], Arrays]:
    """GluonNLP's settings, and the weights under GluonNLP's names."""
    path = folder / "config.json"
    config = _read_json(path)
    if config.get("model_type") not in _MODEL_TYPES.get(architecture, (architecture,)):
        raise BadInput(f"{path} describes a '{config.get('model_type')}' model, not {architecture}")
    fixed = _FIXED if architecture == "t5" else _FIXED | {"tie_word_embeddings": True}
    for key, value in fixed.items():
        if config.get(key, value) != value:
            raise BadInput(f"{path}: {key}={config[key]} is not implemented; only {value} is")
    try:
        read = {"bart": _bart, "gpt2": _gpt2, "t5": _t5}.get(architecture, _encoder)
        settings = read(config, architecture) | {"vocab_size": config["vocab_size"]}
    except (KeyError, TypeError) as error:
        raise BadInput(f"{path}: the setting {error} is missing or malformed") from None
    arrays = renamed(_read_weights(folder), architecture, head, settings, folder)
    if architecture == "t5" and "output_layer.weight" in arrays:
        settings["tie_weights"] = False
    return settings, arrays


def text_settings(folder: Path) -> dict[str, Any]:
    """Class labels, and the defaults for generation. Older models keep those in config.json."""
    config = _read_json(folder / "config.json")
    own = folder / "generation_config.json"
    defaults = (
        from_generation_config(_read_json(own)) if own.is_file() else from_model_config(config)
    )
    labels = config.get("id2label") or {}
    return {
        "generation": defaults,
        "labels": [labels.get(str(number), str(number)) for number in range(len(labels))],
    }
