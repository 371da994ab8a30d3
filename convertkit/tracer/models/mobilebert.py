"""MobileBERT: each layer narrows the data, attends, runs several feed-forward nets, and widens."""

from __future__ import annotations

from typing import Any

from mxnet import np, npx
from mxnet.gluon import HybridBlock, Parameter, nn

from ..exports import Rejected
from . import parts
from .encoder_heads import Encoder
from .parts import Array, Attend, dense, group, layer_norm, stacked

_RMS_EPSILON = 1e-6  # GluonNLP's RMSNorm does not follow layer_norm_eps


class _Scale(HybridBlock):
    def __init__(self, units: int, by_rms: bool) -> None:
        super().__init__()
        self.by_rms = by_rms
        self.gamma, self.beta = (Parameter(name, shape=(units,)) for name in ("gamma", "beta"))

    def forward(self, x: Array) -> Array:
        if self.by_rms:
            x = x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + _RMS_EPSILON)
        return x * self.gamma.data() + self.beta.data()


def _norm(config: Any, units: int) -> Any:
    if config.normalization == "layer_norm":
        return layer_norm(units, config.layer_norm_eps)
    return _Scale(units, by_rms=config.normalization == "rms_norm")


def _strategy(config: Any) -> str:
    """Infers `bottleneck_strategy` from the weights, where their shapes settle it."""
    stated = config.bottleneck_strategy
    if config.shared_qk is None:
        return stated or "qk_sharing"
    widths = {"from_bottleneck": config.inner_size, "from_input": config.units}
    unshared = [name for name, width in widths.items() if width == config.query_units]
    possible = ["qk_sharing"] if config.shared_qk else unshared
    return parts.one_of(possible, stated, "bottleneck_strategy")


def _reads_trigrams(config: Any) -> bool:
    if config.embed_projection is None:
        return config.trigram_embed is not False
    found = [config.units, 3 * config.embed_size] in config.embed_projection
    if config.trigram_embed not in (None, found):
        raise Rejected(f"the weights contradict trigram_embed={config.trigram_embed}")
    return found


class _Layer(HybridBlock):
    def __init__(self, config: Any, strategy: str) -> None:
        super().__init__()
        units, inner, self.strategy = config.units, config.inner_size, strategy
        self.in_bottleneck_proj, self.in_bottleneck_ln = dense(units, inner), _norm(config, inner)
        self.out_bottleneck_proj, self.out_bottleneck_ln = dense(inner, units), _norm(config, units)
        if strategy == "qk_sharing":
            self.shared_qk, self.shared_qk_ln = dense(units, inner), _norm(config, inner)
        width = units if strategy == "from_input" else inner
        self.attn_query, self.attn_key = dense(width, inner), dense(width, inner)
        self.attn_value = dense(inner if strategy == "from_bottleneck" else units, inner)
        self.attention_proj, self.layer_norm = dense(inner, inner), _norm(config, inner)
        self.stacked_ffn = stacked(
            parts.FeedForward(
                inner, config.hidden_size, config.activation, _norm(config, inner), pre_norm=False
            )
            for _ in range(config.num_stacked_ffn)
        )

    def apply_to(self, x: Array, attend: Attend) -> Array:
        narrow = self.in_bottleneck_ln(self.in_bottleneck_proj(x))
        for_values = narrow if self.strategy == "from_bottleneck" else x
        shared = self.strategy == "qk_sharing"
        for_keys = self.shared_qk_ln(self.shared_qk(x)) if shared else for_values
        query, key = parts.jointly(for_keys, self.attn_query, self.attn_key)
        mixed = self.attention_proj(attend(query, key, self.attn_value(for_values)))
        narrow = self.stacked_ffn(self.layer_norm(mixed + narrow))
        return self.out_bottleneck_ln(self.out_bottleneck_proj(narrow) + x)


class MobileBert(Encoder):
    always_pools = False

    def __init__(self, config: Any, head: str) -> None:
        super().__init__(config, head)
        units, width = config.units, config.embed_size
        parts.head_size(config.inner_size, config.num_heads)
        if config.classifier_activation is not None and head != "qa":
            config.pooler = config.classifier_activation
        self.trigrams, strategy = _reads_trigrams(config), _strategy(config)
        self.word_embed = nn.Embedding(config.vocab_size, width)
        self.projects = self.trigrams or width != units
        if self.projects:
            self.embed_factorized_proj = dense(3 * width if self.trigrams else width, units)
        self.token_type_embed = nn.Embedding(config.num_token_types, units)
        self.token_pos_embed = parts.position_embedding(config, units)
        self.embed_layer_norm = _norm(config, units)
        layers = stacked(_Layer(config, strategy) for _ in range(config.num_layers))
        self.encoder = group(all_layers=layers)
        self.add_head()

    def add_token_scores(self) -> None:
        config, units = self.config, self.config.units
        norm = layer_norm(units, config.layer_norm_eps)
        self.mlm_decoder = stacked([dense(units, units), group(), norm])
        self.embedding_table = parts.bias_only(config.vocab_size)
        if units != config.embed_size:
            self.extra_table = dense(units - config.embed_size, config.vocab_size, bias=False)

    def token_scores(self, x: Array) -> Array:
        config, (transform, _, norm) = self.config, self.mlm_decoder
        table = self.word_embed.weight.data()
        if config.units != config.embed_size:
            table = np.concatenate([table, self.extra_table.weight.data()], axis=1)
        x = norm(parts.ACTIVATIONS[config.activation](transform(x)))
        return parts.linear(x, table, self.embedding_table.bias.data())

    def encode(self, length: Array, tokens: Array, *types: Array) -> list[Array]:
        x, steps = self.word_embed(tokens), parts.positions(tokens)
        if self.trigrams:
            padded = np.pad(x, ((0, 0), (1, 1), (0, 0)))
            after, before = parts.cut(padded, 1, 2, None), parts.cut(padded, 1, 0, -2)
            x = np.concatenate([after, x, before], axis=-1)
        if self.projects:
            x = self.embed_factorized_proj(x)
        x = self.embed_layer_norm(x + self.token_type_embed(*types) + self.token_pos_embed(steps))
        attend = Attend(self.config.num_heads, parts.padding_mask(steps, length, steps, length))
        for layer in self.encoder.all_layers:
            x = layer.apply_to(x, attend)
        return [npx.sequence_mask(x, length, use_sequence_length=True, axis=1)]
