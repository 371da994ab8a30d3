"""Telling a checkpoint's family, head and settings, and refusing bad input. Nothing is compiled."""

import numpy as np
import pytest

import convertkit
from convertkit.graph.params import write_arrays
from convertkit.sources.recognition import candidates, nearest_family


def dense(name, outputs, inputs):
    return {f"{name}.weight": (outputs, inputs), f"{name}.bias": (outputs,)}


def norm(name, units):
    return {f"{name}.gamma": (units,), f"{name}.beta": (units,)}


def old_bert(prefix="", units=12, hidden=8, layers=1, vocab=20, positions=10, types=True):
    shapes = {"word_embed.0.weight": (vocab, units), "encoder.position_weight": (positions, units)}
    shapes |= norm("encoder.layer_norm", units)
    if types:
        shapes |= {"token_type_embed.0.weight": (2, units), **dense("pooler", units, units)}
    for cell in (f"encoder.transformer_cells.{n}" for n in range(layers)):
        for name in ("proj", *(f"attention_cell.proj_{x}" for x in ("query", "key", "value"))):
            shapes |= dense(f"{cell}.{name}", units, units)
        shapes |= dense(f"{cell}.ffn.ffn_1", hidden, units) | dense(
            f"{cell}.ffn.ffn_2", units, hidden
        )
        shapes |= norm(f"{cell}.layer_norm", units) | norm(f"{cell}.ffn.layer_norm", units)
    return {prefix + name: shape for name, shape in shapes.items()}


CLASSIFIER = old_bert("bert.") | dense("classifier.1", 3, 12)
TEXT_CNN = {
    "embedding.weight": (20, 4),
    "encoder._convs.0.0.weight": (5, 4, 3),
    "encoder._convs.0.0.bias": (5,),
    **dense("output.1", 2, 5),
}


def arrays(shapes):
    return {name: np.broadcast_to(np.float32(0), shape) for name, shape in shapes.items()}


def save(path, shapes):
    write_arrays(path, ((name, x.copy()) for name, x in arrays(shapes).items()))
    return path


def refused(source, tmp_path, cause, **options):
    with pytest.raises(convertkit.BadInput, match=cause):
        convertkit.convert(source, output=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("shapes", "families", "head"),
    [
        (CLASSIFIER, ["bert-v0"], "classify"),
        (old_bert("bert.") | dense("regression.0", 1, 12), ["bert-v0"], "classify"),
        (old_bert("bert_model.") | dense("tag_classifier", 5, 12), ["bert-v0"], "tag"),
        (old_bert(types=False) | dense("pooler", 12, 12), ["bert-v0"], "features"),
        (old_bert(types=False) | dense("decoder.0", 12, 12), ["roberta-v0"], "lm"),
        (old_bert(types=False), ["distilbert-v0", "roberta-v0"], "features"),
        (TEXT_CNN, ["text-cnn"], "classify"),
    ],
)
def test_names_tell_the_family_and_the_head(shapes, families, head):
    matches = candidates(arrays(shapes))
    assert ([match.card.name for match in matches], matches[0].head) == (families, head)


@pytest.mark.parametrize(
    ("shapes", "settings", "cause"),
    [
        (CLASSIFIER, "num_layers: 3", "num_layers=3, and the weights have 1"),
        (CLASSIFIER, "scaled: false", "scaled"),
        (CLASSIFIER, "pre_norm: true", "pre_norm"),
        (TEXT_CNN, "ngram_filter_sizes: [4]", r"ngram_filter_sizes=\[4\].*have \[3\]"),
        (TEXT_CNN, "model_mode: multichannel", "contradict model_mode"),
    ],
)
def test_a_contradicted_or_unimplemented_setting_is_named(tmp_path, shapes, settings, cause):
    (tmp_path / "settings.yml").write_text(settings)
    checkpoint = save(tmp_path / "model.params", shapes)
    refused(checkpoint, tmp_path, cause, model_config=tmp_path / "settings.yml")


