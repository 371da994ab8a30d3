"""Holds to plain NumPy the networks that no installable GluonNLP has."""

import json

import numpy as np
import pytest

import convertkit
from convertkit.graph.params import write_arrays
from tests.conftest import convert_stock

pytestmark = pytest.mark.slow
UNITS, HEADS, VOCAB = 12, 3, 30
RANDOM = np.random.default_rng(0)
IDS, TARGET = RANDOM.integers(0, VOCAB, (2, 2, 7), np.int32)
TYPES = RANDOM.integers(0, 2, (2, 7), np.int32)
LENGTHS = np.array([7, 6], np.int32)


class Weights(dict):
    """Draws each weight when the reference first asks for it."""

    def __call__(self, name, *shape):
        return self.setdefault(name, RANDOM.normal(0, 0.5, shape).astype(np.float32))

    def dense(self, name, x, size=UNITS, bias=True):
        x = x @ self(f"{name}.weight", size, x.shape[-1]).T
        return x + self(f"{name}.bias", size) if bias else x

    def scale(self, name, x):
        return x * self(f"{name}.gamma", x.shape[-1]) + self(f"{name}.beta", x.shape[-1])

    def norm(self, name, x, eps):
        x = x - x.mean(-1, keepdims=True)
        return self.scale(name, x / np.sqrt(x.var(-1, keepdims=True) + eps))

    def ffn(self, name, x):
        hidden = np.maximum(self.dense(f"{name}.ffn_1", x, 10), 0)
        return x + self.dense(f"{name}.ffn_2", hidden, x.shape[-1])

    def compiled(self, folder, **settings):
        write_arrays(folder / "model.params", self.items())
        (folder / "settings.yml").write_text(json.dumps(settings))
        options = {"model_config": folder / "settings.yml", "verify": False}
        bundle = convert_stock(folder / "model.params", output=folder / "out", **options)
        return convertkit.load(bundle)


def same(ours, expected):
    for got, want in zip(ours, expected, strict=True):
        assert got.shape == want.shape
        np.testing.assert_allclose(got, want, rtol=2e-4, atol=2e-4)


def log_softmax(x, mask=True):
    x = np.where(mask, x, -np.inf)
    return x - np.logaddexp.reduce(x, axis=-1, keepdims=True)


def by_head(x):
    return x.reshape(*x.shape[:-1], HEADS, -1)


def attend(query, key, value, mask, extra=0):
    scores = (np.einsum("binc,bjnc->bnij", query, by_head(key)) + extra) / query.shape[-1] ** 0.5
    mixed = np.einsum("bnij,bjnc->binc", np.exp(log_softmax(scores, mask)), by_head(value))
    return mixed.reshape(*mixed.shape[:2], -1)


def distances(remembered):
    return np.arange(remembered, remembered + 7)[:, None] - np.arange(remembered + 7)


def sinusoids(distance, frequencies):
    angles = distance[..., None] * frequencies.ravel()
    return np.concatenate([np.sin(angles), np.cos(angles)], -1)


