"""Seeded folders of tokenizer files, as Transformers' releases save them, and awkward texts."""

import base64
import functools
import io
import json

import sentencepiece
from sentencepiece import sentencepiece_model_pb2

WORDS = (
    "the cat sat on a mat don't it's I 'm The Cat café CAFÉ naïve 12 3.5 . , ! ? ' `` ''".split()
)
AWKWARD = [
    *"ΟΔΟΣ οδος İstanbul \u0131I ß ẞ ǅ ﬁn ½ ² Ⅷ ™ … \uff46\uff55".split(),
    *"ｶﾞ 中文 한국어 ไทย น้ำ हिन्दी عَرَبِيّ".split(),
    *("e\u0301", "\u0301", "a\u0323\u0307", "\u1112\u1161\u11ab", "👩\u200d👧", "🇫🇷", "❤\ufe0f"),
    *"\t\n\r\x00\x0b\x1c\x7f\x85\xa0\xad\u1680\u2003\u200b\u2028\u3000\ue000\ufeff\ufffd\U00020000",
    *("  ", "   ", "\r\n", "▁", "Ġ", "##", "##s", "a" * 101),
]
MARKERS = ["<new>", "[unused0]", "<E1>", "Ünï"]
SPECIAL = {
    "WordPiece": ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"],
    "BPE": ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "<|endoftext|>"],
    "albert": ["<pad>", "<unk>", "[CLS]", "[SEP]", "[MASK]"],
    "xlm-roberta": ["<s>", "<pad>", "</s>", "<unk>", "<mask>"],
    "t5": ["<pad>", "</s>", "<unk>", "<extra_id_1>", "<extra_id_0>"],
}
# Each model_type, with its kind of vocabulary and the classes that its files may name.
FAMILIES = {
    "bert": ("WordPiece", ["BertTokenizer", "BertTokenizerFast", "MobileBertTokenizer"]),
    "distilbert": ("WordPiece", ["DistilBertTokenizer"]),
    "electra": ("WordPiece", ["ElectraTokenizer"]),
    "roberta": ("BPE", ["RobertaTokenizer"]),
    "bart": ("BPE", ["BartTokenizer", "BartTokenizerFast"]),
    "gpt2": ("BPE", ["GPT2Tokenizer"]),
    "albert": ("Unigram", ["AlbertTokenizer"]),
    "xlm-roberta": ("Unigram", ["XLMRobertaTokenizer", "CamembertTokenizer"]),
    "t5": ("Unigram", ["T5Tokenizer", "MT5Tokenizer"]),
}
SWITCHES = (
    "do_lower_case strip_accents tokenize_chinese_chars keep_accents add_prefix_space "
    "add_bos_token add_eos_token split_special_tokens clean_up_tokenization_spaces legacy "
    "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"
).split()
BYTES = [chr(x) for x in (*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x144))]


def text(random):
    pools = [WORDS, WORDS, AWKWARD, AWKWARD, MARKERS, random.choice(list(SPECIAL.values()))]
    pieces = (random.choice(random.choice(pools)) for _ in range(random.randint(1, 9)))
    return random.choice(["", "", " "]) + "".join(x + random.choice(["", " ", " "]) for x in pieces)


@functools.cache
def charsmap():
    """SentencePiece's table for NFKC, which any trained model holds."""
    saved = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(WORDS), model_writer=saved, model_type="char", minloglevel=2
    )
    model = sentencepiece_model_pb2.ModelProto.FromString(saved.getvalue())
    return base64.b64encode(model.normalizer_spec.precompiled_charsmap).decode()


