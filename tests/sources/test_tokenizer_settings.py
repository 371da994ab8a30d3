"""A tokenizer's settings come from the user or from evidence, and are otherwise asked for."""

import json

import numpy as np
import pytest

import convertkit
from convertkit.graph.nodes import Node
from convertkit.sources.text import building
from convertkit.sources.text.vocabulary import Vocabulary
from tests.sources.text_sides import old_vocabulary, reader, source_of, text_side

WORDS = ["cafe", "café", "ok", "中", "##s"]
BERT = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
GOOGLE = ["[PAD]", "[unused0]", "[unused1]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
PLAIN = ["<unk>", "<pad>", "<bos>", "<eos>", "ok", "Town"]


def tokens(side, text):
    return " ".join(side.tokenizer.id_to_token(n) for n in side.ids(text))


def asked(*arguments, using=reader, **options):
    with pytest.raises(convertkit.Unsettled) as question:
        using(*arguments, **options)
    return question.value.settings


@pytest.fixture
def vocab(tmp_path):
    return old_vocabulary(tmp_path / "vocab.json", BERT)


@pytest.mark.parametrize(
    ("card", "name", "word"),
    [
        ("bert-v0", "wiki_cn_cased-ddebd8f3.vocab", "[UNK]"),
        ("bert-v0", "book_corpus_wiki_en_uncased.vocab", "ok"),
        ("bert", "google_en_uncased_bert_base/vocab-e6d2b21d.json", "ok"),
    ],
)
def test_a_name_from_the_zoo_gives_the_case(tmp_path, card, name, word):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    side = reader(tmp_path, card, [len(BERT)], vocab=old_vocabulary(tmp_path / name, BERT))
    assert tokens(side, "OK") == f"[CLS] {word} [SEP]"


def test_capitals_settle_the_case_and_their_absence_does_not(tmp_path, vocab):
    assert asked(tmp_path, "bert-v0", [len(BERT)], vocab=vocab) == {"lower": [True, False]}
    old_vocabulary(vocab, [*BERT, "Town"])
    side = reader(tmp_path, "bert-v0", [len(BERT) + 1], vocab=vocab)
    assert tokens(side, "Town OK") == "[CLS] Town [UNK] [SEP]"


def test_the_squad_script_may_have_lowered_a_cased_vocabulary(tmp_path):
    vocab = old_vocabulary(tmp_path / "wiki_cn_cased.vocab", BERT)
    source = source_of("bert-v0", [len(BERT)], head="qa")
    assert asked(tmp_path, source, vocab=vocab, using=text_side) == {"lower": [False, True]}


@pytest.mark.parametrize(
    ("card", "settings", "want"),
    [
        ("bert-v0", {"release": "v0.8", "lower": False}, "café ok ##s"),
        ("bert-v0", {"release": "v0.8", "lower": True}, "cafe ok ##s"),
        ("bert-v0", {"release": "v0.9", "lower": False}, "cafe [UNK]"),
        ("bert-v0", {"lower": True, "strip_accents": False}, "café [UNK]"),
        ("bert", {"lower": True}, "café ok ##s"),
        ("bert", {"lower": True, "strip_accents": True}, "cafe ok ##s"),
    ],
)
def test_accents_and_private_use_characters_go_by_release(tmp_path, vocab, card, settings, want):
    side = reader(tmp_path, card, [len(BERT)], settings, vocab=vocab)
    assert tokens(side, "café ok\ue000s") == f"[CLS] {want} [SEP]"


@pytest.mark.parametrize(
    ("attention", "word"),
    [("batch_dot", "café"), ("_contrib_interleaved_matmul_selfatt_qk", "cafe")],
)
def test_an_export_of_bert_shows_its_release_and_template(tmp_path, vocab, attention, word):
    nodes = [
        Node("bertencoder0_position_weight", "null", {}, (), ()),
        Node("a", attention, {}, (), ()),
    ]
    source = source_of(None, [len(BERT)], {"lower": False}, nodes=nodes)
    assert tokens(text_side(tmp_path, source, vocab=vocab), "café") == f"[CLS] {word} [SEP]"


def test_another_export_gets_all_its_questions_at_once(tmp_path):
    (vocab := tmp_path / "vocab.txt").write_text("\n".join(GOOGLE))
    questions = asked(tmp_path, None, [len(GOOGLE)], vocab=vocab)
    assert questions.keys() == {"vocab_order", "lower", "release", "template"}
    answers = {name: choices[0] for name, choices in questions.items()}
    side = reader(tmp_path, None, [len(GOOGLE)], answers, vocab=vocab)
    assert side.ids("Café") == [2, GOOGLE.index("cafe"), 3]


def test_the_template_of_an_export_of_words(tmp_path):
    def side(**settings):
        return reader(tmp_path, None, [len(PLAIN)], settings, vocab=vocab)

    vocab = old_vocabulary(tmp_path / "vocab.json", PLAIN)
    assert asked(using=side) == {"template": ["$A", "$A eos", "bos $A", "bos $A eos"]}
    assert tokens(side(template="bos $A", lower=True), "OK <eos>") == "<bos> ok <eos>"
    assert side(template="$A eos").encoded("ok", "Town").ids == [4, 3, 5, 3]
    with pytest.raises(convertkit.BadInput, match=r"write \$A once"):
        side(template="[CLS] text")


@pytest.mark.parametrize("as_json", [False, True])
def test_a_list_in_googles_order_needs_its_order(tmp_path, as_json):
    def ids(settings=None, **options):
        settings = {"lower": True} | (settings or {})
        return reader(tmp_path, "bert-v0", [len(GOOGLE)], settings, vocab=vocab, **options).ids(
            "ok q"
        )

    numbered = json.dumps({token: n for n, token in enumerate(GOOGLE)})
    (vocab := tmp_path / "vocab").write_text(numbered if as_json else "\n".join(GOOGLE))
    with pytest.raises(convertkit.Unsettled, match=r"(?s)\.mxnet.*--vocab-order zoo"):
        ids()
    assert ids(vocab_order="zoo") == ids({"vocab_order": "zoo"}) == [2, 9, 0, 3]
    assert ids(vocab_order="file") == [4, 9, 3, 5]
    with pytest.raises(convertkit.BadInput, match="contradicts"):
        ids({"vocab_order": "zoo"}, vocab_order="file")
    old_vocabulary(vocab, GOOGLE)
    with pytest.raises(convertkit.BadInput, match="says its own order"):
        ids(vocab_order="zoo")


def test_only_a_shared_table_shows_that_translations_use_the_same_vocabulary(tmp_path):
    def side(target_table, **settings):
        attributes = {"input_dim": str(len(PLAIN))}
        nodes = [Node(name, "null", {}, (), ()) for name in ("ids", "source", "target")]
        nodes += [Node("e", "Embedding", attributes, ((0, 0), (n, 0)), ()) for n in (1, 2)]
        weights = {"source": np.eye(6), "target": target_table}
        source = source_of("gnmt", [6, 6], settings, "generate", nodes, weights)
        return text_side(tmp_path, source, vocab=old_vocabulary(tmp_path / "source.json", PLAIN))

    assert side(np.eye(6)).decode([4]) == "ok"
    assert asked(-np.eye(6), using=side) == {"target_vocab": ["source", "none"]}
    assert side(-np.eye(6), target_vocab="source").decode([4]) == "ok"
    other = old_vocabulary(tmp_path / "target.json", [*PLAIN[:4], "gut", "Stadt"])
    assert side(-np.eye(6), target_vocab=str(other)).decode([4]) == "gut"
    with pytest.raises(convertkit.BadInput, match="--target-vocab"):
        side(-np.eye(6), target_vocab="none").decode([4])


@pytest.mark.parametrize("lower", [True, False])
def test_the_user_overrides_the_case_of_a_ready_made_tokenizer(tmp_path, lower):
    vocabulary = Vocabulary.of({token: n for n, token in enumerate(BERT)})
    building.word_pieces(vocabulary, not lower).save(path := tmp_path / "tokenizer.json")
    side = reader(tmp_path, "bert", [len(BERT)], {"lower": lower}, tokenizer=str(path))
    assert tokens(side, "OK") == ("ok" if lower else "[UNK]")
