"""BERT, RoBERTa and DistilBERT of GluonNLP 0.8 to 0.10, with the heads of its scripts."""

from __future__ import annotations

from typing import Any

from mxnet import np, npx
from mxnet.gluon import HybridBlock, Parameter, nn

from ..exports import Rejected
from . import dense_head, parts, pooling
from .parts import Array, Attend, Input, Model, dense, group, layer_norm, stacked


class _Cell(HybridBlock):
    def __init__(self, config: Any) -> None:
        super().__init__()
        units, eps = config.units, config.layer_norm_eps
        self.config = config
        self.attention_cell = group(
            **{f"proj_{part}": dense(units, units) for part in ("query", "key", "value")}
        )
        self.proj, self.layer_norm = dense(units, units), layer_norm(units, eps)
        self.ffn = parts.FeedForward(
            units, config.hidden_size, config.activation, layer_norm(units, eps), pre_norm=False
        )

    def _projected(self, x: Array) -> list[Array]:
        cell = self.attention_cell
        layers = cell.proj_query, cell.proj_key, cell.proj_value
        if self.config.release != "v0.9":
            return parts.jointly(x, *layers)
        # 0.9 lays its three biases end to end, and adds them to outputs that alternate by head.
        joined = np.concatenate([layer.bias.data() for layer in layers])
        bias = np.swapaxes(npx.reshape(joined, (self.config.num_heads, 3, -1)), 0, 1)
        weight = np.concatenate([layer.weight.data() for layer in layers])
        return list(np.split(parts.linear(x, weight, npx.reshape(bias, (-1,))), 3, axis=-1))

    def apply_to(self, x: Array, attend: Attend) -> Array:
        mixed = attend(*self._projected(x))
        return self.ffn(self.layer_norm(self.proj(mixed) + x))


class Bert(Model):
    other_heads = (
        *("pooler.", "classifier.", "decoder.", "span_classifier.", "tag_classifier."),
        *("dense_head.", "intent_classifier.", "slot_tagger."),
    )
    has_types = True

    def __init__(self, config: Any, head: str) -> None:
        super().__init__(config, head)
        units = config.units
        parts.head_size(units, config.num_heads)
        if config.embed_size not in (None, units):
            raise Rejected(f"embed_size is {config.embed_size}, and must be the units, {units}")
        self.word_embed = stacked([nn.Embedding(config.vocab_size, units)])
        self.embeds_types = self.has_types and config.use_token_type_embed
        if self.embeds_types:
            self.token_type_embed = stacked([nn.Embedding(config.token_type_vocab_size, units)])
        self.encoder = group(
            position_weight=Parameter("position_weight", shape=(config.max_length, units)),
            layer_norm=layer_norm(units, config.layer_norm_eps),
            transformer_cells=stacked(_Cell(config) for _ in range(config.num_layers)),
        )
        whole = head in ("features", "lm")
        self.own_head = getattr(config, "dense_head", None)
        self.pools = self.has_types and (head == "classify" or (whole and config.use_pooler))
        if self.own_head:
            self.pools = self.own_head.pooling == "pooler"
        # The network of finetune_icsl.py. Its classify and tag heads are its two halves.
        has_slots = getattr(config, "num_slots", None) and head in ("classify", "tag")
        self.is_joint = head == "intent-slots" or bool(has_slots and not self.own_head)
        self.takes_types = self.has_types and not self.is_joint
        self.pools = self.pools or head == "intent-slots"
        self.orders_sentences = whole and self.pools and config.use_classifier
        if self.pools:
            self.pooler = dense(units, units)
        if self.orders_sentences:
            self.classifier = dense(units, 2)
        if self.own_head:
            self.dense_head = dense_head.layers(self.own_head)
        elif self.is_joint:
            if head != "tag":
                self.intent_classifier = stacked([dense(units, config.num_intents or 2)])
            if head != "classify":
                self.slot_tagger = stacked([dense(units, config.num_slots or 2)])
        elif head == "lm":
            # 0.8 does not pass layer_norm_eps on to the decoder.
            norm = layer_norm(units, 1e-12 if config.release == "v0.8" else config.layer_norm_eps)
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
        if self.takes_types:
            inputs += [
                Input("token_types", shape, role="types", bound=config.token_type_vocab_size)
            ]
        inputs.append(Input("valid_length", ("batch",), role="length", bound="seq"))
        earlier = range(1, config.num_layers if config.output_all_encodings else 0)
        outputs = [*(f"states{n}" for n in earlier), "states"]
        if self.pools:
            outputs.append("pooled")
        if self.orders_sentences:
            outputs.append("next_sentence")
        if self.head == "lm":
            return [*inputs, parts.MASKED_POSITIONS], [*outputs, "logits"]
        if self.head == "intent-slots":
            return inputs, ["intent_scores", "slot_scores"]
        if self.head == "features":
            return inputs, outputs
        return inputs, [{"qa": "span_logits", "embed": "embedding"}.get(self.head, "logits")]

    def bounds(self) -> dict[str, int]:
        return {"seq": self.config.max_length}

    def _encoded(self, tokens: Array, types: Array, length: Array) -> list[Array]:
        """The states of each layer that is an output. The last layer always is."""
        x, steps, encoder = self.word_embed(tokens), parts.positions(tokens), self.encoder
        if self.embeds_types:
            x = x + self.token_type_embed(types)
        x = encoder.layer_norm(x + np.take(encoder.position_weight.data(), steps, 0, mode="clip"))
        attend = Attend(self.config.num_heads, parts.padding_mask(steps, length, steps, length))
        layers = []
        for cell in encoder.transformer_cells:
            x = cell.apply_to(x, attend)
            layers.append(x)
        return [
            npx.sequence_mask(states, length, use_sequence_length=True, axis=1)
            for states in (layers if self.config.output_all_encodings else [x])
        ]

    def _pooled(self, x: Array) -> Array:
        return np.tanh(self.pooler(x[:, 0, :]))

    def _intents_and_slots(self, tokens: Array, length: Array) -> Any:
        x = self._encoded(tokens, np.zeros_like(tokens), length)[-1]
        if self.head == "tag":
            return self.slot_tagger[0](x)
        intents = self.intent_classifier[0](self._pooled(x))
        return intents if self.head == "classify" else [intents, self.slot_tagger[0](x)]

    def main(self, tokens: Array, *others: Array) -> Any:
        if self.is_joint:
            return self._intents_and_slots(tokens, *others)
        types, length, *masked = others if self.has_types else (None, *others)
        outputs = self._encoded(tokens, types, length)
        x = outputs[-1]
        if self.own_head:
            return dense_head.logits(self.own_head, self.dense_head, x, length, self._pooled)
        if self.head == "embed":
            return pooling.embedding(x, length, self.config.pooling, [], [])
        if self.head in ("qa", "tag"):
            return (self.span_classifier if self.head == "qa" else self.tag_classifier)(x)
        if self.head == "classify":
            pooler = self.pooler if self.pools else self.classifier[0]
            return self.classifier[-1](np.tanh(pooler(x[:, 0, :])))
        if self.pools:
            outputs.append(self._pooled(x))
        if self.orders_sentences:
            outputs.append(self.classifier(outputs[-1]))
        if self.head == "lm":
            transform, _, norm, last = self.decoder
            chosen = norm(parts.ACTIVATIONS["gelu"](transform(parts.at_positions(x, *masked))))
            outputs.append(parts.tied_logits(chosen, self.word_embed[0], last.bias.data()))
        return outputs


class Roberta(Bert):
    """RoBERTa and DistilBERT, which have no token types and no pooler."""

    has_types = False