def old_layer(w, name, x, context, table, mask, eps, types=None):
    cell, per_head = f"{name}.attention_cell", (HEADS, UNITS // HEADS)
    query = by_head(w.dense(f"{cell}.proj_query", x, bias=False))
    key, value = (w.dense(f"{cell}.proj_{n}", context, bias=False) for n in ("key", "value"))
    embedded = by_head(w.dense(f"{cell}.proj_emb", table, bias=False))
    extra = np.einsum("binc,ijnc->bnij", query + w(f"{cell}.query_emb_bias", *per_head), embedded)
    if types is not None:
        segment = w(f"{cell}.seg_emb", 2, *per_head)[1 * (types[:, :, None] != types[:, None])]
        extra += np.einsum(
            "binc,bijnc->bnij", query + w(f"{cell}.query_seg_bias", *per_head), segment
        )
    mixed = attend(query + w(f"{cell}.query_key_bias", *per_head), key, value, mask, extra)
    x = w.norm(f"{name}.layer_norm", x + w.dense(f"{name}.proj", mixed, bias=False), eps)
    return w.norm(f"{name}.ffn.layer_norm", w.ffn(f"{name}.ffn", x), eps)


def of_target(clusters, tails):
    head = log_softmax(np.concatenate([clusters[0], tails], -1))
    size = clusters[0].shape[-1]
    rest = [log_softmax(x) + head[..., size + n, None] for n, x in enumerate(clusters[1:])]
    words = np.concatenate([head[..., :size], *rest], -1)
    return np.take_along_axis(words, TARGET[..., None], -1)[..., 0]


def test_xlnets_classifier_pools_the_last_token_twice(tmp_path):
    w, net = Weights(), "xlnet._net"
    x = w(f"{net}.word_embed.weight", VOCAB, UNITS)[IDS]
    table = sinusoids(distances(0), w(f"{net}.pos_embed.inv_freq", 1, UNITS // 2))
    mask = np.arange(7) < LENGTHS[:, None, None, None]
    x = old_layer(w, f"{net}.transformer_cells.0", x, x, table, mask, 1e-12, TYPES)
    pooled = np.tanh(w.dense("pooler", np.tanh(w.dense("pooler", x[[0, 1], LENGTHS - 1]))))
    expected = w.dense("classifier.0", pooled, 3)
    same(w.compiled(tmp_path, activation="relu")(IDS, TYPES, LENGTHS), [expected])


def test_transformer_xl_of_0_10_with_tied_clusters(tmp_path):
    w, memory = Weights(), RANDOM.standard_normal((2, 4, UNITS), np.float32)
    tables = [w(f"_net.embedding.embedding{n}_weight", 10, UNITS >> n) for n in range(3)]
    tables[1:] = [
        tables[n] @ w(f"_net.embedding.projection{n}_weight", UNITS, UNITS >> n).T for n in (1, 2)
    ]
    x, apart = np.concatenate(tables)[IDS] * UNITS**0.5, distances(4)
    context = np.concatenate([memory, x], 1)
    table = sinusoids(apart.clip(0, 2), w("_net.pos_emb.inv_freq", 1, UNITS // 2))
    mask = (apart >= 0) & (apart < 4)
    x = old_layer(w, "_net.transformer_cells.0", x, context, table, mask, 1e-5)
    clusters = [x @ t.T + w(f"_net.crit.outembedding{n}_bias", 10) for n, t in enumerate(tables)]
    loss = -of_target(clusters, w.dense("_net.crit.cluster", x, 2))
    same(w.compiled(tmp_path, clamp_len=2)(IDS, TARGET, memory), [loss, context[:, -4:], x])


def test_transformer_xl_of_1_0_from_an_empty_memory_onwards(tmp_path):
    w, layer = Weights(), "decoder.decoder_layers.0"

    def reference(memory):
        x, apart = (
            w("word_emb.embed0_weight", VOCAB, UNITS)[IDS] * UNITS**0.5,
            distances(memory.shape[1]),
        )
        context, cell = np.concatenate([memory, x], 1), f"{layer}.rel_pos_score_cell"
        query = by_head(w.dense(f"{layer}.attn_query", x, bias=False))
        key, value = np.split(w.dense(f"{layer}.attn_kv", context, 2 * UNITS, False), 2, -1)
        table = sinusoids(apart, w(f"{cell}._rel_pos_embed.base_mult", UNITS // 2))
        embedded = by_head(w.dense(f"{cell}._rel_proj", table, bias=False))
        extra = np.einsum("binc,ijnc->bnij", query + w("decoder.query_r_bias", HEADS, 4), embedded)
        mask = (apart >= 0) & (apart <= 9)
        x = x + attend(query + w("decoder.query_k_bias", HEADS, 4), key, value, mask, extra)
        x = w.ffn(f"{layer}.ffn", w.norm(f"{layer}.layer_norm", x, 1e-6))
        x = w.norm(f"{layer}.ffn.layer_norm", x, 1e-6)
        clusters = np.split(w.dense("crit.out_proj_l.0", x, VOCAB), [8, 20], -1)
        tails = w.dense("crit.tail_cluster_score_proj", x, 2)[..., ::-1]
        return of_target(clusters, tails), context[:, -9:].astype(np.float32)

    empty = np.zeros((2, 0, UNITS), np.float32)
    first = reference(empty)
    with pytest.raises(convertkit.BadInput, match="have 2 cutoffs; set cutoffs"):
        w.compiled(tmp_path)
    model = w.compiled(tmp_path, cutoffs=[8, 20], mem_length=9, layout="NT")
    same(model(IDS, TARGET, empty), first)
    same(model(IDS, TARGET, first[1]), reference(first[1]))


def mobile_bert(w):
    layer = "backbone.encoder.all_layers.0"
    words = np.pad(w("backbone.word_embed.weight", VOCAB, 4)[IDS], [(0, 0), (1, 1), (0, 0)])
    x = np.concatenate([words[:, 2:], words[:, 1:-1], words[:, :-2]], -1)
    x = w.dense("backbone.embed_factorized_proj", x)
    x += w("backbone.token_type_embed.weight", 2, UNITS)[TYPES]
    x += w("backbone.token_pos_embed._embed.weight", 9, UNITS)[:7]
    x = w.scale("backbone.embed_layer_norm", x)
    narrow = w.scale(f"{layer}.in_bottleneck_ln", w.dense(f"{layer}.in_bottleneck_proj", x, 6))
    query, key, value = (w.dense(f"{layer}.attn_{n}", narrow, 6) for n in ("query", "key", "value"))
    valid = np.arange(7) < LENGTHS[:, None]
    mixed = attend(by_head(query), key, value, valid[:, None, None])
    narrow = w.scale(f"{layer}.layer_norm", narrow + w.dense(f"{layer}.attention_proj", mixed, 6))
    narrow = w.scale(f"{layer}.stacked_ffn.0.layer_norm", w.ffn(f"{layer}.stacked_ffn.0", narrow))
    x = w.scale(f"{layer}.out_bottleneck_ln", x + w.dense(f"{layer}.out_bottleneck_proj", narrow))
    return x * valid[..., None], valid


def test_conditional_squad_on_mobilebert(tmp_path):
    w = Weights()
    x, allowed = mobile_bert(w)
    starts = log_softmax(w.dense("start_scores", x, 1)[..., 0], allowed)
    best = np.argsort(-starts)[:, :3]
    pairs = np.concatenate(np.broadcast_arrays(x[[[0], [1]], best][:, :, None], x[:, None]), -1)
    hidden = w.norm("end_scores.2", np.tanh(w.dense("end_scores.0", pairs, 8)), 1e-12)
    ends = log_softmax(w.dense("end_scores.3", hidden, 1)[..., 0], allowed[:, None])
    summary = np.concatenate([np.einsum("bt,btc->bc", np.exp(starts), x), x[:, 0]], -1)
    answerable = w.dense(
        "answerable_scores.3", np.tanh(w.dense("answerable_scores.0", summary, 8)), 2
    )
    model = w.compiled(tmp_path, num_heads=HEADS, start_top_n=3)
    top_ends = [-np.sort(-ends)[..., :5], np.argsort(-ends)[..., :5]]
    expected = [-np.sort(-starts)[:, :3], best, *top_ends, log_softmax(answerable)]
    same(model(IDS, TYPES, LENGTHS, allowed), expected)
    with pytest.raises(convertkit.BadInput, match=r"seq is 4 .* bounds 5\.\.9"):
        model(IDS[:, :4], TYPES[:, :4], [4, 4], allowed[:, :4])


@pytest.mark.parametrize("use_mean_pool", [True, False])
def test_the_sentiment_lstm_pools_the_valid_states(tmp_path, use_mean_pool):
    w, cell = Weights(), "encoder._unfused.0"
    hidden, memory, states = np.zeros((2, 5)), np.zeros((2, 5)), []
    for x in w("embedding.0.weight", VOCAB, 4)[IDS.T]:
        gates = x @ w(f"{cell}.i2h_weight", 20, 4).T + hidden @ w(f"{cell}.h2h_weight", 20, 5).T
        gates = gates + w(f"{cell}.i2h_bias", 20) + w(f"{cell}.h2h_bias", 20)
        admit, keep, _, emit = np.split(1 / (1 + np.exp(-gates)), 4, -1)
        memory = keep * memory + admit * np.tanh(gates[:, 10:15])
        states.append(hidden := emit * np.tanh(memory))
    valid = [row[:n] for row, n in zip(np.stack(states, 1), LENGTHS, strict=True)]
    pooled = np.stack([x.mean(0) if use_mean_pool else x[-1] for x in valid])
    expected = w.dense("output.1", pooled, 1)
    same(w.compiled(tmp_path, use_mean_pool=use_mean_pool)(IDS.T.copy(), LENGTHS), [expected])
