"""Tokenizers are held to the programs that they stand in for."""

import io
import json

import pytest
import sentencepiece
from subword_nmt import apply_bpe, learn_bpe

import convertkit
from convertkit.runtime.text.offsets import spans
from convertkit.sources.text.vocabulary import read_vocabulary
from tests.conftest import ROOT
from tests.sources.text_sides import old_vocabulary, reader

CORPUS = (ROOT / "benchmarks/data/texts.txt").read_text().splitlines()
ODD = ["  Zürich's  naïve café, in 1890,\tcosts 3€!", "中文 and 😀 😀 ﬁne [SEP] a<eos>b", "qqq x"]
SPECIAL = ["[PAD]", "[unused0]", "[unused1]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
PIECES = [*SPECIAL, *"abcdefinorstuvz',!中", *(f"##{x}" for x in "acefhinorstuv"), "zur", "##ich"]
UNCASED = {"lower": True, "vocab_order": "file"}


@pytest.fixture
def vocab_txt(tmp_path):
    (path := tmp_path / "vocab.txt").write_text("\n".join(PIECES) + "\n")
    return path


def test_a_vocabulary_as_windows_saves_it(vocab_txt):
    clean = read_vocabulary(vocab_txt)
    vocab_txt.write_bytes(("\ufeff" + "\r\n".join(PIECES) + "\r\n\r\n").encode())
    assert read_vocabulary(vocab_txt) == clean


@pytest.mark.parametrize(
    ("content", "ids"),
    [
        ("b 2\n<unk> 0\n7 1\n", {"<unk>": 0, "7": 1, "b": 2}),
        ("2\tb\n1\t7\n", {"7": 1, "b": 2}),
        ("<unk>\t0\n▁a\t-0\nb\t-3.25\n", {"<unk>": 0, "▁a": 1, "b": 2}),
        ("a\n\nnew york\n", {"a": 0, "new york": 2}),
    ],
)
def test_lists_with_ids_scores_or_blank_lines(tmp_path, content, ids):
    (tmp_path / "words.txt").write_text(content)
    found = read_vocabulary(tmp_path / "words.txt")
    assert (found.ids, found.size) == (ids, 3)


def test_every_release_names_its_special_tokens(tmp_path):
    tokens, path = ["a", "U", "P", "P"], tmp_path / "v.json"
    for document in [
        {
            "idx_to_token": tokens,
            "token_to_idx": {"P": 3},
            "unknown_token": "U",
            "padding_token": "P",
        },
        {
            "idx_to_token": tokens,
            "unknown_token": "U",
            "identifiers_to_tokens": {"padding_token": "P"},
        },
        {"all_tokens": tokens, "special_token_key_value": {"unk_token": "U", "pad_token": "P"}},
    ]:
        path.write_text(json.dumps(document))
        found = read_vocabulary(path)
        assert (found.size, found.special_ids) == (4, {"unk": 1, "pad": 3})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"a\nb\n", "has 2 tokens, and the model has 9"),
        (b'{"idx_to_token": ["a"', "cut short"),
        (b'{"model": {}}', "goes with --tokenizer"),
        (b"the 91\na 40\nof 40\n", "several columns"),
        (b"the 0.1 -0.2\na 0.3 0.4\n", "several columns"),
        (b"\xff\xfea\0", "not UTF-8"),
    ],
)
def test_a_bad_vocabulary(tmp_path, content, cause):
    (tmp_path / "v").write_bytes(content)
    with pytest.raises(convertkit.BadInput, match=cause):
        reader(tmp_path, "bert", [9], vocab=tmp_path / "v")


@pytest.mark.parametrize("kind", ["unigram", "bpe"])
@pytest.mark.parametrize("renumbered", [False, True])
def test_sentencepiece(tmp_path, kind, renumbered):
    path = tmp_path / "pieces.model"
    theirs = trained(path, model_type=kind)
    tokens = [theirs.id_to_piece(n) for n in range(200)]
    tokens = [*tokens[:3], *tokens[:9:-1]] if renumbered else tokens  # and some are left out
    vocab = old_vocabulary(tmp_path / "v.json", tokens) if renumbered else None
    text = reader(tmp_path, "t5", [len(tokens)], vocab=vocab, tokenizer=str(path))
    for line in ODD + CORPUS:
        pieces = theirs.encode(line, out_type=str)
        assert text.ids(line) == [tokens.index(x) if x in tokens else 0 for x in [*pieces, "</s>"]]
    assert renumbered or text.decode(text.ids("the town, and a hall.")) == "the town, and a hall."


def trained(path, **options):
    with path.open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(CORPUS),
            model_writer=file,
            vocab_size=200,
            minloglevel=2,
            **options,
        )
    return sentencepiece.SentencePieceProcessor(model_file=str(path))


