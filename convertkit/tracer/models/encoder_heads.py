"""What GluonNLP 1.0's task networks put on top of any encoder, and the arguments they take."""

from __future__ import annotations

from typing import Any

from mxnet import np, npx

from . import dense_head, parts, pooling
from .parts import Array, Input, Model, dense, group, layer_norm, stacked

_TOP_SPANS = ["start_top_logits", "start_top_index", "end_top_logits", "end_top_index"]


class Encoder(Model):
    """A subclass builds `word_embed` and the layers, gives `encode`, and calls `add_head`.

    With the setting `as_saved`, inputs and outputs are those of the class that saved the weights.
    """

    other_heads = (
        *("mlm_decoder.", "embedding_table.", "extra_table.", "nsp_classifier.", "sop_classifier."),
        *("discriminator.", "generator.", "rtd_encoder.", "pooler.", "out_proj."),
        *("qa_outputs.", "start_scores.", "end_scores.", "answerable_scores.", "dense_head."),
    )
    always_pools = True  # through a dense layer; the others have one only where the weights do
    pooler_activation = "tanh"
    tokens_name = "inputs"
    sentence_head = "nsp_classifier"

    def encode(self, length: Array, tokens: Array, *types: Array) -> list[Array]:
        """The states of each layer that is an output. The last layer always is."""
        raise NotImplementedError

    def add_head(self) -> None:
        config, head, units = self.config, self.head, self.config.units
        self.at_masks = head == "lm" and config.as_saved
        self.gives_states = self.at_masks or head in ("features", "discriminate")
        pooler = config.pooler or (self.always_pools and not config.as_saved)
        self.pools = head == "classify" or (self.gives_states and (pooler or not self.always_pools))
        self.own_head = getattr(config, "dense_head", None)
        if self.own_head:
            self.pools = self.own_head.pooling == "pooler"
        self.pooler = dense(units, units) if self.pools and (pooler or self.always_pools) else None
        self.orders_sentences = self.at_masks and config.sentence_head
        if self.orders_sentences:
            setattr(self, self.sentence_head, dense(units, 2))
        if self.own_head:
            self.dense_head = dense_head.layers(self.own_head)
        elif head == "lm":
            self.add_token_scores()
        elif head in ("classify", "tag"):
            self.out_proj = dense(units, config.num_classes)
        elif head == "embed":
            self.after_pooling = pooling.layers(config.after_pooling)
        elif head == "discriminate":
            self.rtd_encoder = stacked([dense(units, units), group(), dense(units, 1)])
        elif head == "qa" and config.qa_units:
            self._add_conditional_answers()
        elif head == "qa":
            self.qa_outputs = dense(units, 2)

    def add_token_scores(self) -> None:
        config, width = self.config, self.word_embed.weight.shape[1]
        norm, last = layer_norm(width, config.layer_norm_eps), parts.bias_only(config.vocab_size)
        self.mlm_decoder = stacked([dense(config.units, width), group(), norm, last])

    def token_scores(self, x: Array) -> Array:
        transform, _, norm, last = self.mlm_decoder
        # GluonNLP's head has the encoder's activation. Some of Transformers' have their own.
        activation = getattr(self.config, "lm_activation", self.config.activation)
        x = norm(parts.ACTIVATIONS[activation](transform(x)))
        return parts.tied_logits(x, self.word_embed, last.bias.data())

    def _add_conditional_answers(self) -> None:
        config, units, inner = self.config, self.config.units, self.config.qa_units
        norm = layer_norm(inner, config.qa_layer_norm_eps)
        self.start_scores = dense(units, 1)
        self.end_scores = stacked([dense(2 * units, inner), group(), norm, dense(inner, 1)])
        self.answerable_scores = stacked(
            [dense(2 * units, inner), group(), group(), dense(inner, 2)]
        )
        self.least_sizes["seq"] = max(config.start_top_n, config.end_top_n)

    def _conditional_answers(self, x: Array, allowed: Array) -> list[Array]:
        """The best starts, the best ends after each, and whether there is an answer at all."""
        config, mask = self.config, allowed.astype("bool")
        activation = parts.ACTIVATIONS[config.qa_activation]
        scores = np.squeeze(self.start_scores(x), -1)
        starts = npx.topk(
            npx.masked_log_softmax(scores, mask, axis=-1), k=config.start_top_n, ret_typ="both"
        )
        # The first layer reads a start and an end side by side. By halves, each is computed once.
        first, _, norm, last = self.end_scores
        for_start, for_end = np.split(first.weight.data(), 2, axis=1)
        start = parts.linear(parts.at_positions(x, starts[1].astype("int32")), for_start)
        end = parts.linear(x, for_end, first.bias.data())
        pairs = activation(np.expand_dims(start, 2) + np.expand_dims(end, 1))
        end_scores = np.squeeze(last(norm(pairs)), -1)
        end_logits = npx.masked_log_softmax(end_scores, np.expand_dims(mask, 1), axis=-1)
        ends = npx.topk(end_logits, k=config.end_top_n, ret_typ="both")

        weights = np.expand_dims(npx.masked_softmax(scores, mask, axis=-1), 1)
        summary = np.concatenate([np.squeeze(npx.batch_dot(weights, x), 1), x[:, 0, :]], axis=-1)
        first, _, _, last = self.answerable_scores
        return [*starts, *ends, npx.log_softmax(last(activation(first(summary))), axis=-1)]

    def _inputs(self) -> list[Input]:
        config, shape = self.config, self.sequence("seq")
        name = "tokens" if self.head == "qa" else self.tokens_name
        inputs = [Input(name, shape, role="ids", bound=config.vocab_size)]
        # The scripts' networks take token types even where the encoder has no use for them.
        if config.num_token_types or (config.as_saved and self.head in ("classify", "qa")):
            bound = config.num_token_types or 2
            inputs.append(Input("token_types", shape, role="types", bound=bound))
        inputs.append(Input("valid_length", ("batch",), role="length", bound="seq"))
        if self.head == "qa":
            inputs.append(Input("p_mask", ("batch", "seq"), role="mask"))
        return inputs + [parts.MASKED_POSITIONS] * self.at_masks

    def _outputs(self) -> list[str]:
        config = self.config
        if self.head == "qa":
            return [*_TOP_SPANS, "answerable_logits"] if config.qa_units else ["start", "end"]
        if not self.gives_states:
            return ["embedding" if self.head == "embed" else "logits"]
        earlier = range(config.num_layers if config.output_all_encodings else 0)
        optional = {
            "pooled": self.pools,
            "sentence_logits": self.orders_sentences,
            "logits": self.at_masks,
            "rtd_scores": self.head == "discriminate",
        }
        given = [name for name, is_given in optional.items() if is_given]
        return [*(f"states{n}" for n in earlier), "states", *given]

    def signature(self, function: str) -> tuple[list[Input], list[str]]:
        return self._inputs(), self._outputs()

    def bounds(self) -> dict[str, int]:
        return {"seq": self.config.max_length} if self.config.pos_embed_type == "learned" else {}

    def _pooled(self, x: Array) -> Array:
        if self.pooler is None:
            return x[:, 0, :]
        activation = parts.ACTIVATIONS[self.config.pooler_activation or self.pooler_activation]
        return activation(self.pooler(x[:, 0, :]))

    def main(self, *inputs: Array) -> Any:
        config = self.config
        given = {spec.role: x for spec, x in zip(self._inputs(), inputs)}
        sequences = [given["ids"], given["types"]] if config.num_token_types else [given["ids"]]
        layers = self.encode(given["length"], *map(self.laid_out, sequences))
        x = layers[-1]
        if self.own_head:
            states = self.laid_out(x) if self.head == "tag" else x
            length = given["length"]
            return dense_head.logits(self.own_head, self.dense_head, states, length, self._pooled)
        if self.head == "qa" and config.qa_units:
            return self._conditional_answers(x, given["mask"])
        if self.head == "qa":
            return parts.answer_spans(self.qa_outputs(x), given["mask"])
        if self.head == "classify":
            return self.out_proj(self._pooled(x))
        if self.head == "tag":
            return self.out_proj(self.laid_out(x))
        if self.head == "embed":
            steps = config.after_pooling
            return pooling.embedding(x, given["length"], config.pooling, steps, self.after_pooling)
        if not self.gives_states:
            return self.token_scores(self.laid_out(x))
        outputs = [self.laid_out(states) for states in layers]
        if self.pools:
            outputs.append(self._pooled(x))
        if self.orders_sentences:
            outputs.append(getattr(self, self.sentence_head)(outputs[-1]))
        if self.at_masks:
            outputs.append(self.token_scores(parts.at_positions(x, given["positions"])))
        if self.head == "discriminate":
            first, _, last = self.rtd_encoder
            hidden = parts.ACTIVATIONS[config.activation](first(self.laid_out(x)))
            outputs.append(np.squeeze(last(hidden), -1))
        return outputs
