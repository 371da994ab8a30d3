"""`predict` on Hugging Face models by name: its answers, its speed and its memory."""

from __future__ import annotations

import argparse
import os
import random
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from harness import HERE, Worker, bundle, parser, race

import convertkit

CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MODELS = [
    CLASSIFIER,
    "dslim/bert-base-NER",
    "distilbert/distilbert-base-cased-distilled-squad",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "sentence-transformers/all-MiniLM-L6-v2",
]
PASSAGES = [
    *(HERE / "texts.txt").read_text().splitlines(),
    "Zoë Müller-Lindqvist left  São Paulo for Zürich in 1998, and joined Nestlé (not Unilever).",
    "The sign 😀 at 東京駅 said that Ørsted's café in Kraków had moved to the U.S. in May!",
]
QUESTIONS = ["Who did it?", "When did it happen?", "Where was it?"]


def mixed_texts(count: int) -> list[str]:
    """Runs of 3 to 120 words, of which most are short, as reviews and queries are."""
    words, draw = " ".join(PASSAGES).split(), random.Random(0)
    lengths = (min(max(round(draw.lognormvariate(3, 0.8)), 3), 120) for _ in range(count))
    return [" ".join(words[(at := draw.randrange(len(words) - n)) : at + n]) for n in lengths]


def difference(ours: Any, theirs: Any) -> float:
    """The largest error of a number, or infinity if anything else differs."""
    if isinstance(theirs, dict):
        return max(difference(ours[key], theirs[key]) for key in theirs)
    if isinstance(theirs, list):
        return max(map(difference, ours, theirs), default=0) if len(ours) == len(theirs) else np.inf
    return abs(ours - theirs) if isinstance(theirs, float) else 0 if ours == theirs else np.inf


def agreement(options: argparse.Namespace, name: str) -> None:
    model = convertkit.load(bundle(options.work, Path(name).name, name), options.threads)
    head, pairs = model.manifest["source"]["head"], None
    texts = [*PASSAGES, *(x for passage in PASSAGES[:4] for x in re.split(r"(?<=\.) ", passage))]
    if head == "qa" or model.manifest["outputs"][0]["shape"][-1] == 1:
        texts, pairs = QUESTIONS * len(PASSAGES), [x for x in PASSAGES for _ in QUESTIONS]
    peer = Worker(options, "transformers_pipeline", model=name, head=head)
    theirs = peer.ask(texts=texts, pairs=pairs, batch_size=1)["results"]
    peer.close()
    errors = list(map(difference, model.predict(texts, pairs), theirs))
    same = [error for error in errors if error < np.inf]
    print(f"{name}: {len(same)} of {len(texts)} agree, largest error {max(same):.1e}", flush=True)


def peak_memory(folder: Path, texts: list[str], work: Path) -> float:
    (path := work / "texts.txt").write_text("\n".join(texts))
    command = [sys.executable, "-m", "convertkit", "predict", folder, path]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert not status
    return usage.ru_maxrss / 1e3


def speed(options: argparse.Namespace) -> None:
    folder = bundle(options.work, Path(CLASSIFIER).name, CLASSIFIER)
    workers = {"convertkit": Worker(options, "convertkit", bundle=folder)} | {
        name: Worker(options, name, model=CLASSIFIER, head="classify")
        for name in ("transformers_pipeline", "onnxruntime_sorted")
    }
    warm_up = {"texts": mixed_texts(64)}
    times = race(workers, options.rounds, 1, warm_up, texts=mixed_texts(2000), batch_size=32)
    for name, worker in workers.items():
        worker.close()
        ratio = times["convertkit"] / times[name]
        print(f"{name}: {times[name] / 1e3:.1f} s, ours over it {ratio:.2f}")


def memory(options: argparse.Namespace) -> None:
    folder = bundle(options.work, Path(MODELS[-1]).name, MODELS[-1])
    for count in (2000, 20_000):
        print(
            f"{count} texts: {peak_memory(folder, mixed_texts(count), options.work):.0f} MB at most"
        )


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--parts", nargs="+", default=["agreement", "speed", "memory"])
    arguments.add_argument("--models", nargs="+", default=MODELS)
    arguments.set_defaults(rounds=1)
    options = arguments.parse_args()
    for name in options.models if "agreement" in options.parts else ():
        agreement(options, name)
    for part in (speed, memory):
        if part.__name__ in options.parts:
            part(options)


if __name__ == "__main__":
    main()
