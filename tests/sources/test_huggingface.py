"""Folders as Transformers saves them, beside a DistilBERT in NumPy that reads the same names."""

import json
import math

import numpy as np
import pytest
import safetensors.numpy

import convertkit
from convertkit.sources.cards import find_card
from convertkit.sources.huggingface import Folder, is_model
from convertkit.sources.huggingface.settings import translate
from convertkit.sources.huggingface.weight_names import renamed
from convertkit.sources.huggingface.weights import read_weights

TOKENS = "[PAD] [UNK] [CLS] [SEP] [MASK] the cat sat on a mat . Cat".split()
TEXTS, IDS = ["The cat sat on a mat.", "A dog"], [[2, 5, 6, 7, 8, 9, 10, 11, 3], [2, 9, 1, 3]]
SIZES = {"dim": 8, "hidden_dim": 12, "n_heads": 2, "n_layers": 1, "max_position_embeddings": 16}
LAYER = "distilbert.transformer.layer.0"


def write(path, document):
    path.parent.mkdir(exist_ok=True, parents=True)
    path.write_text(json.dumps(document))


def distilbert(folder, kind, head, **config):
    shapes = {
        **{f"{LAYER}.attention.{x}_lin": (8, 8) for x in ("q", "k", "v", "out")},
        **{f"{LAYER}.ffn.lin1": (12, 8), f"{LAYER}.ffn.lin2": (8, 12)},
        **{f"{LAYER}.{x}_layer_norm": (8,) for x in ("sa", "output")},
        **{"distilbert.embeddings.LayerNorm": (8,), **head},
    }
    shapes = {f"{x}.weight": s for x, s in shapes.items()} | {
        f"{x}.bias": s[:1] for x, s in shapes.items()
    }
    shapes["distilbert.embeddings.word_embeddings.weight"] = len(TOKENS), 8
    shapes["distilbert.embeddings.position_embeddings.weight"] = 16, 8
    random = np.random.default_rng(0)
    weights = {name: random.standard_normal(s, np.float32) / 2 for name, s in shapes.items()}
    about = {"model_type": "distilbert", "architectures": [kind], "vocab_size": len(TOKENS)}
    write(folder / "config.json", about | SIZES | config)
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    (folder / "vocab.txt").write_text("\n".join(TOKENS))
    return weights


def linear(w, name, x):
    return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


def states(w, ids, activation=gelu):
    def norm(name, x):
        return (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True) * w[f"{name}.weight"] + w[
            f"{name}.bias"
        ]

    words, places = (
        w[f"distilbert.embeddings.{x}_embeddings.weight"] for x in ("word", "position")
    )
    x = norm("distilbert.embeddings.LayerNorm", words[ids] + places[: len(ids)])
    q, k, v = (linear(w, f"{LAYER}.attention.{n}_lin", x).reshape(-1, 2, 4) for n in "qkv")
    mixed = np.einsum("hij,jhd->ihd", softmax(np.einsum("ihd,jhd->hij", q, k) / 2), v)
    x = norm(
        f"{LAYER}.sa_layer_norm", x + linear(w, f"{LAYER}.attention.out_lin", mixed.reshape(-1, 8))
    )
    hidden = activation(linear(w, f"{LAYER}.ffn.lin1", x))
    return norm(f"{LAYER}.output_layer_norm", x + linear(w, f"{LAYER}.ffn.lin2", hidden))


def converted(folder):
    return convertkit.load(convertkit.convert(folder, output=folder / "bundle", verify=False))


def test_a_classifier_needs_only_its_folder(tmp_path):
    head, labels = {"pre_classifier": (8, 8), "classifier": (2, 8)}, {"0": "no", "1": "yes"}
    w = distilbert(tmp_path, "DistilBertForSequenceClassification", head, id2label=labels)
    for ids, result in zip(IDS, converted(tmp_path).predict(TEXTS), strict=True):
        pooled = np.maximum(linear(w, "pre_classifier", states(w, ids)[0]), 0)
        want = dict(zip(["no", "yes"], softmax(linear(w, "classifier", pooled)), strict=True))
        assert result["scores"] == pytest.approx(want, abs=1e-5)


def test_a_token_classifier_tags_and_is_refused_as_a_classifier(tmp_path):
    w = distilbert(tmp_path, "DistilBertForTokenClassification", {"classifier": (3, 8)})
    with pytest.raises(convertkit.BadInput, match="Its head is tag, not classify"):
        convertkit.convert(tmp_path, head="classify", output=tmp_path / "out")
    want = softmax(linear(w, "classifier", states(w, IDS[0])))[1:-1]
    words = converted(tmp_path).predict(TEXTS)[0]["words"]
    assert [x["label"] for x in words] == [f"LABEL_{n}" for n in want.argmax(1)]
    assert [x["score"] for x in words] == pytest.approx(want.max(1), abs=1e-5)


def test_sentence_transformers_pool_project_and_normalize(tmp_path):
    w = distilbert(tmp_path, "DistilBertModel", {})
    modules = {"": "Transformer", "1_Pooling": "Pooling", "2_Dense": "Dense", "3_N": "Normalize"}
    write(
        tmp_path / "modules.json",
        [{"path": x, "type": f"sentence_transformers.models.{y}"} for x, y in modules.items()],
    )
    flags = "cls_token max_tokens mean_tokens mean_sqrt_len_tokens weightedmean_tokens lasttoken"
    write(tmp_path / "1_Pooling/config.json", {f"pooling_mode_{x}": True for x in flags.split()})
    write(tmp_path / "2_Dense/config.json", {"activation_function": "torch.nn.Tanh"})
    write(tmp_path / "sentence_bert_config.json", {"max_seq_length": 10})
    last = {"linear.weight": np.random.default_rng(1).standard_normal((5, 48), np.float32) / 9}
    safetensors.numpy.save_file(last, tmp_path / "2_Dense/model.safetensors")
    model = converted(tmp_path)
    for ids, result in zip(IDS, model.predict(TEXTS), strict=True):
        x = states(w, ids)
        weighted = np.average(x, 0, np.arange(len(x)) + 1)
        pooled = [x[0], x.max(0), x.mean(0), x.sum(0) / len(x) ** 0.5, weighted, x[-1]]
        want = np.tanh(last["linear.weight"] @ np.concatenate(pooled))
        assert result["embedding"] == pytest.approx(want / np.linalg.norm(want), abs=1e-5)
    whole, cut = model.predict(["a " * 8, "a " * 30])
    assert cut == {"embedding": pytest.approx(whole["embedding"], abs=1e-6), "truncated": True}


