"""BERT, RoBERTa and DistilBERT of GluonNLP 0.8 to 0.10, with the heads of its scripts."""

from __future__ import annotations

from typing import Any

from mxnet import np, npx
from mxnet.gluon import HybridBlock, Parameter, nn

from . import parts
from .parts import Array, Attend, Input, Model, dense, group, layer_norm, stacked


class _Cell(HybridBlock):
    def __init__(self, config: Any) -> None:
        super().__init__()
        units, eps = config.units, config.layer_norm_eps
        self.attention_cell = group(
            **{f"proj_{part}": dense(units, units) for part in ("query", "key", "value")}
        )
        self.proj, self.layer_norm = dense(units, units), layer_norm(units, eps)
        self.ffn = parts.FeedForward(
            units, config.hidden_size, config.activation, layer_norm(units, eps), pre_norm=False
        )

    def apply_to(self, x: Array, attend: Attend) -> Array:
        cell = self.attention_cell
        mixed = attend(*parts.jointly(x, cell.proj_query, cell.proj_key, cell.proj_value))
        return self.ffn(self.layer_norm(self.proj(mixed) + x))


class Bert(Model):
    other_heads = ("pooler.", "classifier.", "decoder.", "span_classifier.", "tag_classifier.")
    has_types = True

    def __init__(self, config: Any, head: str) -> None:
        super().__init__(config, head)
        units = config.units
        parts.head_size(units, config.num_heads)
        self.word_embed = stacked([nn.Embedding(config.vocab_size, units)])
        if self.has_types:
            self.token_type_embed = stacked([nn.Embedding(config.token_type_vocab_size, units)])
        self.encoder = group(
            position_weight=Parameter("position_weight", shape=(config.max_length, units)),
            layer_norm=layer_norm(units, config.layer_norm_eps),
            transformer_cells=stacked(_Cell(config) for _ in range(config.num_layers)),
        )
        self.tied["decoder.3.weight"] = "word_embed.0.weight"
        whole = head in ("features", "lm")
        self.pools = self.has_types and (head == "classify" or (whole and config.use_pooler))
        self.orders_sentences = whole and self.pools and config.use_classifier
        if self.pools:
            self.pooler = dense(units, units)
        if self.orders_sentences:
            self.classifier = dense(units, 2)
        if head == "lm":
            norm = layer_norm(units, config.layer_norm_eps)
            last = parts.bias_only(config.vocab_size)
            self.decoder = stacked([dense(units, units), group(), norm, last])
        elif head == "classify":
            hidden = [] if self.pools else [dense(units, units)]
            self.classifier = stacked([*hidden, dense(units, config.num_classes)])
        elif head == "qa":
            self.span_classifier = dense(units, 2)
        elif head == "tag":
            self.tag_classifier = dense(units, config.num_tag_types)

    def signature(self, function: str) -> tuple[list[Input], list[str]]:
        config, shape = self.config, ("batch", "seq")
        name = "token_ids" if self.head == "tag" else "inputs"
        inputs = [Input(name, shape, role="ids", bound=config.vocab_size)]
        if self.has_types:
            inputs += [
                Input("token_types", shape, role="types", bound=config.token_type_vocab_size)
            ]
        inputs.append(Input("valid_length", ("batch",), role="length", bound="seq"))
        outputs = ["states", *["pooled"] * self.pools, *["next_sentence"] * self.orders_sentences]
        if self.head == "lm":
            return [*inputs, parts.MASKED_POSITIONS], [*outputs, "logits"]
        if self.head == "features":
            return inputs, outputs
        return inputs, ["span_logits" if self.head == "qa" else "logits"]

    def bounds(self) -> dict[str, int]:
        return {"seq": self.config.max_length}

    def _encoded(self, tokens: Array, types: Array, length: Array) -> Array:
        x, steps, encoder = self.word_embed(tokens), parts.positions(tokens), self.encoder
        if self.has_types:
            x = x + self.token_type_embed(types)
        x = encoder.layer_norm(x + np.take(encoder.position_weight.data(), steps, 0, mode="clip"))
        attend = Attend(self.config.num_heads, parts.padding_mask(steps, length, steps, length))
        for cell in encoder.transformer_cells:
            x = cell.apply_to(x, attend)
        return npx.sequence_mask(x, length, use_sequence_length=True, axis=1)

    def main(self, tokens: Array, *others: Array) -> Any:
        types, length, *masked = others if self.has_types else (None, *others)
        x = self._encoded(tokens, types, length)
        if self.head in ("qa", "tag"):
            return (self.span_classifier if self.head == "qa" else self.tag_classifier)(x)
        if self.head == "classify":
            pooler = self.pooler if self.pools else self.classifier[0]
            return self.classifier[-1](np.tanh(pooler(x[:, 0, :])))
        outputs = [x]
        if self.pools:
            outputs.append(np.tanh(self.pooler(x[:, 0, :])))
        if self.orders_sentences:
            outputs.append(self.classifier(outputs[1]))
        if self.head == "lm":
            transform, _, norm, last = self.decoder
            chosen = norm(parts.ACTIVATIONS["gelu"](transform(parts.at_positions(x, *masked))))
            outputs.append(parts.tied_logits(chosen, self.word_embed[0], last.bias.data()))
        return outputs


class Roberta(Bert):
    """DistilBERT too: neither has token types or a pooler."""

    has_types = False
