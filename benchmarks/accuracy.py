"""Real weights against Transformers: outputs at valid positions, and generated tokens."""

from __future__ import annotations

import argparse
import shutil
import sys

import numpy as np
from harness import HERE, Worker, bundle, parser

import convertkit
from convertkit.runtime.text.predicting import OneBatch

TEXTS = (HERE / "texts.txt").read_text().splitlines()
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


def scores_match(options: argparse.Namespace, weights: str) -> bool:
    source, head, kind = SCORED[weights]
    model = convertkit.load(bundle(options.work, "accuracy", source, weights=weights, head=head))
    texts = [TEXTS[0], TEXTS[1][:200]]
    got, errors = model(**OneBatch(model.text, texts, None).inputs())[0], []
    reference = Worker(options, "transformers", model=weights, kind=kind)
    for row, ids in enumerate(map(model.text.ids, texts)):
        start = {"t5": {"decoder_input_ids": [[0, *ids[:-1]]]}}.get(source, {})
        reference.ask(arrays={"input_ids": [ids], **start}, save=options.work / "result.npy")
        (want,) = np.load(options.work / "result.npy")
        errors.append(abs(got[row][: len(want)] - want).max())
    reference.close()
    print(f"{weights} ({head}): largest error {max(errors):.1e}", flush=True)
    return bool(max(errors) <= 1e-3)


def tokens_match(options: argparse.Namespace, weights: str) -> bool:
    source, kind, template, settings = GENERATED[weights]
    model = convertkit.load(
        bundle(options.work, "accuracy", source, weights=weights, head="generate")
    )
    prompts = [model.text.ids(template.format(text)) for text in TEXTS]
    reference = Worker(options, "transformers", model=weights, kind=kind)
    equal = []
    for beams in (1, 4):
        ours = model.generate(prompts, num_beams=beams, **settings)
        theirs = [
            reference.ask(ids=ids, options={"num_beams": beams, **settings})["ids"]
            for ids in prompts
        ]
        equal.append(sum(a == b for a, b in zip(ours, theirs, strict=True)))
        print(f"{weights}, {beams} beams: {equal[-1]} of {len(prompts)} equal", flush=True)
    reference.close()
    return min(equal) == len(prompts)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--scored", nargs="*", default=list(SCORED))
    arguments.add_argument("--generated", nargs="*", default=list(GENERATED))
    options = arguments.parse_args()
    results = [scores_match(options, weights) for weights in options.scored]
    results += [tokens_match(options, weights) for weights in options.generated]
    shutil.rmtree(options.work / "accuracy")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
