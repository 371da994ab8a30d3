import json
from types import SimpleNamespace

import numpy as np
import pytest

import convertkit
from convertkit.runtime.text import heads
from convertkit.runtime.text.tagging import _entities
from convertkit.runtime.text.windows import windows
from tests.conftest import python
from tests.graphs import Graph

WORDS = "the old bridge was built in zur ##ich by a baker who . , ? 中".split()
TOKENS = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
CUT = {"truncated": True}
TEXTS = [
    "The old bridge.",
    "Zürich",
    "A baker built the old bridge in Zürich, who was old.",
    "中 q",
]


def export(folder, head, width, table=None, ending=None, **options):
    """Each token's scores are its row of a table. A classifier sums those of the real tokens."""
    g = Graph()
    ids = g.input(np.ones((2, 3), np.int32), "batch,seq", "ids")
    x = g.Embedding(ids, g.weight(len(TOKENS), width), input_dim=len(TOKENS), output_dim=width)
    x = g.SequenceMask(
        x, g.input(np.int32([3, 2]), "batch", "length"), use_sequence_length=True, axis=1
    )
    x = g.sum(x, axis=1) if head == "classify" else x
    g.returning(g.node(ending, x) if ending else x)
    g.weights["w0"] = g.weights["w0"] if table is None else np.float32(table)
    (folder / "vocab.txt").write_text("\n".join(TOKENS))
    options["settings"] = {"lower": True, "release": "v0.10", "template": "cls $A sep"}
    result = g.convert(folder, head=head, vocab=folder / "vocab.txt", dims=["seq=0..20"], **options)
    return convertkit.load(result), g.weights["w0"]


def one_hot(columns, width):
    return [np.eye(width + 1)[columns.get(token, width), :width] * 9 for token in TOKENS]


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return export(tmp_path_factory.mktemp("classifier"), "classify", 3, labels="gut,böse,so so")


def test_classes_come_in_order_and_as_they_do_alone(classifier):
    model, table = classifier
    results = model.predict(TEXTS, batch_size=3)
    weights = np.exp(sum(table[TOKENS.index(x)] for x in "[CLS] zur ##ich [SEP]".split()))
    want = dict(zip(["gut", "böse", "so so"], weights / weights.sum(), strict=True))
    assert results[1]["scores"] == pytest.approx(want, abs=1e-6)
    assert results[1]["label"] == max(want, key=want.get)
    assert [x["score"] for x in results] == pytest.approx(
        [model.predict(x)["score"] for x in TEXTS]
    )
    assert model.predict([]) == []


def test_a_long_text_is_refused_or_cut(classifier):
    model, long = classifier[0], "old " * 18 + "bridge " * 9
    with pytest.raises(convertkit.BadInput, match=r"text 2: the text has 29 tokens.*--truncate"):
        model.predict(["a", long])
    assert model.predict(long, truncate=True) == model.predict("old " * 18) | CUT
    assert (
        model.predict("a baker", long, truncate=True) == model.predict("a baker", "old " * 15) | CUT
    )


def test_one_logit_is_the_score_unless_the_model_has_a_sigmoid(classifier, monkeypatch):
    reader, outputs = classifier[0].text, {"logits": np.float32([np.log(3)])}
    item = reader.encoded("a")
    assert heads.classification(reader, item, outputs) == {"score": pytest.approx(np.log(3))}
    monkeypatch.setitem(reader.settings, "problem", "multi_label_classification")
    assert heads.classification(reader, item, outputs) == {"score": pytest.approx(0.75)}


def test_decoding_cleans_up_spaces_only_where_the_model_says_so(classifier, monkeypatch):
    reader = classifier[0].text
    spaced = SimpleNamespace(decode=lambda *_, **__: "it 's a ' b , is n't it ?")
    monkeypatch.setattr(type(reader), "output_tokenizer", spaced)
    assert reader.decode([5]) == "it 's a ' b , is n't it ?"
    monkeypatch.setitem(reader.settings, "clean_up_spaces", True)
    assert reader.decode([5]) == "it's a'b, isn't it?"


