"""Sockeye 2's model folders. The translations here are what sockeye.translate 2.3.24 printed."""

import json

import numpy as np
import pytest

import convertkit
from convertkit.graph.params import write_arrays
from convertkit.sources import sockeye
from convertkit.sources.sockeye.weights import read_weights
from convertkit.sources.source import Request
from tests.sources.sockeye_folders import CONFIG, weights, write_folder

LONG = "a b c d é f g h h g f é d c"  # three chunks
# By text: the translations with the default options, and with --beam-size 1.
TRANSLATIONS = {
    "a": ("", ""),
    "b c": ("<s>", "<s> <s> <s> <unk>"),
    "d é f": ("<s> V <s> <s>", "<s> V <s> <s>"),
    "g h a b c d": ("<s> <s> <s> <unk>", "<s> <s> <s> <unk> <unk> <unk> <unk> <unk> <unk> <unk>"),
    "c\tunknown  <s> a</s> </s>": ("<unk> <unk> <unk> U V", "<s>"),
    LONG: ("<s> <unk> X U V <s> <s> <s> <unk>", "<s> <s> <unk> <s> <unk>"),
    "h g": ("<s>", "<s> <s> <s> <unk>"),
    "f f a b": ("<s> <s> <s> X", "<s> <s> <s> U <unk> <s> <s>"),
    "": ("", ""),
}


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "model")


def load(path, **options):
    return sockeye.load(Request(str(path), path.parent, **options), path)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = write_folder(tmp_path_factory.mktemp("sockeye") / "model")
    result = convertkit.convert(folder, output=folder.parent / "bundle", verify=False)
    return convertkit.load(result)


@pytest.mark.parametrize(("column", "options"), [(0, {}), (1, {"num_beams": 1})])
def test_translations_are_sockeyes_alone_and_in_a_batch(model, column, options):
    want = [both[column] for both in TRANSLATIONS.values()]
    assert model.generate(list(TRANSLATIONS), **options) == want
    assert ["".join(model.stream(text, **options)) for text in TRANSLATIONS] == want


def test_the_options_are_those_of_sockeyes_flags(model):
    found = model.generate(
        list(TRANSLATIONS)[:6],
        num_beams=3,
        num_return_sequences=2,
        lp_alpha=0.6,
        lp_k=5,
        max_length=3,
        max_input_length=4,
    )
    assert found == [
        ["", "<s>"],
        ["<s>", "<s> <s> <s>"],
        ["", "<s>"],
        ["", "<s> <s> <s> <s>"],
        ["<s>", "<unk> <unk> X <s> <s> <s>"],
        ["", "<s> <s> <s> <s>"],
    ]


def test_a_long_text_is_its_chunks_unless_it_is_truncated(model):
    chunk = "g h a b c d"
    alone = TRANSLATIONS[chunk][0]
    assert model.generate(" ".join([chunk] * 40)) == " ".join([alone] * 40)
    assert model.generate(f"{chunk} a b", truncate=True) == alone


def test_ids_give_ids_and_are_never_split(model):
    assert model.generate([7, 8, 9, 3])[:-1] == [2, 5, 2, 2]  # as for "d é f"
    with pytest.raises(convertkit.BadInput, match="has 8 tokens, and the model takes 7"):
        model.generate([4] * 8)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"do_sample": True}, "searches as Sockeye does, and has no option do_sample"),
        ({"num_return_sequences": 6}, "at most num_beams=5"),
        ({"max_input_length": 0}, "max_input_length=0 must be"),
        ({"max_input_length": 7}, "at most this bundle's own, which is 6"),
        ({"max_length": 10**9}, "pass a lower max_length"),
    ],
)
def test_a_bad_option_is_refused(model, options, cause):
    with pytest.raises(convertkit.BadInput, match=cause):
        model.generate("a", **options)


def test_the_manifest_says_where_settings_came_from(model):
    entries = {x["setting"]: x for x in model.manifest["source"]["settings"]}
    assert entries["config_encoder.attention_heads"]["value"] == 3
    assert entries["length_ratio"]["value"] == pytest.approx(1.5)
    assert {(x["origin"], x["detail"]) for x in entries.values()} == {("file", "config")}


