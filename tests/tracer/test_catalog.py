import json

import numpy as np
import pytest
import safetensors.numpy

import convertkit
from convertkit.graph.params import read_params, write_arrays
from convertkit.sources.cards import cards
from tests.conftest import convert_tiny, python, tiny_config
from tests.graphs import launches


@pytest.mark.parametrize(
    ("name", "head", "options"),
    [
        pytest.param(
            "bart",
            "lm",
            {"changes": {"layout": "TN"}, "skip_padding": True},
            marks=pytest.mark.slow,
        ),
        pytest.param("bert", "qa", {"precision": "bf16"}, marks=pytest.mark.slow),
        ("roberta", "classify", {"skip_padding": True}),
        pytest.param("albert", "lm", {"precision": "int8"}, marks=pytest.mark.slow),
        pytest.param(
            "electra", "features", {"dims": ["batch=2", "seq=4..30"]}, marks=pytest.mark.slow
        ),
        ("gpt2", "lm", {}),
        pytest.param("mt5", "features", {}, marks=pytest.mark.slow),
    ],
)
def test_models_match_mxnet_with_fused_attention(tmp_path, name, head, options):
    result = convert_tiny(tmp_path, name, head=head, **options)
    assert result.manifest["verification"]["status"] == "passed"
    assert launches(result.manifest)["attention"] == (6 if name in ("bart", "mt5") else 2)
    assert not result.notes


@pytest.mark.slow
def test_the_whole_catalog_passes_its_audit_offline(cli, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    code, report, _ = cli("audit-ops", "--json")
    statuses = {x["name"]: x["status"] for source in report["sources"] for x in source["operators"]}
    assert (code, len(report["sources"])) == (0, sum(len(card.heads) for card in cards()))
    assert statuses["_npi_advanced_indexing_multiple"] == "converted_here"
    assert statuses["LayerNorm"] == "converted"


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traced")
    config = tiny_config(folder, "bert")
    assert not python(
        "-m",
        "convertkit",
        "trace",
        "bert",
        "--weights",
        "random",
        "--model-config",
        config,
        "-o",
        folder / "bert",
    ).returncode
    return folder


INPUTS = [[5, 7, 9, 3]], [[0, 0, 1, 1]], [3]


def test_a_trace_loads_in_gluon_and_converts_with_no_options(traced, tmp_path):
    script = f"""
import numpy; numpy.bool = bool
import mxnet as mx; mx.npx.set_np()
names = ["inputs", "token_types", "valid_length"]
net = mx.gluon.SymbolBlock.imports("bert-symbol.json", names, "bert-0000.params")
print(net(*(mx.np.array(x, dtype="int32") for x in {INPUTS}))[1].tolist())
"""
    theirs = json.loads(python("-c", script, cwd=traced).stdout)
    model = convertkit.load(
        convertkit.convert(traced / "bert", output=tmp_path / "out", verify=False)
    )
    assert [x["name"] for x in model.manifest["inputs"]] == [
        "inputs",
        "token_types",
        "valid_length",
    ]
    np.testing.assert_allclose(model(*INPUTS)[1], theirs, atol=1e-5)


def test_every_weight_is_accounted_for(traced, tmp_path):
    weights = read_params(traced / "bert-0000.params")
    weights["stray.weight"] = weights.pop("pooler.bias")
    weights["embed_layer_norm.beta"] = weights["embed_layer_norm.beta"][1:]
    write_arrays(tmp_path / "model.params", weights.items())
    with pytest.raises(
        convertkit.BadInput,
        match=r"model.params.*missing: pooler.bias.*unexpected: stray.weight.*\(23,\)",
    ):
        convert_tiny(tmp_path, "bert", weights=tmp_path / "model.params")


def in_hugging_face_form(weights, folder, **changes):
    theirs = {
        "embeddings.position_ids": np.arange(48),
        "cls.seq_relationship.bias": np.zeros(2, np.float32),
    }
    names = {
        "word_embed": "embeddings.word_embeddings",
        "token_type_embed": "embeddings.token_type_embeddings",
        "token_pos_embed._embed": "embeddings.position_embeddings",
        "embed_layer_norm": "embeddings.LayerNorm",
        "all_layers": "layer",
        "ffn.layer_norm": "output.LayerNorm",
        "layer_norm": "attention.output.LayerNorm",
        "attention_proj": "attention.output.dense",
        "ffn.ffn_1": "intermediate.dense",
        "ffn.ffn_2": "output.dense",
        "pooler": "pooler.dense",
        "gamma": "weight",
        "beta": "bias",
    }
    for name, value in weights.items():
        for ours, spelling in names.items():
            name = name.replace(ours, spelling)
        parts = (
            zip(("query", "key", "value"), np.array_split(value, 3), strict=True)
            if "qkv" in name
            else [("", value)]
        )
        theirs |= {
            "bert." + name.replace("attn_qkv", f"attention.self.{part}"): x.copy()
            for part, x in parts
        }
    folder.mkdir()
    safetensors.numpy.save_file(theirs, folder / "model.safetensors")
    sizes = {
        "hidden_size": 24,
        "intermediate_size": 40,
        "num_attention_heads": 3,
        "num_hidden_layers": 2,
        "vocab_size": 61,
    }
    config = {
        "model_type": "bert",
        "hidden_act": "gelu",
        "type_vocab_size": 2,
        "max_position_embeddings": 48,
    }
    (folder / "config.json").write_text(json.dumps(config | sizes | changes))
    return folder


@pytest.mark.slow
def test_a_zoo_folder_and_a_hugging_face_folder_give_the_same_model(traced, tmp_path):
    weights, zoo = read_params(traced / "bert-0000.params"), tmp_path / "zoo"
    zoo.mkdir()
    tiny_config(zoo, "bert").rename(zoo / "model-1a2b.yml")
    write_arrays(zoo / "model-3c4d.params", weights.items())
    write_arrays(zoo / "model_mlm-5e6f.params", [("other", np.ones(1))])
    results = [
        convertkit.convert(
            "google_en_uncased_bert_base",
            weights=folder,
            output=tmp_path / f"{folder.name}-out",
            verify=False,
        )
        for folder in (zoo, in_hugging_face_form(weights, tmp_path / "hub"))
    ]
    np.testing.assert_array_equal(*(convertkit.load(result)(*INPUTS)[0] for result in results))
    assert "nsp_classifier.bias" in results[1].notes[0]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"position_embedding_type": "relative_key"}, "relative_key is not implemented"),
        ({"hidden_act": "silu"}, "hidden_act=silu"),
        ({"model_type": "deberta"}, "a 'deberta' model, not bert"),
    ],
)
def test_a_different_architecture_is_refused(traced, tmp_path, changes, cause):
    folder = in_hugging_face_form(
        read_params(traced / "bert-0000.params"), tmp_path / "hub", **changes
    )
    with pytest.raises(convertkit.BadInput, match=cause):
        convertkit.convert("bert", weights=folder, output=tmp_path / "out")
