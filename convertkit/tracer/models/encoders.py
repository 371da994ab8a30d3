"""BERT and its relatives, which differ in their embeddings, their sharing and their pooling."""

from __future__ import annotations

from typing import Any

from mxnet import npx
from mxnet.gluon import nn

from ..exports import Rejected
from . import parts
from .encoder_heads import Encoder
from .parts import Array, EncoderLayer, dense, group, layer_norm, stacked


class _Encoder(Encoder):
    layers_name = "all_layers"
    zeroes_padding = True

    def __init__(self, config: Any, head: str) -> None:
        super().__init__(config, head)
        units, eps = config.units, config.layer_norm_eps
        if config.output_all_encodings and self.zeroes_padding:
            raise Rejected("output_all_encodings is a setting of RoBERTa and XLM-R only")
        self.width = config.embed_size or units
        self.word_embed = nn.Embedding(config.vocab_size, self.width)
        self.add_embeddings()
        if self.width != units:
            self.embed_factorized_proj = dense(self.width, units)
        self.groups = config.num_groups or config.num_layers
        if config.num_layers % self.groups:
            raise Rejected(
                f"{config.num_layers} layers do not split into {self.groups} groups; "
                "set num_layers in --model-config"
            )
        self.encoder = group(
            **{self.layers_name: stacked(EncoderLayer(config, eps) for _ in range(self.groups))}
        )
        self.tied["mlm_decoder.3.weight"] = "word_embed.weight"
        self.add_head()

    def add_embeddings(self) -> None:
        self.token_type_embed = nn.Embedding(self.config.num_token_types, self.width)
        self.token_pos_embed = parts.position_embedding(self.config, self.width)
        self.embed_layer_norm = layer_norm(self.width, self.config.layer_norm_eps)

    def embed(self, tokens: Array, *types: Array) -> Array:
        x = self.word_embed(tokens) + self.token_type_embed(*types)
        return self.embed_layer_norm(x + self.token_pos_embed(parts.positions(tokens)))

    def encode(self, length: Array, tokens: Array, *types: Array) -> list[Array]:
        config, layers = self.config, getattr(self.encoder, self.layers_name)
        x = self.embed(tokens, *types)
        if self.width != config.units:
            x = self.embed_factorized_proj(x)
        steps, earlier = parts.positions(x), []
        attend = parts.Attend(config.num_heads, parts.padding_mask(steps, length, steps, length))
        for number in range(config.num_layers):
            earlier.append(x)
            x = layers[number * self.groups // config.num_layers].apply_to(x, attend)
        if self.zeroes_padding:
            x = npx.sequence_mask(x, length, use_sequence_length=True, axis=1)
        return [*earlier, x] if config.output_all_encodings else [x]


class Bert(_Encoder):
    pass


class DistilBert(_Encoder):
    always_pools = False
    pooler_activation = "relu"

    def add_embeddings(self) -> None:
        self.token_pos_embed = parts.position_embedding(self.config, self.width)
        self.embed_layer_norm = layer_norm(self.width, self.config.layer_norm_eps)

    def embed(self, tokens: Array, *types: Array) -> Array:
        x = self.word_embed(tokens) + self.token_pos_embed(parts.positions(tokens))
        return self.embed_layer_norm(x)


class Albert(_Encoder):
    layers_name = "all_encoder_groups"
    sentence_head = "sop_classifier"


class Electra(_Encoder):
    layers_name = "all_encoder_layers"
    always_pools = False
    pooler_activation = "gelu"


class Roberta(_Encoder):
    always_pools = False
    zeroes_padding = False
    tokens_name = "tokens"

    def add_embeddings(self) -> None:
        self.pos_embed = parts.position_embedding(self.config, self.width)
        self.embed_ln = layer_norm(self.width, self.config.layer_norm_eps)

    def embed(self, tokens: Array, *types: Array) -> Array:
        return self.embed_ln(self.word_embed(tokens) + self.pos_embed(parts.positions(tokens)))