def test_the_bundles_own_loader_predicts(classifier):
    script = f"import json, loader; print(json.dumps(loader.load().predict({TEXTS})))"
    done = python("-B", "-c", script, cwd=classifier[0].folder)
    assert json.loads(done.stdout) == classifier[0].predict(TEXTS)


def test_the_command_reads_files_as_people_save_them(cli, classifier, tmp_path):
    model, path = classifier[0], tmp_path / "texts"
    for content, rows in (
        ("\ufeff" + "\r\n\r\n".join(TEXTS) + "\r\n", [1, 3, 5, 7]),
        ("\r".join(TEXTS), [1, 2, 3, 4]),
        (json.dumps(TEXTS, indent=2), [1, 2, 3, 4]),
    ):
        path.write_bytes(content.encode())
        answers = ({"row": n} | x for n, x in zip(rows, model.predict(TEXTS), strict=True))
        want = "".join(json.dumps(x, ensure_ascii=False) + "\n" for x in answers)
        assert cli("predict", model.folder, path)[:2] == (0, want)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"text": "' + b"a " * 30 + b'"}', "the text has 32 tokens"),
        (b'{"text": "a', "it is not valid JSON"),
        (b'{"txt": "a"}', "it has nothing named text"),
        (b'{"text": "\xe9"}', "it is not UTF-8"),
        (b'{"text": "\\ud800"}', "the text is not valid Unicode"),
    ],
)
def test_a_bad_line_is_named_and_the_results_before_it_are_kept(
    cli, classifier, tmp_path, line, cause
):
    (tmp_path / "texts").write_bytes(
        b'{"text": "a"}\n\n{"text": "old"}\n' + line + b'\n{"text": "a"}'
    )
    code, out, error = cli("predict", classifier[0].folder, tmp_path / "texts")
    assert (code, len(out.splitlines()), f"line 4: {cause}" in error) == (2, 2, True)


def test_run_gives_the_same_answer(cli, classifier):
    shown = cli("run", classifier[0].folder, "--text", TEXTS[0], "--json")[1]["predictions"][0]
    best, want = shown["choices"][0]["best"][0], classifier[0].predict(TEXTS[0])
    assert (best["value"], best["probability"]) == (want["label"], want["score"])


def test_texts_are_samples_to_verify_on(tmp_path):
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS))
    model, _ = export(tmp_path, "classify", 3, verify=True, samples=tmp_path / "texts.txt")
    rows = model.manifest["verification"]["outputs"]
    assert [row["shape"] for row in rows if row["origin"] == "samples"] == [[4, 3]]


@pytest.mark.parametrize(
    ("head", "labels", "cause"),
    [
        ("classify", "a,b", "--labels has 2 names, and the model has 3"),
        ("classify", "a,b,a", "names 'a' twice"),
        ("qa", (), r"--head qa needs scores of \(batch, length, 2\)"),
        ("lm", "a,b,c", "--labels is for the heads classify and tag"),
    ],
)
def test_a_head_or_labels_that_do_not_fit_write_nothing(tmp_path, head, labels, cause):
    with pytest.raises(convertkit.BadInput, match=cause):
        export(tmp_path, head, 3, labels=labels)
    assert not (tmp_path / "bundle").exists()


def test_words_take_the_tag_of_their_first_piece(tmp_path):
    table = one_hot({"old": 1, "bridge": 2, "zur": 1, "##ich": 0}, 3)
    model, _ = export(tmp_path, "tag", 3, table, labels=["O", "B-LOC", "I-LOC"])
    result = model.predict(" The  OLD bridge, Zu\u0308rich.")
    assert [(x["word"], x["label"]) for x in result["words"]] == [
        *[("The", "O"), ("OLD", "B-LOC"), ("bridge", "I-LOC"), (",", "O")],
        *[("Zu\u0308rich", "B-LOC"), (".", "O")],
    ]
    assert [(x["text"], x["label"], x["start"], x["end"]) for x in result["entities"]] == [
        ("OLD bridge", "LOC", 6, 16),
        ("Zu\u0308rich", "LOC", 18, 25),
    ]


