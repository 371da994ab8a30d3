"""Tiny checkpoints of the families that people bring, with vocabularies and texts to answer."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.gpu.builder import Builder, Plan
from convertkit.graph.params import write_arrays
from tests.sources import sockeye_folders
from tests.sources.test_recognition import dense, old_bert
from tests.sources.text_sides import old_vocabulary

Shapes = dict[str, tuple[int, ...]]

_WORDS = "the old bridge was built in by a baker who sold bread near river town . , ?".split()
_BERT_TOKENS = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", "zur", "##ich", *_WORDS]
_PLAIN_TOKENS = ["<unk>", "<pad>", "<bos>", "<eos>", *_WORDS]
_UNITS, _POSITIONS = 32, 64
_TEXTS, _MANY_TEXTS = 16, 256


def _texts(count: int, longest: int, words: Sequence[str] = (*_WORDS, "Zürich")) -> list[str]:
    random = np.random.default_rng(longest)
    return [" ".join(random.choice(words, n)) for n in random.integers(1, longest + 1, count)]


def _saved(folder: Path, shapes: Shapes) -> Path:
    """Weights that are large enough for the answers to differ from text to text."""
    random, arrays = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        is_table = "embed" in name or "position" in name
        deviation = 1 if is_table else 0.1 if len(shape) == 1 else 2 * shape[1] ** -0.5
        arrays[name] = np.float32(random.normal(name.endswith("gamma"), deviation, shape))
    write_arrays(folder / "model.params", arrays.items())
    return folder / "model.params"


def _lstm(name: str, inputs: int) -> Shapes:
    gates = 4 * _UNITS
    weights = {f"{name}.i2h_weight": (gates, inputs), f"{name}.h2h_weight": (gates, _UNITS)}
    return weights | {f"{name}.i2h_bias": (gates,), f"{name}.h2h_bias": (gates,)}


def _plain_vocabulary(folder: Path) -> Path:
    names = "unknown_token", "padding_token", "bos_token", "eos_token"
    special = dict(zip(names, _PLAIN_TOKENS, strict=False))
    return old_vocabulary(folder / "vocab.json", _PLAIN_TOKENS, **special)


def _bert(
    builder: Builder, head: Shapes, texts: list[Any], settings: dict | None = None, **options: Any
) -> Plan:
    """A checkpoint of GluonNLP 0.10's BERT."""
    body = old_bert("bert.", _UNITS, 48, vocab=len(_BERT_TOKENS), positions=_POSITIONS)
    vocab = builder.folder / "vocab.txt"
    vocab.write_text("\n".join(_BERT_TOKENS))
    settings = {"num_heads": 2, "release": "v0.10", "lower": True, **(settings or {})}
    path = _saved(builder.folder, body | head)
    return builder.checkpoint(path, texts, vocab=vocab, settings=settings, **options)


def classifier(builder: Builder, **options: Any) -> Plan:
    head, settings = dense("classifier.1", 3, _UNITS), {"pooling": "pooler", "max_len": _POSITIONS}
    plan = _bert(builder, head, _texts(_MANY_TEXTS, 40), settings, **options)
    return plan | {"steps": ["verify", "predict"]}


def tagger(builder: Builder, **options: Any) -> Plan:
    labels = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
    head = dense("tag_classifier", len(labels), _UNITS)
    return _bert(builder, head, _texts(_TEXTS, 9), labels=labels, **options)


def question_answering(builder: Builder, **options: Any) -> Plan:
    """The longer passages need several windows."""
    pairs = zip(_texts(_TEXTS, 4), _texts(_TEXTS, 50), strict=True)
    texts = [{"text": question, "pair": passage} for question, passage in pairs]
    settings = {"max_seq_length": 32, "doc_stride": 12, "max_query_length": 8}
    settings |= {"max_answer_length": 30, "n_best_size": 20, "version_2": False}
    settings["null_score_diff_threshold"] = 0.0
    return _bert(builder, dense("span_classifier", 2, _UNITS), texts, settings, **options)


def lstm(builder: Builder, **options: Any) -> Plan:
    """A language model, which answers with the likeliest next words."""
    words = len(_PLAIN_TOKENS)
    shapes = {"embedding.0.weight": (words, 24), **dense("decoder.0", words, _UNITS)}
    shapes |= _lstm("encoder.0", 24) | _lstm("encoder.1", _UNITS)
    path, vocab = _saved(builder.folder, shapes), _plain_vocabulary(builder.folder)
    settings = {"family": "lstm-lm", "lower": True}
    return builder.checkpoint(path, _texts(_TEXTS, 12), vocab=vocab, settings=settings, **options)


def gnmt(builder: Builder, **options: Any) -> Plan:
    """Translation by LSTMs with attention, and GluonNLP's beam search."""
    words = len(_PLAIN_TOKENS)
    shapes = {f"{side}_embed.0.weight": (words, 24) for side in ("src", "tgt")}
    shapes |= _lstm("encoder.rnn_cells.0.l_cell", 24) | _lstm("encoder.rnn_cells.0.r_cell", 24)
    shapes |= _lstm("encoder.rnn_cells.1", 2 * _UNITS)
    shapes |= _lstm("decoder.rnn_cells.0", 24 + _UNITS) | _lstm("decoder.rnn_cells.1", 2 * _UNITS)
    shapes["decoder.attention_cell._proj_query.weight"] = _UNITS, _UNITS
    path = _saved(builder.folder, shapes | dense("tgt_proj", words, _UNITS))
    options |= dict.fromkeys(("vocab", "target_vocab"), _plain_vocabulary(builder.folder))
    options |= {"head": "generate", "settings": {"lower": True}}
    search = {"num_beams": 4, "max_length": 6, "lp_alpha": 4.0}  # or most would be empty
    return builder.checkpoint(path, _texts(_TEXTS, 9), search, **options)


def sockeye(builder: Builder, **options: Any) -> Plan:
    """Translation by a transformer, and Sockeye's beam search."""
    folder = sockeye_folders.write_folder(builder.folder / "model")
    texts = _texts(_TEXTS, 6, "a b c d é f g h".split())
    return builder.checkpoint(folder, texts, {"num_beams": 4}, **options)