def test_a_head_that_the_weights_contradict(tmp_path):
    checkpoint = save(tmp_path / "model.params", CLASSIFIER)
    refused(checkpoint, tmp_path, "head is classify, which --head qa contradicts", head="qa")


def test_a_trainers_state(tmp_path):
    (tmp_path / "0001.states").write_bytes(b"\x80\x03}q\x00.")
    refused(tmp_path / "0001.states", tmp_path, "trainer's state")


def test_several_checkpoints_in_a_folder(tmp_path):
    for epoch in range(2):
        save(tmp_path / f"model_bert_SST_{epoch}.params", CLASSIFIER)
    refused(tmp_path, tmp_path, r"(?s)SST_0\.params.*SST_1\.params")


def test_an_unknown_checkpoint_gets_the_nearest_family(tmp_path):
    shapes = {name.replace("_convs", "branches"): shape for name, shape in TEXT_CNN.items()}
    cause = r"(?s)nearest is text-cnn.*encoder\.branches\.0\.0\.weight.*model\.py:build"
    refused(save(tmp_path / "model.params", shapes), tmp_path, cause)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("data.params", {"arr_0": (2, 3)}, "plain arrays with no names"),
        ("data.npz", {"images": (2, 3)}, "a NumPy file, with the arrays images"),
        ("net-0000.params", {"arg:fc1_weight": (2, 3)}, "seems to be half of an export"),
        ("net.params", dense("features.0", 2, 3), r"unknown\. Its arrays are features\.0\.weight"),
        ("net.bin", b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", "a PyTorch file"),
        ("net.params", b"PK\x03\x04" + bytes(26) + b"archive/data.pkl", "a PyTorch file"),
        ("net.pkl", b"\x80\x03}q\x00.", "a Python pickle"),
        ("net.h5", b"\x89HDF\r\n\x1a\n", "an HDF5 file"),
        ("net.onnx", b"\x08\x07\x12\x07pytorch", "an ONNX model"),
    ],
)
def test_a_file_of_no_family_is_described_without_mxnet(
    tmp_path, monkeypatch, name, content, cause
):
    monkeypatch.delattr("convertkit.sources.tracing.run_job")
    if isinstance(content, bytes):
        (tmp_path / name).write_bytes(content)
    else:
        save(tmp_path / name, content)
    refused(tmp_path / name, tmp_path, cause)


def test_a_few_shared_names_make_no_nearest_family():
    defined = {"text-cnn": TEXT_CNN}
    own = dense("a", 2, 2) | dense("b", 2, 2) | dense("c", 2, 2)
    assert nearest_family(arrays(TEXT_CNN | own), defined) is None
    assert nearest_family(arrays(TEXT_CNN | {"x": (1,)}), defined) == ("text-cnn", ["x"])


def test_elmo_without_skip_connections_is_refused(tmp_path):
    """With them, the names of every cell but the first have `base_cell`."""
    shapes = {"_convs.0.0.weight": (4, 4, 1), "_convs.0.0.bias": (4,)}
    shapes |= dense("_highways.hnet.0", 8, 4) | dense("_projection", 4, 4)
    shapes = {f"_elmo_char_encoder._convolutions.{name}": x for name, x in shapes.items()}
    shapes["_elmo_char_encoder._char_embedding.weight"] = (262, 4)
    for cell in (f"{way}_layers.{n}.0" for way in ("forward", "backward") for n in range(2)):
        for part in ("i2h", "h2h"):
            name = f"_elmo_lstm.{cell}.{part}"
            shapes |= {f"{name}_weight": (16, 4), f"{name}_bias": (16,)}
    cause = r"unexpected: _elmo_lstm\.forward_layers\.1\.0\.i2h_weight"
    refused(save(tmp_path / "elmo.params", shapes), tmp_path, cause)