def test_a_folder_is_known_by_its_files(folder, tmp_path):
    assert sockeye.is_model(folder) and sockeye.is_model(folder / "params.00001")
    (tmp_path / "config").write_text("other: 1")
    assert not any(map(sockeye.is_model, (tmp_path, tmp_path / "params.best", folder / "version")))


def test_the_layouts_of_all_releases_become_one(tmp_path):
    settings = {"config_decoder": {"model_size": 4, "attention_heads": 2}}
    rows, layer = np.arange(12.0)[:, None], "decoder.layers.0"
    old = {
        f"{layer}.self_attention.ff_in.weight": rows,
        f"{layer}.enc_attention.ff_k.weight": rows[:4],
        f"{layer}.enc_attention.ff_v.weight": rows[4:8],
    }
    new = {
        f"{layer}.autoregr_layer.ff_in.weight": rows[[0, 1, 2, 3, 4, 5, 8, 9, 6, 7, 10, 11]],
        f"{layer}.enc_attention.ff_kv.weight": rows[[0, 1, 4, 5, 2, 3, 6, 7]],
    }
    for number, saved in enumerate((old, new)):
        write_arrays(tmp_path / f"params.{number}", saved.items())
        np.testing.assert_equal(read_weights(tmp_path / f"params.{number}", settings), old)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("num_source_factors: 1", "num_source_factors: 2", "source factors"),
        ("num_target_factors: 1", "num_target_factors: 3", "target factors"),
        ("type: transformer", "type: ssru_transformer", "decoder_type: ssru_transformer"),
        ("dtype: float32", "dtype: int8", "(?s)dtype: int8.*params.best.float32"),
        ("act_type: gelu", "act_type: mish", "config_encoder.act_type"),
        ("type: learned", "type: none", "positional_embedding_type"),
        ("type: trg_softmax", "type: src", "weight_tying_type"),
        ("use_glu: true", "use_experts: true", "unknown key 'config_encoder.use_experts'"),
        ("    length_ratio_std: 0.2\n", "", "length_ratio_std"),
        ("attention_heads: 2", "attention_heads: 3", "model_size=8 and attention_heads=3"),
        ("model_size: 8", "model_size: 16", "does not fit model_size=16"),
        ("dtype: float32", "dtype: !!python/object/apply:str [float32]", "python/object/apply"),
        (CONFIG, "[]", "expected lines"),
    ],
    ids=lambda text: text[:24],
)
def test_what_a_config_asks_for_is_refused_by_name(folder, old, new, cause):
    (folder / "config").write_text(CONFIG.replace(old, new))
    with pytest.raises(convertkit.BadInput, match=cause):
        load(folder)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("version", "1.18.115", "a model of Sockeye 1.18.115"),
        ("version", "3.1.34\n", "a model of Sockeye 3.1.34"),
        ("version", "latest", "should hold Sockeye's version"),
        ("version", None, "version: no such file"),
        ("params.00001", None, "params.best is a link to params.00001, which is missing"),
        ("vocab.trg.0.json", None, "vocab.trg.0.json: no such file"),
        ("vocab.src.0.json", '{"<pad>": 0}', "has 1 tokens, and the model has 12"),
        ("vocab.trg.0.json", json.dumps({str(n): n for n in range(10)}), "starts with <pad>"),
    ],
)
def test_a_faulty_folder_is_refused(folder, name, content, cause):
    (folder / name).unlink()
    if content:
        (folder / name).write_text(content)
    with pytest.raises(convertkit.BadInput, match=cause):
        load(folder)


def test_without_its_link_the_best_of_several_checkpoints_is_asked_for(folder):
    (folder / "params.best").unlink()
    write_arrays(folder / "params.00002", weights().items())
    with pytest.raises(convertkit.Unsettled) as asked:
        load(folder).ledger.close([])
    assert asked.value.settings == {"checkpoint": ["params.00002", "params.00001"]}


def test_weights_that_contradict_the_tying_are_refused(folder):
    untied = weights() | {"embedding_target.embed_weight": np.ones((10, 8), np.float32)}
    write_arrays(folder / "params.00002", untied.items())
    with pytest.raises(convertkit.BadInput, match=r"params.00002.*to which it is tied"):
        load(folder / "params.00002")


def test_flags_for_files_that_the_folder_brings_are_refused(folder):
    with pytest.raises(convertkit.BadInput, match="does not go with --vocab"):
        load(folder, vocab=folder / "vocab.src.0.json")