def _pieces(random):
    letters = sorted({x for x in "".join(WORDS + AWKWARD) if x.isprintable() and x != "▁"} - {" "})
    return [*"abcdefghijklmnopqrstuvwxyz", *random.sample(letters, len(letters) * 3 // 4), *WORDS]


def _word_pieces(random, special):
    pieces = _pieces(random)
    tokens = dict.fromkeys([*special, "[unused0]", *pieces, *(f"##{x}" for x in pieces)])
    return {
        "normalizer": {
            "type": "BertNormalizer",
            **{key: random.random() < 0.5 for key in ("lowercase", "handle_chinese_chars")},
            **{"clean_text": True, "strip_accents": None},
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            **{"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##"},
            "max_input_chars_per_word": random.choice([4, 100]),
            "vocab": {token: n for n, token in enumerate(tokens)},
        },
    }


def _byte_pairs(random, special):
    words = [f"{space}{x}" for x in WORDS if x.isascii() for space in ("Ġ", "")] + ["ĠĠĠ", "Ã©"]
    merges = list(dict.fromkeys((x[:n], x[n]) for x in words for n in range(1, len(x))))
    tokens = dict.fromkeys([*special, *BYTES, *(a + b for a, b in merges)])
    step = {"type": "ByteLevel", "add_prefix_space": random.random() < 0.5, "trim_offsets": True}
    wrapping = step | {"type": "RobertaProcessing", "cls": ["<s>", 0], "sep": ["</s>", 2]}
    return {
        "pre_tokenizer": step,
        "post_processor": random.choice([step, wrapping, None]),
        "decoder": step,
        "model": {
            "type": "BPE",
            "vocab": {token: n for n, token in enumerate(tokens)},
            "merges": [" ".join(pair) for pair in merges],
        },
    }


def _unigram(random, special):
    pieces = dict.fromkeys(["▁", *(mark + x for x in _pieces(random) for mark in ("", "▁"))])
    table = {"type": "Precompiled", "precompiled_charsmap": charsmap()}
    spaces = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}
    marking = {"type": "Metaspace", "replacement": "▁", "add_prefix_space": True}
    ends = {"type": "BertProcessing", "cls": [special[0], 0], "sep": [special[2], 2]}
    return {
        "normalizer": random.choice(
            [None, table, {"type": "Sequence", "normalizers": [table, spaces]}]
        ),
        "pre_tokenizer": marking,
        "post_processor": random.choice([ends, None]),
        "decoder": marking,
        "model": {
            "type": "Unigram",
            "unk_id": special.index("<unk>"),
            "vocab": [[x, 0.0] for x in special] + [[x, -random.uniform(2, 9)] for x in pieces],
        },
    }


def _described(random, content, special):
    flags = {
        key: random.random() < 0.3 for key in ("single_word", "lstrip", "rstrip", "normalized")
    }
    flags["normalized"] &= not special or random.random() < 0.3
    return {"content": content, "special": special, **flags}


def _older_files(random, model):
    if model["type"] == "BPE":
        return {
            "vocab.json": model["vocab"],
            "merges.txt": "\n".join(["#version: 0.2", *model["merges"]]),
        }
    tokens = list(model["vocab"])
    tokens[random.randrange(len(SPECIAL["WordPiece"]) + 1, len(tokens))] = random.choice(
        ["", " ", "\u2028"]
    )
    return {"vocab.txt": "".join(x + random.choice(["\n", "\r\n", " \n"]) for x in tokens)}


def _token_files(random, files, special, size):
    """Lists special and added tokens in some of the places where they can be."""
    config, mapped = files["tokenizer_config.json"], {}
    tokens = {
        n: _described(random, x, True) for n, x in enumerate(special) if random.random() < 0.8
    }
    tokens[size] = _described(random, "<new>", random.random() < 0.5)
    if "tokenizer.json" in files:
        files["tokenizer.json"]["added_tokens"] = [{"id": n, **x} for n, x in tokens.items()]
    if random.random() < 0.3:
        config["added_tokens_decoder"] = tokens
    if random.random() < 0.4:
        files["added_tokens.json"] = {"<new>": size}
    for file in (config, mapped):
        if random.random() < 0.4:
            key = random.choice(["additional_special_tokens", "extra_special_tokens"])
            file[key] = random.sample(MARKERS, random.randint(0, 2))
        if random.random() < 0.3:
            described = _described(random, random.choice([special[4], "<E1>"]), True)
            typed = described | {"__type": "AddedToken"} if file is config else described
            file[random.choice(["mask_token", "entity_token"])] = random.choice([typed, "<E1>"])
    files["special_tokens_map.json"] = mapped


def write_folder(random, folder, model_type):
    kind, classes = FAMILIES[model_type]
    special = SPECIAL.get(model_type) or SPECIAL[kind]
    build = {"WordPiece": _word_pieces, "BPE": _byte_pairs, "Unigram": _unigram}[kind]
    document = {"version": "1.0", **build(random, special)}
    config = {key: random.random() < 0.5 for key in SWITCHES if random.random() < 0.4}
    files = {"config.json": {"model_type": model_type}, "tokenizer_config.json": config}
    if kind == "Unigram" or random.random() < 0.6:
        files["tokenizer.json"] = document
        classes = [*classes, random.choice(["PreTrainedTokenizerFast", "TokenizersBackend"])]
    else:
        files |= _older_files(random, document["model"])
    if name := random.choice([*classes, None]):
        random.choice([config, config, files["config.json"]])["tokenizer_class"] = name
    if random.random() < 0.2:
        config["model_input_names"] = ["input_ids", "token_type_ids"][: random.randint(1, 2)]
    _token_files(random, files, special, len(document["model"]["vocab"]))
    folder.mkdir(parents=True)
    for file, content in files.items():
        (folder / file).write_bytes(
            (content if isinstance(content, str) else json.dumps(content)).encode()
        )
