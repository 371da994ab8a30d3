"""GluonNLP's beam search on tables of probabilities, and GNMT against plain NumPy."""

import json

import numpy as np
import pytest

import convertkit
from convertkit.graph.params import write_arrays
from convertkit.runtime.generation.translation import TranslationSearch, resolve_translation
from tests.conftest import STACK, convert_stock
from tests.graphs import launches

BOS, EOS = 2, 3
DEFAULTS = {"decoder_start_token_id": BOS, "eos_token_id": EOS}


def searched(table, source_length=4, **options):
    """`table` gives the probabilities of the next tokens after each last one."""
    search = TranslationSearch([source_length], resolve_translation(DEFAULTS, options, 6), 6)
    while not search.done:
        rows = np.log([[table[x[-1]].get(n, 1e-9) for n in range(6)] for x in search.running[0]])
        ids = np.argsort(-rows, axis=1)[:, : search.wanted()]
        search.advance(np.take_along_axis(rows, ids, axis=1)[None], ids[None])
    return search.results()[0]


def test_the_length_penalty_favours_longer_translations():
    table = {BOS: {EOS: 0.55, 4: 0.45}, 4: {5: 1.0}, 5: {EOS: 1.0}}
    short, long = [BOS, EOS], [BOS, 4, 5, EOS]
    # log(0.45) / log(0.55) is 1.336, and ((k + 3) / (k + 1)) ** alpha has to exceed it.
    assert searched(table, num_beams=2, lp_alpha=1.0, lp_k=5) == [short, long]
    assert searched(table, num_beams=2, lp_alpha=1.01, lp_k=5) == [long, short]
    assert searched(table, num_beams=2, lp_alpha=1.0, lp_k=4) == [long, short]


def test_a_finished_beam_holds_its_place_until_better_ones_push_it_out():
    table = {BOS: {4: 0.8, EOS: 0.2}, 4: {0: 0.8, 1: 0.2}, 0: {EOS: 1.0}, 1: {EOS: 1.0}}
    assert searched(table, num_beams=2, lp_alpha=0) == [[BOS, 4, 0, EOS], [BOS, EOS]]
    table[4] = {0: 0.6, 1: 0.4}
    assert searched(table, num_beams=2, lp_alpha=0) == [[BOS, 4, 0, EOS], [BOS, 4, 1, EOS]]


def test_a_cut_translation_gets_an_end_token():
    table = {BOS: {4: 1.0}, 4: {4: 1.0}}
    assert searched(table, num_beams=1, max_length=3) == [[BOS, 4, 4, 4, EOS]]
    assert searched(table, num_beams=1, max_length_a=2, max_length_b=1) == [[BOS, *[4] * 9, EOS]]


@pytest.mark.parametrize(
    ("defaults", "options", "message"),
    [
        (DEFAULTS, {"do_sample": True}, "no option do_sample"),
        (DEFAULTS, {"length_penalty": 2.0}, "no option length_penalty.*lp_alpha"),
        (DEFAULTS, {"lp_k": -1}, "lp_k=-1 must be"),
        (DEFAULTS, {"num_return_sequences": 5}, "at most num_beams=4"),
        ({}, {}, "--target-vocab"),
    ],
)
def test_bad_options(defaults, options, message):
    with pytest.raises(convertkit.BadInput, match=message):
        resolve_translation(defaults, options, 6)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


class PlainGnmt:
    """One sentence at a time. A weight is drawn at random when it is first used."""

    units = 6

    def __init__(self, settings):
        self.settings, self.weights, self.random = settings, {}, np.random.default_rng(0)

    def weight(self, name, *shape):
        if name not in self.weights:
            self.weights[name] = np.float32(self.random.normal(0, 0.6, shape))
        return self.weights[name].astype(float)

    def cell(self, name, x, state):
        kind, (h, c) = self.settings["cell_type"], state
        gates = {"lstm": 4, "gru": 3}.get(kind, 1)
        new, old = (
            self.weight(f"{name}.{part}_weight", gates * self.units, len(y)) @ y
            + self.weight(f"{name}.{part}_bias", gates * self.units)
            for part, y in (("i2h", x), ("h2h", h))
        )
        both = (new + old).reshape(gates, -1)
        if kind == "lstm":
            c = sigmoid(both[1]) * c + sigmoid(both[0]) * np.tanh(both[2])
            return sigmoid(both[3]) * np.tanh(c), c
        if kind == "gru":
            candidate = np.tanh(new[-self.units :] + sigmoid(both[0]) * old[-self.units :])
            return candidate + sigmoid(both[1]) * (h - candidate), c
        return np.tanh(both[0]) if kind == "tanh_rnn" else both[0].clip(0), c

    def run(self, name, rows):
        state, outputs = np.zeros((2, self.units)), []
        for row in rows:
            state = self.cell(name, row, state)
            outputs.append(state[0])
        return np.array(outputs), state

    def attend(self, query, memory):
        kind = self.settings["attention_cell"]

        def weight(name, *shape):
            return self.weight(f"decoder.attention_cell.{name}", *shape)

        def mapped(name, x):
            return x @ weight(f"{name}.weight", self.units, x.shape[-1]).T

        if kind == "normed_mlp":
            query = mapped("_query_mid_layer", query) + weight("_query_mid_layer.bias", self.units)
            v = weight("_attention_score.v", 1, self.units)[0]
            v = weight("_attention_score.g", 1) * v / np.linalg.norm(v)
            scores = np.tanh(query + mapped("_key_mid_layer", memory)) @ v
        elif kind == "cosine":
            query, keys = mapped("_proj_query", query), mapped("_proj_key", memory)
            scores = keys @ query / (np.linalg.norm(keys, axis=1) * np.linalg.norm(query) + 1e-12)
        else:
            scores = memory @ mapped("_proj_query", query) / self.units**0.5
        return np.exp(scores) @ memory / np.exp(scores).sum()

    def logits(self, source, target):
        settings, states = self.settings, []
        x = self.weight("src_embed.0.weight", 11, 5)[source]
        for number in range(settings["num_layers"]):
            name, depth = f"encoder.rnn_cells.{number}", number - settings["num_bi_layers"]
            if depth < 0:
                backward, state = self.run(f"{name}.r_cell", x[::-1])
                x = np.hstack([self.run(f"{name}.l_cell", x)[0], backward[::-1]])
            else:
                outputs, state = self.run(name, x)
                x = outputs + x if settings["use_residual"] and depth else outputs
            states.append(state)
        context, rows = np.zeros(x.shape[1]), []
        for y in self.weight("tgt_embed.0.weight", 13, 5)[target]:
            for number, state in enumerate(states):
                states[number] = self.cell(f"decoder.rnn_cells.{number}", np.r_[y, context], state)
                y = states[number][0] + (y if settings["use_residual"] and number else 0)
                context = context if number else self.attend(y, x)
            rows.append(self.weight("tgt_proj.weight", 13, self.units) @ y)
        return np.array(rows) + self.weight("tgt_proj.bias", 13)