@pytest.mark.parametrize(
    ("head", "ending"), [("classify", "sigmoid"), ("tag", "softmax"), ("qa", "sigmoid")]
)
def test_an_export_gets_no_second_softmax(tmp_path, head, ending):
    table = one_hot({"old": 1, "the": 0}, 2)
    model, _ = export(tmp_path, head, 2, np.float32(table) / 9, ending)
    sigmoid = 1 / (1 + np.exp(-1))
    if head == "classify":
        assert model.predict("old")["scores"] == pytest.approx({"0": 0.5, "1": sigmoid})
    elif head == "tag":
        assert model.predict("old")["words"][0]["score"] == pytest.approx(sigmoid)
    else:  # each end's share among the first token and the passage
        assert model.predict("who", "the old")["score"] == pytest.approx(
            (sigmoid / (sigmoid + 1)) ** 2
        )


def test_entities_in_bioes():
    tags = "B-A E-A I-A S-A B-B I-A O E-B".split()
    words = [{"label": x, "score": 1, "start": n, "end": n + 1} for n, x in enumerate(tags)]
    assert [x["text"] for x in _entities("abcdefgh", words)] == ["ab", "c", "d", "e", "f", "h"]


def test_an_answer_is_found_anywhere_in_a_long_passage(tmp_path):
    model, _ = export(tmp_path, "qa", 2, one_hot({"baker": 0, "##ich": 1}, 2))
    passages = ["the old 中 " * n + "BAKER in Zürich" + " was" * (30 - n) for n in range(30)]
    results = model.predict(["who baker ?"] * 30, passages)
    assert [(x["answer"], x["start"]) for x in results] == [
        ("BAKER in Zürich", 10 * n) for n in range(30)
    ]
    assert len(windows(model.text, "who ?", passages[-1], False)) > 5
    with pytest.raises(convertkit.BadInput, match="needs its passage"):
        model.predict("who ?")


def test_masks_get_their_best_tokens(tmp_path):
    model, table = export(tmp_path, "lm", len(TOKENS))
    first, second = model.predict("the [MASK] was [MASK] .")["masks"]
    assert [x["token"] for x in first] == [TOKENS[n] for n in np.argsort(-table[4])[:5]]
    assert second[0]["score"] == pytest.approx(np.exp(table[4]).max() / np.exp(table[4]).sum())


def test_an_embedding_is_the_mean_of_the_real_tokens(tmp_path):
    model, table = export(tmp_path, "embed", 4)
    got = model.predict(["old", TEXTS[2]])[0]["embedding"]
    assert got == pytest.approx(table[[2, TOKENS.index("old"), 3]].mean(axis=0))


def test_a_bundle_with_no_head_says_what_it_needs(net_bundle):
    with pytest.raises(convertkit.BadInput, match=r"no known head.*--head"):
        convertkit.load(net_bundle).predict("a")


def test_a_dict_is_one_text(classifier):
    model, (text, pair) = classifier[0], TEXTS[:2]
    assert model.predict({"text": text, "id": 7}) == model.predict(text)
    assert model.predict({"text": text, "pair": pair}) == model.predict(text, pair)
    mixed = [{"text": text, "pair": pair}, text]
    assert model.predict(iter(mixed)) == model.predict([text, text], [pair, None])


class Table(list):
    """Like a DataFrame, it gives its columns' names when it is iterated."""

    columns = ("text",)


@pytest.mark.parametrize(
    ("texts", "pairs", "cause"),
    [
        ({"sentence": "a"}, None, "keys are: 'sentence'"),
        ({"text": ["a", "b"]}, None, "must be a string, not list"),
        ({"text": "a", "text_pair": "b"}, None, 'under "pair"'),
        ({"text": "a", "pair": "b"}, "c", "not both"),
        ("a", {"pair": "b"}, "not a dict"),
        (b"a", None, "Decode"),
        ({"a", "b"}, None, "no order"),
        (["a", "b"], {"c", "d"}, "no order"),
        (Table(["text"]), None, "one column"),
        (None, None, "not NoneType"),
    ],
)
def test_what_is_no_list_of_texts_is_refused(classifier, texts, pairs, cause):
    with pytest.raises(convertkit.BadInput, match=cause):
        classifier[0].predict(texts, pairs)
