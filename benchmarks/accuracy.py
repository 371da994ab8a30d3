"""Published models beside Transformers: their outputs, generated tokens, and `predict`'s answers.

The exit status is 1 if a number is over 0.001 from Transformers', or anything else differs.
"""

from __future__ import annotations

import argparse
import re
import shutil
from typing import Any

import numpy as np

import convertkit
from benchmarks.harness import bundles
from benchmarks.harness.texts import ARTICLES, PASSAGES
from benchmarks.harness.workers import Worker, parser
from benchmarks.harness.workloads import CLASSIFIER
from convertkit.runtime.text.predicting import OneBatch

LARGEST_ERROR = 1e-3
# By weights: the source, the head, and Transformers' class.
SCORED = {
    "facebook/bart-base": ("bart", "lm", "AutoModelForSeq2SeqLM"),
    "google-bert/bert-base-uncased": ("bert", "features", "AutoModel"),
    "FacebookAI/roberta-base": ("roberta", "lm", "AutoModelForMaskedLM"),
    "albert/albert-base-v2": ("albert", "features", "AutoModel"),
    "openai-community/gpt2": ("gpt2", "lm", "AutoModelForCausalLM"),
    "google-t5/t5-small": ("t5", "lm", "AutoModelForSeq2SeqLM"),
    "google/flan-t5-small": ("t5", "lm", "AutoModelForSeq2SeqLM"),
    "facebook/bart-large-mnli": ("bart", "classify", "AutoModelForSequenceClassification"),
}
# The source, Transformers' class, what is made of a text, and the options.
GENERATED = {
    "facebook/bart-large-cnn": (
        "bart",
        "AutoModelForSeq2SeqLM",
        "{}",
        {"min_length": 10, "max_length": 40},
    ),
    "google-t5/t5-small": ("t5", "AutoModelForSeq2SeqLM", "summarize: {}", {"max_new_tokens": 40}),
    "openai-community/gpt2": (
        "gpt2",
        "AutoModelForCausalLM",
        "{:.90}",
        {"max_new_tokens": 24, "no_repeat_ngram_size": 3},
    ),
}
PREDICTED = [
    CLASSIFIER,
    "dslim/bert-base-NER",
    "distilbert/distilbert-base-cased-distilled-squad",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "sentence-transformers/all-MiniLM-L6-v2",
]
QUESTIONS = ["Who did it?", "When did it happen?", "Where was it?"]


def converted(options: argparse.Namespace, source: str, **settings: Any) -> Any:
    output = options.work / "accuracy"
    model = convertkit.load(convertkit.convert(source, output=output, force=True, **settings))
    shutil.rmtree(output)  # a loaded model no longer needs its folder
    return model


def scores_match(options: argparse.Namespace, weights: str) -> bool:
    source, head, kind = SCORED[weights]
    model = converted(options, source, weights=weights, head=head)
    texts = [ARTICLES[0], ARTICLES[1][:200]]
    got, errors = model(**OneBatch(model.text, texts, None).inputs())[0], []
    reference = Worker(options, "transformers", model=weights, kind=kind)
    for row, ids in enumerate(map(model.text.ids, texts)):
        start = {"t5": {"decoder_input_ids": [[0, *ids[:-1]]]}}.get(source, {})
        reference.ask(arrays={"input_ids": [ids], **start}, save=options.work / "result.npy")
        (want,) = np.load(options.work / "result.npy")
        errors.append(abs(got[row][: len(want)] - want).max())
    reference.close()
    print(f"{weights} ({head}): largest error {max(errors):.1e}", flush=True)
    return bool(max(errors) <= LARGEST_ERROR)


def tokens_match(options: argparse.Namespace, weights: str) -> bool:
    source, kind, template, settings = GENERATED[weights]
    model = converted(options, source, weights=weights, head="generate")
    prompts = [model.text.ids(template.format(text)) for text in ARTICLES]
    reference = Worker(options, "transformers", model=weights, kind=kind)
    equal = []
    for beams in (1, 4):
        ours = model.generate(prompts, num_beams=beams, **settings)
        theirs = [
            reference.ask(ids=ids, options={"num_beams": beams, **settings})["results"]
            for ids in prompts
        ]
        equal.append(sum(a == b for a, b in zip(ours, theirs, strict=True)))
        print(f"{weights}, {beams} beams: {equal[-1]} of {len(prompts)} equal", flush=True)
    reference.close()
    return min(equal) == len(prompts)


def difference(ours: Any, theirs: Any) -> float:
    """The largest error of a number, or infinity if anything else differs."""
    if isinstance(theirs, dict):
        return max(difference(ours[key], theirs[key]) for key in theirs)
    if isinstance(theirs, list):
        return max(map(difference, ours, theirs), default=0) if len(ours) == len(theirs) else np.inf
    return abs(ours - theirs) if isinstance(theirs, float) else 0 if ours == theirs else np.inf


def answers_match(options: argparse.Namespace, name: str) -> bool:
    model = converted(options, name)
    head, pairs = model.manifest["source"]["head"], None
    texts = [*PASSAGES, *(x for passage in PASSAGES[:4] for x in re.split(r"(?<=\.) ", passage))]
    if head == "qa" or model.manifest["outputs"][0]["shape"][-1] == 1:
        texts, pairs = QUESTIONS * len(PASSAGES), [x for x in PASSAGES for _ in QUESTIONS]
    reference = Worker(options, "transformers_pipeline", model=name, head=head)
    theirs = reference.ask(texts=texts, pairs=pairs, batch_size=1)["results"]
    reference.close()
    errors = list(map(difference, model.predict(texts, pairs), theirs))
    same = [error for error in errors if error < np.inf]
    largest = max(same, default=np.inf)
    print(f"{name}: {len(same)} of {len(texts)} agree, largest error {largest:.1e}", flush=True)
    return max(errors) <= LARGEST_ERROR


def main() -> int:
    arguments = parser(__doc__)
    arguments.add_argument("--scored", nargs="*", choices=SCORED, default=list(SCORED))
    arguments.add_argument("--generated", nargs="*", choices=GENERATED, default=list(GENERATED))
    arguments.add_argument("--predicted", nargs="*", metavar="MODEL", default=PREDICTED)
    options = arguments.parse_args()
    bundles.prepare(options)
    results = [scores_match(options, weights) for weights in options.scored]
    results += [tokens_match(options, weights) for weights in options.generated]
    results += [answers_match(options, name) for name in options.predicted]
    return 0 if all(results) else 1
