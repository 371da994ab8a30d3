"""A GluonNLP BERT-base classifier, and the handler that Multi Model Server runs it with.

`python mms_handler.py VOCAB.txt FOLDER` writes the checkpoint. Its weights are random, and take the
same time as trained ones.
"""

from __future__ import annotations

import collections
import functools
import json
import sys
from pathlib import Path
from typing import Any

import gluonnlp as nlp
import mxnet as mx

LABELS = ("0", "1")  # SST's


def classifier(vocabulary: Any) -> Any:
    bert, _ = nlp.model.get_model(
        "bert_12_768_12",
        dataset_name=None,
        vocab=vocabulary,
        pretrained=False,
        use_decoder=False,
        use_classifier=False,
    )
    return nlp.model.BERTClassifier(bert, num_classes=len(LABELS), dropout=0.1)


def write_checkpoint(word_pieces: Path, folder: Path) -> None:
    pieces = word_pieces.read_text("utf-8").split("\n")
    ordinary = set(pieces) - {"", "[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]"}
    vocabulary = nlp.vocab.BERTVocab(collections.Counter(ordinary))
    (folder / "bert.vocab").write_text(vocabulary.to_json())
    mx.random.seed(0)
    net = classifier(vocabulary)
    net.initialize(mx.init.Normal(0.04))  # wide enough that texts get clearly different scores
    net(mx.nd.ones((1, 2)), mx.nd.zeros((1, 2)), mx.nd.array([2]))  # settles the shapes
    net.save_parameters(str(folder / "model_bert_SST_0.params"))


@functools.cache
def load(folder: str) -> tuple[Any, Any, int]:
    vocabulary = nlp.vocab.BERTVocab.from_json(Path(folder, "bert.vocab").read_text())
    net = classifier(vocabulary)
    net.load_parameters(f"{folder}/model_bert_SST_0.params")
    net.hybridize(static_alloc=True)  # neither static shapes nor oneDNN's fusions are faster
    tokenizer = nlp.data.BERTTokenizer(vocabulary, lower=True)
    encode = nlp.data.BERTSentenceTransform(tokenizer, 128, pad=False, pair=False)
    return net, encode, vocabulary[vocabulary.padding_token]


def handle(requests: list[dict[str, Any]] | None, context: Any) -> list[str] | None:
    """Answers a batch, padded only to its longest text. The server first calls this with None."""
    net, encode, padding = load(context.system_properties["model_dir"])
    if requests is None:
        return None
    ids, lengths, _ = zip(*(encode([x["body"]["text"]]) for x in requests), strict=True)
    padded = mx.nd.array([[*x, *[padding] * (max(lengths) - len(x))] for x in ids])
    logits = net(padded, mx.nd.zeros_like(padded), mx.nd.array(lengths))
    scores = logits.softmax().asnumpy()
    return [
        json.dumps(
            {"label": LABELS[x.argmax()], "scores": dict(zip(LABELS, x.tolist(), strict=True))}
        )
        for x in scores
    ]


if __name__ == "__main__":
    write_checkpoint(*map(Path, sys.argv[1:]))