ELECTRA_NAMES = {
    "distilbert.transformer": "electra.encoder",
    "distilbert": "electra",
    **{f"{x[0]}_lin": f"self.{x}" for x in ("query", "key", "value")},
    "out_lin": "output.dense",
    "sa_layer_norm": "attention.output.LayerNorm",
    "ffn.lin1": "intermediate.dense",
    "ffn.lin2": "output.dense",
    "output_layer_norm": "output.LayerNorm",
}


def test_electras_generator_keeps_its_own_gelu(tmp_path):
    head = {"generator_predictions.dense": (8, 8), "generator_predictions.LayerNorm": (8,)}
    w = distilbert(tmp_path, "", head)
    saved = {
        "electra.embeddings.token_type_embeddings.weight": np.zeros((2, 8), np.float32),
        "generator_lm_head.bias": np.arange(len(TOKENS), dtype=np.float32),
    }
    for name, value in w.items():
        for old, new in ELECTRA_NAMES.items():
            name = name.replace(old, new)
        saved[name] = value
    safetensors.numpy.save_file(saved, tmp_path / "model.safetensors")
    config = {
        **{"model_type": "electra", "architectures": ["ElectraForMaskedLM"], "hidden_act": "relu"},
        **{"hidden_size": 8, "embedding_size": 8, "intermediate_size": 12, "type_vocab_size": 2},
        **{"num_attention_heads": 2, "num_hidden_layers": 1, "max_position_embeddings": 16},
    }
    write(tmp_path / "config.json", config | {"vocab_size": len(TOKENS)})
    ids = np.int32(IDS[:1])
    (got,) = converted(tmp_path)(ids, ids * 0, np.int32([ids.size]))

    x = gelu(linear(w, "generator_predictions.dense", states(w, IDS[0], lambda x: x.clip(0))))
    scale, shift = (w[f"generator_predictions.LayerNorm.{part}"] for part in ("weight", "bias"))
    x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True) * scale + shift
    want = x @ w["distilbert.embeddings.word_embeddings.weight"].T + saved["generator_lm_head.bias"]
    np.testing.assert_allclose(got[0], want, atol=1e-4)


def test_the_weights_are_those_that_transformers_would_read(tmp_path):
    def save(name, **values):
        safetensors.numpy.save_file(
            {k: np.float32([x]) for k, x in values.items()}, tmp_path / name
        )

    def read(*named):
        return {name: x.item() for name, x in read_weights(tmp_path, *named).items()}

    save("model_old.safetensors", a=0)
    with pytest.raises(convertkit.BadInput, match=r"Name the file.*model_old"):
        read()
    save("one.safetensors", a=1, b=1)
    save("two.safetensors", a=2, b=2)
    index = {"a": "two.safetensors", "b": "one.safetensors"}
    write(tmp_path / "model.safetensors.index.json", {"weight_map": index})
    assert read() == {"a": 2, "b": 1}
    save("model.safetensors", a=3)
    assert (read(), read(tmp_path / "model_old.safetensors")) == ({"a": 3}, {"a": 0})


@pytest.mark.parametrize(("head", "want"), [("features", 1), ("classify", 2)])
def test_robertas_pooler_is_the_one_that_its_head_uses(tmp_path, head, want):
    theirs = {"roberta.pooler.dense.weight": np.ones(1), "classifier.dense.weight": np.full(1, 2)}
    rules = find_card("roberta")[0].huggingface.weights
    assert renamed(theirs, rules, head, tmp_path)["pooler.weight"] == want


def test_t5_takes_its_activation_from_dense_act_fn(tmp_path):
    sizes = dict.fromkeys(("d_model", "d_kv", "d_ff", "num_layers", "num_heads", "vocab_size"), 2)
    config = sizes | {"model_type": "t5", "feed_forward_proj": "gated-gelu"}
    rules = find_card("t5")[0].huggingface
    found = [translate(config | x, rules, tmp_path) for x in ({}, {"dense_act_fn": "relu"})]
    assert [x["ffn_activation"] for x in found] == ["gelu(tanh)", "relu"]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model_type": "mpnet"}, "a 'mpnet' model.*distilbert"),
        ({"architectures": ["DistilBertForMultipleChoice"]}, "that head is not implemented"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
    ],
)
def test_what_is_not_implemented_is_refused(tmp_path, config, cause):
    distilbert(tmp_path, "DistilBertModel", {}, **config)
    with pytest.raises(convertkit.BadInput, match=cause):
        converted(tmp_path)


def test_a_mistyped_path_is_not_sent_to_the_hub(tmp_path):
    assert is_model("dslim/bert-base-NER")
    assert not any(map(is_model, ["bret", "out/net-symbol.json", "a/b/c", str(tmp_path / "x")]))
    write(tmp_path / "config.json", {"model_type": "xlm-roberta"})
    assert Folder.of(str(tmp_path), "").card.name == "xlmr"
