"""The `version` and `config` of a Sockeye model folder.

`config` is YAML whose tags name Sockeye's classes. It is read as plain data. The classes below list
every key of releases 2.1 to 2.3, and any other key is refused.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

import pydantic
import yaml

from convertkit.config.settings import validated
from convertkit.errors import BadInput
from convertkit.graph import limits
from convertkit.sources.cards import Card
from convertkit.sources.model_settings import Count, Settings, Size
from convertkit.sources.text.vocabulary import read_text

_Unused: TypeAlias = Any  # translating does not read it, or the weights' shapes repeat it
_Ratio: TypeAlias = Annotated[float, pydantic.Field(ge=0, allow_inf_nan=False)]

_RELEASES = ("2.1", "2.2", "2.3")
_DEVIATIONS = 2  # the default of sockeye.translate's --max-output-length-num-stds


class _Section(pydantic.BaseModel, extra="forbid", protected_namespaces=()):
    pass


class _Statistics(_Section):
    length_ratio_mean: _Ratio
    length_ratio_std: _Ratio
    average_len_target_per_bucket: _Unused = None
    buckets: _Unused = None
    length_ratio_stats_per_bucket: _Unused = None
    max_observed_len_source: _Unused = None
    max_observed_len_target: _Unused = None
    num_discarded: _Unused = None
    num_sents: _Unused = None
    num_sents_per_bucket: _Unused = None
    num_tokens_source: _Unused = None
    num_tokens_target: _Unused = None
    num_unks_source: _Unused = None
    num_unks_target: _Unused = None
    size_vocab_source: _Unused = None
    size_vocab_target: _Unused = None


class _Data(_Section):
    data_statistics: _Statistics
    max_seq_len_source: Size  # with the end token
    num_source_factors: int
    num_target_factors: int = 1
    max_seq_len_target: _Unused = None


class _Embedding(_Section):
    num_factors: int = 1
    factor_configs: list[Any] | None = None
    vocab_size: _Unused = None
    num_embed: _Unused = None
    dropout: _Unused = None
    allow_sparse_grad: _Unused = None


class _Layers(_Section):
    """The keys of the encoder or the decoder that the card has too."""

    model_size: Size
    attention_heads: Count
    feed_forward_num_hidden: Size
    num_layers: Count
    act_type: str
    preprocess_sequence: str
    postprocess_sequence: str
    use_glu: bool = False
    use_lhuc: bool = False


class _Stack(_Layers):
    max_seq_len_source: Size
    max_seq_len_target: Size
    positional_embedding_type: Literal["fixed", "learned"]  # both are saved with the weights
    decoder_type: str | None = None  # early releases have only one kind
    lhuc: _Unused = None  # older releases write it beside use_lhuc, and never read it
    depth_key_value: _Unused = None
    dropout_act: _Unused = None
    dropout_attention: _Unused = None
    dropout_prepost: _Unused = None


class Config(_Section):
    """Sockeye's ModelConfig. The defaults are those that it gives to a missing key."""

    config_data: _Data
    config_embed_source: _Embedding
    config_embed_target: _Embedding
    config_encoder: _Stack
    config_decoder: _Stack
    vocab_source_size: Size
    vocab_target_size: Size
    weight_tying_type: str = "src_trg_softmax"
    dtype: str = "float32"
    config_length_task: _Unused = None  # for a brevity penalty, which is off by default
    lhuc: _Unused = None  # each stack has its own use_lhuc
    intgemm_custom_lib: _Unused = None

    def block_settings(self) -> Settings:
        """The settings of the card's block."""
        layers = set(_Layers.model_fields)
        return {
            "vocab_source_size": self.vocab_source_size,
            "vocab_target_size": self.vocab_target_size,
            "weight_tying_type": self.weight_tying_type,
            "max_seq_len_source": self.config_encoder.max_seq_len_source,
            "max_seq_len_target": self.config_decoder.max_seq_len_target,
            "config_encoder": self.config_encoder.model_dump(include=layers),
            "config_decoder": self.config_decoder.model_dump(include=layers),
        }

    def search_options(self) -> Settings:
        """The options of the search that sockeye.translate takes from the training data."""
        statistics = self.config_data.data_statistics
        spread = statistics.length_ratio_std * _DEVIATIONS
        return {
            "length_ratio": statistics.length_ratio_mean + spread,
            "max_input_length": self.config_data.max_seq_len_source - 1,
        }

    def unimplemented(self, decoder_types: Sequence[str]) -> list[str]:
        """What the model uses and a bundle cannot do, each with the key that says so."""
        found = []
        for side, count, embedding in (
            ("source", self.config_data.num_source_factors, self.config_embed_source),
            ("target", self.config_data.num_target_factors, self.config_embed_target),
        ):
            if count != 1 or embedding.num_factors != 1 or embedding.factor_configs:
                found.append(f"{side} factors (num_{side}_factors, factor_configs)")
        if (kind := self.config_decoder.decoder_type) not in (None, *decoder_types):
            found.append(f"decoder_type: {kind}")
        if self.dtype not in ("float32", "float16"):
            found.append(f"dtype: {self.dtype}")
        return found


class _Loader(yaml.SafeLoader):
    """Reads Sockeye's classes as dicts and Python's tuples as lists. It constructs nothing else."""


def _as_dict(loader: _Loader, tag: str, node: Any) -> Any:
    return loader.construct_mapping(node)


def _as_list(loader: _Loader, node: Any) -> Any:
    return loader.construct_sequence(node)


_Loader.add_multi_constructor("!", _as_dict)
_Loader.add_constructor("tag:yaml.org,2002:python/tuple", _as_list)


def read_version(path: Path) -> str:
    """The release that wrote the folder, which must be one that converts."""
    limits.check_size(path, limits.YAML_BYTES)
    version = read_text(path).strip()
    if not (release := re.fullmatch(r"(\d+\.\d+)\.\S{1,32}", version)):
        raise BadInput(f"{path} should hold Sockeye's version, such as 2.3.24")
    if release[1] not in _RELEASES:
        raise BadInput(
            f"{path.parent} is a model of Sockeye {version}. "
            f"Only those of Sockeye {_RELEASES[0]} to {_RELEASES[-1]} convert."
        )
    return version


def read_config(path: Path, card: Card) -> Config:
    """The checked contents of `config`, for a model that the card's block can compute."""
    limits.check_size(path, limits.YAML_BYTES)
    try:
        document = yaml.load(read_text(path), _Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise BadInput(f"{path}: not the YAML of a Sockeye model: {error}") from None
    if not isinstance(document, dict):
        raise BadInput(f"{path}: expected lines of `key: value`")
    config = validated(Config, document, path)
    if missing := config.unimplemented(card.choices["decoder_type"]):
        advice = ""
        if config.dtype == "int8":
            advice = (
                "\n  sockeye.quantize keeps the originals as config.float32 and "
                "params.best.float32. Restore those, and convert them with --precision int8."
            )
        raise BadInput(f"{path} has what is not implemented: {'; '.join(missing)}.{advice}")
    return config
