"""Schemas for the settings of the catalog's blocks, which keep GluonNLP's names."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

import pydantic

Settings = dict[str, Any]
Size = Annotated[int, pydantic.Field(gt=0, le=2**24)]
Count = Annotated[int, pydantic.Field(gt=0, le=4096)]
Activation = Literal[
    "gelu", "gelu(tanh)", "gelu(sigmoid)", "relu", "tanh",
    "sigmoid", "softrelu", "softsign", "elu", "leaky", "identity",
]  # fmt: skip
Pooling = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]

_TRAINING_ONLY = re.compile(
    r".*(dropout|initializer).*|compute_layout|generator_(layers|units)_scale|prefix|ctx"
)


class Schema(pydantic.BaseModel, extra="forbid", protected_namespaces=()):
    training_only: ClassVar[Sequence[str]] = ()

    @classmethod
    def is_training_only(cls, key: object) -> bool:
        return key in cls.training_only or bool(_TRAINING_ONLY.fullmatch(str(key)))

    @pydantic.model_validator(mode="before")
    @classmethod
    def _for_inference(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return {
            key: value
            for key, value in values.items()
            if key in cls.model_fields or not cls.is_training_only(key)
        }


class _Stack(Schema):
    units: Size
    hidden_size: Size | None = None
    num_heads: Count
    num_layers: Count
    activation: Activation

    @pydantic.model_validator(mode="after")
    def _whole_heads(self) -> _Stack:
        if self.units % self.num_heads:
            raise ValueError(
                f"{self.units} units do not split into {self.num_heads} heads (num_heads)"
            )
        return self


class _Common(Schema):
    vocab_size: Size
    layer_norm_eps: float
    layout: Literal["NT", "TN"] = "NT"
    dtype: Literal["float32", "float16"] = "float32"  # of the checkpoint; the graph is float32
    pos_embed_type: Literal["learned"] = "learned"
    pooler: bool = False  # these two follow from the weights
    num_classes: Size = 2
    lower: bool | None = None  # these two are the tokenizer's
    strip_accents: bool | None = None


class _WithHeads(_Common):
    """The settings shared by all encoders that can carry a task head of GluonNLP 1.0."""

    max_length: Size
    num_token_types: int = 0
    pos_embed_type: Literal["learned", "sinusoidal"] = "learned"  # type: ignore[assignment]
    pooler_activation: Activation | None = None
    output_all_encodings: bool = False
    as_saved: bool = False  # take the arguments of the class that saved the weights
    sentence_head: bool = False  # whether ForPretrain's sentence classifier is there
    # ModelForQAConditionalV1's keywords, and those of its `inference`. The weights give qa_units.
    qa_units: Size | None = None
    qa_activation: Activation = "tanh"
    qa_layer_norm_eps: float = 1e-12
    start_top_n: Count = 5
    end_top_n: Count = 5
    # Of the embed head, as sentence-transformers has them.
    pooling: list[Pooling] = []
    after_pooling: list[dict[str, Any]] = []


class _Encoder(_Stack, _WithHeads):
    embed_size: Size | None = None
    num_groups: Count | None = None


class _MobileBert(_WithHeads):
    units: Size
    embed_size: Size
    inner_size: Size
    hidden_size: Size
    num_heads: Count
    num_layers: Count
    num_stacked_ffn: Count
    activation: Activation
    normalization: Literal["no_norm", "layer_norm", "rms_norm"]
    output_all_encodings: Literal[False] = False
    use_bottleneck: bool = True  # GluonNLP never passes it on to the layers
    # Where these are null, the weights decide, through the last three.
    bottleneck_strategy: Literal["qk_sharing", "from_bottleneck", "from_input"] | None = None
    trigram_embed: bool | None = None
    classifier_activation: bool | None = None
    shared_qk: bool | None = None
    query_units: Size | None = None
    embed_projection: list[list[int]] | None = None


class _BartStack(_Stack):
    pre_norm: bool = False
    recurrent: bool = False
    use_qkv_bias: bool = True


class _Bart(_Common):
    ENCODER: _BartStack
    DECODER: _BartStack
    max_src_length: Size
    max_tgt_length: Size
    scale_embed: bool = False
    shared_embed: bool = True
    tie_weights: bool = True
    data_norm: bool = True
    pooler_activation: Activation = "tanh"


class _Gpt2(_Stack, _Common):
    max_length: Size


class _T5(_Common):
    d_model: Size
    d_kv: Size
    d_ff: Size
    num_layers: Count
    num_heads: Count
    activation: Literal["relu", "gated-gelu"]
    # GluonNLP fixes the rest at these values; Hugging Face models vary them.
    ffn_activation: Activation | None = None
    num_decoder_layers: Count | None = None
    num_buckets: Count = 32
    max_distance: Size = 128
    tie_weights: bool = True
    scale_output: bool = False


# What a card's `config_schema` can name, for blocks that take more settings than a card lists.
SchemaName = Literal["encoder", "bottleneck-encoder", "decoder", "encoder-decoder", "text-to-text"]
SCHEMAS: dict[SchemaName, type[Schema]] = {
    "encoder": _Encoder,
    "bottleneck-encoder": _MobileBert,
    "decoder": _Gpt2,
    "encoder-decoder": _Bart,
    "text-to-text": _T5,
}


def declared_settings(
    defaults: Settings,
    choices: Mapping[str, list[Any]],
    training_only: Sequence[str],
    nullable: Mapping[str, str],
) -> type[Schema]:
    """A schema of exactly these keys, each typed by its default. Null allows any value."""

    def kind(key: str, default: Any) -> Any:
        if isinstance(default, dict):
            return declared_settings(default, choices, training_only, nullable)
        if key in nullable:
            return {"int": int, "float": float, "bool": bool}[nullable[key]] | None
        if isinstance(default, list) and default and type(default[0]) is int:
            return list[Size]
        if key in choices:
            return Literal[tuple(choices[key])]
        if type(default) is int:
            return Annotated[int, pydantic.Field(ge=min(default, 0), le=2**24)]
        return Any if default is None else type(default)

    fields: Any = {key: (kind(key, value), value) for key, value in defaults.items()}
    model = pydantic.create_model("Settings", __base__=Schema, **fields)
    model.training_only = training_only
    return model  # type: ignore[no-any-return, unused-ignore]


def merged(base: Settings, changes: Settings) -> Settings:
    sections = {
        key: merged(base[key], value)
        for key, value in changes.items()
        if isinstance(value, dict) and isinstance(base.get(key), dict)
    }
    return base | changes | sections


def flattened(settings: Settings) -> Settings:
    """Replaces nested sections by dotted keys, such as ENCODER.units."""
    flat: Settings = {}
    for key, value in settings.items():
        inner = flattened(value) if isinstance(value, dict) else None
        flat |= {key: value} if inner is None else {f"{key}.{k}": v for k, v in inner.items()}
    return flat


def nested(flat: Settings) -> Settings:
    settings: Settings = {}
    for dotted, value in flat.items():
        for key in reversed(dotted.split(".")):
            value = {key: value}
        settings = merged(settings, value)
    return settings