def test_a_model_and_its_list_of_pieces_beside_a_checkpoint(tmp_path):
    theirs = trained(tmp_path / "pieces.model")
    lines = (f"{theirs.id_to_piece(n)}\t{theirs.get_score(n):g}\n" for n in range(200))
    (tmp_path / "pieces.vocab").write_text("".join(lines))
    for options in (
        {},
        {"vocab": tmp_path / "pieces.vocab", "tokenizer": f"{tmp_path}/pieces.model"},
    ):
        text = reader(tmp_path, "bert-v0", [203], beside=tmp_path, **options)
        first, *ids, last = text.ids("The town")
        assert ids == theirs.encode("The town")
        assert first != last and min(first, last) >= 200


def test_a_rule_for_several_characters_that_is_not_built_in_is_refused(tmp_path):
    (tmp_path / "rules.tsv").write_text("61 61\t62\n")
    trained(tmp_path / "pieces.model", normalization_rule_tsv=str(tmp_path / "rules.tsv"))
    with pytest.raises(convertkit.BadInput, match="rule of its own for 'aa'"):
        reader(tmp_path, "t5", [200], tokenizer=str(tmp_path / "pieces.model"))


@pytest.mark.parametrize("version", ["0.1", "0.2"])
@pytest.mark.parametrize("spelling", ["@@", "</w>"])
def test_subword_nmt(tmp_path, version, spelling):
    codes = io.StringIO()
    learn_bpe.learn_bpe(CORPUS, codes, 150)
    lines = codes.getvalue().splitlines()
    if version == "0.1":
        lines = [
            "e </w>",
            "s </w>",
            *(x for x in lines[1:] if x.endswith(("e</w>", "s</w>")) or "</w>" not in x),
        ]
    (path := tmp_path / "codes").write_text("\n".join(lines) + "\n")
    split = apply_bpe.BPE(io.StringIO(path.read_text())).segment

    def spelt(piece):
        return piece if spelling == "@@" else piece[:-2] if piece.endswith("@@") else f"{piece}</w>"

    tokens = [
        "<unk>",
        "<eos>",
        *sorted({spelt(x) for line in CORPUS[:6] for x in split(line).split()}),
    ]
    vocab = old_vocabulary(tmp_path / "v.json", tokens, unknown_token="<unk>")
    text = reader(
        tmp_path,
        None,
        [len(tokens)],
        {"template": "$A", "lower": False},
        vocab=vocab,
        tokenizer=str(path),
    )
    for line in [ODD[1], *CORPUS]:
        pieces = map(spelt, split(line).split())
        assert text.ids(line) == [tokens.index(x) if x in tokens else 0 for x in pieces]
    assert text.decode([*text.ids(CORPUS[0]), 0, 0, 1]) == f"{CORPUS[0]} <unk> <unk>"
    with pytest.raises(convertkit.BadInput, match=r"subwords.*--tokenizer"):
        reader(tmp_path, None, [len(tokens)], vocab=vocab).ids("raw text")


@pytest.fixture
def byte_level(tmp_path):
    letters = map(chr, [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x144)])
    tokens = ["<s>", "<pad>", "</s>", "<unk>", "Ġca", "ca", "Ġc", "Ã©", *letters]
    (tmp_path / "ranks.json").write_text("#version: 0.2\nĠ c\nĠc a\nc a\nÃ ©\n")
    vocab = old_vocabulary(tmp_path / "v.json", tokens)
    return reader(
        tmp_path, "roberta-v0", [len(tokens)], vocab=vocab, tokenizer=str(tmp_path / "ranks.json")
    )


def test_byte_level_merges_take_their_ids_from_the_vocabulary(byte_level):
    ids = byte_level.ids("ca caé")
    assert ids == [0, 5, 4, 7, 2]
    assert byte_level.decode(byte_level.ids(ODD[1])) == ODD[1]


def covered(text, line):
    return [line[a:b] for a, b in spans(text, line, text.pieces(line))]


def test_offsets_index_the_original_string(tmp_path, vocab_txt, byte_level):
    assert covered(byte_level, "caé  中 😀!") == ["ca", "é", "", "", *"中中中", "", *"😀😀😀😀!"]
    text = reader(tmp_path, "bert-v0", [len(PIECES)], UNCASED, vocab=vocab_txt)
    assert covered(text, " Zu\u0308rich, İ\u200bn xa a 日本中😀😀 😀,a") == [
        *("Zu\u0308r", "ich", ",", "İ", "n", "xa", "a", "日", "本", "中", "😀😀", "😀", ",", "a")
    ]
