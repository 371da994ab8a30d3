"""Stands in for a team's old model in migrating.md. It needs MXNet 2.0.

It writes sentiment.mar, a small classifier with random weights as Multi Model Server would load it,
and answers.csv, with what MXNet answers for some texts.
"""

import csv
import itertools
import json
import tempfile
import zipfile
from pathlib import Path

import numpy as np

np.bool = bool  # MXNet still uses this alias

import mxnet as mx  # noqa: E402

WORDS = "<unk> <pad> a the warm slow funny dull film story".split()
LABELS = ["negative", "positive"]


class Classifier(mx.gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.embedding = mx.gluon.nn.Embedding(len(WORDS), 16)
        self.output = mx.gluon.nn.Dense(len(LABELS), in_units=16)

    def forward(self, ids):
        return self.output(self.embedding(ids).mean(axis=1))


mx.random.seed(0)
net = Classifier()
net.initialize(mx.init.Normal(1))
net.hybridize()

with open("answers.csv", "w", newline="") as file:
    rows = csv.writer(file)
    rows.writerow(["text", "label", "score"])
    for words in itertools.product(WORDS[2:4], WORDS[4:8], WORDS[8:]):
        (scores,) = mx.npx.softmax(net(mx.np.array([list(map(WORDS.index, words))]))).asnumpy()
        rows.writerow([" ".join(words), LABELS[scores.argmax()], scores.max()])

with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile("sentiment.mar", "w") as archive:
    for exported in map(Path, net.export(f"{folder}/model")):
        archive.write(exported, exported.name)
    signature = {"inputs": [{"data_name": "data", "data_shape": [0, 32]}]}
    archive.writestr("signature.json", json.dumps(signature))
    archive.writestr("synset.txt", "\n".join(LABELS))
    archive.writestr("vocab.txt", "\n".join(WORDS))
