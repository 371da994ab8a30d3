"""Hugging Face's weight names as GluonNLP's.

Each rule maps a pattern for the name of a layer. A name that no rule knows passes through
unchanged, and is then reported as unexpected when the block loads the weights.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import numpy as np

from convertkit.errors import BadInput
from convertkit.graph.params import Arrays

Rules = dict[str, str]

_PREFIX = re.compile(r"^(bert|roberta|albert|electra|distilbert|model|transformer(?!\.layer))\.")
# Buffers that hold no learned value, and tables that Transformers itself ignores.
_NOT_WEIGHTS = re.compile(
    r".*(position_ids|token_type_ids|\.attn\.(masked_)?bias|coder\.version|EncDecAttention\.relative_attention_bias\.weight)"
)
_NORMS = re.compile(r"norm|(^|[._])ln($|_)|mlm_decoder\.2$")

# Rules write `#q`, `#k` and `#v` for the three parts that GluonNLP packs into one layer.
_BERT_LAYER: Rules = {
    r"attention\.(?:self\.)?(q|k|v)(?:uery|ey|alue)": r"attn_qkv#\2",
    r"attention\.(?:output\.)?dense": "attention_proj",
    r"attention\.(?:output\.)?LayerNorm": "layer_norm",
    r"(?:intermediate\.dense|ffn)": "ffn.ffn_1",
    r"(?:output\.dense|ffn_output)": "ffn.ffn_2",
    r"(?:output\.LayerNorm|full_layer_layer_norm)": "ffn.layer_norm",
}
_ENCODER: Rules = {
    r"embeddings\.word_embeddings": "word_embed",
    r"embeddings\.token_type_embeddings": "token_type_embed",
    r"embeddings\.position_embeddings": "token_pos_embed._embed",
    r"embeddings\.LayerNorm": "embed_layer_norm",
    r"encoder\.embedding_hidden_mapping_in|embeddings_project": "embed_factorized_proj",
    r"pooler(\.dense)?|classifier\.dense": "pooler",
    r"classifier(\.out_proj)?": "out_proj",
    r"(cls\.predictions\.transform|predictions|lm_head)\.dense": "mlm_decoder.0",
    r"(cls\.predictions\.transform|predictions)\.LayerNorm|lm_head\.layer_norm": "mlm_decoder.2",
    r"((cls\.)?predictions|lm_head)(\.decoder)?": "mlm_decoder.3",
    r"cls\.seq_relationship|sop_classifier\.classifier": "nsp_classifier",
    r"discriminator_predictions\.dense": "rtd_encoder.0",
    r"discriminator_predictions\.dense_prediction": "rtd_encoder.2",
}


def _within(theirs: str, ours: str, rules: Rules) -> Rules:
    return {rf"{theirs}\.{pattern}": f"{ours}.{name}" for pattern, name in rules.items()}


_BERT = _ENCODER | _within(r"encoder\.layer\.(\d+)", r"encoder.all_layers.\1", _BERT_LAYER)
_RULES: dict[str, Rules] = {
    "bert": _BERT,
    "roberta": _BERT
    | {
        r"embeddings\.position_embeddings": "pos_embed._embed",
        r"embeddings\.LayerNorm": "embed_ln",
    },
    "distilbert": _ENCODER
    | {
        "pre_classifier": "pooler",
        "vocab_transform": "mlm_decoder.0",
        "vocab_layer_norm": "mlm_decoder.2",
        "vocab_projector": "mlm_decoder.3",
    }
    | _within(
        r"transformer\.layer\.(\d+)",
        r"encoder.all_layers.\1",
        {
            r"attention\.([qkv])_lin": r"attn_qkv#\2",
            r"attention\.out_lin": "attention_proj",
            "sa_layer_norm": "layer_norm",
            r"ffn\.lin(\d)": r"ffn.ffn_\2",
            "output_layer_norm": "ffn.layer_norm",
        },
    ),
    "electra": _ENCODER
    | _within(r"encoder\.layer\.(\d+)", r"encoder.all_encoder_layers.\1", _BERT_LAYER),
    "albert": _ENCODER
    | _within(
        r"encoder\.albert_layer_groups\.(\d+)\.albert_layers\.0",
        r"encoder.all_encoder_groups.\1",
        _BERT_LAYER,
    ),
    "bart": {
        r"shared|(en|de)coder\.embed_tokens|lm_head": "tgt_final_layer",
        r"encoder\.embed_positions": "src_pos_embed_layer._embed",
        r"decoder\.embed_positions": "tgt_pos_embed_layer._embed",
        r"(\w+)\.layernorm_embedding": r"\1.ln_data",
        r"(.+)\.fc(\d)": r"\1.ffn.ffn_\2",
        r"(.+)\.final_layer_norm": r"\1.ffn.layer_norm",
        r"(encoder.+)\.self_attn\.([qkv])_proj": r"\1.attn_qkv#\2",
        r"(encoder.+)\.self_attn\.out_proj": r"\1.attention_proj",
        r"(encoder.+)\.self_attn_layer_norm": r"\1.layer_norm",
        r"(.+)\.self_attn\.([qkv])_proj": r"\1.attn_in_qkv#\2",
        r"(.+)\.self_attn\.out_proj": r"\1.proj_in",
        r"(.+)\.self_attn_layer_norm": r"\1.ln_in",
        r"(.+)\.encoder_attn\.([qkv])_proj": r"\1.attn_inter_\2",
        r"(.+)\.encoder_attn\.out_proj": r"\1.proj_inter",
        r"(.+)\.encoder_attn_layer_norm": r"\1.ln_inter",
        r"classification_head\.dense": "pooler",
        r"classification_head\.out_proj": "out_proj",
    },
    "gpt2": {"wte|lm_head": "_embed", "wpe": "_pos_embed._embed", "ln_f": "_final_ln"}
    | _within(
        r"h\.(\d+)",
        r"_layers.\1",
        {
            "ln_1": "atten.ln",
            r"attn\.c_attn": "atten.qkv",
            r"attn\.c_proj": "atten.out_proj",
            "ln_2": "ffn.layer_norm",
            r"mlp\.c_fc": "ffn.ffn_1",
            r"mlp\.c_proj": "ffn.ffn_2",
        },
    ),
    "t5": {
        r"shared|(en|de)coder\.embed_tokens": "input_embedding_layer",
        "lm_head": "output_layer",
        r"(\w+)\.block\.0\.layer\.0\.SelfAttention\.relative_attention_bias": (
            r"\1.relative_position_encoder._rel_pos_embed"
        ),
        r"decoder\.block\.(\d+)\.layer\.1\.layer_norm": r"decoder.layers.\1.cross_attn_layer_norm",
    }
    | _within(
        r"(\w+)\.block\.(\d+)\.layer",
        r"\1.layers.\2",
        {
            r"0\.SelfAttention\.([qkv])": r"self_attn_\3",
            r"0\.SelfAttention\.o": "self_attn_proj",
            r"0\.layer_norm": "self_attn_layer_norm",
            r"1\.EncDecAttention\.([qkv])": r"cross_attn_\3",
            r"1\.EncDecAttention\.o": "cross_attn_proj",
            r"\d\.DenseReluDense\.wi(?:_1)?": "ffn.ffn_1",
            r"\d\.DenseReluDense\.wi_0": "ffn.gated_ffn_1",
            r"\d\.DenseReluDense\.wo": "ffn.ffn_2",
            r"\d\.layer_norm": "ffn.layer_norm",
        },
    ),
}


def _gluon_name(name: str, rules: Rules) -> str:
    layer, _, leaf = name.rpartition(".")
    matches = ((re.fullmatch(pattern, layer), template) for pattern, template in rules.items())
    layer = next((match.expand(template) for match, template in matches if match), layer)
    if _NORMS.search(layer):
        leaf = {"weight": "gamma", "bias": "beta"}.get(leaf, leaf)
    return f"{layer}.{leaf}" if layer else leaf


def _pack_projections(arrays: Arrays) -> None:
    for name in [name for name in arrays if "#q" in name]:
        parts = [name.replace("#q", f"#{part}") for part in "qkv"]
        if len({arrays[part].shape if part in arrays else None for part in parts}) == 1:
            arrays[name.replace("#q", "")] = np.concatenate([arrays.pop(part) for part in parts])


def _adjust(arrays: Arrays, architecture: str, settings: dict[str, Any]) -> None:
    """The differences that are more than a name."""
    for name, value in list(arrays.items()):
        if architecture == "gpt2" and name.startswith("_layers") and name.endswith("weight"):
            arrays[name] = value.T
        elif architecture == "t5" and name.endswith("gamma"):
            arrays[name.removesuffix("gamma") + "beta"] = np.zeros_like(value)
        elif architecture == "bart" and "pos_embed" in name:
            arrays[name] = value[2:]
        elif (
            architecture == "roberta"
            and "pos_embed" in name
            and "token_type_embed.weight" in arrays
        ):
            first_type = arrays.pop("token_type_embed.weight")[0].astype(np.float32)
            arrays[name] = value[-settings["max_length"] :] + first_type
    if architecture == "t5" and settings["tie_weights"]:
        head = arrays.get("output_layer.weight", ())
        if np.array_equal(head, arrays.get("input_embedding_layer.weight", ())):
            arrays.pop("output_layer.weight", None)


def renamed(
    theirs: Arrays, architecture: str, head: str, settings: dict[str, Any], where: Path
) -> Arrays:
    ours: Arrays = {}
    biases = [x for x in theirs if re.search(r"(predictions|lm_head)(\.decoder)?\.bias$", x)]
    # A RoBERTa classifier pools through a layer of its own, and may have saved the backbone's too.
    two_poolers = "classifier.dense.weight" in theirs and any("pooler." in x for x in theirs)
    for name, value in theirs.items():
        name = _PREFIX.sub("", name)
        if name == "final_logits_bias":
            if head in ("lm", "generate") and value.any():
                raise BadInput(
                    f"{where}: final_logits_bias is not zero, and GluonNLP's BART has none"
                )
        elif two_poolers and name.startswith("pooler." if head == "classify" else "classifier."):
            continue
        elif name.endswith("decoder.bias") and not value.any() and len(biases) > 1:
            continue  # ALBERT's checkpoints keep an untrained copy beside the real bias
        elif not _NOT_WEIGHTS.fullmatch(name):
            first = ours.setdefault(_gluon_name(name, _RULES[architecture]), value)
            if first is not value and not np.array_equal(first, value):
                raise BadInput(f"{where}: {name} differs from the weight that it should be tied to")
    _pack_projections(ours)
    _adjust(ours, architecture, settings)
    return ours
