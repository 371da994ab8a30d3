"""Runs under GluonNLP 0.10. Makes tokenizers from texts.json, and saves their files and ids.

Each case in cases.json has convertkit's card, settings and options for the same tokenizer.
"""

import collections
import hashlib
import itertools
import json
from pathlib import Path

import gluonnlp as nlp
import sentencepiece

CORPUS, TEXTS = json.loads(Path("texts.json").read_text())
# GluonNLP samples among the 0 best. In its time that meant no sampling, and now it is an error.
Processor = sentencepiece.SentencePieceProcessor
Processor.SampleEncodeAsPieces = lambda self, text, *_: self.EncodeAsPieces(text)


def case(card, vocab, split, around, settings, /, **files):
    before, after = around
    ids = [vocab[[*before, *split(text), *after]] for text in TEXTS]
    return {"card": card, "size": len(vocab), "settings": settings, "files": files, "ids": ids}


def saved(vocab, name):
    Path(name).write_text(vocab.to_json())
    return name


def word_pieces(lower):
    """Most characters are pieces, so that a wrong one shows. A few make their word unknown."""
    words = [word for text in CORPUS for word in nlp.data.BERTBasicTokenizer(lower)(text)]
    pieces = [*words[::5], *(x for x in "".join(words + TEXTS) if ord(x) % 23 and not x.isspace())]
    vocab = nlp.vocab.BERTVocab(collections.Counter(pieces + [f"##{x}" for x in pieces]))
    split, name = nlp.data.BERTTokenizer(vocab, lower=lower), saved(vocab, f"pieces-{lower}.json")
    return case("bert-v0", vocab, split, (["[CLS]"], ["[SEP]"]), {"lower": lower}, vocab=name)


def words(lower):
    def split(text):
        return (text.lower() if lower else text).split()

    seen = (word for text in TEXTS[::2] for word in split(text) if word[0] not in "▁Ġ")
    vocab = nlp.Vocab(collections.Counter(seen))
    name = saved(vocab, f"words-{lower}.json")
    return case("gnmt", vocab, split, ([], ["<eos>"]), {"lower": lower}, vocab=name)


def pieces_model(name, **options):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_prefix=name,
        vocab_size=1200,
        hard_vocab_limit=False,
        character_coverage=0.99,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    return f"{name}.model"


def bert_pieces(path, lower, **special):
    vocab = nlp.vocab.BERTVocab.from_sentencepiece(path, **special)
    split = nlp.data.BERTSPTokenizer(path, vocab, lower=lower)
    return case("bert-v0", vocab, split, (["[CLS]"], ["[SEP]"]), {"lower": lower}, tokenizer=path)


def bare_pieces(path):
    split = nlp.data.SentencepieceTokenizer(path)
    order = {token: n for n, token in enumerate(split.tokens)}
    vocab = nlp.Vocab(
        collections.Counter(split.tokens),
        token_to_idx=order,
        **dict.fromkeys(["padding_token", "bos_token", "eos_token"]),
    )
    return case("gpt2-v0", vocab, split, ([], []), {"lower": False}, tokenizer=path)


def byte_pairs():
    """GPT-2's tokenizer, with merges that are learnt here in place of those that it downloads."""
    ranks = Path("ranks.json")

    def tokenizer(merges):
        ranks.write_text("#version: 0.2\n" + "".join(f"{a} {b}\n" for a, b in merges), "utf-8")
        checksum = hashlib.sha1(ranks.read_bytes()).hexdigest()
        nlp.data.GPT2BPETokenizer.bpe_ranks_file_hash = ranks.name, checksum
        return nlp.data.GPT2BPETokenizer(root=".")

    merges = []
    for _ in range(4):
        split = tokenizer(merges)
        pairs = collections.Counter(x for text in CORPUS for x in itertools.pairwise(split(text)))
        merges += [pair for pair, _ in pairs.most_common(150) if pair not in merges]
    split = tokenizer(merges)
    vocab = nlp.Vocab(collections.Counter(x for text in CORPUS + TEXTS for x in split(text)))
    files = {"vocab": saved(vocab, "bytes.json"), "tokenizer": ranks.name}
    return case("gpt2-v0", vocab, split, ([], []), {}, **files)


def cases():
    unigram = pieces_model("unigram")
    pairs = pieces_model(
        "pairs", model_type="bpe", pad_id=3, user_defined_symbols=["<sep>", "ab", "½"]
    )
    as_is = pieces_model(
        "as-is",
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        user_defined_symbols=["[CLS]", "[SEP]"],
    )
    folded = pieces_model(
        "folded", normalization_rule_name="nmt_nfkc_cf", add_dummy_prefix=False, byte_fallback=True
    )
    return {
        "word pieces, uncased": word_pieces(True),
        "word pieces, cased": word_pieces(False),
        "words, lower-cased": words(True),
        "words": words(False),
        "byte pairs": byte_pairs(),
        "BERT's unigrams, uncased": bert_pieces(unigram, True),
        "BERT's unigrams, with padding": bert_pieces(unigram, False, padding_token="[PAD]"),
        "BERT's pairs": bert_pieces(pairs, False),
        "BERT's pieces as they are": bert_pieces(as_is, False),
        "BERT's folded pieces": bert_pieces(folded, False),
        "unigrams": bare_pieces(unigram),
        "pairs": bare_pieces(pairs),
        "pieces as they are": bare_pieces(as_is),
        "folded pieces": bare_pieces(folded),
    }


if __name__ == "__main__":
    Path("cases.json").write_text(json.dumps(cases()))
