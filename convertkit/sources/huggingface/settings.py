"""A config.json, as GluonNLP's settings."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from convertkit.errors import BadInput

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
    "quantization_config": None,
}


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


def _distilbert(config: dict[str, Any], _: str) -> dict[str, Any]:
    return {
        "units": config["dim"],
        "hidden_size": config["hidden_dim"],
        "num_heads": config["n_heads"],
        "num_layers": config["n_layers"],
        "max_length": config["max_position_embeddings"],
        "activation": _activation(config.get("activation", "gelu")),
    }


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
    projection = config.get("feed_forward_proj", "gated-gelu" if multilingual else "relu")
    usual = "gelu_new" if projection == "gated-gelu" else projection.rpartition("-")[2]
    return {key: config[key] for key in ("d_model", "d_kv", "d_ff", "num_layers", "num_heads")} | {
        "num_decoder_layers": config.get("num_decoder_layers"),
        "activation": "gated-gelu"
        if config.get("is_gated_act", "gated-" in projection)
        else "relu",
        "ffn_activation": _activation(config.get("dense_act_fn", usual)),
        "layer_norm_eps": config.get("layer_norm_epsilon", 1e-6),
        "num_buckets": config.get("relative_attention_num_buckets", 32),
        "max_distance": config.get("relative_attention_max_distance", 128),
        "tie_weights": tied,
        "scale_output": config.get("scale_decoder_outputs", tied and not multilingual),
    }


ARCHITECTURES = {
    **dict.fromkeys(("bert", "albert", "electra", "roberta"), _encoder),
    **{"distilbert": _distilbert, "bart": _bart, "gpt2": _gpt2, "t5": _t5},
}


def translate(config: dict[str, Any], architecture: str, path: Path) -> dict[str, Any]:
    fixed = _FIXED if architecture == "t5" else _FIXED | {"tie_word_embeddings": True}
    for key, value in fixed.items():
        if config.get(key, value) != value:
            raise BadInput(f"{path}: {key}={config[key]} is not implemented; only {value} is")
    try:
        return ARCHITECTURES[architecture](config, architecture) | {
            "vocab_size": config["vocab_size"]
        }
    except (KeyError, TypeError) as error:
        raise BadInput(f"{path}: the setting {error} is missing or malformed") from None
