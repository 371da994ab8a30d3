"""Engines that generate token ids."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.engines import Request, Run


def _one_or_many(request: Request, generate: Callable[[list[list[int]]], Any]) -> Any:
    """As with our `generate`, one prompt gives one result, and a list of them a list."""
    ids = request["ids"]
    return generate(ids) if isinstance(ids[0], list) else generate([ids])[0]


def ctranslate2(setup: Any) -> Run:
    """With `split`, each thread translates an equal share of the prompts, sorted by length."""
    import ctranslate2

    folder = Path(setup.work, f"{Path(setup.model).name}-ct2")
    if not folder.exists():
        ctranslate2.converters.TransformersConverter(setup.model).convert(str(folder))
    shares = setup.threads if getattr(setup, "split", False) else 1
    translator = ctranslate2.Translator(
        str(folder),
        compute_type={"fp32": "float32"}.get(setup.precision, setup.precision),
        inter_threads=shares,
        intra_threads=setup.threads // shares,
    )
    tokens = json.loads((folder / "shared_vocabulary.json").read_text())
    numbers = {token: number for number, token in enumerate(tokens)}

    def generate(prompts: list[list[int]], options: dict[str, Any]) -> list[list[int]]:
        results = translator.translate_batch(
            [[tokens[number] for number in prompt] for prompt in prompts],
            max_batch_size=-(-len(prompts) // shares),
            beam_size=options["num_beams"],
            min_decoding_length=options.get("min_new_tokens", 0),
            max_decoding_length=options["max_new_tokens"],
            length_penalty=options.get("length_penalty", 1),
            no_repeat_ngram_size=options.get("no_repeat_ngram_size", 0),
        )
        return [[numbers[token] for token in result.hypotheses[0]] for result in results]

    return lambda x: _one_or_many(x, lambda prompts: generate(prompts, x["options"]))


def transformers(setup: Any) -> Run:
    """The reference for accuracy: any of Transformers' automatic classes."""
    import torch
    import transformers

    torch.set_grad_enabled(False)
    model = getattr(transformers, setup.kind).from_pretrained(setup.model).eval()

    def one(prompt: list[int], request: Request) -> list[int]:
        ids = torch.tensor([prompt])
        found = model.generate(ids, attention_mask=torch.ones_like(ids), **request["options"])
        return list(found[0].tolist())

    def run(request: Request) -> Any:
        if "options" in request:
            return _one_or_many(request, lambda prompts: [one(x, request) for x in prompts])
        return model(**{name: torch.tensor(x) for name, x in request["arrays"].items()})[0].numpy()

    return run
