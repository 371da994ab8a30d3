"""What a script's log, pickle and file names settle. Nothing is traced."""

import argparse
import collections
import os
import pickle

import pytest

import convertkit
from convertkit.config.recipe import Recipe
from convertkit.sources import checkpoints, tracing
from convertkit.sources.cards import find_card
from convertkit.sources.source import Request
from tests.sources.test_block_settings import questions
from tests.sources.test_recognition import CLASSIFIER, dense, old_bert, save

MNLI = "model_bert_MNLI_2.params"
ROBERTA = old_bert("roberta.", types=False) | dense("classifier.0", 12, 12)
ROBERTA |= dense("classifier.1", 2, 12)
BERT_1_0 = {
    "backbone.encoder.all_layers.0.attn_qkv.weight": (36, 12),
    "backbone.encoder.all_layers.0.attention_proj.weight": (12, 12),
    "backbone.token_pos_embed._embed.weight": (10, 12),
    **dense("backbone.pooler", 12, 12),
    **dense("out_proj", 3, 12),
}
TRANSLATOR = {
    "src_embed.0.weight": (20, 16),
    "encoder.transformer_cells.0.proj.weight": (16, 16),
    "encoder.transformer_cells.0.ffn.ffn_1.weight": (8, 16),
    "decoder.transformer_cells.0.proj_inter.weight": (16, 16),
}
Metadata = collections.namedtuple("Metadata", "config tag_vocab")