def plain_translation(plain, source, beams, steps):
    kept = [(0.0, 0.0, [BOS])]
    for step in range(1, steps + 1):
        grown = [x for x in kept if x[2][-1] == EOS]
        for _, total, tokens in (x for x in kept if x[2][-1] != EOS):
            logits = plain.logits(source, tokens)[-1]
            totals = total + logits - np.log(np.exp(logits).sum())
            grown += [(x * 6 / (5 + step), x, [*tokens, n]) for n, x in enumerate(totals)]
        kept = sorted(grown, reverse=True)[:beams]
    return [tokens + [EOS] * (tokens[-1] != EOS) for _, _, tokens in kept]


@pytest.mark.parametrize(
    ("head", "kinds", "layers", "verify"),
    [
        ("generate", ("lstm", "scaled_luong"), (2, 1), False),
        pytest.param("generate", ("gru", "cosine"), (1, 1), True, marks=pytest.mark.slow),
        pytest.param("lm", ("tanh_rnn", "normed_mlp"), (3, 0), False, marks=pytest.mark.slow),
    ],
)
def test_gnmt_equals_plain_numpy(tmp_path, head, kinds, layers, verify):
    keys = "cell_type", "attention_cell", "num_layers", "num_bi_layers", "use_residual"
    settings = dict(zip(keys, (*kinds, *layers, True), strict=True))
    plain, random = PlainGnmt(settings), np.random.default_rng(1)
    source, target = random.integers(0, 11, (3, 7)), random.integers(0, 13, (3, 5))
    lengths, target_lengths = [7, 1, 4], [2, 5, 3]
    sources = [row[:n].tolist() for row, n in zip(source, lengths, strict=True)]
    want = [plain.logits(x, target[n, : target_lengths[n]]) for n, x in enumerate(sources)]
    write_arrays(tmp_path / "model.params", plain.weights.items())
    (tmp_path / "settings.yml").write_text(json.dumps(settings))
    options = {"head": head, "verify": verify, "model_config": tmp_path / "settings.yml"}
    model = convertkit.load(convert_stock(tmp_path, output=tmp_path / "out", **options))
    (logits,) = model(source, target, lengths, target_lengths)
    for got, rows in zip(logits, want, strict=True):
        np.testing.assert_allclose(got[: len(rows)], rows, 1e-4, 1e-4)
    if head == "generate":
        stated = [x for x in model.manifest["source"]["settings"] if x["origin"] == "user"]
        assert DEFAULTS.items() <= {x["setting"]: x["value"] for x in stated}.items()
        assert model.generate(sources, max_length=8, num_return_sequences=4) == [
            plain_translation(plain, x, 4, 8) for x in sources
        ]


@pytest.mark.slow
def test_the_transformer_of_1_0_decodes_as_mxnet_scores(tmp_path):
    stack = STACK | {"recurrent": True, "pre_norm": True}
    settings = {"src_vocab_size": 31, "tgt_vocab_size": 17, "shared_embed": False}
    settings |= {"ENCODER": stack | {"units": 18, "num_heads": 2}, "DECODER": stack}
    (tmp_path / "config.yml").write_text(json.dumps({"MODEL": settings}))
    options = {"weights": "random", "head": "generate", "model_config": tmp_path / "config.yml"}
    result = convertkit.convert("transformer", output=tmp_path / "out", **options)
    assert result.manifest["verification"]["status"] == "passed"
    assert launches(result.manifest)["attention"] == 6
    # With an end token that it never chooses, a result is 50 tokens longer than its source.
    model, options = convertkit.load(result), {"num_beams": 1, "decoder_start_token_id": BOS}
    tries = [model.generate([[30, 4, 3], [9, 3]], eos_token_id=n, **options) for n in range(17)]
    assert max([len(x) - 2 for x in both] for both in tries) == [53, 52]
