"""BERT and its relatives, which differ in their embeddings, their sharing and their pooling."""

from __future__ import annotations

from typing import Any

from mxnet import npx
from mxnet.gluon import nn

from . import parts
from .parts import Array, EncoderLayer, Input, Model, dense, group, layer_norm, stacked


class _Encoder(Model):
    other_heads = (
        "mlm_decoder.",
        "nsp_classifier.",
        "sop_classifier.",
        "discriminator.",
        "pooler.",
        "out_proj.",
        "qa_outputs.",
    )
    layers_name = "all_layers"
    always_pools = True  # through a dense layer; the others have one only where the weights do
    zeroes_padding = True
    pooler_activation = "tanh"
    tokens_name = "inputs"

    def __init__(self, config: Any, head: str) -> None:
        super().__init__(config, head)
        units, eps = config.units, config.layer_norm_eps
        self.width = config.embed_size or units
        self.word_embed = nn.Embedding(config.vocab_size, self.width)
        self.add_embeddings()
        if self.width != units:
            self.embed_factorized_proj = dense(self.width, units)
        self.groups = config.num_groups or config.num_layers
        self.encoder = group(
            **{self.layers_name: stacked(EncoderLayer(config, eps) for _ in range(self.groups))}
        )
        pools = head in ("features", "classify") and (self.always_pools or config.pooler)
        self.pooler = dense(units, units) if pools else None
        self.tied["mlm_decoder.3.weight"] = "word_embed.weight"
        if head == "lm":
            layers = [
                dense(units, self.width),
                group(),
                layer_norm(self.width, eps),
                parts.bias_only(config.vocab_size),
            ]
            self.mlm_decoder = stacked(layers)
        elif head == "classify":
            self.out_proj = dense(units, config.num_classes)
        elif head == "qa":
            self.qa_outputs = dense(units, 2)

    def add_embeddings(self) -> None:
        self.token_type_embed = nn.Embedding(self.config.num_token_types, self.width)
        self.token_pos_embed = parts.Positions(self.config.max_length, self.width)
        self.embed_layer_norm = layer_norm(self.width, self.config.layer_norm_eps)

    def embed(self, tokens: Array, *types: Array) -> Array:
        x = self.word_embed(tokens) + self.token_type_embed(*types)
        return self.embed_layer_norm(x + self.token_pos_embed(parts.positions(tokens)))

    def signature(self, function: str) -> tuple[list[Input], list[str]]:
        config, shape = self.config, self.sequence("seq")
        inputs = [
            Input(
                "tokens" if self.head == "qa" else self.tokens_name,
                shape,
                role="ids",
                bound=config.vocab_size,
            )
        ]
        if config.num_token_types:
            inputs.append(Input("token_types", shape, role="types", bound=config.num_token_types))
        inputs.append(Input("valid_length", ("batch",), role="length", bound="seq"))
        if self.head == "qa":
            return [*inputs, Input("p_mask", ("batch", "seq"), role="mask")], ["start", "end"]
        return inputs, ["states", "pooled"] if self.head == "features" else ["logits"]

    def bounds(self) -> dict[str, int]:
        return {"seq": self.config.max_length}

    def main(self, *inputs: Array) -> Any:
        config = self.config
        *sequences, length = inputs[:-1] if self.head == "qa" else inputs
        x = self.embed(*map(self.laid_out, sequences))
        if self.width != config.units:
            x = self.embed_factorized_proj(x)
        steps = parts.positions(x)
        attend = parts.Attend(config.num_heads, parts.padding_mask(steps, length, steps, length))
        for number in range(config.num_layers):
            x = getattr(self.encoder, self.layers_name)[
                number * self.groups // config.num_layers
            ].apply_to(x, attend)
        if self.zeroes_padding:
            x = npx.sequence_mask(x, length, use_sequence_length=True, axis=1)
        if self.head == "qa":
            return parts.answer_spans(self.qa_outputs(x), inputs[-1])
        if self.head == "lm":
            transform, _, norm, last = self.mlm_decoder
            x = norm(parts.ACTIVATIONS[config.activation](transform(self.laid_out(x))))
            return parts.tied_logits(x, self.word_embed, last.bias.data())
        pooled = x[:, 0, :]
        if self.pooler is not None:
            pooled = parts.ACTIVATIONS[config.pooler_activation or self.pooler_activation](
                self.pooler(pooled)
            )
        return self.out_proj(pooled) if self.head == "classify" else (self.laid_out(x), pooled)


class Bert(_Encoder):
    pass


class Albert(_Encoder):
    layers_name = "all_encoder_groups"


class Electra(_Encoder):
    layers_name = "all_encoder_layers"
    always_pools = False
    pooler_activation = "gelu"


class Roberta(_Encoder):
    always_pools = False
    zeroes_padding = False
    tokens_name = "tokens"

    def add_embeddings(self) -> None:
        self.pos_embed = parts.Positions(self.config.max_length, self.width)
        self.embed_ln = layer_norm(self.width, self.config.layer_norm_eps)

    def embed(self, tokens: Array, *types: Array) -> Array:
        return self.embed_ln(self.word_embed(tokens) + self.pos_embed(parts.positions(tokens)))
