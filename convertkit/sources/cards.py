"""The catalog's cards, and the settings that each architecture takes."""

from __future__ import annotations

import functools
from typing import Annotated, Any, Literal

import pydantic

from convertkit.settings import read_yaml, shipped, validated

Size = Annotated[int, pydantic.Field(gt=0, le=2**24)]
Count = Annotated[int, pydantic.Field(gt=0, le=4096)]
Activation = Literal["gelu", "gelu(tanh)", "gelu(sigmoid)", "relu", "tanh"]

_TRAINING_ONLY = ("compute_layout", "generator_layers_scale", "generator_units_scale")


class _Strict(pydantic.BaseModel, extra="forbid"):
    @pydantic.model_validator(mode="before")
    @classmethod
    def _for_inference(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return {
            k: v for k, v in values.items() if "dropout" not in str(k) and k not in _TRAINING_ONLY
        }


class _Stack(_Strict):
    units: Size
    hidden_size: Size | None = None
    num_heads: Count
    num_layers: Count
    activation: Activation

    @pydantic.model_validator(mode="after")
    def _whole_heads(self) -> _Stack:
        if self.units % self.num_heads:
            raise ValueError(f"{self.units} units do not split into {self.num_heads} heads")
        return self


class _Common(_Strict):
    vocab_size: Size
    layer_norm_eps: float
    layout: Literal["NT", "TN"] = "NT"
    dtype: Literal["float32", "float16"] = "float32"  # of the checkpoint; the graph is float32
    pos_embed_type: Literal["learned"] = "learned"
    pooler: bool = False  # these two follow from the weights
    num_classes: Size = 2


class _Encoder(_Stack, _Common):
    max_length: Size
    num_token_types: int = 0
    embed_size: Size | None = None
    num_groups: Count | None = None
    pooler_activation: Activation | None = None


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
    num_decoder_layers: Count | None = None
    num_buckets: Count = 32
    max_distance: Size = 128
    tie_weights: bool = True
    scale_output: bool = False


_SETTINGS: dict[str, type[_Common]] = {"bart": _Bart, "gpt2": _Gpt2, "t5": _T5}


class Variant(pydantic.BaseModel, extra="forbid"):
    weights: str | None = None
    config: dict[str, Any] = {}


class Card(pydantic.BaseModel, extra="forbid"):
    name: str
    summary: str
    architecture: Literal["bart", "bert", "albert", "electra", "roberta", "gpt2", "t5"]
    heads: list[str]
    config: dict[str, Any]
    variants: dict[str, Variant]

    def settings(self, where: object, *changes: dict[str, Any]) -> dict[str, Any]:
        merged = functools.reduce(_merged, changes, self.config)
        return validated(_SETTINGS.get(self.architecture, _Encoder), merged, where).model_dump()


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    nested = {
        k: base[k] | v
        for k, v in changes.items()
        if isinstance(v, dict) and isinstance(base.get(k), dict)
    }
    return base | changes | nested


@functools.cache
def cards() -> list[Card]:
    paths = sorted(shipped("models").glob("*.yml"))
    return [validated(Card, {"name": path.stem, **read_yaml(path)}, path) for path in paths]


def model_names() -> list[str]:
    return [name for card in cards() for name in (card.name, *card.variants)]


def find_card(name: str) -> tuple[Card, str] | None:
    """The card, and the zoo name of the variant."""
    for card in cards():
        for variant in card.variants:
            if name.strip().lower() in (card.name, variant.lower()):
                return card, variant
    return None