class TraceReached(Exception):
    pass


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Saves a checkpoint and loads it as far as its trace. Gives what it would be traced with."""

    def stop(name, card, head, checkpoint, *_):
        raise TraceReached(checkpoint)

    def loaded(name, shapes, **options):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        request = Request.of(Recipe(source=save(path, shapes), **options), tmp_path)
        with pytest.raises(TraceReached) as reached:
            checkpoints.load(request, path)
        return reached.value.args[0], request.ledger

    monkeypatch.setattr(tracing, "trace", stop)
    return loaded


def run(*saved, **flags):
    lines = [argparse.Namespace(**flags), *(f"params saved in: {path}" for path in saved)]
    return "".join(f"INFO:root:05:18:49 {line}\n" for line in lines)


@pytest.mark.parametrize(
    ("name", "shapes", "labels", "pooling"),
    [
        (MNLI, CLASSIFIER, ["neutral", "entailment", "contradiction"], "pooler"),
        ("model_bert_RTE_0.params", ROBERTA, ["not_entailment", "entailment"], "first"),
        (
            "google_en_cased_bert_base_mnli_90.params",
            BERT_1_0,
            ["contradiction", "entailment", "neutral"],
            "pooler",
        ),
        (
            "model_bert_STS-B_1.params",
            old_bert("bert.") | dense("regression.1", 1, 12),
            None,
            "pooler",
        ),
        ("net.params", CLASSIFIER, None, None),
        ("model_bert_RTE_0.params", CLASSIFIER, None, None),  # RTE has two classes
        ("model_bert_mine_0.params", CLASSIFIER, None, None),
        ("model_bert_STS-B_1.params", old_bert("bert.") | dense("out", 1, 12), None, None),
        ("model_bert_STS-B_1.params", CLASSIFIER | dense("classifier.3", 1, 3), None, None),
    ],
)
def test_a_stock_name_gives_the_labels_and_the_pooling(read, name, shapes, labels, pooling):
    checkpoint, ledger = read(name, shapes)
    assert (list(checkpoint.text.labels), ledger.known("pooling")) == (labels or [], pooling)
    assert ("pooling" in questions(ledger)) == (pooling is None)
    assert pooling is None or "head_activation" not in questions(ledger)


def test_the_scripts_labels_in_another_order_are_refused(read):
    with pytest.raises(convertkit.BadInput, match="trained with neutral,entailment,contradiction"):
        read(MNLI, CLASSIFIER, labels=["Entailment", "Neutral", "Contradiction"])
    read(MNLI, CLASSIFIER, labels=["maybe", "yes", "no"])


@pytest.mark.parametrize(
    ("log", "max_len"),
    [
        (run(f"out/{MNLI}", max_len=20), 20),
        (run(f"out/{MNLI}", max_len=20) + run(f"./out/{MNLI}", max_len=30), 30),
        (run(f"out/{MNLI}", max_len=20) + run(f"other/{MNLI}", max_len=30), 20),
        (run(f"out/{MNLI}", max_len=20) + run("out/model_bert_MNLI_0.params", max_len=30), 20),
        (run(f"out/{MNLI}", max_len=20) + run(max_len=30, only_inference=True), 20),
        (run(f"/gone/a/{MNLI}", max_len=20) + run(f"/gone/b/{MNLI}", max_len=20), 20),
        (run(f"/gone/a/{MNLI}", max_len=20) + run(f"/gone/b/{MNLI}", max_len=30), None),
        (run(f"out/{MNLI}", max_len=20) + f"Namespace(max_l\nparams saved in: out/{MNLI}", None),
        (run("out/model_bert_MNLI_0.params", max_len=20), None),
        (run(f"/gone/out/{MNLI}", max_len=20) + run(f"/gone/out/{MNLI}", max_len=30), 30),
        (run(f"renamed/{MNLI}", max_len=20) + run(f"renamed/{MNLI}", max_len=30), None),
        (run(max_len=20, task_name="MNLI"), 20),
        (run(max_len=20, task_name="RTE"), None),
        (run(max_len=20, bert_model="roberta_12_768_12"), None),
        (run(max_len=20, model_name="xlnet_cased_l12_h768_a12"), None),
        ("Namespace(max_len=10 + 10)", None),
    ],
)
def test_the_flags_are_those_of_the_run_that_wrote_the_checkpoint(read, tmp_path, log, max_len):
    (tmp_path / "log_MNLI.txt").write_text(log)
    assert read(f"out/{MNLI}", CLASSIFIER)[1].known("max_len") == max_len


def test_the_log_of_another_checkpoint_is_not_used(read, tmp_path):
    (tmp_path / "log_MNLI.txt").write_text(run(f"a/{MNLI}", task_name="MNLI", max_len=20))
    assert read(f"a/{MNLI}", CLASSIFIER)[1].known("max_len") == 20
    assert read(f"copy/{MNLI}", CLASSIFIER)[1].known("max_len") == 20
    assert not read(f"b/{MNLI}", CLASSIFIER | old_bert("bert.", vocab=21))[1].is_known("max_len")
    assert "pooling" in questions(read("a/net.params", CLASSIFIER)[1])


def test_a_log_names_the_zoo_model_and_the_case(read, tmp_path):
    flags = {"bert_model": "ernie_12_768_12", "bert_dataset": "baidu_ernie_uncased"}
    (tmp_path / "log_MNLI.txt").write_text(run(MNLI, **flags))
    checkpoint, ledger = read(MNLI, CLASSIFIER)
    assert (checkpoint.settings["activation"], ledger.known("lower")) == ("relu", True)


@pytest.mark.parametrize(
    ("log", "asked"),
    [
        ("", {"num_heads", "scaled"}),
        (run(num_units=16, num_heads=4, scaled=True), set()),
        (run(num_units=32, num_heads=4, scaled=True), {"num_heads", "scaled"}),
        (run(num_heads=4, scaled=True) + run(num_heads=4, scaled=False), {"scaled"}),
    ],
)
def test_a_translators_log_gives_what_its_runs_agree_on(read, tmp_path, log, asked):
    (tmp_path / "train_transformer.log").write_text(log)
    checkpoint, ledger = read("epoch3.params", TRANSLATOR)
    assert set(questions(ledger)) == asked
    assert checkpoint.settings["scaled"] == ("scaled" not in asked)


def test_a_log_among_other_checkpoints_is_theirs(read, tmp_path):
    (tmp_path / "train_transformer.log").write_text(run(num_heads=4, scaled=True))
    assert not questions(read("valid_best.params", TRANSLATOR)[1])
    assert not questions(read("copy/best.params", TRANSLATOR)[1])
    other = TRANSLATOR | {"src_embed.0.weight": (21, 16)}
    assert "scaled" in questions(read("other/epoch1.params", other)[1])
    assert "scaled" in questions(read("other.params", other)[1])


def test_gnmts_log_gives_its_search(read, tmp_path):
    (tmp_path / "train_gnmt.log").write_text("root - Use beam_size=10, alpha=0.8, K=5\n")
    shapes = {"src_embed.0.weight": (20, 4), "decoder.rnn_cells.0.h2h_weight": (16, 4)}
    ledger = read("valid_best.params", shapes)[1]
    assert (ledger.known("num_beams"), ledger.known("lp_alpha")) == (10, 0.8)


def test_a_catalog_name_follows_the_same_rules(tmp_path):
    request = Request("transformer_en_de_512", tmp_path)
    path = save(tmp_path / "valid_best.params", TRANSLATOR)
    checkpoints.of_family(find_card(request.source)[0], path, request, "lm")
    assert set(questions(request.ledger)) == {"num_heads", "scaled"}


def test_families_with_the_same_names_are_asked_for(read):
    shapes = old_bert(types=False)
    assert questions(read("a.params", shapes)[1])["family"] == ["distilbert-v0", "roberta-v0"]
    checkpoint, ledger = read("a.params", shapes, settings={"family": "roberta-v0"})
    assert checkpoint.settings["layer_norm_eps"] == 1e-5 and "family" not in questions(ledger)


def test_a_model_yml_is_a_file_and_its_dropout_is_no_setting(read, tmp_path):
    (tmp_path / "model.yml").write_text("MODEL: {num_heads: 3, hidden_dropout_prob: 0.1}")
    origins = {x["setting"]: x["origin"] for x in read("a.params", BERT_1_0)[1].entries()}
    assert origins["num_heads"] == "file" and "hidden_dropout_prob" not in origins


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("protocol", [2, 4])
def test_the_tags_are_read_from_the_pickle_and_its_code_is_not_run(read, tmp_path, protocol):
    shapes, tags = old_bert("bert_model.") | dense("tag_classifier", 3, 12), ["X", "O", "S-LOC"]
    config = argparse.Namespace(cased=False, extra=MakesFolder(str(tmp_path / "made")))
    content = pickle.dumps(Metadata(config, argparse.Namespace(_idx_to_token=tags)), protocol)
    (tmp_path / "ner_metadata.pkl").write_bytes(content)
    checkpoint, ledger = read("ner_003.params", shapes)
    assert (list(checkpoint.text.labels), ledger.known("lower")) == (tags, True)
    assert not (tmp_path / "made").exists()

    (tmp_path / "ner_metadata.pkl").write_bytes(content[:-9])
    with pytest.raises(convertkit.BadInput, match=r"ner_metadata\.pkl.*--labels"):
        read("ner_003.params", shapes)
    assert "not used" in read("ner_003.params", shapes, labels=tags)[0].notes[0]
