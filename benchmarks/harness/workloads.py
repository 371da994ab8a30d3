"""The rows of the comparison: each one's model, input and peers."""

from __future__ import annotations

import argparse
import subprocess
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

import convertkit
from benchmarks.engines import Request
from benchmarks.harness.texts import ARTICLES, SENTENCES, mixed_texts
from benchmarks.harness.workers import CHECKOUT

TRANSFORMERS = {"bert": "google-bert/bert-base-uncased", "bart": "facebook/bart-base"}


@dataclass(frozen=True, kw_only=True)
class Workload(ABC):
    original: ClassVar[str]  # the engine whose outputs the others are held to

    model: str
    title: str
    precision: str = "fp32"
    batch: int = 1
    length: int = 128
    peers: tuple[str, ...]
    calls: int  # in one turn

    @property
    def name(self) -> str:
        return f"{self.model}-{self.precision}"

    @property
    def size(self) -> str:
        return f"{self.batch} x {self.length}"

    @property
    def takes_seconds(self) -> bool:
        return self.calls == 1

    def rounds(self, options: argparse.Namespace) -> int:
        return max(options.rounds // 2, 1) if self.takes_seconds else int(options.rounds)

    @abstractmethod
    def recipe(self, options: argparse.Namespace) -> dict[str, Any]:
        """The arguments of `convertkit.convert`, but for the precision and the output."""

    @abstractmethod
    def setup(self, options: argparse.Namespace) -> dict[str, Any]:
        """What an engine needs to find the model."""

    @abstractmethod
    def request(self, options: argparse.Namespace, bundle: Path, copies: int = 1) -> Request:
        """One call, on so many copies of the batch. The bundle lends its tokenizer."""


@dataclass(frozen=True, kw_only=True)
class Export(Workload):
    """A model of engines/mxnet_models.py. With a `vocabulary`, its input is token ids."""

    original = "mxnet_1"

    layout: tuple[int | str, ...]
    vocabulary: int = 0

    @property
    def shape(self) -> list[int]:
        sizes = {"batch": self.batch, "seq": self.length}
        return [sizes[x] if isinstance(x, str) else x for x in self.layout]

    @property
    def size(self) -> str:
        return super().size if "seq" in self.layout else " x ".join(map(str, self.shape))

    def recipe(self, options: argparse.Namespace) -> dict[str, Any]:
        prefix = options.work / self.model
        if not (symbol := Path(f"{prefix}-symbol.json")).exists():
            script = CHECKOUT / "benchmarks/engines/mxnet_models.py"
            command = [options.old_mxnet, script, self.model, prefix, *map(str, self.shape)]
            subprocess.run(command, check=True)
        dtype = "int32" if self.vocabulary else "float32"
        return {"source": symbol, "inputs": [f"data={','.join(map(str, self.layout))}:{dtype}"]}

    def setup(self, options: argparse.Namespace) -> dict[str, Any]:
        return {"model": self.model, "prefix": options.work / self.model}

    def request(self, options: argparse.Namespace, bundle: Path, copies: int = 1) -> Request:
        random = np.random.default_rng(0)
        if self.vocabulary:
            data = random.integers(0, self.vocabulary, self.shape, np.int32)
        else:
            data = random.standard_normal(self.shape, np.float32)
        data = np.concatenate([data] * copies, self.layout.index("batch"))
        path = options.work / f"{self.model}-input-{'x'.join(map(str, data.shape))}.npy"
        np.save(path, data)
        return {"data": path}


@dataclass(frozen=True, kw_only=True)
class Transformer(Workload):
    original = "torch"

    def recipe(self, options: argparse.Namespace) -> dict[str, Any]:
        return {"source": self.model}

    def setup(self, options: argparse.Namespace) -> dict[str, Any]:
        return {"model": TRANSFORMERS[self.model]}

    def request(self, options: argparse.Namespace, bundle: Path, copies: int = 1) -> Request:
        tokenizer = convertkit.load(bundle).text.tokenizer
        rows = []
        for number in range(self.batch * copies):
            ids = tokenizer.encode(" ".join(ARTICLES[number:] + ARTICLES[:number])).ids
            rows.append(ids[: self.length - 1] + ids[-1:])
        shifted = [[2, *row[:-1]] for row in rows]  # what BART's decoder is fed
        return {"ids": rows, "lengths": [self.length] * len(rows), "shifted": shifted}


@dataclass(frozen=True, kw_only=True)
class Translation(Workload):
    """Sentences of 4 to 35 words, into German. `length` is the most tokens of a result."""

    original = "transformers"

    weights: str

    @property
    def size(self) -> str:
        return f"{self.batch} sentences"

    def recipe(self, options: argparse.Namespace) -> dict[str, Any]:
        return {"source": "t5", "weights": self.weights, "head": "generate"}

    def setup(self, options: argparse.Namespace) -> dict[str, Any]:
        return {"model": self.weights, "kind": "AutoModelForSeq2SeqLM"}

    def request(self, options: argparse.Namespace, bundle: Path, copies: int = 1) -> Request:
        text = convertkit.load(bundle).text
        sentences = [SENTENCES[n % len(SENTENCES)] for n in range(self.batch)] * copies
        return {
            "ids": [text.ids(f"translate English to German: {x}") for x in sentences],
            "options": {"num_beams": 4, "max_new_tokens": self.length},
        }


@dataclass(frozen=True, kw_only=True)
class Classification(Workload):
    """`predict` on `batch` texts, tokenising included. They are made up, unless `texts` has any."""

    original = "transformers_pipeline"

    weights: str
    texts: tuple[str, ...] = ()
    per_call: int | None = None  # with a number, the texts arrive so many at a time, unsorted

    @property
    def name(self) -> str:
        return f"{self.model}-unsorted-{self.precision}" if self.per_call else super().name

    @property
    def size(self) -> str:
        return f"{self.batch:,} texts" + (f", {self.per_call} to a call" if self.per_call else "")

    def recipe(self, options: argparse.Namespace) -> dict[str, Any]:
        return {"source": self.weights}

    def setup(self, options: argparse.Namespace) -> dict[str, Any]:
        return {"model": self.weights, "head": "classify"}

    def request(self, options: argparse.Namespace, bundle: Path, copies: int = 1) -> Request:
        texts = list(self.texts[: self.batch]) or mixed_texts(self.batch)
        return {"texts": texts * copies, "batch_size": 32, "per_call": self.per_call}


_ALL, _MXNET = ("onnxruntime", "openvino", "mxnet_1"), ("mxnet_1",)
_IMAGES = {"layout": ("batch", 3, 224, 224), "peers": _ALL}
_PEERS = {"fp32": ("onnxruntime", "openvino"), "int8": ("onnxruntime",), "bf16": ("openvino",)}
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_SST2 = {"title": "DistilBERT", "weights": CLASSIFIER, "batch": 2000, "calls": 1}
_ONNX = ("onnxruntime_classifier",)
WORKLOADS: list[Workload] = [
    Export(model="resnet50_v1", title="ResNet-50", calls=4, **_IMAGES),
    Export(model="mobilenetv2_1.0", title="MobileNet v2", calls=15, **_IMAGES),
    Export(model="gru", title="GRU", layout=("seq", "batch", 256), peers=_ALL, calls=40),
    Export(
        model="lstm-lm",
        title="LSTM language model",
        layout=("seq", "batch"),
        vocabulary=33278,
        length=35,
        peers=_ALL,
        calls=6,
    ),
    # MXNet cannot export these two to ONNX.
    Export(
        model="two-way-lstm",
        title="Two-way LSTM",
        layout=("seq", "batch", 300),
        batch=8,
        length=64,
        peers=_MXNET,
        calls=6,
    ),
    Export(
        model="text-cnn",
        title="Text CNN",
        layout=("batch", "seq"),
        vocabulary=20000,
        batch=8,
        peers=_MXNET,
        calls=25,
    ),
    *(
        Translation(
            model="t5-small",
            title="t5-small, 4 beams",
            weights="google-t5/t5-small",
            precision=precision,
            batch=32,
            length=96,
            peers=("ctranslate2",),
            calls=1,
        )
        for precision in ("fp32", "int8")
    ),
    *(
        Transformer(model=model, title=model.upper(), precision=precision, calls=3, peers=peers)
        for model in TRANSFORMERS
        for precision, peers in _PEERS.items()
    ),
    Classification(model="predict", peers=(*_ONNX, "transformers_pipeline"), **_SST2),
    Classification(model="predict", precision="int8", peers=_ONNX, **_SST2),
    Classification(model="predict", per_call=32, peers=_ONNX, **_SST2),
]


def named(word: str) -> list[Workload]:
    """The rows whose names start with the word, or that have it as their precision."""
    if found := [x for x in WORKLOADS if x.name.startswith(word) or x.precision == word]:
        return found
    names = ", ".join(x.name for x in WORKLOADS)
    raise argparse.ArgumentTypeError(f"no row is called '{word}'. The rows are {names}.")
